"""Made tests/files/keras_2.*, with tf_keras 2.22: one model in both formats, and what Keras 2 computes."""

from pathlib import Path

import numpy as np
import tf_keras as keras
from keras_cases import STEPS, TOKENS, built, in_keras
from tf_keras import layers as L

FILES = Path(__file__).parents[2] / "files"


def outputs(tokens, steps):
    inner = keras.Sequential(
        [keras.Input(STEPS), L.BatchNormalization(), L.Dense(4, "hard_sigmoid")], "inner"
    )
    x = L.Embedding(5, 2, mask_zero=True)(tokens)
    x = L.Bidirectional(L.GRU(2, return_sequences=True))(x)
    x = L.Add()([inner(inner(x)), L.Conv1D(4, 2, padding="causal")(steps)])
    x = L.MultiHeadAttention(1, 2)(x, x)
    return [L.GlobalAveragePooling1D()(x), 1 - x[:, 2] * 2]


if __name__ == "__main__":
    model, feeds = built(keras, ([TOKENS, STEPS], outputs))
    results, gradients = in_keras(keras, model, feeds)
    model.save(FILES / "keras_2.keras")
    model.save(FILES / "keras_2.h5")
    np.savez(FILES / "keras_2.npz", *feeds, *results, gradients[-1])

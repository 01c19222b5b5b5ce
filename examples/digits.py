"""Train a network on scikit-learn's handwritten digits, race it against NumPy, and draw it.

python examples/digits.py
"""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fwdgraph as fg


def train(images: np.ndarray, digits: np.ndarray) -> fg.Graph:
    network = fg.mlp([64, 64, 10], activation="relu", output="softmax", seed=0)
    labels = fg.input("labels", ("batch",), "int64")
    loss = fg.cross_entropy(network["A2"], labels)  # A2 holds the last layer's sums, before the softmax
    trainer = fg.Trainer(fg.Graph(loss), fg.Adam(lr=0.003))
    trainer.fit({"x": images, "labels": digits}, epochs=60, batch_size=32, seed=0)
    return network.with_parameters(trainer.parameters)


def predict_in_numpy(weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    hidden = np.maximum(x @ weights["W1"] + weights["b1"], 0)
    sums = hidden @ weights["W2"] + weights["b2"]
    powers = np.exp(sums - sums.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def microseconds(predict: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> float:
    return min(timeit.repeat(partial(predict, x), number=200, repeat=10)) / 200 * 1e6


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    seen, unseen, seen_digits, unseen_digits = train_test_split(images, digits, random_state=0)

    network = train(seen, seen_digits)
    predict = network.compile(threads=1)
    in_numpy = partial(predict_in_numpy, network.parameters)
    for name, function in (("fwdgraph", predict), ("NumPy", in_numpy)):
        accuracy = np.mean(function(unseen).argmax(axis=1) == unseen_digits)
        print(f"{name:8} reads {accuracy:.1%} of {len(unseen)} held-out digits")

    for what, x in (("one digit", unseen[:1]), ("all of them", unseen)):
        ours, theirs = microseconds(predict, x), microseconds(in_numpy, x)
        print(f"{what}: fwdgraph {ours:.2f} us, NumPy {theirs:.2f} us ({theirs / ours:.1f}x)")

    network.forward(unseen[:1]).render("digits.svg", images={"x": (8, 8)})
    print(f"digits.svg shows the forward pass for a handwritten {unseen_digits[0]}")


if __name__ == "__main__":
    main()

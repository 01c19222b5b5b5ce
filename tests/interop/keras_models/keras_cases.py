"""Small Keras models, and a check of their imports against Keras itself: values, gradients and what trains.

    python tests/interop/keras_models/keras_cases.py [--compiled] [--keras-2] [--only TEXT]

It checks each model from memory and through both kinds of file. KERAS_BACKEND chooses the backend of Keras 3,
and --keras-2 needs tf_keras.
"""

# ruff: noqa: E501 (a row of the table reads best on one line)

import argparse
import importlib
import itertools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

import fwdgraph as fg

os.environ.setdefault("KERAS_BACKEND", "torch")

ROWS, FREE_SIZE = 3, 6
VECTOR, STEPS, IMAGE, VOLUME = (4,), (None, 4), (None, None, 4), (4, 5, 3, 2)
TOKENS = "tokens"  # integers of a free length, of which some are 0
ACTIVATIONS = """relu relu6 leaky_relu elu selu gelu swish mish sigmoid tanh hard_sigmoid softplus softsign
    exponential softmax log_softmax"""


def cases(keras):
    """For each name, the shapes of the inputs and a function that makes the outputs."""
    L, is_keras_3 = keras.layers, keras.__version__.startswith("3")
    first = {"data_format": "channels_first"}

    def chain(shape, *makers):
        """A Sequential model of the layers that are given as (class, *arguments, options)."""
        return [shape], lambda: [
            kind(
                *(x for x in rest if not isinstance(x, dict)),
                **next((x for x in rest if isinstance(x, dict)), {}),
            )
            for kind, *rest in makers
        ]

    def embedded(tokens):
        return L.Embedding(5, 4, mask_zero=True)(tokens)

    def seen(x):
        """Results that show the mask of `x`."""
        return [x, L.GlobalAveragePooling1D()(x)]

    def shared(a, b):
        dense = L.Dense(4, activation="tanh")
        return {"z": dense(dense(a)), "y": L.Dense(2)(dense(b))}

    def nested(x):
        frozen = L.Dense(4, trainable=False)
        inner = keras.Sequential([keras.Input(VECTOR), L.BatchNormalization(), frozen, L.Dense(4)])
        a, b = keras.Input(VECTOR), keras.Input(VECTOR)
        pair = keras.Model([a, b], [L.Dense(4)(inner(a)), L.BatchNormalization()(b)])
        return pair(pair([x, L.Dense(4)(x)]))

    def frozen_base(x):
        base = keras.Sequential([keras.Input(VECTOR), L.Dense(4), L.BatchNormalization(), L.Dense(4)])
        base.trainable = False
        return L.Dense(2)(base(x, training=False))

    def shared_by_models(x):
        dense = L.Dense(4)
        towers = [keras.Sequential([keras.Input(VECTOR), dense, L.Dense(4)]) for _ in range(2)]
        return L.Add()([tower(x) for tower in towers])

    def translator(source, target):
        _, *state = L.LSTM(3, return_state=True)(embedded(source))
        return L.LSTM(3, return_sequences=True, return_state=True)(target, initial_state=state)

    def two_ways(x, h):
        both = L.Bidirectional(L.GRU(4, return_sequences=True, return_state=True), merge_mode=None)
        return both(x, initial_state=[h, L.Dense(4)(h)])

    def transformer(tokens):
        x = embedded(tokens)
        attended = L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
        # At a masked query, the backends disagree on the gradient. The product leaves those out.
        return L.GlobalAveragePooling1D()(L.LayerNormalization()(L.Multiply()([x, attended])))

    def merged(kind):
        return [TOKENS, TOKENS], lambda a, b: seen(kind()([embedded(a), embedded(b)]))

    found = {
        "dense": chain(STEPS, (L.Dense, 3, "relu"), (L.Dropout, 0.5), (L.Dense, 2, {"use_bias": False})),
        "activations": ([VECTOR], lambda x: [L.Activation(name)(x * 4) for name in ACTIVATIONS.split()]),
        "activation layers": ([(3, 4)], lambda x: [
            L.ReLU(0.7, 0.1, 0.2)(x), L.ReLU(6.0)(x * 9), L.LeakyReLU(0.4)(x), L.ELU(0.5)(x), L.PReLU()(x),
            L.PReLU(shared_axes=[1])(x), L.Softmax(1)(x), L.Softmax([1, 2])(x), L.Dense(2, L.LeakyReLU(0.1))(x),
        ]),
        "einsum": chain((3, 4), (L.EinsumDense, "abc,cde->abde", (3, 2, 5), {"bias_axes": "de"})),
        "einsum with an early bias": chain((3, 4), (L.EinsumDense, "abc,cde->abde", (3, 2, 2), {"bias_axes": "d"})),
        "conv 1": chain(STEPS, (L.Conv1D, 4, 3, 1, "causal", {"dilation_rate": 2}), (L.Conv1D, 2, 2, 2, "same")),
        "conv 2": chain(IMAGE, (L.Conv2D, 4, (3, 2), 2, "same", {"activation": "softmax"}), (L.Conv2D, 2, 2)),
        "conv 3": chain(VOLUME, (L.Conv3D, 3, 2, (1, 2, 1), "same"), (L.MaxPooling3D, 2), (L.Flatten,)),
        "conv groups": chain(IMAGE, (L.Conv2D, 6, 2, {"groups": 2, "use_bias": False})),
        "depthwise": chain(IMAGE, (L.DepthwiseConv2D, 3, 2, "same", 2), (L.SeparableConv2D, 3, 2, {"depth_multiplier": 2})),
        "depthwise 1": chain(STEPS, (L.DepthwiseConv1D, 2, {"dilation_rate": 2}), (L.SeparableConv1D, 3, 2, 2, "same")),
        "transposed 1": ([STEPS], lambda x: [
            L.Conv1DTranspose(2, size, stride, padding)(x)
            for size, stride, padding in itertools.product([1, 2, 5], [1, 3], ["same", "valid"])
        ]),
        "transposed 2": chain(IMAGE, (L.Conv2DTranspose, 3, (3, 4), 2, "same"), (L.Conv2DTranspose, 2, 2, {"dilation_rate": 2})),
        "transposed 3": chain(VOLUME, (L.Conv3DTranspose, 2, 2, (1, 2, 1))),
        "output padding": ([(5, 2)], lambda x: [
            L.Conv1DTranspose(2, size, 3, padding, output_padding=extra)(x)
            for size, extra, padding in itertools.product([3, 4], [1, 2], ["same", "valid"])
        ]),
        "pooling": ([IMAGE], lambda x: [
            L.MaxPooling2D()(x), L.MaxPooling2D(3, 2, "same")(x), L.AveragePooling2D(3, 1, "same")(x),
            L.GlobalMaxPooling2D()(x), L.GlobalAveragePooling2D(keepdims=True)(x),
        ]),
        "uneven average": chain((5, 6, 2), (L.AveragePooling2D, (4, 3), 2, "same")),
        "pooling 1": chain(STEPS, (L.AveragePooling1D, 2, 1), (L.MaxPooling1D, 2), (L.GlobalMaxPooling1D,)),
        "channels first": chain((2, 3, 4), (L.ZeroPadding2D, 1, first), (L.UpSampling2D, 2, first), (L.Flatten, first)),
        "normalisation": ([(3, 4)], lambda x: [
            L.BatchNormalization()(x), L.BatchNormalization(1, scale=False)(x), L.LayerNormalization()(x),
            L.LayerNormalization(1, center=False)(x), L.LayerNormalization([1, 2], scale=False)(x),
            L.GroupNormalization(2)(x), L.GroupNormalization(-1)(x), L.UnitNormalization()(x),
        ]),
        "rescaling": ([(3, 4)], lambda x: [
            L.Rescaling(0.5, -1)(x), L.Rescaling([1.0, 2.0, 3.0, 4.0])(x), L.Normalization()(x),
            L.Normalization(axis=1, mean=[1, 2, 3], variance=[4, 5, 6], invert=True)(x),
            L.Normalization(axis=None, mean=1.0, variance=2.0)(x),
        ]),
        "reshaping": ([(3, 4)], lambda x: [
            L.Reshape((-1, 2))(x), L.Permute((2, 1))(x), L.RepeatVector(2)(L.Flatten()(x)),
            L.ZeroPadding1D((1, 2))(x), L.Cropping1D((1, 0))(x), L.UpSampling1D(3)(x),
        ]),
        "resizing": ([IMAGE], lambda x: [
            L.UpSampling2D((2, 3))(x), L.UpSampling2D(interpolation="bilinear")(x), L.Resizing(4, 9)(x),
            L.Cropping2D(((1, 0), (2, 1)))(x), L.ZeroPadding2D(((1, 0), (2, 1)))(x),
        ]),
        "augmentation": chain((4, 4, 3), (L.RandomFlip,), (L.GaussianNoise, 1.0), (L.SpatialDropout2D, 0.5), (L.Dense, 2)),
        "merging": ([STEPS, STEPS], lambda *x: [
            kind()(list(x)) for kind in (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum, L.Concatenate)
        ]),
        "merging ranks": ([(3, 4), VECTOR], lambda a, b: [
            L.Multiply()([a, b]), L.Dot(-1)([a, b]), L.Dot(1, normalize=True)([b, L.Dense(4)(b)]), L.Dot((2, 2))([a, a]),
        ]),
        "recurrent": chain(
            STEPS, (L.SimpleRNN, 3, {"return_sequences": True, "go_backwards": True}),
            (L.GRU, 3, {"return_sequences": True}), (L.LSTM, 2, {"go_backwards": True}),
        ),
        "recurrent options": chain(
            STEPS, (L.GRU, 3, "relu", "hard_sigmoid", {"return_sequences": True, "reset_after": False}),
            (L.LSTM, 2, "softsign", {"use_bias": False}),
        ),
        "masking": chain(
            STEPS, (L.Masking,), (L.Dense, 3), (L.BatchNormalization,), (L.LSTM, 3, {"return_sequences": True}),
            (L.Dropout, 0.1), (L.GRU, 2, {"go_backwards": True}),
        ),
        "masked steps": ([TOKENS], lambda x: seen(L.GRU(3, return_sequences=True, go_backwards=True)(embedded(x)))),
        "mask ends at a convolution": ([TOKENS], lambda x: L.LSTM(2)(L.Conv1D(3, 1)(embedded(x)))),
        "mask after an op": ([TOKENS], lambda x: seen(embedded(x) * 2)),
        "mask after rescaling": ([TOKENS], lambda x: seen(L.Rescaling(2.0)(embedded(x)))),
        "mask after normalization": ([TOKENS], lambda x: seen(L.Normalization()(embedded(x)))),
        "mask in a nested model": ([TOKENS], lambda x: seen(
            keras.Sequential([keras.Input(STEPS), L.SimpleRNN(3, return_sequences=True)])(embedded(x))
        )),
        "bidirectional": ([TOKENS], lambda x: [
            *seen(L.Bidirectional(L.LSTM(2, return_sequences=True))(embedded(x))),
            L.Bidirectional(L.SimpleRNN(2), merge_mode="ave")(embedded(x)),
        ]),
        "bidirectional in sequence": ([TOKENS], lambda: [
            L.Embedding(5, 4, mask_zero=True), L.Bidirectional(L.GRU(2, return_sequences=True)), L.GRU(2),
        ]),
        "bidirectional states": ([STEPS, VECTOR], two_ways),
        "initial state": ([TOKENS, STEPS], translator),
        "time distributed": ([(None, 5, 4)], lambda x: L.TimeDistributed(L.Conv1D(2, 2))(x)),
        "time distributed mask": ([TOKENS], lambda: [
            L.Embedding(5, 4, mask_zero=True), L.TimeDistributed(L.Dense(2)), L.GlobalAveragePooling1D(),
        ]),
        **{f"masked {kind.__name__}": merged(kind) for kind in (L.Add, L.Multiply, L.Maximum, L.Concatenate)},
        "half masked": ([TOKENS, STEPS], lambda a, b: [
            y for kind in (L.Add, L.Multiply, L.Minimum, L.Concatenate) for y in seen(kind()([embedded(a), b]))
        ]),
        "attention": ([STEPS, (5, 4)], lambda q, v: [
            L.Attention(use_scale=True)([q, v]), L.Attention(score_mode="concat")([q, v, v * 2]),
            *L.AdditiveAttention()([q, v], return_attention_scores=True),
        ]),
        "masked attention": ([TOKENS, TOKENS], lambda q, v: seen(L.Attention()([embedded(q), embedded(v)]))),
        "heads": ([STEPS, (5, 3)], lambda q, v: L.MultiHeadAttention(2, 3, 5, output_shape=(2, 3))(
            q, v, v * 2, return_attention_scores=True
        )),
        "heads on images": ([(2, 3, 4)], lambda x: L.MultiHeadAttention(2, 2, use_bias=False)(x, x)),
        "heads with dropout": ([TOKENS, TOKENS], lambda q, v: seen(
            L.MultiHeadAttention(2, 2, dropout=0.1)(embedded(q), embedded(v))
        )),
        "transformer": ([TOKENS], transformer),
        "ops": ([(3, 4), VECTOR], lambda a, b: [1 - a[:, 0] / 2 + b * b, -(a[:, 1:, ::2] ** 2), abs(b)[:, None]]),
        "shared": ([VECTOR, VECTOR], shared),
        "shared by models": ([VECTOR], shared_by_models),
        "nested": ([VECTOR], nested),
        "frozen base": ([VECTOR], frozen_base),
    }  # fmt: skip
    if is_keras_3:
        ops = keras.ops
        found |= {
            "functions": ([(3, 4)], lambda x: [
                ops.mean(x, axis=1), ops.sum(x, [1, 2], True), ops.expand_dims(x, 1), ops.reshape(x, (-1, 12)),
                ops.concatenate([x, x], -1), ops.stack([x, x], 1), *ops.split(x, 2, -1), ops.clip(x, -0.5, 0.5),
                ops.transpose(x, (0, 2, 1)) @ x, ops.where(x > 0, x, 0.1), ops.gelu(x), ops.softmax(x, 1), ops.softmax(x, None), L.Dense(2, ops.gelu)(x * 3),
                ops.leaky_relu(x, 0.3), ops.cast(x > 0, "float32") * x, x[..., 1] * np.float32([1, 2, 3]),
                ops.einsum("abc,adc->abd", x, x), ops.max(x, -1), ops.sqrt(ops.exp(x)), ops.stop_gradient(x) * x,
            ]),
            "given mask": ([(5, 4)], lambda x: L.GRU(2)(x, mask=x[:, :, 0] > 0)),
            "attention mask": ([(4, 4)], lambda x: L.MultiHeadAttention(2, 2)(x, x, attention_mask=x > -1)),
            "grouped heads": ([STEPS], lambda x: L.GroupQueryAttention(2, 4, 2)(x, x, use_causal_mask=True)),
            "rms": ([(3, 4)], lambda x: [L.RMSNormalization()(x), L.LayerNormalization(rms_scaling=True)(x)]),
            "channels first convolution": chain((2, 5, 4), (L.Conv2D, 3, 2, first), (L.MaxPooling2D, 2, first)),
        }  # fmt: skip
    return found


def built(keras, case):
    """The model with random weights, and feeds for it."""
    (shapes, make), random = case, np.random.default_rng(0)
    inputs = [
        keras.Input((None,), dtype="int32") if shape == TOKENS else keras.Input(shape) for shape in shapes
    ]
    is_sequential = make.__code__.co_argcount == 0 and not make.__code__.co_flags & 4
    model = keras.Sequential([*inputs, *make()]) if is_sequential else keras.Model(inputs, make(*inputs))
    for weight in model.weights:
        values = (
            random.uniform(0.5, 2, weight.shape)
            if "variance" in weight.name
            else random.normal(0, 0.6, weight.shape)
        )
        weight.assign(np.asarray(values, "int32" if "count" in weight.name else "float32"))
    for layer in model.layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    feeds = []
    for shape in shapes:
        if shape == TOKENS:
            feed = random.integers(0, 5, (ROWS, FREE_SIZE), "int32")
            feed[0, :2], feed[1, -2:], feed[:, 2] = 0, 0, 1
        else:
            feed = random.normal(size=(ROWS, *(size or FREE_SIZE for size in shape))).astype("float32")
            if shape == STEPS and any(type(layer).__name__ == "Masking" for layer in model.layers):
                feed[0, 0] = feed[1, 3] = feed[2, -2:] = 0
        feeds.append(feed)
    return model, feeds


def upstream(outputs):
    return [np.random.default_rng(1).normal(size=tuple(y.shape)).astype("float32") for y in outputs]


def in_keras(keras, model, feeds):
    """The outputs, and the gradients of the trainable weights and then of the float feeds."""
    backend, floats = keras.backend.backend(), [at for at, x in enumerate(feeds) if x.dtype == "float32"]

    def outputs_of(tensors):
        convert = getattr(keras, "ops", np).array
        given = [tensors[floats.index(at)] if at in floats else convert(x) for at, x in enumerate(feeds)]
        y = model(given if len(given) > 1 else given[0], training=False)
        return (
            [y[key] for key in sorted(y)]
            if isinstance(y, dict)
            else list(y)
            if isinstance(y, list | tuple)
            else [y]
        )

    if backend == "torch":
        import torch

        tensors = [torch.tensor(feeds[at], requires_grad=True) for at in floats]
        outputs, targets = outputs_of(tensors), [*(w.value for w in model.trainable_weights), *tensors]
        gradients = torch.autograd.grad(outputs, targets, list(map(torch.tensor, upstream(outputs))))
        outputs = [y.detach() for y in outputs]
    elif backend == "jax":
        import jax

        def function(weights, tensors):
            with keras.StatelessScope(list(zip(model.trainable_weights, weights))):
                return outputs_of(tensors)

        outputs, back = jax.vjp(
            function, [w.value for w in model.trainable_weights], [feeds[at] for at in floats]
        )
        gradients = itertools.chain(*back(upstream(outputs)))
    else:
        import tensorflow as tf

        tensors = [tf.Variable(feeds[at]) for at in floats]
        with tf.GradientTape() as tape:
            outputs = outputs_of(list(map(tf.convert_to_tensor, tensors)))
        gradients = tape.gradient(
            outputs, [*model.trainable_weights, *tensors], list(map(tf.constant, upstream(outputs)))
        )
        gradients = map(tf.convert_to_tensor, gradients)
    return list(map(np.asarray, outputs)), list(map(np.asarray, gradients))


def check(graph, model, feeds, expected, compiled=False):
    outputs, gradients = expected
    run = graph.forward(*feeds)
    results = (
        [run.outputs, fg.Graph(graph.outputs * 2, graph.inputs).compile()(*feeds)]
        if compiled
        else [run.outputs]
    )
    assert len(run.outputs) == len(outputs)
    for result in results:
        for ours, theirs in zip(result, outputs):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True)
    # The weights are random, so their values tell which is which.
    found = run.backward(upstream(outputs) if len(outputs) > 1 else upstream(outputs)[0])
    by_value = {}
    for name, value in graph.parameters.items():
        by_value[value.tobytes()] = by_value.get(value.tobytes(), 0) + found[name]
    ours = [by_value.pop(np.asarray(weight.numpy()).tobytes()) for weight in model.trainable_weights]
    assert not by_value, "a frozen weight trains"
    ours += [found[x] for x in graph.inputs if x.dtype == "float32"]
    for mine, theirs in zip(ours, gradients, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-4 * max(1, np.abs(theirs).max()))


def routes(name):
    """Keras itself cannot load a .keras file in which nested models share a layer."""
    return ["memory", ".h5"] if name == "shared by models" else ["memory", ".keras", ".h5"]


def imported(model, route, folder):
    if route == "memory":
        return fg.from_keras(model)
    model.save(Path(folder) / f"model{route}")
    return fg.load(Path(folder) / f"model{route}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--keras-2", action="store_true")
    parser.add_argument("--only", default="", help="parts of names, with commas between them")
    options = parser.parse_args()
    keras, outcomes = importlib.import_module("tf_keras" if options.keras_2 else "keras"), []
    warnings.simplefilter("ignore")
    for name, case in cases(keras).items():
        if not any(part in name for part in options.only.split(",")):
            continue
        route = "Keras itself"
        try:
            model, feeds = built(keras, case)
            expected = in_keras(keras, model, feeds)
            for route in routes(name):
                with tempfile.TemporaryDirectory() as folder:
                    check(
                        imported(model, route, folder),
                        model,
                        feeds,
                        expected,
                        options.compiled and route == ".keras",
                    )
            outcomes.append(True)
        except Exception as error:
            print(
                f"{name}, in {route}: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
                flush=True,
            )
            outcomes.append(False)
    print(f"Keras {keras.__version__} on {keras.backend.backend()}: {sum(outcomes)} of {len(outcomes)} agree")
    return not all(outcomes)


if __name__ == "__main__":
    raise SystemExit(main())

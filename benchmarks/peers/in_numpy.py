"""NumPy: the textbook's lines, and the same with no temporary arrays."""

import numpy as np
from scipy.special import expit

from benchmarks.cases import Call
from benchmarks.networks import Network


def _softmax(a: np.ndarray) -> np.ndarray:
    powers = np.exp(a - np.max(a, axis=-1, keepdims=True))
    return powers / np.sum(powers, axis=-1, keepdims=True)


_PLAIN = {
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "tanh": np.tanh,
    "relu": lambda a: np.maximum(a, 0),
    "softmax": _softmax,
    "linear": lambda a: a,
}


def plain(network: Network) -> Call:
    layers = [(W, b, _PLAIN[activation]) for W, b, activation in network.layers]

    def predict(x: np.ndarray) -> np.ndarray:
        for W, b, activation in layers:
            x = activation(x @ W + b)
        return x

    return predict


def _sigmoid_in_place(a: np.ndarray) -> None:
    if a.size < 1000:  # expit is one call, but is not vectorised
        expit(a, a)
    else:
        np.exp(np.negative(a, a), a)
        np.reciprocal(np.add(a, 1, a), a)


def _softmax_in_place(a: np.ndarray) -> None:
    a -= np.maximum.reduce(a, axis=-1, keepdims=True)
    a /= np.add.reduce(np.exp(a, a), axis=-1, keepdims=True)


def in_place(network: Network) -> Call:
    zero = np.zeros((), network.dtype)
    activations = {
        "sigmoid": _sigmoid_in_place,
        "tanh": lambda a: np.tanh(a, a),
        "relu": lambda a: np.maximum(a, zero, out=a),
        "softmax": _softmax_in_place,
    }
    # With a bias that has the shape of one row, that case skips NumPy's broadcasting.
    layers = [(W, b[np.newaxis], activations.get(name)) for W, b, name in network.layers]

    def predict(x: np.ndarray) -> np.ndarray:
        for W, b, activation in layers:
            x = x.dot(W)
            x += b
            if activation:
                activation(x)
        return x

    return predict

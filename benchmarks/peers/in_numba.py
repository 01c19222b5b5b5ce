"""Hand-written Numba. Weights and sizes are constants, so a call unboxes one array and loops unroll.

Only the products that go to BLAS use more than one thread.
"""

import numpy as np

from benchmarks.cases import Call
from benchmarks.networks import Layer, Network

# All of fast-math but the promise of no infinities, which exp breaks on raw pixels.
_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}, "error_model": "numpy"}


def forward(network: Network, blas: bool) -> Call:
    from numba import njit

    jit = njit(inline="always", **_OPTIONS)
    predict = jit(lambda x: x)
    for layer in network.layers:
        predict = _followed_by(predict, layer, blas, jit)
    return predict


def _followed_by(earlier_layers: Call, layer: Layer, blas: bool, jit: Call) -> Call:
    W, b, activation = layer
    n, m = W.shape
    sigmoid, tanh, relu, softmax = (activation == name for name in ("sigmoid", "tanh", "relu", "softmax"))
    zero, one = W.dtype.type(0), W.dtype.type(1)

    @jit
    def product(x: np.ndarray) -> np.ndarray:
        y = np.zeros((len(x), m), W.dtype)
        for row in range(len(x)):
            for i in range(n):
                value = x[row, i]
                for j in range(m):
                    y[row, j] += value * W[i, j]
        return y

    @jit
    def predict(first_input: np.ndarray) -> np.ndarray:
        x = earlier_layers(first_input)
        y = np.dot(x, W) if blas else product(x)
        for row in range(len(x)):
            for j in range(m):
                y[row, j] += b[j]
                if sigmoid:
                    y[row, j] = one / (one + np.exp(-y[row, j]))
                elif tanh:
                    y[row, j] = np.tanh(y[row, j])
                elif relu:
                    y[row, j] = max(y[row, j], zero)
            if softmax:
                largest, total = y[row].max(), zero
                for j in range(m):
                    y[row, j] = np.exp(y[row, j] - largest)
                    total += y[row, j]
                for j in range(m):
                    y[row, j] /= total
        return y

    return predict

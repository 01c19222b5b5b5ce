"""The dense networks that are raced, their data, and their right answers in float64."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import special

import fwdgraph as fg
from benchmarks.cases import batches
from examples import mnist

# Calls rotate through this much input: too much for a branch predictor to learn, yet it stays in cache.
ROTATION_BYTES, ROTATION_BATCHES = 2**22, 1024

_ACTIVATIONS = {
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda a: np.maximum(a, 0),
    "softmax": lambda a: special.softmax(a, axis=-1),
    "linear": lambda a: a,
}
_SLOPES = {"sigmoid": lambda z: z * (1 - z), "tanh": lambda z: 1 - z * z, "relu": lambda z: z > 0}

Layer = tuple[np.ndarray, np.ndarray, str]  # W, b and the activation, for activation(x @ W + b)


@dataclass(frozen=True)
class Network:
    layers: list[Layer]

    @property
    def sizes(self) -> list[int]:
        return [len(self.layers[0][0]), *(len(b) for _, b, _ in self.layers)]

    @property
    def dtype(self) -> str:
        return self.layers[0][0].dtype.name

    def flops(self, rows: int) -> int:
        return 2 * rows * sum(W.size for W, _, _ in self.layers)

    def graph(self) -> fg.Graph:
        z = fg.input("x", ("batch", self.sizes[0]), self.dtype)
        for W, b, activation in self.layers:
            z = fg.add_bias(z @ fg.parameter(W), fg.parameter(b))
            z = z if activation == "linear" else getattr(fg, activation)(z)
        return fg.Graph(z)

    def values(self, x: np.ndarray) -> list[np.ndarray]:
        """The input and the output of every layer, in float64."""
        values = [np.asarray(x, np.float64)]
        for W, b, activation in self.layers:
            values.append(_ACTIVATIONS[activation](values[-1] @ W + b))
        return values

    def gradients(self, values: list[np.ndarray], upstream: np.ndarray) -> list[np.ndarray]:
        """Those of x, W1, b1, W2 and so on, from that of the last layer's sums."""
        found = []
        for (W, _, activation), layer_input, layer_output in reversed(
            list(zip(self.layers, values, values[1:]))
        ):
            if found:
                upstream = upstream * _SLOPES[activation](layer_output)
            found = [layer_input.T @ upstream, upstream.sum(axis=0), *found]
            upstream = upstream @ W.T
        return [upstream, *found]

    @property
    def weights(self) -> list[np.ndarray]:
        """W1, b1, W2 and so on."""
        return [array for W, b, _ in self.layers for array in (W, b)]

    def with_weights(self, weights: list[np.ndarray]) -> Network:
        """The same activations, with arrays of any library in the order of `weights`."""
        activations = (activation for _, _, activation in self.layers)
        return replace(self, layers=list(zip(weights[::2], weights[1::2], activations)))


def random_network(sizes: list[int], hidden: str, output: str = "linear", dtype: str = "float32") -> Network:
    random = np.random.default_rng(0)
    activations = [hidden] * (len(sizes) - 2) + [output]
    return Network(
        [
            (random.normal(0, n**-0.5, (n, m)).astype(dtype), random.normal(0.1, 0.1, m).astype(dtype), name)
            for (n, m), name in zip(pairwise(sizes), activations)
        ]
    )


def rotation(rows: int, row_bytes: int) -> int:
    """How many different batches the calls rotate through."""
    return int(np.clip(ROTATION_BYTES // (rows * row_bytes), 1, ROTATION_BATCHES))


def random_feeds(network: Network, rows: int, zeros: float = 0) -> list[np.ndarray]:
    """Batches of normal numbers, of which the share `zeros` is 0."""
    random, width = np.random.default_rng(1), network.sizes[0]
    shape = (rows * rotation(rows, width * np.dtype(network.dtype).itemsize), width)
    data = random.standard_normal(shape, network.dtype)
    data[random.random(shape) < zeros] = 0
    return batches(data, rows)


@cache
def load_mnist(data: Path | None) -> tuple[np.ndarray, np.ndarray, Network]:
    """Raw pixels as float32, their labels, and the trained network."""
    pixels, labels, weights = mnist.load(data and data / "mnist")
    weights = {name: np.ascontiguousarray(array) for name, array in weights.items()}  # as the peers like them
    activations = enumerate(["sigmoid", "sigmoid", "softmax"], start=1)
    network = Network([(weights[f"W{n}"], weights[f"b{n}"], name) for n, name in activations])
    return pixels.astype(np.float32), labels.astype(np.int64), network


def workload(name: str, rows: int, data: Path | None) -> tuple[Network, list[np.ndarray]]:
    """One of the standard networks, and batches for it."""
    if name == MNIST:
        pixels, _, network = load_mnist(data)
        return network, batches(pixels, rows)[: rotation(rows, pixels[0].nbytes)]
    network = random_network(*_STANDARD[name])
    return network, random_feeds(network, rows)


MNIST = "MNIST 784-50-100-10"
TINY, SURROGATE, POLICY, WIDE = (
    "3-1-1 sigmoid",
    "8-64-64-64-1 tanh",
    "48-256-128-12 relu",
    "1024-1024-1024-10 relu",
)
_STANDARD = {
    TINY: ([3, 1, 1], "sigmoid", "sigmoid"),
    SURROGATE: ([8, 64, 64, 64, 1], "tanh"),
    POLICY: ([48, 256, 128, 12], "relu", "tanh"),
    WIDE: ([1024, 1024, 1024, 10], "relu"),
}

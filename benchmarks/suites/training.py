"""One Adam step, an epoch of `fit` beside its steps, and a value with its Jacobian."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target, batches, count_rows
from benchmarks.networks import MNIST, POLICY, SURROGATE, Network, load_mnist, random_feeds, random_network
from benchmarks.peers import in_jax, in_torch

LR = 1e-3
CHECKED_STEPS = 4
FIT, STEPS = "fwdgraph fit", "fwdgraph steps"

# Sizes, hidden activation, rows and target. The loss is mse for one output, or else cross entropy.
NETWORKS = {
    "2-16-16-2 tanh": ([2, 16, 16, 2], "tanh", 32, 15),
    SURROGATE: ([8, 64, 64, 64, 1], "tanh", 64, 5),
    MNIST: ([784, 50, 100, 10], "sigmoid", 32, 4),
    POLICY: ([48, 256, 128, 12], "relu", 256, 1.7),
}

Batch = tuple[np.ndarray, np.ndarray]


def loss_and_gradients(network: Network, x: np.ndarray, target: np.ndarray) -> tuple[float, list[np.ndarray]]:
    values = network.values(x)
    if network.sizes[-1] == 1:
        loss, upstream = np.mean((values[-1] - target) ** 2), 2 * (values[-1] - target)
    else:
        logs, is_true = log_softmax(values[-1], axis=1), np.eye(network.sizes[-1], dtype=bool)[target]
        loss, upstream = -logs[is_true].mean(), np.exp(logs) - is_true
    return loss, network.gradients(values, upstream / len(x))[1:]


def adam_losses(network: Network, feeds: list[Batch]) -> Iterator[float]:
    """The loss before each step, worked by hand in float64."""
    weights = [array.astype(np.float64) for array in network.weights]
    moments = [np.zeros((2, *array.shape)) for array in weights]
    for t, batch in enumerate(feeds, start=1):
        loss, gradients = loss_and_gradients(network.with_weights(weights), *batch)
        for weight, (mean, square), gradient in zip(weights, moments, gradients):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            weight -= LR * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        yield loss


def _trainer(network: Network, lr: float, threads: int) -> fg.Trainer:
    (sums,) = network.graph().outputs
    if network.sizes[-1] == 1:
        loss = fg.mse(sums, fg.input("target", sums.shape))
    else:
        loss = fg.cross_entropy(sums, fg.input("target", ("batch",), "int64"))
    return fg.Trainer(fg.Graph(loss), fg.Adam(lr=lr), threads=threads)


def _our_step(network: Network, threads: int) -> Call:
    step = _trainer(network, LR, threads).step
    return lambda batch: step(*batch)


def _step_flops(network: Network, rows: int) -> int:
    """A layer has three products, but the first needs no gradient of its input."""
    return 3 * network.flops(rows) - 2 * rows * network.weights[0].size


def _step_job(name: str, threads: int, data: Path | None) -> Job:
    sizes, activation, rows, _ = NETWORKS[name]
    network, random = random_network(sizes, activation), np.random.default_rng(2)
    if name == MNIST:
        pixels, labels, _ = load_mnist(data)
        feeds = list(zip(batches(pixels / 255, rows), batches(labels, rows)))
    elif sizes[-1] == 1:
        feeds = [(x, random.standard_normal((rows, 1), np.float32)) for x in random_feeds(network, rows)]
    else:
        feeds = [(x, random.integers(sizes[-1], size=rows)) for x in random_feeds(network, rows)]
    entries = [
        Entry(COMPILED, partial(_our_step, network, threads)),
        Entry("PyTorch (fused Adam)", partial(in_torch.adam_step, network, LR, threads), ("torch",)),
        Entry("JAX (array list)", partial(in_jax.adam_step, network, LR, threads, flat=False), ("jax",)),
        Entry("JAX (one vector)", partial(in_jax.adam_step, network, LR, threads, flat=True), ("jax",)),
    ]
    return Job(entries, feeds, list(adam_losses(network, feeds[:CHECKED_STEPS])), _step_flops(network, rows))


def _epoch_job(threads: int, data: Path | None) -> Job:
    sizes, activation, rows, _ = NETWORKS[MNIST]
    network = random_network(sizes, activation)
    pixels, labels, _ = load_mnist(data)
    count = len(pixels) // rows * rows
    x, target = pixels[:count] / 255, labels[:count]
    # The work is the same at any rate. At this one the loss does not depend on the shuffle, and is checked.
    new_trainer = partial(_trainer, network, 1e-12, threads)

    def fit() -> Call:
        trainer = new_trainer()
        return lambda feeds: trainer.fit(feeds, epochs=1, batch_size=rows, seed=0, progress=False).loss[0]

    def steps() -> Call:
        step, ready = new_trainer().step, list(zip(batches(x, rows), batches(target, rows)))
        return lambda _: sum(step(*batch) for batch in ready) / len(ready)

    entries = [Entry(FIT, fit), Entry(STEPS, steps)]
    loss, _ = loss_and_gradients(network, x, target)
    return Job(entries, [{"x": x, "target": target}], [loss, loss], _step_flops(network, count))


def _jacobian_job(threads: int) -> Job:
    network = random_network(*NETWORKS[SURROGATE][:2])
    feeds = random_feeds(network, 1)

    def ours() -> Call:
        graph = network.graph()
        (x,), (y,) = graph.inputs, graph.outputs
        return fg.Graph([y, fg.jacobian(y, x)]).compile(threads=threads)

    entries = [
        Entry(COMPILED, ours),
        Entry("JAX", partial(in_jax.value_and_jacobian, network, threads), ("jax",)),
    ]
    expected = [
        (values[-1], network.gradients(values, np.ones((1, 1)))[0][np.newaxis])
        for values in map(network.values, feeds[:2])
    ]
    return Job(entries, feeds, expected, 2 * network.flops(1))


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    def case(name: str, make_job: partial[Job], target: Target) -> Case:
        return Case(name, make_job, [target] if threads == 1 else [])

    for name, (_, _, rows, ratio) in NETWORKS.items():
        yield case(
            f"Adam step, {name}, {count_rows(rows)}", partial(_step_job, name, threads, data), Target(ratio)
        )
    yield case(f"One epoch, {MNIST}", partial(_epoch_job, threads, data), Target(1 / 1.2, STEPS, FIT))
    yield case(f"Value and Jacobian, {SURROGATE}, 1 row", partial(_jacobian_job, threads), Target(10))

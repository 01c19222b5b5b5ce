"""A trainer owns changing weights. The graph that it was given never changes."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Mapping
from itertools import starmap
from numbers import Integral
from typing import Any

import numpy as np
from tqdm import tqdm

from fwdgraph.arrays import Array
from fwdgraph.autodiff import backpropagate, require_float
from fwdgraph.compiler import compile
from fwdgraph.errors import DTypeError, FeedError, GradientError, GraphError
from fwdgraph.graph import Graph
from fwdgraph.node import Node
from fwdgraph.ops.leaves import parameter
from fwdgraph.ops.movement import full_like
from fwdgraph.order import downstream, ordered
from fwdgraph.shapes import product, show
from fwdgraph.train.epochs import History, batches
from fwdgraph.train.optimisers import Optimiser, checked
from fwdgraph.train.step import Step


class Trainer:
    """Lowers the output of `graph`, a scalar loss, by changing its float parameters, except `frozen` ones."""

    step: Callable[..., float]
    """One update from these feeds, in one native call. It returns the loss before the update."""

    def __init__(self, graph: Graph, optimiser: Optimiser, frozen: Iterable[str | Node] | str = ()) -> None:
        if not isinstance(graph, Graph) or isinstance(optimiser, type) or not hasattr(optimiser, "updates"):
            raise DTypeError("a trainer takes a graph and an optimiser: Trainer(fg.Graph(loss), fg.Adam())")
        names = [frozen] if isinstance(frozen, str | Node) else frozen
        self._arguments = (graph, optimiser, [graph.parameter_node(name) for name in names])
        self._lr = parameter(float(optimiser.lr))
        updates = optimiser.updates(_gradients(graph, self._arguments[2]), self._lr)
        self._step = Step(graph, {**updates, self._lr: self._lr})
        self.step = self._step.predict

    @property
    def parameters(self) -> dict[str, Array]:
        """The value of every parameter now, by name. Later steps do not change these arrays."""
        return self._step.trained().parameters

    @property
    def lr(self) -> float:
        """The learning rate. Setting it takes effect at the next step, and compiles nothing."""
        return float(self._step.value_in(self._step.state, self._lr))

    @lr.setter
    def lr(self, value: float) -> None:
        for state in self._step.copies:
            self._step.value_in(state, self._lr)[...] = checked("lr", value)

    def fit(
        self,
        data: Any,
        epochs: int = 1,
        batch_size: int = 32,
        seed: int | None = 0,
        validation: Any = None,
        progress: bool = True,
    ) -> History:
        """Step through `data`, a dict of feeds or a tuple of them, in a new order in each epoch."""
        counts = (("epochs", epochs, 0), ("batch_size", batch_size, 1), ("seed", seed or 0, 0))
        for name, value, least in counts:
            if not isinstance(value, Integral) or int(value) < least:
                hint = "; give all feeds as one tuple or dict" if np.ndim(value) else ""
                found = reprlib.repr(value)
                raise GraphError(f"{name} must be an int of at least {least}, got {found}{hint}")
        arrays, rows = self._data_set(data, "data")
        held_out = None if validation is None else self._data_set(validation, "validation")[0]
        random, history = np.random.default_rng(seed), History()
        batched = self._step.graph.signature.batched
        with tqdm(total=epochs * -(-rows // batch_size), unit="step", disable=not progress) as bar:
            for epoch in range(1, epochs + 1):
                total = 0.0
                for size, feeds in batches(arrays, batched, random.permutation(rows), min(batch_size, rows)):
                    total += size * sum(starmap(self.step, feeds))
                    bar.update(len(feeds))
                history.loss.append(total / rows)
                status = f"epoch {epoch}, loss {history.loss[-1]:.4g}"
                if held_out is not None:
                    history.validation_loss.append(compile(self._step.trained())(*held_out).item())
                    status += f", validation {history.validation_loss[-1]:.4g}"
                bar.set_postfix_str(status, refresh=False)
        return history

    def _data_set(self, data: Any, what: str) -> tuple[list[Array], int]:
        signature = self._step.graph.signature
        if not isinstance(signature.batch, str):
            raise GraphError("fit needs inputs whose first axis is a free size, such as ('batch', 784)")
        given = (dict(data),) if isinstance(data, Mapping) else data if isinstance(data, tuple) else (data,)
        try:
            feeds = signature.bind(given, {}, copy=False)
        except FeedError as error:
            raise FeedError(f"in the feeds for {what}, {error}") from None
        if not feeds.sizes[signature.batch]:
            raise FeedError(f"{what} has no rows")
        return feeds.arrays, feeds.sizes[signature.batch]

    def __reduce__(self) -> tuple[Any, ...]:
        return Trainer, self._arguments, self._step.state.tobytes()

    def __setstate__(self, state: bytes) -> None:
        self._step.state[...] = np.frombuffer(state, np.uint8)

    def __repr__(self) -> str:
        return f"<Trainer of {self._step.graph!r} with {type(self._arguments[1]).__name__}, lr {self.lr:g}>"


def _gradients(graph: Graph, frozen: list[Node]) -> dict[Node, Node]:
    loss = graph.outputs[0]
    if len(graph.outputs) > 1 or product(loss.shape) != 1:
        shapes = " and ".join(show(node.shape) for node in graph.outputs)
        raise GradientError(f"a trainer needs a graph whose only output is a scalar loss, got {shapes}")
    require_float(loss)
    weights = [node for node in graph.parameter_values() if node.dtype.kind == "f" and node not in frozen]
    seed = full_like(loss, 1)
    gradients = backpropagate({loss: seed}, weights)
    # As in PyTorch, a weight that no gradient reaches is left alone, even by weight decay.
    reached = downstream(ordered(gradients), [seed])
    if reached.isdisjoint(gradients):
        raise GraphError(
            "there is nothing to train: no gradient reaches a float parameter that is not frozen"
        )
    return {weight: gradient for weight, gradient in zip(weights, gradients) if gradient in reached}

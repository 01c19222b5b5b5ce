"""A trainer owns changing weights. The graph that it was given never changes."""

import copy
import reprlib
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import starmap
from numbers import Integral
from typing import Any

import numpy as np
from tqdm import tqdm

from fwdgraph.autodiff.reverse import backpropagate, require_float
from fwdgraph.errors import DTypeError, FeedError, GradientError, GraphError
from fwdgraph.graph.feeds import Feeds
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import BOOL, Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import downstream, ordered
from fwdgraph.ir.shapes import show
from fwdgraph.ir.sizes import product
from fwdgraph.ops.elementwise import stop_gradient
from fwdgraph.ops.indexing import check_indices
from fwdgraph.ops.leaves import PARAMETER, parameter
from fwdgraph.ops.movement import full_like
from fwdgraph.train.epochs import History, batches, converted_if_small
from fwdgraph.train.optimisers import Optimiser, checked
from fwdgraph.train.step import TrainingStep
from fwdgraph.train.validation import loss_on


class Trainer:
    """Lowers the output of `graph`, a scalar loss, by changing its float parameters, except `frozen` ones.

    A large step uses up to `threads` threads; by default, every core that the process may use.
    """

    def __init__(
        self,
        graph: Graph,
        optimiser: Optimiser,
        frozen: Iterable[str | Node] | str = (),
        *,
        threads: int | None = None,
    ) -> None:
        if not isinstance(graph, Graph) or isinstance(optimiser, type) or not hasattr(optimiser, "updates"):
            raise DTypeError("a trainer takes a graph and an optimiser: Trainer(fg.Graph(loss), fg.Adam())")
        kept = graph.names.parameters_for([frozen] if isinstance(frozen, str | Node) else frozen)
        self._optimiser, self._frozen, self._threads = optimiser, kept, threads
        self._lr = parameter(float(optimiser.lr))
        updates = optimiser.updates(_gradients(graph.template, set(kept)), self._lr)
        # A user's optimiser or gradient rule may hold another version of a weight.
        adopted = graph.template.adopted([*updates, *updates.values()])
        self._step = TrainingStep(
            graph, {**dict(zip(adopted, adopted[len(updates) :])), self._lr: self._lr}, threads
        )
        self._shuffles: tuple[int | None, np.random.Generator] | None = None
        vars(self)["step"] = self._step.predict  # spares each step the call of the method below

    def step(self, /, *feeds: Any, **named: Any) -> float:
        """One update from these feeds, in one native call. It returns the loss before the update."""
        return float(self._step.predict(*feeds, **named))

    @property
    def graph(self) -> Graph:
        """The trainer's graph with the weights that it has now. Later steps do not change that graph."""
        return self._step.trained()

    @property
    def parameters(self) -> dict[str, Array]:
        """The value of every parameter now, by name. Later steps do not change these arrays."""
        return self.graph.parameters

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
        """Step through `data`, a dict of feeds or a tuple of them, in a new order in each epoch.

        A call with the same `seed` as the last one goes on with its series of orders.
        """
        counts = (("epochs", epochs, 0), ("batch_size", batch_size, 1), ("seed", seed or 0, 0))
        for name, value, least in counts:
            if not isinstance(value, Integral) or int(value) < least:
                hint = "; give all feeds as one tuple or dict" if np.ndim(value) else ""
                found = reprlib.repr(value)
                raise GraphError(f"{name} must be an int of at least {least}, got {found}{hint}")
        signature = self._step.graph.signature
        batch = signature.free_batch("fit")
        arrays, sizes, _ = self._data_set(data, "data", batch)
        held_out = None if validation is None else self._data_set(validation, "validation", batch)
        if self._shuffles is None or self._shuffles[0] != seed:
            self._shuffles = (seed, np.random.default_rng(seed))
        random, rows, history = self._shuffles[1], sizes[batch], History()
        with tqdm(total=epochs * -(-rows // batch_size), unit="step", disable=not progress) as bar:
            for epoch in range(1, epochs + 1):
                total = 0.0
                for size, feeds in batches(
                    signature, arrays, random.permutation(rows), min(batch_size, rows)
                ):
                    if signature.seed is not None:  # so that `seed` decides the random draws too
                        feeds = [(*each[:-1], np.asarray(random.integers(2**63))) for each in feeds]
                    total += size * sum(starmap(self.step, feeds))
                    bar.update(len(feeds))
                history.loss.append(total / rows)
                status = f"epoch {epoch}, loss {history.loss[-1]:.4g}"
                if held_out is not None:
                    history.validation_loss.append(loss_on(self.graph, held_out, batch))
                    status += f", validation {history.validation_loss[-1]:.4g}"
                bar.set_postfix_str(status, refresh=False)
        return history

    def _data_set(self, data: Any, what: str, batch: str) -> Feeds:
        signature = self._step.graph.signature
        given = (dict(data),) if isinstance(data, Mapping) else data if isinstance(data, tuple) else (data,)
        try:
            feeds = signature.bind(given, {}, copy=False, lazily=True)
        except FeedError as error:
            raise FeedError(f"in the feeds for {what}, {error}") from None
        if not feeds.sizes[batch]:
            raise FeedError(f"{what} has no rows")
        return feeds._replace(arrays=list(converted_if_small(signature, feeds.arrays)))

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self._step.graph
        arguments = (graph, self._optimiser, [graph[node] for node in self._frozen])
        return (
            partial(Trainer, threads=self._threads),
            arguments,
            (self._step.state.tobytes(), self._shuffles),
        )

    def __setstate__(self, state: tuple[bytes, Any]) -> None:
        self._step.state[...] = np.frombuffer(state[0], np.uint8)
        self._shuffles = copy.deepcopy(state[1])

    def __repr__(self) -> str:
        return f"<Trainer of {self._step.graph!r} with {type(self._optimiser).__name__}, lr {self.lr:g}>"


def _gradients(graph: Graph, frozen: set[Node]) -> dict[Node, Node]:
    loss = graph.outputs[0]
    if len(graph.outputs) > 1 or product(loss.shape) != 1:
        shapes = " and ".join(show(node.shape) for node in graph.outputs)
        raise GradientError(f"a trainer needs a graph whose only output is a scalar loss, got {shapes}")
    require_float(loss)
    _refuse_integer_weights(graph, frozen)
    weights = [node for node in graph.weights() if node.dtype.kind == "f" and node not in frozen]
    seed = full_like(loss, 1)
    gradients = backpropagate({loss: seed}, weights)
    # As in PyTorch, a weight that no gradient reaches is left alone, even by weight decay.
    reached = downstream(ordered(gradients), [seed])
    if reached.isdisjoint(gradients):
        raise GraphError(
            "there is nothing to train: no gradient reaches a float parameter that is not frozen"
        )
    return {weight: gradient for weight, gradient in zip(weights, gradients) if gradient in reached}


def _refuse_integer_weights(graph: Graph, frozen: set[Node]) -> None:
    """Integers that serve as indices or in conditions are no weights, and may stay as they are."""

    def computed_from(node: Node) -> tuple[Node, ...]:
        return () if node.is_a(check_indices, stop_gradient) or node.dtype == BOOL else node.sources

    for node in ordered(graph.outputs, computed_from):
        if node.operation is PARAMETER and node.dtype.kind in "iu" and node not in frozen:
            raise GradientError(
                f"parameter {graph.name_of(node)!r} is {node.dtype}, and only floats can be trained; "
                "write its values as floats, such as 1.0, or list it in frozen="
            )

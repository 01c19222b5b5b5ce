"""The executor's loop, prepared once for many runs. It frees values, and reuses their memory, when it can."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Sequence
from functools import partial

import numpy as np

from fwdgraph.eager.executor import Sizes, Values, options_of, still_to_compute, value_of
from fwdgraph.errors import FwdGraphError, ShapeError, happened_in
from fwdgraph.graph.graph import Graph
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.op import Kind
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.subgraph import Subgraph, subgraphs_of
from fwdgraph.ops.control_primitives import EVERY, Pass

Action = Callable[[Values, Sizes], Array]  # computes one node from the values so far


class PreparedPass:
    """Computes the `wanted` nodes from the `known` ones."""

    def __init__(self, wanted: Collection[Node], known: Container[Node]) -> None:
        order = still_to_compute(wanted, known)
        self._requirements = requirements_of(order)
        self._stored = {node: node.attrs["value"] for node in order if _holds_value(node)}
        computed = [node for node in order if node not in self._stored]

        temporary = set(computed).difference(wanted)
        last_user = {operand: node for node in computed for operand in node.sources}
        views = [
            node
            for node in computed
            if node.body is not None or node.operation.is_view or node.kind is Kind.CONTROL
        ]
        shared = {*views, *(operand for node in views for operand in node.sources)}
        picked: dict[Node, list[Node]] = defaultdict(list)
        for node in (node for node in computed if node.operation is EVERY):
            picked[node.inputs[0]].append(node.attrs["of"])
        self._actions: list[tuple[Node, Action, list[Node]]] = []
        for node in computed:
            spent = [x for x in dict.fromkeys(node.sources) if x in temporary and last_user[x] is node]
            if subgraphs_of(node):
                action = _control_action(node, picked[node] if node in temporary else None)
            else:
                action = _action(node, [x for x in spent if x not in shared])
            self._actions.append((node, action, spent))

    @np.errstate(all="ignore")
    def run(self, known: Values, sizes: Sizes, named_in: Graph | None = None) -> Values:
        """The known values and the wanted ones. An error names its node as that graph does."""
        values = self._stored | known
        try:
            for requirement, node in self._requirements.items():  # noqa: B007
                requirement.check(sizes)
            for node, action, spent in self._actions:
                values[node] = action(values, sizes)
                for operand in spent:
                    del values[operand]
        except (ValueError, IndexError) as error:
            places = vars(happened_in(error, node))["places"]
            if named_in is None:
                raise
            words = dict.fromkeys(
                each if isinstance(each, str) else named_in.describe(each) for each in places
            )
            kind = type(error) if isinstance(error, FwdGraphError) else ShapeError
            raise kind(f"{', '.join(words)}: {error}") from None
        return values


def _control_action(node: Node, picked: list[Node] | None) -> Action:
    """Of each pass, a loop keeps the values that are `picked` from it or, for a run, all."""

    def prepared(subgraph: Subgraph) -> Callable[[Sizes, Sequence[Array]], Pass]:
        kept = subgraph.nodes if picked is None else picked
        inner = PreparedPass({*kept, *subgraph.results}, set(subgraph.arguments))

        def one_pass(sizes: Sizes, arguments: Sequence[Array]) -> Pass:
            values = inner.run(dict(zip(subgraph.arguments, arguments)), sizes)
            results = [values[each] for each in subgraph.results]
            return Pass(results, values if picked is None else {each: values[each] for each in picked})

        return one_pass

    passes, compute = list(map(prepared, subgraphs_of(node))), node.operation.compute
    assert compute is not None
    return lambda values, sizes: compute(
        *(values[operand] for operand in node.inputs),
        **options_of(node, sizes) | {"subgraphs": [partial(each, sizes) for each in passes]},
    )


def _holds_value(node: Node) -> bool:
    return node.body is None and "value" in node.attrs


def _action(node: Node, spare: list[Node]) -> Action:
    """`value_of` for this node, with its choices made. Nothing else needs the `spare` operands' memory."""
    compute, inputs = node.operation.compute, node.inputs
    if (body := node.body) is not None:
        return lambda values, sizes: values[body]
    if compute is None or node.sizes_read:
        return partial(value_of, node)
    if isinstance(compute, np.ufunc):
        return _ufunc_action(compute, inputs, next((x for x in spare if _can_hold(x, node)), None))
    with_options = partial(compute, **node.attrs)
    return lambda values, sizes: with_options(*map(values.__getitem__, inputs))


def _ufunc_action(ufunc: np.ufunc, inputs: tuple[Node, ...], out: Node | None) -> Action:
    """Most nodes are of this kind. With the operands spelled out, a small one takes half the time."""
    a, b = inputs[0], inputs[-1]
    if out is not None:
        return lambda values, sizes: ufunc(*map(values.__getitem__, inputs), out=values[out])
    if len(inputs) == 1:
        return lambda values, sizes: ufunc(values[a])
    return lambda values, sizes: ufunc(values[a], values[b])


def _can_hold(operand: Node, node: Node) -> bool:
    alike = (operand.shape, operand.dtype) == (node.shape, node.dtype)
    may_be_one_number = node.shape[-1:] in ((), (1,))  # NumPy is slower in place on those
    return node.kind is Kind.ELEMENTWISE and alike and not may_be_one_number

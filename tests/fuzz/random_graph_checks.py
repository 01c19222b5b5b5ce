"""What must hold for a random graph. Each check counts in `tally` how much it could really compare."""

import contextlib
import pickle
import tempfile
from pathlib import Path

import numpy as np
from oracle import Bounded, Oracle, Refused

import fwdgraph as fg
from fwdgraph.compiler.target import host_targets
from fwdgraph.errors import NonFiniteError

STEP = 1e-6


def listing(graph):
    def line(node):
        operands = [*map(graph.name_of, node.inputs)]
        operands += (f"{key}={value}" for key, value in node.attrs.items() if np.size(value) < 9)
        return f"{graph.name_of(node)}: {node.dtype}{list(node.shape)} = {node.op}({', '.join(operands)})"

    return "\n".join([*map(line, graph.nodes), f"outputs: {[*map(graph.name_of, graph.outputs)]}"])


def oracle_for(graph, feeds, sizes, spread=0, **options):
    """`spread` is how far the float feeds may be from what is given."""
    inputs = {x: Bounded(feed, spread * (x.dtype.kind == "f")) for x, feed in zip(graph.inputs, feeds)}
    return Oracle(graph.outputs, inputs, sizes, **options)


def executed(graph):
    return lambda *feeds: graph.forward(*feeds).outputs


def compare(example, graph, engines, tally, portable=False):
    """Each engine gives what the oracle allows, at each of the example's sizes."""
    for sizes in example.sizes:
        feeds = example.feeds(sizes)
        try:
            oracle = oracle_for(graph, feeds, sizes, portable=portable)
        except Refused:
            for call in engines.values():  # an engine need not compute the part that has no result
                with contextlib.suppress(fg.FwdGraphError):
                    call(*feeds)
            tally["refused feeds"] += 1
            continue
        signature = graph.signature
        single_row = signature.batch == "batch" and sizes["batch"] == 1 and not portable and example.chance(2)
        if single_row:
            feeds = [feed.squeeze(axes) for feed, axes in zip(feeds, signature.batch_axes)]
        for engine, call in engines.items():
            try:
                results = call(*feeds)
                results = results if isinstance(results, tuple) else [results]
                for node, found in zip(graph.outputs, results, strict=True):
                    lost = [at for at, size in enumerate(node.shape) if single_row and size == "batch"]
                    assert_allowed(graph, node, np.expand_dims(found, lost), oracle[node])
            except Exception as error:
                if isinstance(error, NonFiniteError) and not all(
                    oracle[y].is_finite() for y in graph.outputs
                ):
                    continue  # a trainer refuses such a step
                error.add_note(f"{engine}, {example.style} values, {sizes}\n{listing(graph)}")
                raise
        tally["outputs"] += len(graph.outputs)
        tally["outputs with a bound"] += sum(np.isfinite(oracle[y].bound).all() for y in graph.outputs)


def assert_allowed(graph, node, found, expected):
    name = graph.name_of(node)
    assert (found.dtype, found.shape) == (node.dtype, expected.value.shape), (name, found.dtype, found.shape)
    wrong = ~expected.allows(found)
    assert not wrong.any(), (
        f"{name} is wrong at {wrong.sum()} of {wrong.size} places, first {np.argwhere(wrong)[0]}: "
        f"{found[wrong][:4]}, not {expected.value[wrong][:4]} within {expected.bound[wrong][:4]}"
    )


def both_engines(graph, target):
    return {"executor": executed(graph), target: graph.compile(target=target)}


def check_values(example, target, tally):
    compare(example, example.graph, both_engines(example.graph, target), tally)


def loss_and_leaves(graph, *ops):
    """A scalar made from the last float output, and the float leaves of these `ops` that it depends on."""
    for y in reversed(graph.outputs):
        if y.dtype.kind == "f":
            loss = fg.sum(y * (y + 1))
            nodes = fg.Graph(loss, graph.inputs).nodes
            return loss, [node for node in nodes if node.op in ops and node.dtype.kind == "f"]
    return None, []


def check_gradients(example, target, tally):
    inputs, (loss, leaves) = example.graph.inputs, loss_and_leaves(example.graph, "input", "parameter")
    if not leaves:
        return check_values(example, target, tally)
    graph = fg.Graph([loss, *fg.grad(loss, leaves)], inputs)

    def backward(*feeds):
        run = fg.Graph(loss, inputs).forward(*feeds)
        return run.output, *map(run.backward().__getitem__, leaves)

    compare(example, graph, {**both_engines(graph, target), "backward": backward}, tally)
    with contextlib.suppress(Refused):
        check_slope(example, graph, leaves, tally)


def check_training(example, target, tally):
    """One step of SGD, for which the weights are state and so cannot be folded or packed."""
    loss, weights = loss_and_leaves(example.graph, "parameter")
    if not weights:
        return check_values(example, target, tally)
    graph = fg.Graph(loss, example.graph.inputs)
    stepped = [weight - 0.5 * gradient for weight, gradient in zip(weights, fg.grad(loss, weights))]
    integers = [name for name, value in graph.parameters.items() if value.dtype.kind != "f"]
    try:
        untrained = pickle.dumps(fg.Trainer(graph, fg.SGD(lr=0.5), frozen=integers))
    except fg.FwdGraphError as error:
        assert "nothing to train" in str(error)
        return None

    def step(*feeds):
        trainer = pickle.loads(untrained)
        before = np.array(trainer.step(*feeds), loss.dtype)
        return before, *(trainer.parameters[graph.name_of(weight)] for weight in weights)

    compare(example, fg.Graph([loss, *stepped], graph.inputs), {"trainer": step}, tally)


def check_slope(example, graph, leaves, tally):
    """By the mean value theorem, a finite difference lies among the gradients along its step."""
    (loss, *gradients), sizes = graph.outputs, example.sizes[-1]
    feeds, forward = example.feeds(sizes), fg.Graph(loss, graph.inputs)
    directions = {
        x: example.numbers.uniform(-1, 1, feed.shape) for x, feed in zip(graph.inputs, feeds) if x in leaves
    }
    for node, (_, bound) in oracle_for(forward, feeds, sizes, STEP).arrays():
        jumps = node.dtype.kind != "f" or node.op in ("floor", "rint")
        if node.op == "stop_gradient" or (jumps and bound.any()):
            return

    def loss_at(step):
        moved = [
            feed + step * directions[x] if x in directions else feed for x, feed in zip(graph.inputs, feeds)
        ]
        return oracle_for(forward, moved, sizes, precise=True)[loss]

    before, after, around = loss_at(-STEP), loss_at(STEP), oracle_for(graph, feeds, sizes, STEP)
    with np.errstate(all="ignore"):
        found = (after.value - before.value) / (2 * STEP)
        slope, bound = 0, (after.bound + before.bound) / (2 * STEP)
        for x, gradient in zip(leaves, gradients):
            slope += np.sum(directions.get(x, 0) * around[gradient].value)
            bound += np.sum((abs(around[gradient].value) * 1e-6 + around[gradient].bound) * (x in directions))
    if example.style != "special" and np.isfinite([found, slope, bound]).all():
        assert abs(found - slope) <= bound, f"slope {slope}, not {found} within {bound}\n{listing(graph)}"
        tally["finite differences"] += bool(bound < abs(slope) / 10)


def check_round_trip(example, suffix, tally):
    try:  # the loader may see at once that a graph has no result
        oracle_for(example.graph, example.feeds(example.sizes[0]), example.sizes[0])
    except Refused:
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = example.graph.save(Path(folder, "graph" + suffix))
            loaded = fg.load(path)
            if suffix == ".onnx":  # without the record of the graph, so that the operators are tested
                loaded = fg.from_onnx(path.read_bytes().replace(b"fwdgraph.graph", b"fwdgraph.other"))
        except Exception as error:
            error.add_note(listing(example.graph))
            raise
    compare(example, example.graph, {suffix: executed(loaded)}, tally, portable=suffix == ".onnx")


CHECKS = {
    **{
        f"{kind} on {target}": (check, target)
        for target in host_targets()
        for kind, check in [("values", check_values), ("gradients", check_gradients)]
    },
    "training": (check_training, "host"),
    "safetensors": (check_round_trip, ".safetensors"),
    "onnx": (check_round_trip, ".onnx"),
}


def check(example, name, tally):
    function, option = CHECKS[name]
    function(example, option, tally)
    tally[name] += 1

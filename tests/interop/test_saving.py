"""graph.save and fg.load with the library's own format."""

import copy
import os
import pickle
import random

import numpy as np
import pytest
import safetensors.numpy
from case_format import assert_outputs
from op_cases import CASES, example
from processes import modules_loaded_by, posix_only, slow
from saved_files import VERSION_1, contents, reloaded, slots, with_gradients, write

import fwdgraph as fg
from fwdgraph.interop.saved.vocabulary import BUILDERS
from fwdgraph.ir.op import OPS
from fwdgraph.ir.order import with_bodies

NAMES = ["onnx::Gemm_0", "<a> <b>", "w\\", 'a"b&c', "隠れ層", "__metadata__", "#0", "#1", "\ud800\n"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_every_op_and_its_gradient_round_trip(case, path, need):
    if case.needs:
        need(case.needs)
    graph, feeds, expected = example(case)
    loaded = reloaded(graph, path, feeds)
    assert_outputs(loaded, loaded.forward(feeds).outputs, expected)
    gradients = reloaded(with_gradients(graph), path, feeds).forward(feeds).outputs
    for found, wanted in zip(with_gradients(loaded).forward(feeds).outputs, gradients):
        np.testing.assert_array_equal(found, wanted)


INPUT_RECORD = {"op": "input", "options": {"shape": [2], "dtype": "float32"}}
CONTROL = {"scan", "cond", "while_loop", "result", "every", "carry", "element", "argument"}


def test_the_format_names_every_op_but_indexing():
    assert OPS.keys() - BUILDERS.keys() == {"parameter", "constant", "index", *CONTROL}


def test_names_scopes_columns_and_current_weights_are_kept_but_no_paths(path):
    x = fg.input("x:0", ("batch", 2), columns=["age", "height"], note="two measurements")
    unused = fg.input("unused", (), "int8")
    with fg.scope("outer"), fg.scope("a/b"):
        y = sum(x * fg.parameter([1.0, 2.0], name) for name in NAMES) + fg.parameter(np.zeros((0, 2))).sum()
    graph = fg.Graph([y, fg.label(y.argmax(1), ["low", "high"]), y], [unused, x])
    graph = graph.with_parameters({"隠れ層": [3, 4]})
    loaded = reloaded(graph, path, 1, [[1, 2]])
    assert loaded["x:0"].attrs == x.attrs
    assert safetensors.numpy.load_file(path)["隠れ層"].tolist() == [3, 4]
    assert b"test_saving" not in path.read_bytes()


def test_one_graph_always_gives_the_same_bytes(path):
    assert len({fg.mlp([2, 3, 2]).save(path).read_bytes() for _ in range(8)}) == 1


def test_the_file_is_what_the_safetensors_package_would_write(path):
    dtypes = "bool uint8 int8 int16 uint16 int32 uint32 float32 float64 int64 uint64"
    tensors = {f"é {dtype}": np.arange(3).astype(dtype) for dtype in dtypes.split()}
    tensors |= {"empty": np.zeros((0, 2)), "scalar": np.array(2.0)}
    fg.Graph([fg.parameter(value, name) for name, value in tensors.items()]).save(path)
    with safetensors.safe_open(path, "numpy") as file:
        assert path.read_bytes() == safetensors.numpy.save(tensors, file.metadata())


def test_a_jacobian_round_trips(path):
    x = fg.input("x", ("batch", 4))
    y = fg.softmax(fg.concatenate([x[:, ::-2], x[:, [0, 0]]], axis=1))
    reloaded(fg.Graph(fg.jacobian(y, x)), path, np.eye(4))


def test_the_results_of_a_recurrent_layer_still_share_its_steps(path):
    output, states = fg.lstm(fg.input("x", (5, "batch", 1)), np.ones((4, 1)), np.ones((4, 1)))
    graph = fg.Graph([output, *states])
    assert len(with_bodies(reloaded(graph, path, np.ones((5, 2, 1))).outputs)) == len(
        with_bodies(graph.outputs)
    )


@slow
def test_ten_thousand_nodes_deep(path):
    y = fg.input("x", ())
    for _ in range(10_000):
        y = y + 1
    assert fg.load(fg.Graph(y).save(path)).forward(0).output == 10_000


rounded = fg.define_op(
    "rounded", lambda x, by: fg.rint(by(x)), lambda g, y, x, by: g * np.float32([2, 3]) * y
)
cubed = fg.define_op("cubed", lambda x, k: x**3 * k, lambda g, y, x, k: (g * rounded(x, by=abs), None))


def test_a_users_op_keeps_its_own_gradient_to_any_order(path):
    x = fg.input("x", ("batch", 2))
    graph = fg.Graph(fg.sum(cubed(fg.define_op("softmax", lambda x, k: x * k)(x, k=2), 0.5)))
    loaded = reloaded(reloaded(graph, path, [[1, 2]]), path, [[1, 2]])
    loaded = pickle.loads(pickle.dumps(loaded))
    first = fg.grad(loaded.outputs[0], loaded["x"])
    run = fg.Graph([first, fg.grad(fg.sum(first), loaded["x"])]).forward([[1.1, -2.1]])
    assert [each.tolist() for each in run.outputs] == [[[4, 8]], [[16, 48]]]


def test_a_gradient_rule_that_cannot_be_kept_is_refused(path):
    x, weight = fg.input("x", (2,)), fg.parameter(2.0, "hidden")
    endless = fg.define_op("endless", fg.exp, lambda g, y, x: g * endless(x))
    closure = fg.define_op("closure", fg.exp, lambda g, y, x: g * weight)
    for op, words in ((endless, "never ends"), (closure, "uses parameter 'hidden'")):
        with pytest.raises(fg.ModelError, match=f"gradient rule of {op.__name__}.*{words}"):
            fg.Graph(op(x)).save(path)
    assert not path.exists()


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    old = fg.mlp([2, 2]).save(path).read_bytes()

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space left.*m\.safetensors"):
        fg.mlp([3, 3]).save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_saving_again_keeps_a_link_and_the_permissions(tmp_path):
    file, link = fg.mlp([2, 2]).save(tmp_path / "new" / "M.SafeTensors"), tmp_path / "link.safetensors"
    file.chmod(0o600)
    link.symlink_to(file)
    fg.mlp([3, 3]).save(link)
    assert (fg.load(file).inputs[0].shape, file.stat().st_mode & 0o777) == (("batch", 3), 0o600)


def test_loading_needs_neither_onnx_nor_llvm():
    assert not modules_loaded_by("fg.load(sys.argv[1])", VERSION_1) & {"onnx", "llvmlite"}


def test_a_file_of_version_1_gives_the_values_that_it_was_saved_with():
    """The file uses every op of that version. It is never written again: a new version gets a new file."""
    graph, stored = fg.load(VERSION_1), np.load(VERSION_1.with_suffix(".npz"))
    run = graph.forward({node.name: stored[node.name] for node in graph.inputs})
    for node in graph.outputs:
        if node.dtype.kind == "f":
            np.testing.assert_allclose(run[node], stored[node.name], rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(run[node], stored[node.name], strict=True)
    gradient = graph.with_outputs(fg.grad(graph["loss"], graph["W"])).forward(stored["x"], stored["t"])
    np.testing.assert_allclose(gradient.output, stored["dW"], rtol=1e-4)


def test_a_file_of_version_2_gives_the_values_that_it_was_saved_with():
    """It has loops, branches, their gradients and computed sizes, and is never written again either."""
    file = VERSION_1.with_stem("version_2")
    graph, stored = fg.load(file), np.load(file.with_suffix(".npz"))
    assert contents(file)[0]["version"] == 2
    for node, found in zip(graph.outputs, graph(stored["x"]), strict=True):
        np.testing.assert_allclose(found, stored[node.name], rtol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("op", "change", "words"),
    [
        ("scan", lambda record: record["options"].update(length=9), "its sequences must have its length"),
        ("scan", lambda record: record["subgraphs"][0].update(results=[2]), "must keep their shapes"),
        (
            "scan",
            lambda record: record["subgraphs"][0]["nodes"].insert(0, INPUT_RECORD),
            "no input of its own",
        ),
        ("cond", lambda record: record["inputs"].reverse(), "node"),
        ("result", lambda record: record.update(inputs=[0]), "not a loop or a branch"),
        ("result", lambda record: record.update(op="exp", options={}), "is a loop or a branch"),
    ],
)
def test_a_loop_that_would_reach_outside_its_memory_is_refused(path, op, change, words):
    x = fg.input("x", ("n", 2))
    last, _ = fg.scan(lambda h, row: (h + row * x.sum(), None), x[0], x)
    description, tensors = contents(fg.Graph(fg.cond(x.sum() > 0, fg.exp, fg.sin, last)).save(path))
    change(next(record for record in description["nodes"] if record["op"] == op))
    with pytest.raises(fg.ModelError, match=words):
        fg.load(write(path, description, tensors))


def test_other_files_are_clear_errors(path):
    description, tensors = contents(VERSION_1)
    for make, words in [
        (lambda: None, "No such file"),
        (lambda: path.write_bytes(b""), "damaged"),
        (lambda: path.write_bytes(pickle.dumps(print)), "damaged"),
        (lambda: safetensors.numpy.save_file(tensors, path), "no graph"),
        (lambda: write(path, {"version": 3}, {}), "version 3 is newer"),
        (lambda: write(path, description, {}), "tensor .* is missing"),
    ]:
        make()
        with pytest.raises(fg.ModelError, match=f"m.safetensors: .*{words}"):
            fg.load(path)
    with pytest.raises(fg.ModelError, match=r"ends in \.safetensors or \.onnx"):
        fg.mlp([2, 2]).save(path.with_suffix(".pkl"))
    with pytest.raises(fg.ModelError, match="other shapes"):
        fg.load(VERSION_1, shapes={"x": (1, 2)})


def test_damaged_bytes_never_give_another_graph(path):
    whole, chance = fg.mlp([3, 4, 2]).save(path).read_bytes(), random.Random(0)
    for _ in range(300):
        at = chance.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(chance.choice([flipped, flipped, whole[:at]]))
        with pytest.raises(fg.ModelError):
            fg.load(path)


def window(op, start, step, length, axis=-1):
    return {
        "op": op,
        "inputs": [0],
        "options": {"axis": axis, "start": start, "step": step, "length": length},
    }


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (window("slice", 2, 1, 3), "reaches past"),
        (window("slice", 1, -1, 3), "reaches past"),
        (window("slice", 0, 0, 9), "other than 0"),
        (window("unslice", 0, 2, 6), "reaches past"),
        (window("slice", {"sum": [{"product": [2**40, "batch"]}, 2**40]}, 1, 1), "at most 2"),
        (window("slice", {"floor": ["batch", 2**70]}, 1, 1), "at most 2"),
        (window("slice", {"floor": ["batch", 0]}, 1, 1), "cannot be divided"),
        (window("slice", {"sum": ["other", 1]}, 1, 1), "'other'"),
        (window("slice", 0, 2**70, 1), "at most 2"),
        ({"op": "patches", "inputs": [0], "options": {"axis": -1, "size": 5}}, "does not fit"),
        ({"op": "scatter_add", "inputs": [0, 1], "options": {"axis": -1, "shape": [9]}}, "do not fit"),
        ({"op": "reshape", "inputs": [0], "options": {"shape": ["batch", 5]}}, "do not fill"),
        ({"op": "broadcast_to", "inputs": [1], "options": {"shape": [2**32, 2**32]}}, "at most 2"),
        ({"op": "broadcast_to", "inputs": [1], "options": {"shape": [1] * 33}}, "32 axes"),
        ({"op": "arange", "options": {"shape": ["other"]}}, "'other'"),
        ({"op": "exp", "inputs": [2]}, "no node 2"),
        ({"op": "exec", "inputs": [0]}, "no op 'exec'"),
        ({"op": "mine", "inputs": [0], "body": -1}, "no node -1"),
    ],
)
def test_a_record_that_would_reach_outside_its_memory_is_refused(path, record, words):
    description, _ = contents(fg.Graph([fg.input("x", ("batch", 4)), fg.input("i", (), int)]).save(path))
    write(path, {**description, "nodes": [*description["nodes"], record], "outputs": [2]}, {})
    with pytest.raises(fg.ModelError, match=words):
        fg.load(path)


def test_a_slice_of_a_free_axis_in_a_file_is_checked_in_each_call(path, engine):
    description, _ = contents(fg.Graph(fg.input("x", ("batch", 4))).save(path))
    record = window("slice", "batch", 1, "batch", axis=-2)
    write(path, {**description, "nodes": [*description["nodes"], record], "outputs": [1]}, {})
    with pytest.raises(fg.ShapeError, match="reaches past its axis"):
        engine(fg.load(path))(np.zeros((3, 4)))


def test_a_graph_is_written_in_the_oldest_version_that_holds_it(path):
    x = fg.input("x", ("batch", 1, "length"))
    outputs = [fg.concatenate([x, x]), x[1:], fg.conv1d(x, np.ones((1, 1, 1), "float32"))]
    assert [contents(fg.Graph(y).save(path))[0]["version"] for y in outputs] == [1, 2, 2]


def test_a_changed_description_is_refused_or_gives_the_shapes_that_it_declares(path):
    chance = random.Random(0)
    values = [
        *range(-3, 7),
        2**63,
        1.5,
        None,
        True,
        "",
        "batch",
        "int8",
        [],
        [1],
        {},
        {"product": [2, "batch"]},
    ]
    cases = [case for case in CASES if not case.needs]
    outcomes = []
    for case in chance.sample(cases, 60):
        graph, feeds, _ = example(case)
        original, tensors = contents(with_gradients(graph).save(path))
        for _ in range(12):
            description = copy.deepcopy(original)
            container, key = chance.choice(list(slots(description)))
            nearby = [container[key] + 1, container[key] - 1] * 20 if type(container[key]) is int else []
            container[key] = chance.choice([*values, *nearby, chance.choice(list(OPS))])
            try:
                loaded = fg.load(write(path, description, tensors))
                run = loaded.forward({node.name: feeds.get(node.name) for node in loaded.inputs})
            except fg.FwdGraphError:
                outcomes.append("refused")
                continue
            outcomes.append("ran")
            for node in loaded.nodes:
                sizes = zip(reversed(node.shape), reversed(run[node].shape))
                assert all(size == found for size, found in sizes if isinstance(size, int))
                assert run[node].dtype == node.dtype
    assert set(outcomes) == {"refused", "ran"}

"""Saving and loading hold no second copy of the weights, and a lack of memory is a MemoryError."""

import numpy as np
import pytest
from processes import cap_memory, in_new_process, linux_only, scaled, slow

import fwdgraph as fg
from fwdgraph.compiler import export_c

WIDTH = scaled(4000, 10_000)
SIZE = 4 * WIDTH**2
FORMS = ["safetensors", "onnx", "unmarked", "external data", "Constant nodes", "float_data"]


def network(width, tensors=1):
    x = fg.input("x", ("batch", width))
    weights = np.arange(width * width, dtype="float32").reshape(tensors, width, -1)
    return fg.Graph([x @ fg.parameter(each) for each in weights])


def saved(graph, folder, form):
    """The graph in a file of ours, or in one as other programs write them."""
    path = graph.save(folder / ("m.safetensors" if form == "safetensors" else "m.onnx"))
    if form in ("safetensors", "onnx"):
        return path
    import onnx

    model = onnx.load(path)
    for part in (model.graph, *model.graph.initializer):
        part.ClearField("metadata_props")
    for tensor in model.graph.initializer:
        if form == "float_data":  # field 4, which is encoded as field 9 is
            content = onnx.TensorProto(raw_data=tensor.raw_data).SerializeToString()
            tensor.ClearField("raw_data")
            tensor.MergeFromString(bytes([4 << 3 | 2]) + content[1:])
        if form == "Constant nodes":
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    if form == "Constant nodes":
        model.graph.ClearField("initializer")
    onnx.save(model, path, save_as_external_data=form == "external data")
    return path


def load_within_caps(path, small):
    fg.load(small)  # what is imported does not count
    cap_memory(SIZE // 2)
    with pytest.raises(MemoryError):
        fg.load(path)
    cap_memory(SIZE * 12 // 10)
    return sum(node.attrs["value"].nbytes for node in fg.load(path).nodes if "value" in node.attrs)


@linux_only
@pytest.mark.parametrize(("form", "tensors"), [*((form, 1) for form in FORMS), ("unmarked", 100)])
@slow
def test_loading_takes_the_memory_of_the_weights(form, tensors, tmp_path, need):
    need("onnx")
    path, small = saved(network(WIDTH, tensors), tmp_path, form), saved(network(2), tmp_path / "small", form)
    assert in_new_process(load_within_caps, path, small) == SIZE


def write_within_a_cap(folder):
    graph, names = network(WIDTH), ["m.safetensors", "m.onnx"]
    for name in names:
        network(2).save(folder / name)
    network(2).export_c(folder / "m")
    program = export_c.make_program(graph, export_c.all_targets()["host"])
    export_c.make_program = lambda *_: program  # the memory of compiling has tests of its own
    cap_memory(SIZE // 4)
    files = [*(graph.save(folder / name) for name in names), graph.export_c(folder / "m")[0]]
    return [file.stat().st_size // SIZE for file in files]


@linux_only
def test_writing_copies_no_weights(tmp_path, need):
    need("onnx")
    assert in_new_process(write_within_a_cap, tmp_path) == [1, 1, 1]


@pytest.mark.parametrize("form", FORMS)
def test_a_loaded_graph_needs_its_file_no_more(form, tmp_path, need):
    need("onnx")
    graph = fg.load(saved(network(40), tmp_path, form))
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    np.testing.assert_array_equal(graph.forward(np.eye(40)).output, np.arange(1600).reshape(40, 40))


def test_a_damaged_shape_is_not_taken_for_a_lack_of_memory(tmp_path, need):
    onnx = need("onnx")
    model = onnx.load(saved(network(40), tmp_path, "onnx"))
    model.graph.initializer[0].dims[0] = 2**50
    with pytest.raises(fg.ModelError, match="short or damaged"):
        fg.from_onnx(model.SerializeToString())


def parse_within_a_cap(path, small):
    fg.load(small)
    cap_memory(4 * path.stat().st_size)
    with pytest.raises(MemoryError):
        fg.load(path)


@linux_only
def test_a_lack_of_memory_in_protobuf_is_not_taken_for_damage(tmp_path, need):
    onnx, small, count = need("onnx"), network(2).save(tmp_path / "small.onnx"), 10**7
    model = onnx.load(small)
    tensor = model.graph.initializer.add(name="ones", data_type=onnx.TensorProto.INT64, dims=[count])
    tensor.int64_data.extend([1] * count)  # a byte each in the file, and eight in memory
    onnx.save(model, tmp_path / "m.onnx")
    in_new_process(parse_within_a_cap, tmp_path / "m.onnx", small)


def compile_within_a_cap(build):
    build(64).compile()
    graph = build(WIDTH)
    cap_memory(SIZE * 13 // 10)
    return graph.compile(threads=1)(np.zeros(graph.inputs[0].shape[1:]))[0].any()


def transposed(width):
    x = fg.input("x", ("batch", width))
    return fg.Graph([x @ fg.parameter(np.ones((width, width), "float32")).T, x])


def convolutions(width):
    x, kernels = (
        fg.input("x", ("batch", width // 8, 2, 2)),
        np.ones((width // 8, width // 8, 2, 2), "float32"),
    )
    return fg.Graph([fg.conv2d(x, fg.parameter(kernels)) for _ in range(16)])


@linux_only
@pytest.mark.parametrize("build", [network, transposed, convolutions])
@slow
def test_compiling_takes_the_memory_of_the_packed_weights(build):
    assert not in_new_process(compile_within_a_cap, build)

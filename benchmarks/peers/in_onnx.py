"""ONNX Runtime and OpenVINO. A dense network reaches them with fixed shapes, and not through our exporter."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Call
from benchmarks.networks import Network

Arrays = dict[str, np.ndarray]


def dense_model(network: Network, shape: tuple[int, ...]) -> bytes:
    from onnx import helper, numpy_helper

    nodes, weights, z = [], [], "x"
    for n, (W, b, activation) in enumerate(network.layers):
        weights += [numpy_helper.from_array(W, f"W{n}"), numpy_helper.from_array(b, f"b{n}")]
        nodes.append(helper.make_node("Gemm", [z, f"W{n}", f"b{n}"], [z := f"A{n}"]))
        if activation != "linear":
            nodes.append(helper.make_node(activation.title(), [z], [z := f"Z{n}"]))
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(network.dtype))
    x = helper.make_tensor_value_info("x", dtype, shape)
    y = helper.make_tensor_value_info(z, dtype, (shape[0], network.sizes[-1]))
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def ort_session(model: bytes | Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()  # all graph optimisations are on by default
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def ort_run(model: bytes, threads: int) -> Call:
    session = ort_session(model, threads)
    run, outputs = session.run, [session.get_outputs()[0].name]
    return lambda x: run(outputs, {"x": x})[0]


def _bind(session: Any, inputs: Arrays, outputs: Arrays) -> Any:
    """Copying in and out of buffers that are bound once beats `run` on a few rows."""
    from onnxruntime import OrtValue

    binding = session.io_binding()
    for name, buffer in inputs.items():
        binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(buffer))
    for name, buffer in outputs.items():
        binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(buffer))
    return binding


def ort_bound(model: bytes, dtype: str, threads: int) -> Call:
    session = ort_session(model, threads)
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    x_buffer, y_buffer = np.zeros(source.shape, dtype), np.zeros(result.shape, dtype)
    binding = _bind(session, {source.name: x_buffer}, {result.name: y_buffer})

    def predict(x: np.ndarray) -> np.ndarray:
        x_buffer[...] = x
        session.run_with_iobinding(binding)
        return y_buffer.copy()

    return predict


def ort_file_bound(path: Path, inputs: Arrays, outputs: Arrays, threads: int) -> Call:
    """For feeds by name, and results in order, that are shaped like these."""
    session = ort_session(path, threads)
    sources = {name: np.zeros(array.shape, array.dtype) for name, array in inputs.items()}
    results = {name: np.zeros(array.shape, array.dtype) for name, array in outputs.items()}
    binding = _bind(session, sources, results)

    def predict(feeds: Arrays) -> list[np.ndarray]:
        for name, buffer in sources.items():
            buffer[...] = feeds[name]
        session.run_with_iobinding(binding)
        return [buffer.copy() for buffer in results.values()]

    return predict


def _openvino_request(model: bytes, threads: int, inputs: Arrays | None = None, **options: Any) -> Any:
    import openvino

    core = openvino.Core()
    # Left alone, it computes in bfloat16 on processors that have that type.
    options |= {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    read = core.read_model(model)
    if inputs:
        read.reshape({name: list(array.shape) for name, array in inputs.items()})
    return core.compile_model(read, "CPU", options).create_infer_request()


def openvino_file(model: bytes, inputs: Arrays, threads: int) -> Call:
    """With its sizes fixed to those of these inputs, which is where it is fastest."""
    request = _openvino_request(model, threads, inputs)
    return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


def openvino_shared(model: bytes, threads: int) -> Call:
    request = _openvino_request(model, threads)
    return lambda x: request.infer(x, share_inputs=True)[0]


def openvino_bound(model: bytes, threads: int) -> Call:
    """The set-up for a few rows, where fused kernels ("snippets") gain nothing and fail on a layer of one."""
    request = _openvino_request(model, threads, SNIPPETS_MODE="DISABLE")
    x_buffer, y_buffer = request.get_input_tensor().data, request.get_output_tensor().data

    def predict(x: np.ndarray) -> np.ndarray:
        x_buffer[...] = x
        request.infer(share_outputs=True)
        return y_buffer.copy()

    return predict

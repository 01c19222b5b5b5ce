"""ONNX Runtime and OpenVINO, on a model with fixed shapes that owes nothing to fwdgraph's exporter."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Call
from benchmarks.networks import Network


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


def ort_bound(model: bytes, threads: int) -> Call:
    """Copying in and out of buffers that are bound once beats `run` on a few rows."""
    from onnxruntime import OrtValue

    session = ort_session(model, threads)
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    dtype = np.float64 if source.type == "tensor(double)" else np.float32
    x_buffer, y_buffer = np.zeros(source.shape, dtype), np.zeros(result.shape, dtype)
    binding = session.io_binding()
    binding.bind_ortvalue_input(source.name, OrtValue.ortvalue_from_numpy(x_buffer))
    binding.bind_ortvalue_output(result.name, OrtValue.ortvalue_from_numpy(y_buffer))

    def predict(x: np.ndarray) -> np.ndarray:
        x_buffer[...] = x
        session.run_with_iobinding(binding)
        return y_buffer.copy()

    return predict


def _openvino_request(model: bytes, threads: int, **options: Any) -> Any:
    import openvino

    core = openvino.Core()
    # Left alone, it computes in bfloat16 on processors that have that type.
    options |= {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    return core.compile_model(core.read_model(model), "CPU", options).create_infer_request()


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

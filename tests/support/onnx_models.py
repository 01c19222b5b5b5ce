"""Small ONNX models written in ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
from onnx import numpy_helper


def model(text, opset=17, **stored):
    """The model of `(inputs) => (outputs) {nodes}`. A tuple in `stored` is the shape of random values."""
    made = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3, "other": 1]> m {text}'
    )
    random = np.random.default_rng(0)
    for name, value in stored.items():
        array = random.normal(size=value).astype("float32") if isinstance(value, tuple) else np.asarray(value)
        made.graph.initializer.append(numpy_helper.from_array(array, name))
    return made


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def runtime_outputs(made, *feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(made.SerializeToString(), options)
    return session.run(
        None, {each.name: feed for each, feed in zip(session.get_inputs(), feeds, strict=True)}
    )


def assert_same(found, expected, tolerance=2e-5):
    for array, wanted in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        if isinstance(wanted, list):  # ZipMap's dict for each row
            wanted = np.array([list(row.values()) for row in wanted], "float32")
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(array, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            assert array.tolist() == wanted.tolist()

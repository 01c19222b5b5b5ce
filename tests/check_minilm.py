"""Compare an imported sentence encoder (23 million weights) with ONNX Runtime. It downloads 90 MB.

pip install huggingface_hub onnxruntime
    python tests/check_minilm.py
"""

import os

import numpy as np
from huggingface_hub import hf_hub_download

import fwdgraph as fg

ROWS, LENGTH, TOLERANCE = 2, 32, 1e-4


def main():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokens = np.random.default_rng(0).integers(1000, 30000, (ROWS, LENGTH))
    mask = (np.arange(LENGTH) < np.linspace(LENGTH, 5, ROWS)[:, None]).astype("int64")
    feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)

    graph = fg.load(path, shapes={"input_ids": ("batch", LENGTH)})
    print(graph, f"with {sum(each.size for each in graph.parameters.values()):,} parameters")
    results = {"executor": graph.forward(feeds).output, "compiled": graph.compile()(feeds)}
    errors = {engine: np.abs(found - expected).max() for engine, found in results.items()}
    for engine, error in errors.items():
        print(f"{engine}: the largest difference from ONNX Runtime is {error:.1e}")
    return 0 if all(error <= TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())

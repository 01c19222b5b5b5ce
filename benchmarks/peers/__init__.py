"""The other ways to run a dense network. Each takes a NumPy array and returns a new one."""

from functools import partial

from benchmarks.cases import Entry
from benchmarks.networks import Network
from benchmarks.peers import in_jax, in_numba, in_numpy, in_onnx, in_torch


def forward_entries(network: Network, shape: tuple[int, ...], threads: int) -> list[Entry]:
    """Every peer, set up for inputs of this shape."""
    ort, openvino = ("onnx", "onnxruntime"), ("onnx", "openvino")
    model = partial(in_onnx.dense_model, network, shape)
    entries = [
        Entry("NumPy (plain)", partial(in_numpy.plain, network)),
        Entry("NumPy (in place)", partial(in_numpy.in_place, network)),
        Entry("ONNX Runtime (run)", lambda: in_onnx.ort_run(model(), threads), ort),
        Entry(
            "ONNX Runtime (bound buffers)", lambda: in_onnx.ort_bound(model(), network.dtype, threads), ort
        ),
        Entry("OpenVINO (shared input)", lambda: in_onnx.openvino_shared(model(), threads), openvino),
        Entry("OpenVINO (bound buffers)", lambda: in_onnx.openvino_bound(model(), threads), openvino),
        Entry("PyTorch (eager)", partial(in_torch.eager, network, threads), ("torch",)),
        Entry("PyTorch (traced)", partial(in_torch.traced, network, shape, threads), ("torch",)),
        Entry("JAX", partial(in_jax.forward, network, threads), ("jax",)),
        Entry("Numba (loops)", partial(in_numba.forward, network, blas=False), ("numba",)),
        Entry("Numba (BLAS)", partial(in_numba.forward, network, blas=True), ("numba",)),
    ]
    # OpenVINO would compute a float64 model in float32.
    return [entry for entry in entries if network.dtype == "float32" or entry.needs != openvino]

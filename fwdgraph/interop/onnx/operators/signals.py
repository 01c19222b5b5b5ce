"""Fourier transforms, their windows, and mel filters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.rules import rule
from fwdgraph.interop.onnx.tensors import dtype_of
from fwdgraph.interop.onnx.values import require
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed, listed
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.slices import patches
from fwdgraph.ops.spectra import cosine_window, dft

_WINDOWS = {"Hann": (0.5, 0.5), "Hamming": (25 / 46, 21 / 46), "Blackman": (0.42, 0.5, 0.08)}


def _window_rule(weights: tuple[float, ...]) -> Callable[..., Array]:
    def window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
        return cosine_window(size.item(), weights, bool(periodic)).astype(dtype_of(output_datatype))

    return window


for _name, _weights in _WINDOWS.items():
    rule(f"{_name}Window")(_window_rule(_weights))


@rule("HammingWindow", since=29)
def hamming_window(
    size: Array, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Array:
    return _window_rule((alpha, beta))(size, output_datatype=output_datatype, periodic=periodic)


@rule("STFT")
def short_time_transform(
    x: Node,
    frame_step: Array,
    window: Node | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Node:
    if x.ndim == 2:  # as PyTorch writes it, and ONNX Runtime allows
        x = x[..., None]
    require(x.ndim == 3, "its signal must have the shape (batch, samples, 1 or 2)")
    length = fixed(
        (x.shape[1] if window is None else window.shape[0]) if frame_length is None else frame_length.item()
    )
    frames = patches(x, 1, length, frame_step.item())
    if window is not None:
        require_equal(window.shape[0], length)
        frames = frames * reshape(window, (length, 1))
    return dft(frames, length, onesided=bool(onesided))


@rule("DFT", since=20)
def transform(
    x: Node,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    along = -2 if axis is None else axis.item()
    signal = np.moveaxis(x, along, -2)  # type: ignore[type-var]
    if dft_length is not None:
        length = dft_length.item()
    else:
        length = 2 * (fixed(x.shape[along]) - 1) if inverse and onesided else fixed(x.shape[along])
    return np.moveaxis(dft(signal, length, bool(inverse), bool(onesided)), -2, along)  # type: ignore[type-var]


@rule("DFT")
def transform_along_attribute(
    x: Node, dft_length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Any:
    return transform(x, dft_length, np.asarray(axis), inverse=inverse, onesided=onesided)


@rule("MelWeightMatrix")
def mel_filters(
    bands: Array, dft_length: Array, rate: Array, lower: Array, upper: Array, *, output_datatype: int = 1
) -> Array:
    """Triangles whose corners lie on whole bins, evenly spaced in mels."""
    corners, bins = bands.item() + 2, dft_length.item() // 2 + 1
    listed(corners * bins, 2**24)
    low, high = (np.log10(1 + hertz.item() / 700) for hertz in (lower, upper))
    hertz = 700 * (10 ** (low + np.arange(corners) * (high - low) / corners) - 1)
    places, at = (dft_length.item() + 1) * hertz // rate.item(), np.arange(bins)[:, None]
    left, top, right = places[:-2], places[1:-1], places[2:]
    rising, falling = (at - left) / np.maximum(top - left, 1), (right - at) / np.maximum(right - top, 1)
    return np.where(at == top, 1, np.minimum(rising, falling).clip(0)).astype(dtype_of(output_datatype))

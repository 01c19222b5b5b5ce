"""Fourier transforms, as products with a fixed matrix. A complex number is a last axis of 2."""

from typing import Any

import numpy as np

from fwdgraph.errors import ShapeError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed, listed
from fwdgraph.ops.movement import reshape

_LONGEST = 8192  # the matrix grows with the square of the length


def dft(x: Node, length: int, inverse: bool = False, onesided: bool = False) -> Node:
    """The transform of (..., samples, 1 or 2), as if it were cut or padded with zeros to `length`.

    With `onesided`, the spectrum is only the half that a real signal needs.
    """
    if x.ndim < 2 or x.shape[-1] not in (1, 2) or length < 1:
        raise ShapeError("a signal has samples, and then an axis of 1 if it is real or 2 if it is complex")
    half = listed(length, _LONGEST) // 2 + 1
    given = min(fixed(x.shape[-2]), half if onesided and inverse else length)
    rows, columns = np.arange(given), np.arange(half if onesided and not inverse else length)
    turns = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length) / (length if inverse else 1)
    waves = turns.astype(np.result_type(x.dtype, np.complex64))[np.outer(rows, columns) % length]
    if onesided and inverse:  # most frequencies stand for their mirror images too
        waves[2 * rows % length != 0] *= 2
    matrix: Any = np.stack([waves, 1j * waves][: x.shape[-1]], axis=1)
    matrix = matrix.real[..., None] if onesided and inverse else np.stack([matrix.real, matrix.imag], -1)
    flat = reshape(x[..., :given, :], (*x.shape[:-2], given * x.shape[-1]))
    return reshape(flat @ matrix.reshape(given * x.shape[-1], -1), (*x.shape[:-2], *matrix.shape[-2:]))


def cosine_window(length: int, weights: tuple[float, ...], periodic: bool) -> Array:
    """A sum of cosines with alternating signs, such as Hann's window for the weights (0.5, 0.5)."""
    angles = 2 * np.pi * np.arange(listed(length)) / max(length if periodic else length - 1, 1)
    return np.sum([(-1) ** k * weight * np.cos(k * angles) for k, weight in enumerate(weights)], axis=0)

"""Likely values of free sizes, for choices that affect only speed."""

from __future__ import annotations

from fwdgraph.ir.sizes import Size, factors

LIKELY_SIZE = 48.0


def estimate(size: Size) -> float:
    """It is a float, which generated code refuses as an address or a bound."""
    parts = factors(size)
    return parts.factor * LIKELY_SIZE ** len(parts.names)

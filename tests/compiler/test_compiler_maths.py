"""Compiled elementary functions against mpmath, over their whole range."""

import functools

import mpmath
import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.compiler.target import host_targets

NAMES = ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "erfc"]
TARGETS = [name for name in host_targets() if name != "host"]


@functools.cache
def arguments(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    every_size = 2.0 ** random.uniform(np.log2(info.smallest_subnormal), np.log2(info.max) - 0.01, 300)
    edges = [info.tiny, info.max, info.smallest_subnormal, np.log(info.max), np.log(info.tiny), 1, 1e6]
    near_zeros = np.pi / 2 * random.integers(1, 600_000, 100)
    spans = [random.uniform(0, top, 250) for top in (1.5, 6, 28, 750)]
    sizes = np.concatenate([every_size, edges, near_zeros, 1 + random.normal(0, 1e-3, 50), *spans])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@functools.cache
def compiled(dtype, target):
    x = fg.input("x", ("n",), dtype)
    return fg.Graph([getattr(fg, name)(x) for name in NAMES]).compile(target=target)


def true_value(name, x):
    lowest = {"log": 0, "sqrt": 0, "log1p": -1}.get(name, -np.inf)
    if x < lowest:
        return mpmath.nan
    if name not in ("log", "log1p", "sqrt", "sin", "cos"):
        x = min(max(x, -800), 800)  # beyond this, no float changes
    return getattr(mpmath, name)(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_within_four_ulp(name, dtype):
    x = arguments(dtype)
    with mpmath.workprec(100), np.errstate(over="ignore"):
        exact = [true_value(name, float(each)) for each in x]
        rounded = np.array([float(each) for each in exact]).astype(dtype)
        finite = np.isfinite(rounded)
        for target in TARGETS:
            found = compiled(dtype, target)(x)[NAMES.index(name)]
            np.testing.assert_array_equal(found[~finite], rounded[~finite])
            errors = [
                abs(float(found[at]) - exact[at]) / float(np.spacing(abs(rounded[at])))
                for at in np.flatnonzero(finite)
            ]
            assert all(error <= 4 for error in errors), (target, max(errors))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", TARGETS)
def test_infinities_nan_and_signed_zeros_are_as_in_numpy(dtype, target):
    import scipy.special

    x = np.array([np.inf, -np.inf, np.nan, 0.0, -0.0], dtype)
    for name, found in zip(NAMES, compiled(dtype, target)(x)):
        with np.errstate(all="ignore"):
            expected = getattr(scipy.special if name.startswith("erf") else np, name)(x)
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, err_msg=name)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), err_msg=name)

"""The steps that give each feature another distribution."""

from typing import Any

import numpy as np

from fwdgraph.interop.sklearn.features import Features, like
from fwdgraph.ir.arrays import FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import clip, equal, expm1, log, log1p, to_dtype, where
from fwdgraph.ops.formulas import is_nan, logical_or, normal_quantile
from fwdgraph.ops.leaves import constant
from fwdgraph.ops.lookup import interpolated

_MARGIN = 1e-7  # scikit-learn's BOUNDS_THRESHOLD


def quantile_transformed(features: Features, step: Any) -> Features:
    given = features.numbers(step).not_infinite(step).x
    x = to_dtype(given, FLOAT64)  # as np.interp computes. Rounded quantiles would no longer tie with x
    quantiles = step.quantiles_.T.astype(FLOAT64)
    ranks = np.broadcast_to(step.references_, quantiles.shape)
    # From both ends, so that a value that several quantiles share gets the middle of their ranks.
    y = 0.5 * (
        interpolated(x, list(quantiles), list(ranks))
        - interpolated(-x, list(-quantiles[:, ::-1]), list(-ranks[:, ::-1]))
    )
    lowest, highest = quantiles[:, 0], quantiles[:, -1]
    if step.output_distribution == "uniform":
        y = where(equal(x, lowest), 0, where(equal(x, highest), 1, y))
    else:
        y = where(given - _MARGIN < lowest, 0, where(given + _MARGIN > highest, 1, y))
        least = _MARGIN - float(np.spacing(1))
        y = normal_quantile(clip(y, least, 1 - least))
    y = where(equal(x, 0), 0, y) if features.is_sparse else y
    return features.mapped(to_dtype(y, given.dtype))


def power_transformed(features: Features, step: Any) -> Features:
    features = features.numbers(step).not_infinite(step)
    x, lambdas = features.x, like(features.x, step.lambdas_)
    if step.method == "box-cox":
        x = features.checked(logical_or(x > 0, is_nan(x)), "is not positive, which Box-Cox requires").x
        y = _box_cox(log(x), constant(lambdas))
    else:
        side = where(x < 0, like(x, -1), 1)
        y = side * _box_cox(log1p(side * x), where(x < 0, 2 - lambdas, lambdas))
    if step.standardize:
        y = (y - like(x, step._scaler.mean_)) / like(x, step._scaler.scale_)
    return features.mapped(y)


def _box_cox(logarithm: Node, power: Node) -> Node:
    """`(x ** power - 1) / power`, from the logarithm of x, which is also its limit at a power of 0."""
    is_zero = abs(power) < float(np.spacing(1))
    return where(is_zero, logarithm, expm1(power * logarithm) / where(is_zero, 1, power))

"""The steps of a pipeline that come before its model."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import scope
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.activations import identity
from fwdgraph.ops.elementwise import add, cast, clip, equal, exp, expm1, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.indexing import take
from fwdgraph.ops.reduction_formulas import vector_norm
from fwdgraph.ops.slices import concatenate

Steps = list[tuple[str, Any]]


def kind_of(estimator: Any) -> str:
    """The name of a class of scikit-learn's own. A subclass may compute anything, so it has none."""
    return type(estimator).__name__ if type(estimator).__module__.startswith("sklearn.") else ""


def steps_of(name: str, estimator: Any) -> Steps:
    """The estimators inside any pipelines and searches, in order."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if kind_of(estimator) == "Pipeline":
        return [step for each in estimator.steps for step in steps_of(*each)]
    does_nothing = kind_of(estimator) == "FunctionTransformer" and estimator.func is None
    return [] if does_nothing or estimator in (None, "passthrough") else [(name, estimator)]


def _branches(step: Any) -> list[tuple[Steps, Any]]:
    """The parts of a ColumnTransformer that give any columns, each with the columns that it reads."""
    parts = getattr(step, "transformers_", ()) if kind_of(step) == "ColumnTransformer" else ()
    spans = getattr(step, "output_indices_", {})
    return [
        (steps_of(name, part), columns)
        for name, part, columns in parts
        if spans[name].stop > spans[name].start
    ]


def unsupported(steps: Steps) -> list[str]:
    inner = [name for _, step in steps for branch, _ in _branches(step) for name in unsupported(branch)]
    return [type(step).__name__ for _, step in steps if kind_of(step) not in TRANSFORMERS] + inner


def transformed(x: Node, steps: Steps) -> Node:
    for name, step in steps:
        with scope(name or kind_of(step)):
            x = TRANSFORMERS[kind_of(step)](x, step)
    return x


def like(x: Node, values: Any) -> Array:
    return np.asarray(values, x.dtype)


def _standardized(x: Node, centre: Any, scale: Any) -> Node:
    x = x if centre is None else x - like(x, centre)
    return x if scale is None else x / like(x, scale)


def _min_max(x: Node, step: Any) -> Node:
    x = x * like(x, step.scale_) + like(x, step.min_)
    return clip(x, *map(float, step.feature_range)) if step.clip else x


def _max_abs(x: Node, step: Any) -> Node:
    x = _standardized(x, None, step.scale_)
    return clip(x, -1, 1) if getattr(step, "clip", False) else x


def _normalized(x: Node, step: Any) -> Node:
    norm = vector_norm(x, {"l1": 1, "l2": 2, "max": np.inf}[step.norm], -1, keepdims=True)
    return x / where(norm < float(10 * np.finfo(x.dtype).eps), 1, norm)


def _principal_components(x: Node, step: Any) -> Node:
    projected = _standardized(x, step.mean_, None) @ like(x, step.components_.T)
    spread = np.sqrt(step.explained_variance_)
    return _standardized(
        projected, None, np.maximum(spread, np.finfo(spread.dtype).eps) if step.whiten else None
    )


def _imputed(x: Node, step: Any) -> Node:
    fill = like(x, step.statistics_)
    by_number = isinstance(step.missing_values, int | float | np.number) and not np.isnan(step.missing_values)
    missing = equal(x, like(x, step.missing_values)) if by_number else is_nan(x)
    filled = where(missing, fill, x)
    if np.isnan(fill).any():  # columns that were empty in training are dropped
        filled = take(filled, np.flatnonzero(~np.isnan(fill)), -1)
    if not step.add_indicator:
        return filled
    return concatenate([filled, cast(take(missing, step.indicator_.features_, -1), x.dtype)], -1)


def _polynomial(x: Node, step: Any) -> Node:
    width = resolve(x.shape[1], {})
    factors = [np.repeat(np.arange(width), powers) for powers in step.powers_]
    degree = int(step.powers_.sum(1).max(initial=1))
    table = np.array([np.pad(each, (0, degree - len(each))) for each in factors])
    used = np.arange(degree) < step.powers_.sum(1, keepdims=True)
    return functools.reduce(operator.mul, (where(u, take(x, t, -1), 1) for t, u in zip(table.T, used.T)))


def _positions(step: Any, columns: Any) -> Array:
    names = list(getattr(step, "feature_names_in_", ()))
    if isinstance(columns, slice) and (isinstance(columns.start, str) or isinstance(columns.stop, str)):
        last = len(names) if columns.stop is None else names.index(columns.stop) + 1
        columns = slice(0 if columns.start is None else names.index(columns.start), last)
    elif not isinstance(columns, slice):
        columns = [names.index(each) if isinstance(each, str) else each for each in np.atleast_1d(columns)]
    return np.asarray(np.arange(step.n_features_in_)[columns])


def columns_read(step: Any) -> list[str | None] | None:
    """The names that the step was fitted with, if any, with None for a column that it drops."""
    names = getattr(step, "feature_names_in_", None)
    if names is None or kind_of(step) != "ColumnTransformer":
        return None if names is None else list(names)
    read = {at for _, columns in _branches(step) for at in _positions(step, columns)}
    return [name if at in read else None for at, name in enumerate(names)]


def _by_column(x: Node, step: Any) -> Node:
    if step.transformer_weights:
        raise ModelError("from_sklearn does not support a ColumnTransformer with transformer_weights")
    return concatenate(
        [transformed(take(x, _positions(step, columns), -1), part) for part, columns in _branches(step)], -1
    )


TRANSFORMERS: dict[str, Callable[[Node, Any], Node]] = {
    "StandardScaler": lambda x, step: _standardized(x, step.mean_ if step.with_mean else None, step.scale_),
    "RobustScaler": lambda x, step: _standardized(x, step.center_, step.scale_),
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "Normalizer": _normalized,
    "PCA": _principal_components,
    "SimpleImputer": _imputed,
    "PolynomialFeatures": _polynomial,
    "ColumnTransformer": _by_column,
}


def restored(y: Node, step: Any) -> Node:
    """Predictions in the units of the targets, which `step` transformed for training."""
    if kind_of(step) == "FunctionTransformer" and step.inverse_func in _INVERSES:
        return _INVERSES[step.inverse_func](y, name="target")
    if kind_of(step) not in ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler"):
        raise ModelError(f"from_sklearn cannot undo {step!r} on targets; it undoes scalers, log and log1p")
    at_zero, at_one = step.inverse_transform(np.outer([0.0, 1.0], np.ones(step.n_features_in_)))
    return add(y * like(y, at_one - at_zero), like(y, at_zero), name="target")


_INVERSES = {None: identity, np.exp: exp, np.expm1: expm1}

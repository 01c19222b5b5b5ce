"""The steps of a pipeline that come before its model."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.sklearn.categories import imputed, one_hot_encoded, ordinal_encoded
from fwdgraph.interop.sklearn.distributions import power_transformed, quantile_transformed
from fwdgraph.interop.sklearn.features import Features, kind_of, like
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import scope
from fwdgraph.ir.sizes import resolve
from fwdgraph.ops.activations import identity
from fwdgraph.ops.elementwise import add, clip, exp, expm1, where
from fwdgraph.ops.indexing import take
from fwdgraph.ops.reduction_formulas import vector_norm

Steps = list[tuple[str, Any]]
Transformer = Callable[[Features, Any], Features]


def steps_of(name: str, estimator: Any) -> Steps:
    """The estimators inside any pipelines and searches, in order."""
    if kind_of(estimator) == "FrozenEstimator":
        return steps_of(name, estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return steps_of(name, estimator.best_estimator_)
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


def transformed(features: Features, steps: Steps) -> Features:
    for name, step in steps:
        if kind_of(step) != "ColumnTransformer":
            features.survey.read.update(source.at for source in features.sources if source)
        with scope(name or kind_of(step)):
            features = TRANSFORMERS[kind_of(step)](features, step)
    return features


def _scaler(formula: Callable[[Node, Any], Node]) -> Transformer:
    """A step that takes each feature alone, and lets NaN through."""

    def transform(features: Features, step: Any) -> Features:
        features = features.not_infinite(step) if getattr(step, "clip", False) else features
        return features.mapped(formula(features.numbers(step).x, step))

    return transform


def _mixer(formula: Callable[[Node, Any], Node]) -> Transformer:
    """A step that combines features, and refuses NaN."""

    def transform(features: Features, step: Any) -> Features:
        mixed = features.mixed(formula(features.numbers(step).finite(step).x, step))
        return replace(mixed, is_sparse=features.is_sparse and kind_of(step) != "PCA")

    return transform


def _selected(features: Features, step: Any) -> Features:
    if hasattr(step, "__sklearn_tags__"):
        takes_nan = step.__sklearn_tags__().input_tags.allow_nan
    else:  # before scikit-learn 1.6
        takes_nan = step._get_tags()["allow_nan"]
    return (features if takes_nan else features.finite(step)).taken(step.get_support(indices=True))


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


def _by_column(features: Features, step: Any) -> Features:
    if step.transformer_weights:
        raise ModelError("from_sklearn does not support a ColumnTransformer with transformer_weights")
    first, *others = (
        transformed(features.taken(_positions(step, columns)), part) for part, columns in _branches(step)
    )
    return replace(first.beside(*others), is_sparse=step.sparse_output_)


SELECTORS = (
    "GenericUnivariateSelect", "RFE", "RFECV", "SelectFdr", "SelectFpr", "SelectFromModel", "SelectFwe",
    "SelectKBest", "SelectPercentile", "SequentialFeatureSelector", "VarianceThreshold",
)  # fmt: skip
TRANSFORMERS: dict[str, Transformer] = {
    "StandardScaler": _scaler(
        lambda x, step: _standardized(x, step.mean_ if step.with_mean else None, step.scale_)
    ),
    "RobustScaler": _scaler(lambda x, step: _standardized(x, step.center_, step.scale_)),
    "MinMaxScaler": _scaler(_min_max),
    "MaxAbsScaler": _scaler(_max_abs),
    "QuantileTransformer": quantile_transformed,
    "PowerTransformer": power_transformed,
    "Normalizer": _mixer(_normalized),
    "PCA": _mixer(_principal_components),
    "PolynomialFeatures": _mixer(_polynomial),
    "SimpleImputer": imputed,
    "OneHotEncoder": one_hot_encoded,
    "OrdinalEncoder": ordinal_encoded,
    "ColumnTransformer": _by_column,
    **dict.fromkeys(SELECTORS, _selected),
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

"""Import of fitted scikit-learn models, read from their attributes and computed in their own precision."""

from __future__ import annotations

from typing import Any

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.sklearn.predictors import predictor_of
from fwdgraph.interop.sklearn.transformers import (
    TRANSFORMERS,
    Steps,
    columns_read,
    kind_of,
    restored,
    steps_of,
    transformed,
    unsupported,
)
from fwdgraph.ir.arrays import FLOAT32, FLOAT64
from fwdgraph.ir.shapes import as_shape
from fwdgraph.ops.leaves import input
from fwdgraph.ops.movement import to_shape


def from_sklearn(estimator: Any) -> Graph:
    """The graph of a fitted MLP or linear model, or of a pipeline that ends in one.

    A regressor has one output, like `predict`. A classifier has two: `predict`, then `predict_proba`.
    """
    if not hasattr(estimator, "fit") or isinstance(estimator, type):
        raise DTypeError(
            f"from_sklearn expects a fitted scikit-learn estimator, got {type(estimator).__name__}"
        )
    steps, model, wrapper = _parts(estimator)
    predictor = predictor_of(model)
    unknown = unsupported(steps) + ([] if predictor else [type(model).__name__])
    if unknown or predictor is None:
        raise ModelError(
            f"from_sklearn does not support {', '.join(unknown)}; it takes MLPs and linear models, "
            f"alone or in a pipeline after {', '.join(TRANSFORMERS)}"
        )
    first, *_ = (_fitted(each) for each in (*(step for _, step in steps), model))
    weights = model.coefs_[0] if hasattr(model, "coefs_") else model.coef_
    dtype = FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    x = input("X", ("batch", first.n_features_in_), dtype, columns=columns_read(first))
    outputs = predictor(transformed(x, steps), model)
    if wrapper is None:
        return Graph(outputs)
    shape = ("batch",) if wrapper._training_dim == 1 else ("batch", wrapper.transformer_.n_features_in_)
    return Graph(restored(to_shape(outputs[0], as_shape(shape)), wrapper.transformer_))


def _parts(estimator: Any) -> tuple[Steps, Any, Any]:
    """The steps before the model, the model, and the TransformedTargetRegressor around it or None."""
    *steps, (_, model) = steps_of("", estimator) or [("", estimator)]
    if kind_of(model) != "TransformedTargetRegressor":
        return steps, model, None
    *inner, (_, regressor) = steps_of("", _fitted(model).regressor_)
    return steps + inner, regressor, model


def _fitted(estimator: Any) -> Any:
    if not hasattr(estimator, "n_features_in_"):
        raise ModelError(f"this {type(estimator).__name__} is not fitted; call fit first")
    return estimator

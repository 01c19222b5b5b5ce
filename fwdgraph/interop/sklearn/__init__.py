"""Import of fitted scikit-learn models, read from their attributes and computed in their own precision."""

import functools
import operator
import re
from collections.abc import Iterator
from typing import Any

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.sklearn.calibration import calibrated
from fwdgraph.interop.sklearn.features import Features, Source, Survey, kind_of
from fwdgraph.interop.sklearn.predictors import labels_of, predictor_of, response_of
from fwdgraph.interop.sklearn.transformers import (
    SELECTORS,
    TRANSFORMERS,
    Steps,
    restored,
    steps_of,
    transformed,
    unsupported,
)
from fwdgraph.ir.arrays import FLOAT32, FLOAT64, DType
from fwdgraph.ir.node import Node
from fwdgraph.ir.provenance import scope
from fwdgraph.ir.shapes import as_shape
from fwdgraph.ops.elementwise import divide
from fwdgraph.ops.leaves import input
from fwdgraph.ops.movement import to_shape

_TREES = re.compile("Tree|Forest|Boost|^XGB|^LGBM")


def from_sklearn(estimator: Any) -> Graph:
    """The graph of a fitted MLP or linear model, or of a pipeline that ends in one.

    A regressor has one output, like `predict`. A classifier has two: `predict`, then `predict_proba`.
    """
    if not (hasattr(estimator, "fit") or _TREES.search(type(estimator).__name__)) or isinstance(
        estimator, type
    ):
        raise DTypeError(
            f"from_sklearn expects a fitted scikit-learn estimator, got {type(estimator).__name__}"
        )
    chains = list(_chains(estimator))
    _check_supported(chains)
    steps, model = chains[0]
    first, *_ = (_fitted(each) for each in (*(step for _, step in steps), model))
    names = getattr(first, "feature_names_in_", None)
    survey = Survey(range(first.n_features_in_) if names is None else list(names), _dtype_of(model))

    def outputs(x: Node) -> list[Node]:
        return _outputs(Features(x, [Source(at) for at in range(len(survey.names))], survey), estimator)

    shape = ("batch", len(survey.names))
    outputs(input("X", shape, FLOAT64))  # only the steps can tell which columns hold text, and what text
    unread = set(range(len(survey.names))) - survey.read
    # Without names, a column that is dropped cannot be left out. It may hold any text.
    ignored = dict.fromkeys(unread, ()) if names is None and survey.codes else {}
    categories = {**ignored, **{at: list(codes) for at, codes in survey.codes.items()}}
    x = input(
        "X",
        shape,
        FLOAT64 if survey.needs_float64 else survey.dtype,
        columns=None if names is None else [None if at in unread else name for at, name in enumerate(names)],
        categories=categories,
        open_columns=[at for at in categories if at not in survey.closed],
    )
    return Graph(outputs(x))


def _parts(estimator: Any) -> tuple[Steps, Any]:
    """The steps before the last estimator, and that one."""
    *steps, (name, model) = steps_of("", estimator) or [("", estimator)]
    if kind_of(model) not in ("RFE", "RFECV"):
        return steps, model
    inner, last = _parts(_fitted(model).estimator_)
    return [*steps, (name, model), *inner], last


def _chains(estimator: Any) -> Iterator[tuple[Steps, Any]]:
    """Each model inside the estimator, with all the steps before it."""
    steps, model = _parts(estimator)
    if kind_of(model) == "TransformedTargetRegressor":
        inside = [_fitted(model).regressor_]
    elif kind_of(model) == "CalibratedClassifierCV":
        inside = [
            fold.estimator for fold in _fitted(model, "calibrated_classifiers_").calibrated_classifiers_
        ]
    else:
        yield steps, model
        return
    yield from (([*steps, *inner], last) for each in inside for inner, last in _chains(each))


def _check_supported(chains: list[tuple[Steps, Any]]) -> None:
    others = [type(model).__name__ for _, model in chains if not predictor_of(model)]
    unknown = dict.fromkeys([*(name for steps, _ in chains for name in unsupported(steps)), *others])
    if not unknown:
        return
    if any(map(_TREES.search, others)):
        advice = (
            "trees and their ensembles are not networks. Compile them with Treelite and TL2cgen, or convert "
            "them to ONNX, as skl2onnx does, and run that in ONNX Runtime"
        )
    elif others and hasattr(chains[0][1], "transform"):
        raise ModelError(
            f"{others[0]} only transforms; give a pipeline that ends in an MLP or a linear model"
        )
    else:
        steps = ", ".join(name for name in TRANSFORMERS if name not in SELECTORS)
        advice = f"it takes MLPs and linear models, alone or in a pipeline after {steps} or feature selection"
    raise ModelError(f"from_sklearn does not support {', '.join(unknown)}; {advice}")


def _outputs(features: Features, estimator: Any) -> list[Node]:
    features, model = _before_model(features, estimator)
    if kind_of(model) == "TransformedTargetRegressor":
        (y,) = _outputs(features, model.regressor_)
        shape = ("batch",) if model._training_dim == 1 else ("batch", model.transformer_.n_features_in_)
        return [restored(to_shape(y, as_shape(shape)), model.transformer_)]
    if kind_of(model) == "CalibratedClassifierCV":
        folds, each = model.calibrated_classifiers_, []
        for number, fold in enumerate(folds):
            with scope(f"fold_{number}"):
                own, inner = _before_model(features, fold.estimator)
                if not predictor_of(inner):
                    raise ModelError(f"from_sklearn does not support calibrating a {kind_of(inner)}")
                prefix = f"fold_{number}." if len(folds) > 1 else ""
                each.append(calibrated(*response_of(_for_model(own, inner), inner, prefix), fold))
        probabilities = divide(functools.reduce(operator.add, each), len(folds), name="probabilities")
        return [labels_of(probabilities, model), probabilities]
    predictor = predictor_of(model)
    assert predictor is not None
    return predictor(_for_model(features, model), model)


def _before_model(features: Features, estimator: Any) -> tuple[Features, Any]:
    steps, model = _parts(estimator)
    return transformed(features, steps), model


def _for_model(features: Features, model: Any) -> Node:
    features.survey.read.update(source.at for source in features.sources if source)
    return features.numbers(model).finite(model).x


def _dtype_of(model: Any) -> DType:
    weights = model.coefs_[0] if hasattr(model, "coefs_") else model.coef_
    return FLOAT32 if weights.dtype == FLOAT32 else FLOAT64


def _fitted(estimator: Any, sign: str = "n_features_in_") -> Any:
    if not hasattr(estimator, sign):
        raise ModelError(f"this {type(estimator).__name__} is not fitted; call fit first")
    return estimator

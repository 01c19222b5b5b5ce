"""Networks and linear models: from features to the outputs of `predict` and `predict_proba`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.sklearn.features import kind_of, like
from fwdgraph.ir.arrays import INT64
from fwdgraph.ir.node import Node
from fwdgraph.ops.activations import identity, relu, softplus
from fwdgraph.ops.core import add_bias, sigmoid, softmax
from fwdgraph.ops.elementwise import cast, exp, tanh
from fwdgraph.ops.indexing import take
from fwdgraph.ops.labels import label
from fwdgraph.ops.leaves import parameter
from fwdgraph.ops.movement import reshape
from fwdgraph.ops.reductions import argmax

_OTHER_LINEAR = ("LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis")
_ACTIVATIONS = {"identity": identity, "logistic": sigmoid, "tanh": tanh, "relu": relu, "exp": exp}


def predictor_of(model: Any) -> Callable[[Node, Any], list[Node]] | None:
    if kind_of(model) in ("MLPClassifier", "MLPRegressor"):
        return _network
    linear = type(model).__module__.startswith("sklearn.linear_model.") or kind_of(model) in _OTHER_LINEAR
    if not linear or kind_of(model) in ("RANSACRegressor", "SGDOneClassSVM"):
        return None
    return _linear_classifier if hasattr(model, "decision_function") else _linear_regressor


def response_of(x: Node, model: Any, prefix: str) -> tuple[Node, bool]:
    """A classifier's scores to calibrate, and whether they are probabilities. `prefix` starts each name."""
    if kind_of(model) == "MLPClassifier":
        return (softmax if model.out_activation_ == "softmax" else sigmoid)(_layers(x, model, prefix)), True
    scores = _scores(x, model, prefix)
    if not hasattr(model, "predict_proba"):
        return scores, False
    return (sigmoid if scores.shape[1] == 1 else softmax)(_logits(scores, model)), True


def _dense(x: Node, weights: Any, bias: Any, number: int, prefix: str) -> Node:
    W, b = parameter(like(x, weights), f"{prefix}W{number}"), parameter(like(x, bias), f"{prefix}b{number}")
    return add_bias(x @ W, b, name=f"{prefix}A{number}")


def _layers(x: Node, model: Any, prefix: str = "") -> Node:
    for number, (weights, bias) in enumerate(zip(model.coefs_, model.intercepts_), 1):
        x = _dense(x, weights, bias, number, prefix)
        if number < len(model.coefs_):
            x = _ACTIVATIONS[model.activation](x, name=f"{prefix}Z{number}")
    return x


def _network(x: Node, model: Any) -> list[Node]:
    x = _layers(x, model)
    if kind_of(model) == "MLPRegressor":
        return [_ACTIVATIONS[model.out_activation_](_column(x) if x.shape[1] == 1 else x, name="prediction")]
    if model.out_activation_ == "softmax":
        return [labels_of(x, model), softmax(x, name="probabilities")]
    return [
        labels_of(x, model),
        _both_classes(x) if not _is_multilabel(model) else sigmoid(x, name="probabilities"),
    ]


def _scores(x: Node, model: Any, prefix: str = "") -> Node:
    weights = np.atleast_2d(model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_)
    return _dense(x, weights.T, np.broadcast_to(model.intercept_, len(weights)), 1, prefix)


def _linear_regressor(x: Node, model: Any) -> list[Node]:
    scores = _scores(x, model)
    link = getattr(getattr(model, "_base_loss", None), "link", None)  # of a generalised linear model
    inverse_link = exp if type(link).__name__ == "LogLink" else identity
    return [inverse_link(_column(scores) if model.coef_.ndim == 1 else scores, name="prediction")]


def _linear_classifier(x: Node, model: Any) -> list[Node]:
    scores = _scores(x, model)
    labels, binary = labels_of(scores, model), scores.shape[1] == 1
    if not hasattr(model, "predict_proba"):
        return [labels, identity(_column(scores) if binary else scores, name="scores")]
    logits = _logits(scores, model)
    return [labels, _both_classes(logits) if binary else softmax(logits, name="probabilities")]


def _logits(scores: Node, model: Any) -> Node:
    """That of which `predict_proba` is the softmax or, for two classes, the sigmoid."""
    if getattr(model, "loss", None) == "modified_huber":
        raise ModelError("from_sklearn does not support the probabilities of loss='modified_huber'")
    strategy = getattr(model, "multi_class", None)  # an option of older versions of LogisticRegression
    if scores.shape[1] == 1:
        return scores * 2 if strategy == "multinomial" else scores
    one_against_rest = strategy == "ovr" or (
        strategy != "multinomial" and getattr(model, "solver", "") == "liblinear"
    )
    if one_against_rest or kind_of(model) == "SGDClassifier":
        return -softplus(-scores)  # the logarithm of each class's own sigmoid
    return scores


def _column(x: Node) -> Node:
    return reshape(x, x.shape[:1])


def _both_classes(score: Node) -> Node:
    return sigmoid(score * like(score, [-1, 1]), name="probabilities")


def _is_multilabel(model: Any) -> bool:
    return hasattr(model, "_label_binarizer") and model._label_binarizer.y_type_ == "multilabel-indicator"


def labels_of(scores: Node, model: Any) -> Node:
    if _is_multilabel(model):
        return cast(scores > 0, INT64, name="label")
    classes = np.array(model.classes_.tolist()) if model.classes_.dtype == object else model.classes_
    if len(classes) < 2 or classes.dtype.kind not in "biufU":
        raise ModelError(f"the classes must be two or more numbers or strings, got {model.classes_!r}")
    best = cast(_column(scores) > 0, INT64) if scores.shape[1] == 1 else argmax(scores, -1)
    return (
        label(best, classes.tolist(), name="label")
        if classes.dtype.kind == "U"
        else take(classes, best, name="label")
    )

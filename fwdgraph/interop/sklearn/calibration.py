"""Probabilities from a classifier's scores, as the calibrators of CalibratedClassifierCV make them."""

from importlib.metadata import version
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.sklearn.features import like
from fwdgraph.ir.node import Node
from fwdgraph.ops import reductions
from fwdgraph.ops.core import sigmoid, softmax
from fwdgraph.ops.elementwise import clip, equal, log, where
from fwdgraph.ops.lookup import interpolated
from fwdgraph.ops.slices import concatenate


def calibrated(scores: Node, are_probabilities: bool, fold: Any) -> Node:
    """`scores` has a column for each class, or one for the second of two."""
    calibrators, is_binary = fold.calibrators, len(fold.classes) == 2
    if len(fold.estimator.classes_) != len(fold.classes):
        raise ModelError("a fold of CalibratedClassifierCV lacks a class; fit it with stratified folds")
    if are_probabilities and tuple(map(int, version("scikit-learn").split(".")[:2])) < (1, 10):
        raise ModelError("before release 1.10, scikit-learn calibrated otherwise; upgrade, and fit again")
    if are_probabilities and fold.method != "isotonic":
        least = float(np.finfo(scores.dtype).eps)
        p = clip(scores, least, 1 - least)
        scores = log(p / (1 - p)) if fold.method == "sigmoid" or is_binary else log(p)
        scores = scores / 2 if fold.method == "temperature" and is_binary else scores
    if fold.method == "temperature":
        return softmax(
            (concatenate([-scores, scores], -1) if is_binary else scores) * float(calibrators[0].beta_)
        )
    if fold.method == "sigmoid":
        slopes, offsets = like(scores, [(each.a_, each.b_) for each in calibrators]).T
        p = sigmoid(-(slopes * scores + offsets))
    else:
        knots = [each.X_thresholds_ for each in calibrators]
        p = interpolated(scores, knots, [each.y_thresholds_ for each in calibrators])
    if is_binary:
        return concatenate([1 - p, p], -1)
    total = reductions.sum(p, -1, keepdims=True)
    return where(equal(total, 0), 1 / len(fold.classes), p / where(equal(total, 0), 1, total))

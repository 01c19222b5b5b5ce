"""The operators of ai.onnx.ml that scikit-learn's linear models, networks and scalers are written with."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fwdgraph.interop.onnx.conflicts import require_equal
from fwdgraph.interop.onnx.operators.normalization import lp_normalization
from fwdgraph.interop.onnx.operators.shaping import concatenate, flatten
from fwdgraph.interop.onnx.rules import Context, rule
from fwdgraph.interop.onnx.values import Ints, require
from fwdgraph.ir.arrays import FLOAT32, INT64
from fwdgraph.ir.node import Node
from fwdgraph.ir.sizes import product
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.core import add_bias, sigmoid, softmax
from fwdgraph.ops.elementwise import cast, equal, to_dtype, where
from fwdgraph.ops.formulas import is_nan
from fwdgraph.ops.gathering import one_hot
from fwdgraph.ops.indexing import check_indices, take
from fwdgraph.ops.labels import label
from fwdgraph.ops.layers.normalization import divided_by_norm
from fwdgraph.ops.leaves import parameter
from fwdgraph.ops.movement import reshape, to_shape
from fwdgraph.ops.padding import pad_axis
from fwdgraph.ops.reductions import argmax, max

Transform = Literal["NONE", "LOGISTIC", "SOFTMAX"]

_TRANSFORMS: dict[str, Callable[[Node], Node]] = {
    "NONE": lambda x: x,
    "LOGISTIC": sigmoid,
    "SOFTMAX": softmax,
}


def _rows(x: Node) -> Node:
    return x if x.ndim > 1 else reshape(x, (1, *x.shape))


def _scores(
    x: Node, coefficients: list[float], intercepts: list[float] | None, count: int, name: str
) -> Node:
    weights = np.array(coefficients, FLOAT32).reshape(count, -1).T
    require_equal(x.shape[-1], len(weights))
    scores = to_dtype(_rows(x), FLOAT32) @ parameter(weights, f"{name}.coefficients")
    return (
        add_bias(scores, parameter(np.array(intercepts, FLOAT32), f"{name}.intercepts"))
        if intercepts
        else scores
    )


@rule("LinearRegressor", whole=False)
def linear_regressor(
    x: Node,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    post_transform: Transform = "NONE",
    targets: int = 1,
    context: Context,
) -> Node:
    return _TRANSFORMS[post_transform](_scores(x, coefficients, intercepts, targets, context.name))


@rule("LinearClassifier", whole=False)
def linear_classifier(
    x: Node,
    *,
    coefficients: list[float],
    classlabels_ints: Ints | None = None,
    classlabels_strings: list[str] | None = None,
    intercepts: list[float] | None = None,
    multi_class: int = 0,  # says how the model was trained; post_transform says what to compute
    post_transform: Transform = "NONE",
    context: Context,
) -> tuple[Node, Node]:
    classes = len(classlabels_strings or classlabels_ints or ())
    require(not intercepts or len(intercepts) == classes, "it needs a row of coefficients for each class")
    scores = _scores(x, coefficients, intercepts, classes, context.name)
    best = argmax(scores, -1)
    labels = (
        label(best, classlabels_strings)
        if classlabels_strings
        else take(np.array(classlabels_ints, INT64), best)
    )
    return labels, _TRANSFORMS[post_transform](scores)


@rule("ZipMap")
def zip_map(
    x: Node, *, classlabels_int64s: Ints | None = None, classlabels_strings: list[str] | None = None
) -> Node:
    """The table of probabilities stays a table, with its columns in the order of the classes."""
    return x


@rule("ArrayFeatureExtractor")
def array_feature_extractor(x: Node, indices: Node) -> Node:
    picked = take(x, to_shape(indices, (product(indices.shape),)), -1)
    return _rows(picked)


@rule("Scaler")
def scaler(x: Node, *, offset: list[float], scale: list[float]) -> Node:
    return to_dtype((x - np.array(offset, FLOAT32)) * np.array(scale, FLOAT32), FLOAT32)


@rule("Normalizer")
def normalizer(x: Node, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Node:
    x = to_dtype(x, FLOAT32)
    return (
        divided_by_norm(x, max(x, -1, keepdims=True))
        if norm == "MAX"
        else lp_normalization(x, p=1 if norm == "L1" else 2)
    )


@rule("Binarizer")
def binarizer(x: Node, *, threshold: float = 0.0) -> Node:
    return cast(x > threshold, x.dtype)


@rule("Imputer")
def imputer(
    x: Node,
    *,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: Ints | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Node:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    fill = np.array(imputed_value_floats or imputed_value_int64s, x.dtype)
    return where(is_nan(x) if np.isnan(missing) else equal(x, missing), fill, x)


@rule("OneHotEncoder")
def one_hot_encoder(x: Node, *, cats_int64s: Ints, zeros: int = 1) -> Node:
    matches = cast(equal(to_dtype(x, INT64)[..., None], np.array(cats_int64s, INT64)), FLOAT32)
    if zeros:
        return matches
    # An unknown category must be an error, which its index, one past the end, brings about.
    found = argmax(pad_axis(matches, -1, 0, 1, 0.5), -1)
    return cast(one_hot(check_indices(found, len(cats_int64s), wrap=False), len(cats_int64s)), FLOAT32)


@rule("FeatureVectorizer")
def feature_vectorizer(*parts: Node, inputdimensions: Ints, context: Context) -> Node:
    tables = (flatten(_rows(to_dtype(part, FLOAT32))) for part in parts)
    sized = (
        pad_axis(x, -1, 0, width - fixed(x.shape[1]))
        for x, width in zip(tables, inputdimensions, strict=True)
    )
    return concatenate(*sized, axis=1, context=context)

"""The steps that take text as well as numbers: imputers and encoders. Text reaches them as codes."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.interop.sklearn.features import Features, kind_of, like
from fwdgraph.ir.arrays import FLOAT32
from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import cast, equal, where
from fwdgraph.ops.formulas import is_nan, logical_or
from fwdgraph.ops.indexing import take
from fwdgraph.ops.lookup import looked_up


def _is_nan(value: Any) -> bool:
    return isinstance(value, Real) and math.isnan(value)


def imputed(features: Features, step: Any) -> Features:
    survey, sentinel = features.survey, step.missing_values
    is_na = type(sentinel).__name__ == "NAType"  # pandas.NA, which stands for None and NaN alike
    sentinel = None if is_na else sentinel
    marks, fills = [], list[Any]()
    for at, fill in zip(features.raw_columns(), step.statistics_):
        if at is not None and isinstance(sentinel, str | None):
            survey.sentinels[at].append(sentinel)
        if at is not None and (at in survey.codes or (isinstance(fill, str) and step.strategy != "constant")):
            survey.add_categories(at, [])
        if at is not None and at in survey.codes:
            marks.append([survey.codes[at].get(sentinel, math.nan)] * 2)
            fills.append(survey.code(at, fill))
        else:
            marks.append(_spellings(sentinel, step))
            fills.append(fill if isinstance(fill, Real | np.bool_) else math.nan)

    # In a column of numbers, None has become NaN.
    takes_nan = [
        is_na or _is_nan(sentinel) or (sentinel is None and at not in survey.codes)
        for at in features.raw_columns()
    ]
    if not all(takes_nan):
        is_valid = logical_or(equal(features.x, features.x), takes_nan)
        features = features.checked(is_valid, f"is NaN, but SimpleImputer takes only {sentinel!r} as missing")
    x = features.x
    missing = is_nan(x)
    for values in np.unique(like(x, marks).T, axis=0):
        missing = missing if np.isnan(values).all() else logical_or(missing, equal(x, values))
    kept = np.flatnonzero([not _is_nan(fill) for fill in step.statistics_])  # others were empty in training
    rounded = np.asarray(fills, FLOAT32) if getattr(step, "_fill_dtype", None) == FLOAT32 else fills
    sources = [source and source._replace(is_imputed=True) for source in features.sources]
    filled = replace(features, x=where(missing, like(x, rounded), x), sources=sources).taken(kept)
    if not step.add_indicator or not len(step.indicator_.features_):
        return filled
    return filled.beside(features.mixed(cast(take(missing, step.indicator_.features_, -1), x.dtype)))


def _spellings(sentinel: Any, step: Any) -> list[float]:
    """A number that marks a missing value, and what a feed in float32 makes of it."""
    if not isinstance(sentinel, Real):
        return [math.nan] * 2
    exact = float(sentinel)
    # A rounded whole number, as 1e9 is for 999999999, may well be a true value in other data.
    is_rounded = abs(exact) < 1e38 and (not exact.is_integer() or step._fit_dtype == FLOAT32)
    return [exact, float(np.float32(exact)) if is_rounded else exact]


def one_hot_encoded(features: Features, step: Any) -> Features:
    results, unknown, owners = [], [], list[int]()
    for feature in range(len(step.categories_)):
        groups, rare = _groups(step, feature)
        dropped = None if step.drop_idx_ is None else step.drop_idx_[feature]
        kept = sorted(set(groups) - {None if dropped is None else groups[dropped]})
        places = {group: len(owners) + place for place, group in enumerate(kept)}
        results.append([places.get(group, -1) for group in groups])
        unknown.append(-1 if step.handle_unknown == "ignore" or rare is None else places.get(rare, -1))
        owners += [feature] * len(kept)
    hot = _encoded(features, step, results, unknown)
    x = cast(equal(take(hot, np.array(owners, int), -1), like(hot, range(len(owners)))), hot.dtype)
    is_sparse = step.sparse_output if hasattr(step, "sparse_output") else step.sparse
    return replace(features.mixed(x), is_sparse=is_sparse)


def ordinal_encoded(features: Features, step: Any) -> Features:
    results = []
    for feature, categories in enumerate(step.categories_):
        count = len(categories) - _is_nan(categories[-1])  # NaN comes last, and belongs to no group
        results.append([*_groups(step, feature, count)[0], step.encoded_missing_value][: len(categories)])
    return features.mapped(_encoded(features, step, results, [step.unknown_value or 0] * len(results)))


def _groups(step: Any, feature: int, count: int | None = None) -> tuple[list[int], int | None]:
    """The group of each of the first `count` categories, and the last one, if rare categories share it."""
    listed = step._infrequent_indices[feature] if getattr(step, "_infrequent_enabled", False) else None
    is_rare = np.isin(np.arange(len(step.categories_[feature]))[:count], [] if listed is None else listed)
    rare = int((~is_rare).sum())
    return np.where(is_rare, rare, np.cumsum(~is_rare) - 1).tolist(), rare if is_rare.any() else None


def _encoded(features: Features, step: Any, results: list[Any], unknown: list[Any]) -> Node:
    """The entry of `results` for each feature's category, or else its entry of `unknown`."""
    tables, missing = [], []
    for feature, own in enumerate(results):
        pairs = list(zip(_keys(features, step, feature), own))
        tables.append({key: result for key, result in pairs if not math.isnan(key)})
        missing.append([result for key, result in pairs if math.isnan(key)])
        if len(missing[-1]) > 1:
            raise ModelError(f"column {features.name(feature)} has numbers with both None and NaN; use one")
    x = features.not_infinite(step).x
    entries, found = looked_up(x, tables)
    if any(missing):
        is_missing = is_nan(x) * np.array(list(map(bool, missing)))
        entries = where(is_missing, like(x, [each[0] if each else 0 for each in missing]), entries)
        found = logical_or(found, is_missing)
    if step.handle_unknown != "error":
        return where(found, entries, like(x, unknown))
    features.survey.closed.update(at for at in features.raw_columns() if at is not None)
    complaint = f"has an unknown category or NaN, and its {kind_of(step)} has handle_unknown='error'"
    ones = replace(features, x=cast(found, x.dtype))
    return entries * ones.checked(ones.x > 0, complaint).x


def _keys(features: Features, step: Any, feature: int) -> list[float]:
    """What the graph sees for each category: the code of a text, or a number itself."""
    array, survey, at = step.categories_[feature], features.survey, features.raw_columns()[feature]
    categories = array.tolist() if array.dtype.kind not in "mM" else list(array)
    named = [each for each in categories if not (_is_nan(each) or type(each).__name__ == "NAType")]
    is_text = array.dtype.kind in "OUT" and all(isinstance(each, str | None) for each in named)
    if at is not None and is_text:
        if (source := features.sources[feature]) and source.is_imputed and len(named) < len(categories):
            categories[-1] = None  # which pandas 3 turns into NaN, where an imputer gives a DataFrame
            named = categories
        survey.add_categories(at, named)
        return [survey.codes[at].get(each, math.nan) for each in categories]
    for each in named:
        if each is not None and not (
            isinstance(each, int | float | np.bool_ | np.integer | np.floating) and _is_exact(each)
        ):
            raise ModelError(
                f"column {features.name(feature)} has the category {each!r}, which is neither text nor a "
                "number that float64 tells from its neighbours; convert the column to str before fitting"
            )
    survey.needs_float64 |= array.dtype != FLOAT32
    return [float(each) if isinstance(each, Real | np.bool_) else math.nan for each in categories]


def _is_exact(number: Any) -> bool:
    return isinstance(number, float | np.floating) or abs(int(number)) < 2**53

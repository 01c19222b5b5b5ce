"""The values between the steps of a pipeline, and what each of their columns has to do with the input."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fwdgraph.errors import ModelError
from fwdgraph.ir.arrays import Array, DType
from fwdgraph.ir.node import Node
from fwdgraph.ops.checks import fixed
from fwdgraph.ops.elementwise import not_equal, to_dtype
from fwdgraph.ops.indexing import take
from fwdgraph.ops.leaves import OTHER_CATEGORY
from fwdgraph.ops.lookup import checked_columns
from fwdgraph.ops.slices import concatenate


def kind_of(estimator: Any) -> str:
    """The name of a class of scikit-learn's own. A subclass may compute anything, so it has none."""
    return type(estimator).__name__ if type(estimator).__module__.startswith("sklearn.") else ""


def like(x: Node, values: Any) -> Array:
    return np.asarray(values, x.dtype)


@dataclass
class Survey:
    """What the steps ask of the input's columns, by position. A first build of the graph finds it out."""

    names: Sequence[str | int]
    dtype: DType  # of the model's weights
    read: set[int] = field(default_factory=set)
    codes: dict[int, dict[str | None, int]] = field(default_factory=dict)  # of the columns that hold text
    sentinels: dict[int, list[str | None]] = field(default_factory=lambda: defaultdict(list))
    closed: set[int] = field(default_factory=set)  # an unknown category is an error
    needs_float64: bool = False  # to tell categories that are numbers apart

    def add_categories(self, at: int, categories: Iterable[str | None]) -> None:
        codes = self.codes.setdefault(at, {})
        for each in (*categories, *self.sentinels[at]):
            codes.setdefault(each, len(codes))

    def code(self, at: int, value: Any) -> int:
        return self.codes[at].get(value, OTHER_CATEGORY)


class Source(NamedTuple):
    """The column of the input that a feature comes from."""

    at: int
    is_raw: bool = True  # the feature is still that column, so it may be the code of some text
    is_imputed: bool = False


@dataclass(frozen=True)
class Features:
    x: Node
    sources: Sequence[Source | None]  # None for a feature that is finite whatever the input
    survey: Survey
    is_sparse: bool = False  # in scikit-learn

    def taken(self, positions: Any) -> Features:
        if list(positions) == list(range(len(self.sources))):
            return self
        return replace(self, x=take(self.x, positions, -1), sources=[self.sources[at] for at in positions])

    def beside(self, *others: Features) -> Features:
        x = concatenate([each.x for each in (self, *others)], -1) if others else self.x
        return replace(self, x=x, sources=[source for each in (self, *others) for source in each.sources])

    def mapped(self, x: Node) -> Features:
        """Features of which each is computed from the one in its place."""
        return replace(self, x=x, sources=[source and Source(source.at, False) for source in self.sources])

    def mixed(self, x: Node) -> Features:
        """Any finite features that are computed from these."""
        return replace(self, x=x, sources=[None] * fixed(x.shape[-1]))

    def raw_columns(self) -> list[int | None]:
        return [source.at if source and source.is_raw else None for source in self.sources]

    def name(self, feature: int) -> str:
        source = self.sources[feature]
        return repr(self.survey.names[source.at]) if source else f"{feature} of the transformed features"

    def numbers(self, step: Any) -> Features:
        """These features, for a step that computes with them."""
        for feature, at in enumerate(self.raw_columns()):
            if at in self.survey.codes:
                raise ModelError(
                    f"column {self.name(feature)} is encoded as text, and {kind_of(step)} reads it as "
                    "numbers too; convert it to numbers before fitting"
                )
        return replace(self, x=to_dtype(self.x, self.survey.dtype))

    def checked(self, is_valid: Node, complaint: str) -> Features:
        names = list(map(self.name, range(len(self.sources))))
        return replace(self, x=checked_columns(self.x, is_valid, names, complaint))

    def finite(self, step: Any) -> Features:
        if not any(self.sources):
            return self
        complaint = f"is NaN or infinite where it reaches {kind_of(step)}, which takes neither"
        return self.checked(abs(self.x) < np.inf, f"{complaint}; give a value, or fit with a SimpleImputer")

    def not_infinite(self, step: Any) -> Features:
        """For a step that would hide an infinity from the check in front of the model."""
        return self.checked(
            not_equal(abs(self.x), np.inf), f"is infinite, which {kind_of(step)} does not take"
        )

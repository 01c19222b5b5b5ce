"""The methods that draw a graph, a run or its gradients. Graphviz loads when one is first called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

from fwdgraph.ir.node import Node

if TYPE_CHECKING:
    import graphviz

    from fwdgraph.draw.scene import Subject
    from fwdgraph.eager.backward import Gradients

type View = Literal["ops", "neurons"]


class DrawingOptions(TypedDict, total=False):
    gradients: Gradients | None
    images: Mapping[Any, Sequence[int]] | None
    color: Any
    collapse: bool | int | Iterable[str] | None
    around: str | Node | None
    radius: int
    direction: Literal["LR", "TB"] | None
    limit: int | None
    row: int


class Drawable:
    def render(
        self, path: str | PathLike[str], *, view: View = "ops", **options: Unpack[DrawingOptions]
    ) -> Path:
        """Write the picture as SVG, PNG, PDF or DOT, as the suffix of `path` says, and return the path.

            run.render("pass.svg", view="neurons", images={"x": (28, 28)})

        view:       "ops" for a box for each op, or "neurons" for the circles of a dense network.
        gradients:  the result of this run's `backward()`, to show beside the values.
        images:     nodes whose rows are shown as images, each with the shape of one image.

        For the ops view:
        color:      "time", "gradient", a profile, or a dict or function from nodes to numbers.
        collapse:   the scopes to draw as one box: True, a depth, their names, or False.
        around:     draw only what is within `radius` arrows of this node. The default radius is 2.
        direction:  "LR" or "TB".
        limit:      past this many boxes, by default 1,500, the middle is drawn as a few groups.

        For the neurons view:
        row:        the row of the batch to show.
        """
        from fwdgraph.draw import render

        return render(cast("Subject", self), path, view=view, **options)

    def to_dot(self, *, view: View = "ops", **options: Unpack[DrawingOptions]) -> graphviz.Digraph:
        """The picture as a `graphviz.Digraph`, not yet laid out. The options are those of `render`."""
        from fwdgraph.draw import to_dot

        return to_dot(cast("Subject", self), view=view, **options)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from fwdgraph.draw import mimebundle

        return mimebundle(cast("Subject", self))

"""From DOT to a file's bytes, by the Graphviz library that pygraphviz carries."""

import io
import math
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import graphviz

from fwdgraph.errors import FwdGraphError

FORMATS = ("svg", "png", "pdf", "dot")
_DPI, _LONGEST_SIDE, _MOST_PIXELS = 192, 30_000, 40e6  # Cairo refuses a side above 32,767
_DEBIAN_PACKAGES = "libglib2.0-0 libx11-6 libxext6 libxrender1 libexpat1 fonts-dejavu-core"
_LOCK = threading.Lock()  # Graphviz keeps its state in globals


class GraphvizMissingError(FwdGraphError, ImportError):
    """The wheel expects libraries that a slim container lacks."""


def encode(dot: graphviz.Digraph, format: str) -> bytes:
    if format == "dot":
        return str(dot.source).encode()
    if format == "svg":
        return _tidied(_draw(dot, "svg").decode()).encode()
    return _draw(dot, "png", f"-Gdpi={_dpi(dot):.2f}") if format == "png" else _draw(dot, format)


def _dpi(dot: graphviz.Digraph) -> float:
    """Twice a screen's resolution, or less for a picture that would not fit in memory."""
    width, height = (float(inches) + 1 for inches in _draw(dot, "plain").split(maxsplit=4)[2:4])
    return min(_DPI, _LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / (width * height)))


def _draw(dot: graphviz.Digraph, format: str, arguments: str = "") -> bytes:
    try:
        import pygraphviz
    except ImportError as error:
        raise GraphvizMissingError(
            f"Graphviz cannot be loaded: {error}. On Linux it needs some system libraries; on Debian or "
            f"Ubuntu, run `apt-get install {_DEBIAN_PACKAGES}`. A .dot file needs none of them"
        ) from error

    with _LOCK, _without_font_warnings(), redirect_stderr(io.StringIO()):  # which says that graphs are large
        return bytes(
            pygraphviz.AGraph(string=dot.source).draw(format=format, prog=dot.engine, args=arguments)
        )


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """The bundled Fontconfig complains of every setting newer than itself. Other messages pass."""
    with tempfile.TemporaryFile() as caught:
        stderr = os.dup(2)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            caught.seek(0)
            if others := re.sub(rb"(?m)^(.*(Fontconfig|Pango).*)?\r?\n", b"", caught.read()):
                os.write(2, others)


def _tidied(svg: str) -> str:
    """Without the link to a DTD, and without the generated ids that a browser would show as tooltips."""
    svg = re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    # Smoothed edges would leave pale seams between the tiles of a heat map.
    return re.sub(r'(<polygon fill="#\w+" stroke="none")', r'\1 shape-rendering="crispEdges"', svg)

"""Every error that fwdgraph raises. Each is also the built-in error that a caller would expect."""


class FwdGraphError(Exception):
    """The base of all errors of this library."""


class ShapeError(FwdGraphError, ValueError):
    """Shapes or axes do not fit an op."""


class DTypeError(FwdGraphError, TypeError):
    """A value is of a type that cannot be used there."""


class GraphError(FwdGraphError, ValueError):
    """A graph, or an option given with it, makes no sense."""


class FeedError(FwdGraphError, ValueError, TypeError):
    """An array given to a graph is missing, extra, or of the wrong shape or kind."""


class OutOfRangeError(FwdGraphError, IndexError, ValueError):
    """An index or a label is outside its axis."""


class UnknownNodeError(FwdGraphError, KeyError):
    """A graph has no such node."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


class GradientError(FwdGraphError, ValueError, TypeError):
    """A gradient does not exist, or disagrees with finite differences."""


class NonFiniteError(FwdGraphError, FloatingPointError, ValueError):
    """A training step met NaN or infinity."""


class ModelError(FwdGraphError, ValueError):
    """A model cannot be brought in or written out: it is damaged, or uses what is not supported."""


class CompileError(FwdGraphError, RuntimeError):
    """Native code cannot be made in this process."""


def happened_in(error: Exception, place: object) -> Exception:
    """Note, for the message that the user gets in the end, a node or a step that the error came from."""
    vars(error)["places"] = [place, *vars(error).get("places", ())]
    return error

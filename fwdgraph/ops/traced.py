"""How `fg.trace` gets to see the calls of ops that traced code makes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast


class Traced:
    """What `fg.trace` gives a function in place of an array. It takes over any op that it is given to."""

    def intercept(self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """The result of the call, made on the nodes behind the traced arguments."""
        raise NotImplementedError


def traceable[F: Callable[..., Any]](function: F) -> F:
    """Let a function on nodes be called in traced code."""

    @functools.wraps(function)
    def dispatch(*args: Any, **options: Any) -> Any:
        for argument in (*args, *options.values()):
            for item in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(item, Traced):
                    return item.intercept(function, args, options)
        return function(*args, **options)

    return cast(F, dispatch)


def untraced(value: Any) -> Any:
    """The node behind a traced array, which a function such as a loop's step may have closed over."""
    return vars(value)["node"] if isinstance(value, Traced) else value

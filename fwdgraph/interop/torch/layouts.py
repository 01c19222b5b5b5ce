"""Which axes of the inputs are free. A layout is the shape of each input, by name."""

from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from fwdgraph.errors import ModelError, ShapeError
from fwdgraph.interop.torch.source import Source
from fwdgraph.ir.shapes import Shape, as_shape, replace_axis, show
from fwdgraph.ir.sizes import Name, Polynomial

type Layout = Mapping[str, Shape]
BATCH = Name("batch")


def layouts_to_try(source: Source, asked: Mapping[str, Any]) -> list[Layout]:
    """In order. The last resort has only the free axes that were asked for."""
    examples: Layout = {name: tuple(tensor.shape) for name, tensor in source.example.items()}
    given = {name: _checked(name, as_shape(shape), examples) for name, shape in asked.items()}
    example_sizes(given, source)
    first = next(iter(examples))
    leading = (Name("length"), BATCH) if not given and _has_time_first(source) else (BATCH,)
    shape = given.get(first, (*leading, *examples[first][len(leading) :])[: len(examples[first])])
    rows = example_sizes({first: shape} | given, source, strict=False).get(BATCH)

    def with_batch(shape: Shape, order: Sequence[int]) -> Shape:
        axes = [axis for axis in (*order, *range(len(shape))) if shape[axis : axis + 1] == (rows,)]
        return replace_axis(shape, axes[0], BATCH) if axes else shape

    # In other inputs the batch is an axis as long: usually the first, but in an RNN's state the second.
    # Or they have none, like a table that every row looks into.
    others = [{name: with_batch(each, [axis]) for name, each in examples.items()} for axis in (0, 1)]
    layouts = [{**each, first: shape, **given} for each in (*others, examples)] + [{**examples, **given}]
    return [each for at, each in enumerate(layouts) if each not in layouts[at + 1 :]]


def example_sizes(layout: Layout, source: Source, strict: bool = True) -> dict[str, int]:
    """The value of each free size in the example."""
    found: dict[str, int] = {}
    for name, shape in layout.items():
        for size, value in zip(shape, source.example[name].shape):
            if isinstance(size, str) and found.setdefault(size, value) != value and strict:
                raise ShapeError(
                    f"shapes= names {size!r} axes of {found[size]} and of {value} in the example"
                )
    return found


def pinned(layout: Layout, names: Container[object], source: Source) -> Layout:
    return {
        name: tuple(own if size in names else size for size, own in zip(shape, source.example[name].shape))
        for name, shape in layout.items()
    }


def layout_of_program(program: Any, source: Source) -> Layout:
    """The axes that were exported as dynamic. The first leading one is the batch."""
    inputs = [x for x in program.graph.nodes if x.name in program.graph_signature.user_inputs]
    shapes = [x.meta["val"].shape for x in inputs if torch.is_tensor(x.meta["val"])]
    names: dict[str, str] = {}

    def named(input_name: str, axis: int, size: Any) -> Any:
        own = BATCH if axis == 0 and BATCH not in names.values() else f"{input_name}_axis{axis}"
        return size if isinstance(size, int) else names.setdefault(str(size), own)

    return {
        name: tuple(named(name, *each) for each in enumerate(shape))
        for name, shape in zip(source.example, shapes)
    }


def _checked(name: str, shape: Shape, examples: Layout) -> Shape:
    if name not in examples:
        raise ModelError(f"shapes= names {name!r}, but the inputs are {list(examples)}")
    misfits = (
        isinstance(new, Polynomial) or (isinstance(new, int) and new != old)
        for new, old in zip(shape, examples[name])
    )
    if len(shape) != len(examples[name]) or any(misfits):
        raise ShapeError(f"shapes= gives {show(shape)} for {name!r}, whose example is {show(examples[name])}")
    return shape


def _has_time_first(source: Source) -> bool:
    """Whether the first input's two leading axes reach a layer with `batch_first=False` in their order."""
    layers = [part for part in source.module.modules() if vars(part).get("batch_first") is False]
    leading = next(iter(source.example.values())).shape[:2]
    if not layers or len(leading) < 2:
        return False
    seen: list[Any] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, args: seen.extend(args[:1])))
        source.results(source.example)
    # With two equal axes there is no telling, unless the module is one of PyTorch's own.
    is_evident = leading[0] != leading[1] or type(source.module).__module__.startswith("torch.nn.")
    return is_evident and any(torch.is_tensor(x) and x.ndim == 3 and x.shape[:2] == leading for x in seen[:1])

"""Import of PyTorch modules, by way of PyTorch's own ONNX exporter."""

from __future__ import annotations

import importlib.util
import inspect
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from fwdgraph.eager.run import Run
from fwdgraph.errors import DTypeError, ModelError, ShapeError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.onnx import from_onnx
from fwdgraph.ir.shapes import Shape, as_shape, replace_axis, show
from fwdgraph.ir.sizes import Name

_OPSET = 23  # the first in which attention is one operator


def from_torch(module: Any, example: Any, shapes: Mapping[str, Any] | None = None) -> Graph:
    """The graph of `module` in evaluation mode. The module is left as it was.

    `example` is the argument of `forward`, a tuple of its arguments, or a dict of them by name. The first
    axis of the first tensor is the batch, which stays free if the module allows that. `shapes` frees other
    axes instead: `{"x": (8, "batch", 3)}`.
    """
    if missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise ModelError(f"from_torch needs PyTorch and its exporter: pip install {' '.join(missing)}")
    import torch  # slow to import, and optional

    from fwdgraph.interop.torch.stops import marking_stops

    if not isinstance(module, torch.nn.Module):
        raise DTypeError(f"from_torch expects a torch.nn.Module, got {type(module).__name__}")
    tensors = _named_tensors(_call_of(module, example))
    layouts = _layouts({name: tuple(tensor.shape) for name, tensor in tensors.items()}, shapes or {})
    with _quietly(), torch.enable_grad():
        expected = _results(module, _call_of(module, example))
        # A module that stops every gradient is only saving time, and its graph may as well have them.
        trains = any(each.requires_grad for each in expected)
        with _evaluating(module), marking_stops(module) if trains else nullcontext():
            graph = _first_with_batch(module, example, layouts)
    _require_agreement(graph.forward({each.name: tensors[each.name] for each in graph.inputs}), expected)
    return graph


def _results(module: Any, call: inspect.BoundArguments) -> list[Any]:
    """The module's own outputs. It is first given copies of its tensors, which `forward` may write to."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def copied(tensor: Any) -> Any:
        clone = tensor.detach().clone()
        return (
            torch.nn.Parameter(clone, tensor.requires_grad) if type(tensor) is torch.nn.Parameter else clone
        )

    with _evaluating(module):  # which also puts its own tensors back
        for attributes in (vars(part) for part in module.modules()):
            for name, value in attributes.items():
                if name in ("_parameters", "_buffers") or torch.is_tensor(value):
                    attributes[name] = tree_map_only(torch.Tensor, copied, value)
        try:
            results = module(*call.args, **call.kwargs)
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            raise ModelError(f"this {type(module).__name__} fails on the example: {error}") from error
    return [each for each in tree_leaves(results) if torch.is_tensor(each)]


def _require_agreement(run: Run, expected: Sequence[Any]) -> None:
    """The exporter drops some options without a word, such as `divisor_override` in pooling."""
    for node, found, own in zip(run.graph.outputs, run.outputs, expected):
        if found.dtype.kind == "f":
            found, right = found.squeeze(), own.detach().cpu().numpy().squeeze()  # as a module may do
            margin = 1e-4 + 1e-2 * np.abs(right[np.isfinite(right)]).max(initial=0)
            if found.shape != right.shape or not np.allclose(found, right, 0, margin, equal_nan=True):
                raise ModelError(
                    f"PyTorch's exporter changed this module: on the example, {node.name!r} is not its result"
                )


def _first_with_batch(module: Any, example: Any, layouts: Sequence[Mapping[str, Shape]]) -> Graph:
    for layout in layouts[:-1]:
        with suppress(ModelError):
            graph = _exported(module, _call_of(module, example), layout)
            if Name("batch") in graph.inputs[0].shape:
                return graph
    return _exported(module, _call_of(module, example), layouts[-1])


def _exported(module: Any, call: inspect.BoundArguments, wanted: Mapping[str, Shape]) -> Graph:
    import torch

    free: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for name, tensor in _named_tensors(call).items():
        axes = [axis for axis, size in enumerate(wanted[name]) if isinstance(size, str)]
        for axis in axes:
            if tensor.shape[axis] == 1:  # the exporter would take a size of 1 for granted
                tensor.data = torch.cat([tensor, tensor], axis)
        free[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    try:
        program: Any = torch.onnx.export(
            module,
            call.args,
            kwargs=call.kwargs,
            dynamic_shapes=free.dynamic_shapes(module, call.args, call.kwargs),
            input_names=list(wanted),
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,  # that would merge and rename weights, and the importer folds shapes itself
            verbose=False,
        )
    except (RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"PyTorch cannot export this {type(module).__name__}: {cause}") from error
    graph = program.model.graph
    for number, output in enumerate(graph.outputs):
        if not output.is_graph_input() and not output.is_initializer():
            output.name = f"output_{number}" if len(graph.outputs) > 1 else "output"
    first_names = {id(each): name for name, each in module.named_parameters()}
    for name, each in module.named_parameters(remove_duplicate=False):
        if name in graph.initializers and first_names[id(each)] not in graph.initializers:
            graph.initializers[name].name = first_names[id(each)]  # a shared weight goes by its first name
    # Where the module works for only one size, the exporter has fixed it.
    shapes = {
        each.name: [
            size if isinstance(size, int) else own for size, own in zip(each.shape, wanted[each.name])
        ]
        for each in graph.inputs
        if each.name in wanted
    }
    return from_onnx(program.model_proto, shapes)


def _call_of(module: Any, example: Any) -> inspect.BoundArguments:
    """The arguments of `forward`, each array as a tensor of its own."""
    import torch
    from torch.utils._pytree import tree_map_only

    precision = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)

    def tensor(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().clone(memory_format=torch.contiguous_format)
        return torch.tensor(value.copy(), dtype=precision if value.dtype.kind == "f" else None)

    example = tree_map_only((torch.Tensor, np.ndarray), tensor, example)
    signature = inspect.signature(module.forward)
    try:
        if isinstance(example, Mapping) and example.keys() & signature.parameters.keys():
            return signature.bind(**example)
        return signature.bind(*example) if isinstance(example, tuple) else signature.bind(example)
    except TypeError as error:
        raise DTypeError(
            f"the example does not fit {type(module).__name__}.forward{signature}: {error}"
        ) from None


def _named_tensors(call: inspect.BoundArguments) -> dict[str, Any]:
    """The tensors in order, named after their arguments: x, or state_0 and state_1 for a pair."""
    import torch
    from torch.utils._pytree import keystr, tree_leaves_with_path

    leaves = tree_leaves_with_path(dict(call.arguments))
    found = {
        "_".join(re.findall(r"\w+", keystr(path))): leaf for path, leaf in leaves if torch.is_tensor(leaf)
    }
    if not found:
        raise DTypeError("the example holds no tensor or NumPy array")
    return found


def _layouts(examples: Mapping[str, Shape], asked: Mapping[str, Any]) -> list[Mapping[str, Shape]]:
    """The shapes of the inputs to try, in order. The last resort is those asked for, or the example's own."""
    given = {name: _checked(name, as_shape(shape), examples) for name, shape in asked.items()}
    first = next(iter(examples))
    leading = given.get(first, ("batch", *examples[first][1:]))
    rows = dict(zip(leading, examples[first])).get("batch")

    def with_batch(shape: Shape, order: Sequence[int]) -> Shape:
        axes = [axis for axis in (*order, *range(len(shape))) if shape[axis : axis + 1] == (rows,)]
        return replace_axis(shape, axes[0], Name("batch")) if axes else shape

    # In other inputs the batch is an axis as long: usually the first, but in an RNN's state the second.
    layouts = [
        {name: with_batch(shape, [0 if name == first else axis]) for name, shape in examples.items()} | given
        for axis in (0, 1)
    ] + ([] if given else [dict(examples)])
    return [each for at, each in enumerate(layouts) if each not in layouts[:at]]


def _checked(name: str, shape: Shape, examples: Mapping[str, Shape]) -> Shape:
    if name not in examples:
        raise ModelError(f"shapes= names {name!r}, but the inputs are {list(examples)}")
    pairs = zip(shape, examples[name])
    if len(shape) != len(examples[name]) or any(isinstance(new, int) and new != old for new, old in pairs):
        raise ShapeError(f"shapes= gives {show(shape)} for {name!r}, whose example is {show(examples[name])}")
    return shape


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode. Afterwards each attribute is as it was, even one that `forward` has set."""
    attributes = [(vars(part), vars(part).copy()) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for current, before in attributes:
            current.clear()
            current.update(before)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about PyTorch's own internals, which a caller can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

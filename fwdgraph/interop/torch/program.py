"""The graph of an exported program: its inputs, its weights, and its outputs under their names."""

from dataclasses import replace
from functools import partial
from typing import Any

from fwdgraph.graph.graph import Graph
from fwdgraph.interop.torch.aliases import Variable
from fwdgraph.interop.torch.layouts import Layout
from fwdgraph.interop.torch.naming import Namer, own_name
from fwdgraph.interop.torch.sizes import Sizes, guarded
from fwdgraph.interop.torch.source import Source
from fwdgraph.interop.torch.state import state_error
from fwdgraph.interop.torch.table import array_of, dtype_of
from fwdgraph.interop.torch.translator import Translator
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ir.provenance import building_at
from fwdgraph.ir.sizes import free_names
from fwdgraph.ops import leaves
from fwdgraph.ops.activations import identity

_NOTE = (
    "the module works for only the example's size there, as it does if forward uses len(x) or loops over x"
)


def graph_of(program: Any, source: Source, layout: Layout, hoped: Layout) -> Graph:
    sizes, wanted, inputs = Sizes(), iter(layout.items()), []
    variables: list[Variable] = []
    stored: dict[str, Variable] = {}
    first_names = _first_names(source.module)
    for spec, placeholder in zip(program.graph_signature.input_specs, program.graph.nodes):
        if spec.kind.name == "USER_INPUT":
            (name, shape), fake = next(wanted), placeholder.meta["val"]
            shape = sizes.declare(shape, fake.shape)
            note = _NOTE if len(free_names(shape)) < len(free_names(hoped[name])) else None
            inputs.append(leaves.input(name, shape, dtype_of(fake.dtype), note=note))
            variables.append(Variable(partial(inputs.__getitem__, len(inputs) - 1)))
        else:
            name = first_names.get(own_name(spec.target), own_name(spec.target))
            tensor = program.constants.get(spec.target, program.state_dict.get(spec.target))
            if not name or "lifted_tensor" in name:  # made in `forward`
                variables.append(Variable(partial(_stored, tensor, "", False)))
            else:
                make = partial(_stored, tensor, name, spec.kind.name == "PARAMETER")
                variables.append(stored.setdefault(name, Variable(make)))

    count = len(program.graph_signature.user_outputs)
    names = [f"output_{at}" for at in range(count)] if count > 1 else ["output"]
    names = [f"{name}_" if name in layout or name in stored else name for name in names]
    translator = Translator(sizes, Namer([*layout, *stored, *names]), source.keeps_stops)
    results = [each.read() for each in translator.run(program.graph_module, variables)]
    needed = set(ordered(results))
    if kept := [name for name, x in stored.items() if x.written is not None and x.first in needed]:
        raise state_error(source, kept)
    shared = {each for node in needed for each in node.inputs}
    outputs = [_as_output(x, name, x in shared or results.count(x) > 1) for x, name in zip(results, names)]
    return Graph(guarded(outputs, sizes.requirements()), inputs)


def _first_names(module: Any) -> dict[str, str]:
    """A shared weight goes by its first name."""
    first = {id(each): name for name, each in module.named_parameters()}
    return {name: first[id(each)] for name, each in module.named_parameters(remove_duplicate=False)}


def _stored(tensor: Any, name: str, is_weight: bool) -> Node:
    make = leaves.parameter if is_weight and tensor.is_floating_point() else leaves.constant
    with building_at(tuple(name.split(".")[:-1]), None):
        return make(array_of(tensor), name or None)


def _as_output(x: Node, name: str, has_other_uses: bool) -> Node:
    if has_other_uses or not x.inputs:
        with building_at(x.scope, x.origin):
            return identity(x, name=name)
    return replace(x, given_name=name)

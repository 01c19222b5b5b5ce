"""The steps of an import: run the module, choose its free axes, export, translate, and check the graph."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from fwdgraph.errors import DTypeError, ModelError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.torch.agreement import checked
from fwdgraph.interop.torch.exporting import exported, quietly
from fwdgraph.interop.torch.layouts import BATCH, Layout, layout_of_program, layouts_to_try, pinned
from fwdgraph.interop.torch.program import graph_of
from fwdgraph.interop.torch.sizes import FixedSizes
from fwdgraph.interop.torch.source import Source
from fwdgraph.interop.torch.state import require_no_state


def imported(module: Any, example: Any, shapes: Mapping[str, Any]) -> Graph:
    with quietly(), torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        if isinstance(module, torch.export.ExportedProgram):
            source = Source.of_program(module, example)
            shapes = {**layout_of_program(module, source), **shapes}
        elif isinstance(module, torch.nn.Module):
            source = Source.of_module(module, example)
        else:
            raise DTypeError(
                f"from_torch expects a torch.nn.Module or an ExportedProgram, got {type(module).__name__}"
            )
        layouts = layouts_to_try(source, shapes)
        require_no_state(source)

        def graph_for(layout: Layout, may_fix_batch: bool) -> Graph:
            try:
                return checked(graph_of(exported(source, layout), source, layout, layouts[0]), source)
            except FixedSizes as fixed:
                if BATCH in fixed.names and not may_fix_batch:
                    raise
                return graph_for(pinned(layout, fixed.names, source), may_fix_batch)

        for layout in layouts[:-1]:
            with suppress(ModelError, FixedSizes):
                return graph_for(layout, may_fix_batch=False)
        return graph_for(layouts[-1], may_fix_batch=True)

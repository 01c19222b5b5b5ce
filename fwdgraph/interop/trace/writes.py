"""In NumPy, a write in place also shows through views of the same memory. No node follows that."""

from collections.abc import Sequence

from fwdgraph.errors import ModelError
from fwdgraph.ir.node import Node
from fwdgraph.ir.order import ordered
from fwdgraph.ops.activations import identity
from fwdgraph.ops.subscripts import index


def _is_view(node: Node) -> bool:
    return node.operation.is_view or (node.is_a(index) and len(node.inputs) == 1)


def refuse_stale_reads(outputs: Sequence[Node], writes: dict[Node, Node]) -> None:
    """`writes` has the new value of each node that was written to."""
    memory: dict[Node, Node] = {}
    for node in ordered([*outputs, *writes]):
        memory[node] = memory[node.inputs[0]] if _is_view(node) else node
    first_write = {memory[target]: value for target, value in reversed(writes.items())}
    for reader in ordered([identity(output) for output in outputs]):
        for operand in reader.inputs:
            written = first_write.get(memory[operand])
            if written is not None and written.serial < reader.serial:
                raise ModelError(
                    f"{written.origin}: this line writes in place, which changes another array that is "
                    "used later; give the result a name instead, as in a = a + b"
                )

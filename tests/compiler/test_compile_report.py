"""The account of what the compiler fused."""

import re

import numpy as np
import pytest
from case_format import example
from op_cases import CASES

import fwdgraph as fg


def test_a_layer_is_one_kernel_and_the_memory_is_counted():
    graph = fg.mlp([16, 32, 16], activation="relu", output="linear")
    report = graph.compile_report(target="avx2")
    assert re.search(
        r"for each tile of \d+ rows in batch:\n  matmul  \(batch, 32\)  matmul_1, A1, Z1\n"
        r" +GEMM rows x 32 x 16; micro-kernels 6x16 2x16/2 1x16/4, nc [\d,]+, packed\n",
        report,
    )
    assert f"Weights: {sum(value.nbytes for value in graph.parameters.values()):,} bytes" in report
    tile, scratch = (
        int(re.search(rf"{before} ([\d,]+)", report)[1].replace(",", ""))
        for before in ("tile of", "Scratch: up to")
    )
    assert 0 <= scratch - tile * 32 * 4 < 256
    assert "IR" not in report and "Assembly" not in report


def test_loops_copies_and_nodes_that_need_no_kernel():
    x = fg.input("x", ("batch", 4))
    scale = fg.exp(fg.parameter(np.ones(4, "float32")), name="scale")
    total = fg.sum(fg.multiply(x, scale, name="scaled"), 0, name="total")
    report = fg.Graph([fg.sqrt(total, name="root"), fg.transpose(x, name="turned")]).compile_report()
    before, rest = report.split("\n\n")[1].split("\nfor each tile")
    tiled, after = re.split(r"\n(?=\w)", rest)
    assert before == "fill    (4,)  total\n        loops over 4 by 4"
    assert "reduce  (batch, 4)  scaled, total" in tiled and "turned" in tiled
    assert re.match(r"loop    \(4,\)  .*root\n", after)
    assert report.endswith("\n\nComputed while compiling: scale")


def test_every_computed_node_is_accounted_for():
    graph = example([case for case in CASES if case.needs is None]).graph
    words = set(re.findall(r"\w+", graph.compile_report()))
    assert {graph.name_of(node) for node in graph.nodes if node.inputs} <= words


@pytest.mark.parametrize(
    ("target", "instruction"), [("avx2", "vfmadd"), ("sse2", "mulps"), ("aarch64", "fmla")]
)
def test_ir_and_assembly_on_request(target, instruction):
    graph = fg.mlp([8, 16, 2])
    assert "llvm.fmuladd" in graph.compile_report(ir=True, target=target).partition("LLVM IR:")[2]
    assert instruction in graph.compile_report(assembly=True, target=target).partition("Assembly:")[2]

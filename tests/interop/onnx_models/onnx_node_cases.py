"""Run ONNX's own node cases for every operator that can be imported.

    python tests/interop/onnx_models/onnx_node_cases.py [--compiled] [--verbose]

A case passes, is refused with an error at load time, or is wrong. The exit status is 1 if any is wrong.
"""

import argparse
import copy
import functools
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import fwdgraph as fg
from fwdgraph.interop.onnx import reading, support, tensors  # noqa: F401 (support fills the table)
from fwdgraph.interop.onnx.rules import RULES, find_rule
from fwdgraph.interop.onnx.values import Ints
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.shapes import Shape


@functools.cache
def node_cases():
    """The cases of one imported operator whose tensors are floats of 16 to 64 bits, integers or bool."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [case for case in cases if "_expanded" not in case.name and _in_scope(case.model.graph)]


def _in_scope(graph):
    types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    repeatable = RULES.keys() - {"Bernoulli", "RandomUniformLike"}
    return all(node.op_type in repeatable for node in graph.node) and types <= tensors.NUMERIC_TYPES


def _shape_operands(model):
    for node in model.graph.node:
        rule = find_rule(node.op_type, reading.opsets(model)[reading.domain_of(node)])
        for parameter, name in zip(rule.signature.parameters if rule else (), node.input):
            if node.op_type == "Range" or rule.forms[parameter] in (Ints, Shape, Array):
                yield name


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, compiled=False):
    """The verdict ("passed", "refused" or "wrong") and the reason for it."""
    inputs, expected = (list(map(_array, values)) for values in case.data_sets[0])
    model = copy.deepcopy(case.model)
    feeds = {each.name: value for each, value in zip(model.graph.input, inputs)}
    for name in set(_shape_operands(model)) & set(feeds):
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    try:
        graph = fg.from_onnx(model)
    except fg.ModelError as error:
        return "refused", str(error)
    types = {each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)}
    try:
        found = graph.compile()(feeds) if compiled else graph.forward(feeds).outputs
        for array, wanted in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
            if onnx.TensorProto.FLOAT16 in types:  # computed in float32, so without its rounding
                np.testing.assert_allclose(array.astype(wanted.dtype), wanted, 4e-3, 2e-3, strict=True)
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(array, wanted, case.rtol, max(case.atol, 1e-6), strict=True)
            else:
                np.testing.assert_array_equal(array, wanted, strict=True)
    except (AssertionError, fg.FwdGraphError) as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--compiled", action="store_true", help="run compiled code, not the executor")
    parser.add_argument("--verbose", action="store_true", help="list the refused cases too")
    options = parser.parse_args()
    counts = Counter()
    for case in node_cases():
        verdict, reason = outcome(case, options.compiled)
        counts[verdict] += 1
        if verdict == "wrong" or (verdict == "refused" and options.verbose):
            print(f"{verdict} {case.name}: {reason}")
    print(
        f"onnx {onnx.__version__}, {len(RULES)} operators, {counts.total()} cases: {counts['passed']} passed "
        f"({counts['passed'] / counts.total():.1%}), {counts['refused']} refused, {counts['wrong']} wrong"
    )
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    raise SystemExit(main())

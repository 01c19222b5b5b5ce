"""Compiled code stays inside its arrays and its stack, and gives back all that it takes."""

import contextlib
import ctypes
import gc
import mmap
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, product
from unittest.mock import patch

import numpy as np
import pytest
from case_format import FLOATS, WIDTHS, assert_outputs, example
from free_size_cases import LIKE_NUMPY, LIKE_PYTORCH, graph_of, normal
from loop_cases import LOOPS, SMOOTH, backwards, loop_graph, nested, while_in_scan
from low_thresholds import low_thresholds
from numpy.testing import assert_allclose, assert_array_equal
from op_cases import FAMILIES
from processes import (
    FULL_SIZE,
    cap_memory,
    in_new_process,
    linux_only,
    memory_in_use,
    more_in_ci,
    scaled,
    slow,
)
from saved_files import with_gradients

import fwdgraph as fg
from fwdgraph.compiler.cpu import packing
from fwdgraph.compiler.runtime import cpython
from fwdgraph.compiler.runtime.cache import library_for
from fwdgraph.compiler.runtime.entry import Slot
from fwdgraph.compiler.target import host_targets

pytestmark = linux_only
MEGABYTE = 2**20


def guarded(array, at_end):
    """A copy that starts or ends at a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = array.nbytes + -array.nbytes % page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (block, block[-page:]):
        assert ctypes.CDLL(None).mprotect(guard.ctypes.data_as(ctypes.c_void_p), page, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, block, page + at_end * (room - array.nbytes))
    copy[...] = array
    return copy


def run_between_guards(graph, target, examples):
    for at_end in (False, True):
        with patch.object(packing, "aligned_bytes", lambda n, end=at_end: guarded(np.zeros(n, "u1"), end)):
            compiled = graph.compile(target=target).__self__
        compiled.context[Slot.SCRATCH_BYTES] = 0  # scratch then comes from Python's checking allocator
        for feeds, expected in examples:
            outputs = [np.zeros(array.shape, node.dtype) for node, array in zip(graph.outputs, expected)]
            arrays = [guarded(array, at_end) for array in (*feeds, *outputs)]
            assert_outputs(graph, compiled.run_exactly(compiled, *arrays), expected)


def guard_ops(target):
    """The short run gives each case one width, and the families their dtypes in turn."""
    for number, family in enumerate(FAMILIES.values()):
        cases = [case for case in family if FULL_SIZE or not case.needs]
        widths = scaled([WIDTHS[(number + 1) % len(WIDTHS)]], WIDTHS)
        for dtype in scaled([FLOATS[number % 2]], FLOATS) if cases else ():
            examples = [example(cases, dtype, widths, rows) for rows in (1, 5, 53)]
            run_between_guards(examples[0].graph, target, [(e.feeds.values(), e.expected) for e in examples])


def guard_layers(target):
    """Known weights are packed and padded, and feeds of another type are converted on the way in."""
    random = np.random.default_rng(0)
    for dtype in FLOATS:
        for width in scaled((7, 17), WIDTHS):
            weights, bias = (random.normal(size=shape).astype(dtype) for shape in ((width, width), width))
            graph = fg.Graph(fg.relu(fg.input("x", ("batch", width), dtype) @ weights + bias))
            shapes = [(width,), *((rows, width) for rows in (0, 1, 2, 3, 7, 13))]
            feeds = [random.integers(0, 3, s).astype(given) for s in shapes for given in (*FLOATS, int, "u1")]
            run_between_guards(graph, target, [([x], [np.maximum(x @ weights + bias, 0)]) for x in feeds])


def guard_loops(target):
    for function in scaled([backwards, nested, while_in_scan], LOOPS):
        graph = loop_graph(function)
        if function in SMOOTH:
            graph = with_gradients(graph)
        arrays = (
            np.random.default_rng(0).normal(size=(steps, rows, 4)) for steps in (1, 4) for rows in (1, 7)
        )
        run_between_guards(graph, target, [([x], graph.forward(x).outputs) for x in arrays])


def guard_free_sizes(target):
    """A size that does not fit is refused before anything is read or written."""
    names = [
        "ends",
        "backwards",
        "last few",
        "reflect padding",
        "convolution",
        "transposed",
        "max",
        "bilinear",
    ]
    for name in scaled(names, [*LIKE_NUMPY, *LIKE_PYTORCH]):
        graph, refused = graph_of(name), 0
        function = graph.compile(target=target)
        for height, width, rows, at_end in product((0, 1, 5), (0, 1, 2, 19), (0, 2), (False, True)):
            x = normal(rows, 2, height, width)
            try:
                expected = graph.forward(x).output
            except fg.ShapeError:
                refused += 1
                with pytest.raises(fg.ShapeError):
                    function(guarded(x, at_end))
            else:
                found = function(guarded(x, at_end), out=guarded(np.zeros_like(expected), at_end))
                assert_allclose(found, expected, atol=1e-5, err_msg=name)
        assert refused < 48, name


@pytest.mark.parametrize("target", scaled(["host"], host_targets()))
def test_no_free_size_leads_past_an_array(target, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "malloc_debug")
    in_new_process(guard_free_sizes, target)
    in_new_process(guard_loops, target)


@pytest.mark.parametrize("check", [guard_ops, guard_layers])
@pytest.mark.parametrize("target", more_in_ci(["host"], [name for name in host_targets() if name != "host"]))
def test_no_kernel_reads_or_writes_past_an_array(check, target, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "malloc_debug")
    in_new_process(check, target)


def guard_pieces():
    """A convolution of each kind, and attention, with every array cut up and stored in place."""
    y = fg.input("x", ("batch", 16, "height", "width"))
    for filters, groups in ((17, 1), (17, 17), (16, 1), (8, 2)):
        y = fg.relu(fg.conv2d(y, normal(filters, y.shape[1] // groups, 3, 3) / 9, padding=1, groups=groups))
    tokens = fg.reshape(fg.max_pool2d(y, 3, 1, 1), ("batch", 8, -1)).transpose(0, 2, 1)
    graph = fg.Graph(fg.attention(tokens, tokens, tokens))
    arrays = (normal(rows, 16, *sides) for rows, *sides in ((1, 1, 1), (1, 2, 19), (3, 7, 6)))
    with low_thresholds():
        run_between_guards(graph, "host", [([x], graph.forward(x).outputs) for x in arrays])


def test_no_piece_leads_past_an_array(monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "malloc_debug")
    in_new_process(guard_pieces)


def reach_far():
    """Pages of zeros that are never written take no memory."""
    rows, width = 2**21 + 3, 1025
    table = np.zeros((rows, width), np.uint8)
    table[-1, -1] = 7
    x, picks = fg.input("x", ("rows", width), "uint8"), fg.input("picks", (2,), int)
    fixed, flat = fg.input("fixed", table.shape, "uint8"), fg.input("flat", ("size",), "uint8")
    graph = fg.Graph([fg.take(x, picks, axis=0)[:, -1], fixed[-1, -2:], flat[-1]], [x, picks, fixed, flat])
    found = graph.compile()(table, [0, rows - 1], table, table.ravel())
    assert [each.tolist() for each in found] == [[0, 7], [0, 7], 7]
    assert fg.Graph(fg.max(x, axis=1)).compile(threads=1)(table)[-2:].tolist() == [0, 7]
    if FULL_SIZE:
        assert fg.Graph([fg.argmax(flat), fg.sum(flat)]).compile()(table.ravel()) == (table.size - 1, 7)
        assert fg.Graph(flat + 1).compile(threads=2)(table.ravel())[-2:].tolist() == [1, 8]
        assert fg.Graph(x[::-1].T).compile()(table)[-1, :2].tolist() == [7, 0]
        floats = np.zeros(table.shape, "float32")
        floats[-1, -1] = 7
        y = fg.input("y", table.shape) @ np.ones((width, 3), "float32")
        assert fg.Graph(y).compile()(floats)[-2:].tolist() == [[0] * 3, [7] * 3]


def test_indices_hold_past_two_to_the_31_elements():
    in_new_process(reach_far)


def repeat_calls():
    x, labels = fg.input("x", ("batch", 3)), fg.input("labels", ("batch",), int)
    scores = x @ fg.parameter(np.eye(3, dtype="float32"))
    loss = fg.cross_entropy(scores, labels)
    one, two = fg.Graph(scores).compile(), fg.Graph([scores, loss]).compile()
    step = fg.Trainer(fg.Graph(loss), fg.Adam()).step
    good, out, nan = (np.full((2, 3), value, "float32") for value in (1, 0, np.nan))
    wide, right, wrong = good.astype("float64"), np.array([0, 1]), np.array([0, 3])
    accepted = [
        lambda: one(good),
        lambda: one(x=wide),
        lambda: one(good, out=out),
        lambda: one(out, out=out),
        lambda: two(good, labels=right),
        lambda: two(good[::-1], right),
        lambda: step(good, right),
    ]
    refused = [
        lambda: one(good.T),
        lambda: one(None),
        lambda: one(good, good),
        lambda: one(good, x=good),
        lambda: one(good, out=wide),
        lambda: two(good),
    ] * 10 + [lambda: two(good, wrong), lambda: step(good, wrong), lambda: step(nan, right)]
    watched = [good, out, nan, wide, right, wrong, good.dtype, np.ndarray, None, one.__self__, two.__self__]

    def counts_after(calls):
        for call in islice(cycle(accepted), calls):
            call()
        for call in islice(cycle(refused), calls):
            with contextlib.suppress(fg.FwdGraphError):
                call()
                raise AssertionError("the call was not refused")
        gc.collect()
        sys._clear_type_cache()  # it holds on to names, and to None
        return np.array([memory_in_use()[1], sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    before = counts_after(2000)
    resident, blocks, *references = counts_after(scaled(20_000, 1_000_000)) - before
    assert resident < 2 * MEGABYTE, resident
    assert blocks < 200, blocks
    assert np.abs(references).max() < 5, references


def test_calls_and_refused_calls_leave_memory_and_reference_counts_flat():
    in_new_process(repeat_calls)


def repeat_compiles():
    def resident_after(numbers):
        for number in numbers:
            graph, x = fg.mlp([1 + number % 40, 2 + number // 40]), np.ones(1 + number % 40)
            assert_allclose(graph.compile()(x), graph.forward(x).output, rtol=1e-4)
            library_for.cache_clear()  # it would keep the latest ones
            gc.collect()  # or the IR piles up between collections, to a level that depends on the Python
        return memory_in_use()[1]

    before, count = resident_after(range(0, 1200, 60)), scaled(60, 1000)
    grown = resident_after(range(count)) - before
    assert grown < 3 * MEGABYTE + count * 4096, f"{grown // count} bytes for each compile"


@slow
def test_compiling_leaves_memory_flat():
    in_new_process(repeat_compiles)


def exhaust_memory():
    x = fg.input("x", ("batch",))
    outer = x[:, None] * x
    graphs = [fg.Graph(outer), fg.Graph([x + 1, outer]), fg.Graph(fg.sum(outer @ outer.T))]
    functions, many = [graph.compile() for graph in graphs], np.ones(2**17, "float32")
    references = sys.getrefcount(many)
    cap_memory(1000 * MEGABYTE)
    for graph, function in zip(graphs, functions):
        for call in (function, graph.forward):
            with pytest.raises(MemoryError):
                call(many)
        assert_outputs(graph, function([1, 2]), graph.forward([1, 2]).outputs)
    assert sys.getrefcount(many) == references


def test_running_out_of_memory_raises_memory_error_and_breaks_nothing():
    in_new_process(exhaust_memory)


def ask_for_two_to_the_64_elements():
    x = fg.input("x", ("rows", "columns"))
    with pytest.raises(
        (MemoryError, ValueError)
    ):  # NumPy raises ValueError for a size that no array can have
        fg.Graph(fg.reshape(x @ x.T, (-1,))).compile()(np.empty((2**32, 0), "float32"))


def test_a_size_never_wraps_around():
    in_new_process(ask_for_two_to_the_64_elements)


def call_on_a_small_stack():
    many = [fg.input(f"x{at}", ("batch", 300)) for at in range(100)]
    threading.stack_size(256 * 1024)
    for graph in (fg.mlp([4096, 1000, 4096]), fg.Graph(fg.softmax(sum(many)))):
        predict = graph.compile(threads=2)
        for rows in (1, 200):
            feeds = [np.ones((rows, node.shape[1])) for node in graph.inputs]
            with ThreadPoolExecutor(1) as pool:
                assert_array_equal(pool.submit(predict, *feeds).result(), predict(*feeds))


def test_a_call_fits_a_stack_of_256_kilobytes():
    in_new_process(call_on_a_small_stack)


def test_an_unknown_layout_of_arrays_is_refused(monkeypatch):
    monkeypatch.setattr(cpython, "WRITABLE", 0x2)
    with pytest.raises(fg.CompileError, match="NumPy 2"):
        cpython.symbols.__wrapped__()

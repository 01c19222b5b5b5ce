"""Sorting, grid_sample, and elementary functions at their extremes."""

import itertools
import tracemalloc

import numpy as np
import pytest

import fwdgraph as fg


def assert_both_engines(graph, compiled, feeds, expected, **tolerance):
    for found in (graph.forward(*feeds).outputs, compiled(*feeds)):
        for at, (array, wanted) in enumerate(zip(found, expected, strict=True)):
            np.testing.assert_allclose(array, wanted, **{"rtol": 0, **tolerance}, err_msg=f"output {at}")
            assert array.shape == wanted.shape


def with_ties(shape, dtype):
    pool = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -2.5] if dtype == "float32" else [0, 1, 127, -128, -1]
    return np.random.default_rng(0).choice(pool, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "bool"])
def test_sorting_is_stable_with_nan_last_along_free_axes(dtype, need):
    torch = need("torch")
    x = fg.input("x", ("batch", "n"), dtype)
    ways = [(1, False), (1, True), (0, True)] if dtype == "float32" else [(1, True)]
    graph = fg.Graph([op(x, axis, descending) for axis, descending in ways for op in (fg.sort, fg.argsort)])
    compiled = graph.compile()
    for shape in [(3, 0), (0, 3), (1, 1), (2, 2), (5, 7), (3, 16), (2, 131)]:
        X = with_ties(shape, dtype)
        pairs = (torch.sort(torch.tensor(X), dim=axis, descending=down, stable=True) for axis, down in ways)
        assert_both_engines(graph, compiled, [X], [each.numpy() for pair in pairs for each in pair])


@pytest.mark.parametrize(
    ("k", "largest"), [(0, True), (1, True), (40, True), (64, False), (70, True), ("half", False)]
)
def test_topk_is_the_start_of_a_stable_sort(k, largest, need):
    torch = need("torch")
    x, X = fg.input("x", ("batch", "n", 2)), with_ties((3, 72, 2), "float32")
    graph = fg.Graph(fg.topk(x, x.shape[1] // 2 if k == "half" else k, 1, largest))
    whole = torch.sort(torch.tensor(X), dim=1, descending=largest, stable=True)
    assert_both_engines(
        graph, graph.compile(), [X], [each[:, : 36 if k == "half" else k].numpy() for each in whole]
    )


def test_a_run_does_not_keep_the_steps_of_a_sort():
    x, X = fg.input("x", ("n",)), np.arange(20000, dtype="float32")
    graph = fg.Graph([fg.sort(x), *fg.topk(x, 64)])
    tracemalloc.start()
    graph.forward(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80 * X.nbytes


def test_topk_refuses_more_elements_than_there_are():
    with pytest.raises(fg.ShapeError, match="k = 4 is more than"):
        fg.topk(fg.input("x", (3,)), 4)
    with pytest.raises(fg.ShapeError, match="topk 'best': k = 4 is more than"):
        fg.Graph(fg.topk(fg.input("x", ("n",)), 4, name="best")).compile()(np.ones(3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_right_to_a_few_ulp_at_the_extremes(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 1 - limits.epsneg, 1 + limits.eps, 0.1, 3, 1e17, np.inf, np.nan, limits.max, limits.tiny]
    edges = np.array([*edges, np.log(limits.max) + 0.5], dtype)
    pairs = np.array(list(itertools.product([*edges, *-edges], repeat=2)))
    spread = random.normal(size=(4000, 2)) * 10.0 ** random.uniform(-3, 2, (4000, 1))
    A, B = np.concatenate([pairs, spread]).astype(dtype).T
    unary = [np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.arcsinh, np.arccosh]

    def results(a, b):
        return [*(function(a) for function in unary), np.arctan2(a, b), np.fmod(a, b), a % b]

    graph = fg.Graph(results(fg.input("a", ("n",), dtype), fg.input("b", ("n",), dtype)))
    with np.errstate(all="ignore"):
        expected = [each.astype(dtype) for each in results(A.astype("float64"), B.astype("float64"))]
    assert_both_engines(graph, graph.compile(), [A, B], expected, rtol=4 * limits.eps, atol=limits.tiny)


def test_hyperbolic_gradients_do_not_overflow_early():
    x = fg.input("x", (2,))
    graph = fg.Graph([fg.grad(fg.sum(function(x)), x) for function in (np.sinh, np.cosh, np.arcsinh)])
    X = np.array([89.0, 0.0])
    assert_both_engines(graph, graph.compile(), [X], [np.cosh(X), np.sinh(X), 1 / np.hypot(X, 1)], rtol=1e-6)


@pytest.mark.parametrize(("mode", "axes"), [("nearest", 2), ("bilinear", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample_has_the_values_and_gradients_of_pytorch(mode, axes, need):
    torch = need("torch")
    random = np.random.default_rng(0)
    X, G = random.normal(size=(2, 3, *(4, 5, 1)[:axes])), random.uniform(-4, 4, (2, *[5] * axes, axes))
    G[0] /= 4
    x = fg.input("x", ("batch", 3, *("h", "w", "d")[:axes]), "float64")
    grid = fg.input("grid", ("batch", *G.shape[1:]), "float64")
    for options in itertools.product([mode], ["zeros", "border", "reflection"], [False, True]):
        tensors = [torch.tensor(each, requires_grad=True) for each in (X, G)]
        expected = torch.nn.functional.grid_sample(*tensors, *options)
        expected.backward(expected.detach())
        run = fg.Graph(fg.grid_sample(x, grid, *options)).forward(X, G)
        gradients = run.backward(run.output)
        for found, wanted in zip(
            [run.output, gradients[x], gradients[grid]], [expected, *(t.grad for t in tensors)]
        ):
            np.testing.assert_allclose(found, wanted.detach(), atol=1e-11, err_msg=str(options))

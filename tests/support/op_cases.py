"""The one table of op cases. `example(case)` gives a row's graph, its feeds and the right outputs."""

import numpy as np
from case_format import B, Case, W, example, flags, positive, real, whole
from layer_cases import LAYER_CASES
from scipy import special

import fwdgraph as fg
from fwdgraph.ops.layers.pooling import first_max
from fwdgraph.ops.slices import patches

__all__ = ["CASES", "FAMILIES", "example"]

X = [real(B, W)]
POSITIVE = [positive(B, W)]
CUBE = [real(B, 4, W)]
PAIR = [real(B, W), real(B, W)]
OUTER = [real(B, 1), real(W)]
INTEGERS = [whole(B, W, low=-4, high=5), whole(W, low=-4, high=5, dtype="int32")]


def like_numpy(id, operands, **options):
    """A row for an op that NumPy has under the same name, with the same options."""
    op = id.partition("-")[0]
    ours, theirs = getattr(fg, op), getattr(np, op)
    return Case(id, lambda *nodes: ours(*nodes, **options), lambda *xs: theirs(*xs, **options), operands)


def same(id, function, operands, **options):
    """A row for an expression that reads the same on nodes and on arrays."""
    return Case(id, function, function, operands, **options)


def _gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _cross_entropy(logits, labels):
    return -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1).mean()


def _binary_cross_entropy(logits, target):
    return -np.mean(target * special.log_expit(logits) + (1 - target) * special.log_expit(-logits))


def _patches(x):
    return np.lib.stride_tricks.sliding_window_view(x, 5, axis=1)[:, ::2, :, ::2].transpose(0, 1, 3, 2)


def _weights(x):
    return np.arange(x.shape[-1], dtype="float32")


LEAVES = [
    same("input", lambda x: x, X),
    same("constant", lambda x: x * _weights(x) + 2, X),
    Case("parameter", lambda x: x * fg.parameter(_weights(x)), lambda x: x * _weights(x), X),
    Case("size", lambda x: fg.mean(x, 0), lambda x: x.mean(0), X),
    Case("arange", lambda x: x * fg.arange(x.shape[0])[:, None], lambda x: x * np.arange(len(x))[:, None], X),
]

CORE = [
    like_numpy("matmul", [real(B, W), real(W, W)]),
    like_numpy("matmul-narrow", [real(B, W), real(W, 2)]),
    like_numpy("matmul-vector_right", [real(B, W), real(W)]),
    like_numpy("matmul-vector_left", [real(W), real(B, W, 3)]),
    like_numpy("matmul-vectors", [real(W), real(W)]),
    like_numpy("matmul-shared_weights", [real(B, 2, 3), real(3, W)]),
    like_numpy("matmul-stacks", [real(B, 1, 2, W), real(3, W, 4)]),
    like_numpy("matmul-integers", INTEGERS),
    same("matmul-over_batch", lambda a, b: a.T @ b, PAIR),
    same("matmul-row_by_row", lambda a, b: a @ b.T, PAIR),
    Case("add_bias", fg.add_bias, np.add, [real(B, W), real(W)]),
    Case("sigmoid", fg.sigmoid, special.expit, X),
    Case("softmax", fg.softmax, lambda x: special.softmax(x, -1), X),
    Case("softmax-batch", lambda x: fg.softmax(x, axis=0), lambda x: special.softmax(x, 0), X),
    Case("softmax-middle", lambda x: fg.softmax(x, axis=1), lambda x: special.softmax(x, 1), CUBE),
]

ACTIVATIONS = [
    Case("identity", fg.identity, lambda x: x, X),
    Case("relu", fg.relu, lambda x: x * (x > 0), X),
    Case("leaky_relu", lambda x: fg.leaky_relu(x, 0.2), lambda x: np.maximum(x, 0.2 * x), X),
    Case("elu", lambda x: fg.elu(x, 1.5), lambda x: np.where(x > 0, x, 1.5 * np.exp(x) - 1.5), X),
    Case("gelu", fg.gelu, lambda x: x * special.ndtr(x), X),
    Case("gelu-tanh", lambda x: fg.gelu(x, approximate="tanh"), _gelu_tanh, X),
    Case("silu", fg.silu, lambda x: x * special.expit(x), X),
    Case("softplus", fg.softplus, lambda x: np.logaddexp(x, 0), X),
    Case("log_softmax", fg.log_softmax, lambda x: special.log_softmax(x, -1), X),
    Case("log_softmax-batch", lambda x: fg.log_softmax(x, 0), lambda x: special.log_softmax(x, 0), X),
]

ARITHMETIC = [
    *(like_numpy(op, X) for op in "negative abs floor rint exp expm1 sin cos tanh".split()),  # noqa: SIM905
    *(like_numpy(op, POSITIVE) for op in ("log", "log1p", "sqrt")),
    *(like_numpy(op, PAIR) for op in ("add", "subtract", "multiply", "maximum", "minimum")),
    *(like_numpy(f"{op}-outer", OUTER) for op in ("add", "subtract", "multiply", "maximum", "minimum")),
    *(like_numpy(f"{op}-integers", INTEGERS) for op in ("add", "subtract", "multiply", "maximum", "equal")),
    *(like_numpy(op, PAIR) for op in ("less", "less_equal", "greater", "greater_equal", "not_equal")),
    *(
        like_numpy(f"{op}-ties", INTEGERS)
        for op in ("less", "less_equal", "greater", "greater_equal", "not_equal")
    ),
    Case("erf", fg.erf, special.erf, X),
    Case("erfc", fg.erfc, special.erfc, X),
    like_numpy("divide", [real(B, W), positive(W)]),
    like_numpy("divide-integers", [INTEGERS[0], whole(W, low=1, high=5)]),
    like_numpy("floor_divide", [INTEGERS[0], whole(W, low=1, high=4)]),
    like_numpy("floor_divide-negative", [INTEGERS[0], whole(W, low=-3, high=0)]),
    same("fmod", np.fmod, [real(B, W), positive(W)]),
    same("asin", np.arcsin, [real(B, W, low=-0.9, high=0.9)]),
    same("acos", np.arccos, [real(B, W, low=-0.9, high=0.9)]),
    same("atan", np.arctan, X),
    same("atan2", np.arctan2, OUTER),
    like_numpy("power", [positive(B, W), real(B, W)]),
    like_numpy("power-integers", [INTEGERS[0], whole(W, high=4)]),
    same("power-constants", lambda x: x**0 + x**1 + x**2 + x**3, X),
    same("power-roots", lambda x: x**0.5 + x**-1 + x**-1.5, POSITIVE),
    same("power-base", lambda x: 2**x, X),
    same("multiply-shared", lambda x: x * x + x, X),
    same("subtract-reflected", lambda x: 1 - 3 / x, POSITIVE),
    like_numpy("where", [flags(B, W), real(B, W), real(W)]),
    Case("clip", lambda x: fg.clip(x, -1, 0.5), lambda x: np.clip(x, -1, 0.5), X),
    Case("clip-above", lambda x: fg.clip(x, max=0.5), lambda x: np.clip(x, None, 0.5), X),
    like_numpy("clip-nodes", [real(B, W), real(W, high=0), real(B, 1, low=0)]),
    Case("cast", lambda x: fg.cast(x, "float64"), lambda x: x, X),
    Case("cast-truncates", lambda x: fg.cast(x * 2, "int32"), lambda x: np.trunc(x * 2), X),
    Case("cast-flags", lambda c, x: fg.cast(c, x.dtype) * x, np.multiply, [flags(B, W), real(W)]),
    Case("stop_gradient", fg.stop_gradient, lambda x: x, X, gradients=False),
    Case("gradient", lambda x: fg.grad(fg.sum(fg.sin(x)), x), np.cos, X),
]


def _scatter(x, index, src, add):
    result, rows = x.copy(), np.arange(len(x))[:, None]
    if add:
        np.add.at(result, (rows, index), src)
    else:
        result[rows, index] = src
    return result


REDUCTIONS = [
    *(
        like_numpy(op + variant, CUBE, **options)
        for op in ("sum", "mean", "max", "min", "argmax")
        for variant, options in {
            "": {},
            "-last": {"axis": -1},
            "-batch": {"axis": 0},
            "-kept": {"axis": 1, "keepdims": True},
        }.items()
    ),
    *(like_numpy(f"{op}-two_axes", CUBE, axis=(0, 2)) for op in ("sum", "mean", "max", "min")),
    *(like_numpy(f"{op}-integers", INTEGERS[:1], axis=1) for op in ("sum", "mean", "min", "argmax")),
    like_numpy("sum-flags", [flags(B, W)], axis=1),
    like_numpy("cumsum", [real(B, 5, W)], axis=1),
    like_numpy("cumsum-flags", [flags(B, 6)], axis=-1),
    like_numpy("sort", [real(B, 4, 2)], axis=1),
    like_numpy("argsort", [real(B, 70)]),
    Case("topk", lambda x: fg.topk(x, 2)[0], lambda x: np.sort(x)[:, :-3:-1], [real(B, 5)]),
]

SHAPES = [
    Case("reshape", lambda x: fg.reshape(x, (B, -1)), lambda x: x.reshape(len(x), -1), CUBE),
    Case("reshape-batch", lambda x: fg.reshape(x, (-1, 2)), lambda x: x.reshape(-1, 2), CUBE),
    like_numpy("transpose", CUBE),
    like_numpy("transpose-axes", CUBE, axes=(1, -1, 0)),
    Case(
        "broadcast_to",
        lambda x: fg.broadcast_to(x, (2, B, 3)),
        lambda x: np.broadcast_to(x, (2, len(x), 3)),
        [real(B, 1)],
    ),
    Case(
        "concatenate",
        lambda *parts: fg.concatenate(parts, axis=1),
        lambda *parts: np.hstack(parts),
        [real(B, W), real(B, 2), real(B, W)],
    ),
    Case("concatenate-batch", lambda *parts: fg.concatenate(parts), lambda *parts: np.vstack(parts), PAIR),
    like_numpy("take", [real(B, W), whole(2, 4)], axis=1),
    like_numpy("take-rows", [real(4, W), whole(B, low=-4, high=4, dtype="int32")], axis=0),
    like_numpy("take-flat", [real(B, W), whole(6)]),
    Case(
        "gather",
        lambda x, index: fg.gather(x, 1, index),
        lambda x, index: np.take_along_axis(x, index, 1),
        [*X, whole(B, 4)],
    ),
    Case(
        "scatter",
        lambda x, index, src: fg.scatter(x, 1, index, src),
        lambda *operands: _scatter(*operands, add=False),
        [*X, whole(B, 1), real(B, 1)],
    ),
    Case(
        "scatter-adding",
        lambda x, index, src: fg.scatter_add(x, 1, index, src),
        lambda *operands: _scatter(*operands, add=True),
        [*X, whole(B, 4), real(B, 4)],
    ),
    same("index", lambda x: x[:, 2], CUBE),
    same("index-row", lambda x: x[-1], CUBE),
    same("index-new_axis", lambda x: x[:, None, 1:, ..., -1], CUBE),
    same("index-arrays", lambda x, i, j: x[:, i, j], [*CUBE, whole(2, 1, high=4), whole(3)]),
    same("slice", lambda x: x[:, 1:3, ::2], CUBE),
    same("unslice", lambda x: x[:, 3:0:-2, ::-1], CUBE),
    same("scatter_add", lambda table, tokens: table[tokens], [real(3, W), whole(B, 4, high=3)]),
    same("check_shape", lambda x: np.concatenate([x[1::2], x[::2]]) + x, X),
    Case(
        "scan",
        lambda x: fg.scan(lambda h, v: (h + v, h * v), 0.0, x.T)[1].T,
        lambda x: (x.cumsum(1) - x) * x,
        X,
    ),
    Case("cond", lambda x: fg.cond(False, fg.exp, fg.sin, x), np.sin, X),
    Case(
        "while_loop",
        lambda x: fg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * 2), (0, x))[1],
        lambda x: x * 8,
        [whole(B, W)],
        False,
    ),
    Case("cumsum-free", lambda x: fg.cumsum(x, 0), lambda x: x.cumsum(0), X),
    same("check_indices", lambda x: x[:, [-1, 0, 0]], X),
    Case("first_max", lambda x: first_max(x, (1,)), lambda x: x.max(1), CUBE),
    Case("patches", lambda x: patches(x, 1, 3, step=2, dilation=2), _patches, [real(B, 9, W)]),
]

TEXT = [
    Case(
        "label",
        lambda picks: fg.label(picks, ["cat", "dog", "隠れ層"]),
        lambda picks: np.array(["cat", "dog", "隠れ層"])[picks],
        [whole(B, high=3)],
    ),
]

LOSSES = [
    Case("mse", fg.mse, lambda a, b: np.square(a - b).mean(), PAIR),
    Case("cross_entropy", fg.cross_entropy, _cross_entropy, [real(B, W), whole(B)]),
    Case("cross_entropy-sequence", fg.cross_entropy, _cross_entropy, [real(B, 2, W), whole(B, 2)]),
    Case(
        "cross_entropy-probabilities",
        fg.cross_entropy,
        lambda logits, target: -(target * special.log_softmax(logits, -1)).sum(-1).mean(),
        [real(B, W), real(B, W, low=0, high=1)],
    ),
    Case(
        "binary_cross_entropy",
        fg.binary_cross_entropy,
        _binary_cross_entropy,
        [real(B, W), real(B, W, low=0, high=1)],
    ),
]

FAMILIES = {
    "leaves": LEAVES,
    "core": CORE,
    "activations": ACTIVATIONS,
    "arithmetic": ARITHMETIC,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "text": TEXT,
    "losses": LOSSES,
    "layers": LAYER_CASES,
}
CASES = [case for family in FAMILIES.values() for case in family]

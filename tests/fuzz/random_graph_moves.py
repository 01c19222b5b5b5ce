"""The moves that grow a random graph. Each takes the `Example` so far, `e`, and one of its nodes."""

import contextlib
import random

import numpy as np

import fwdgraph as fg
from fwdgraph.ir.order import ordered
from fwdgraph.ir.requirements import requirements_of
from fwdgraph.ir.sizes import common_factor, free_names, is_plain_product, product
from fwdgraph.ops import activations
from fwdgraph.ops.slices import patches

WIDTHS = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 33, 65]
WIDE = [32, 40, 64, 65, 100, 127, 128, 129, 200, 300, 784]
INTEGERS = ["int64", "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64", "bool"]
UNARY = """negative abs floor rint exp expm1 log log1p sqrt sin cos tanh erf erfc relu relu sigmoid
    stop_gradient asin acos atan""".split()  # noqa: SIM905
UNARY += [name for name in activations.__all__ if name != "log_softmax"]
BINARY = """add add add subtract subtract multiply multiply multiply divide maximum minimum add_bias less
    less_equal greater greater_equal equal not_equal floor_divide atan2""".split()  # noqa: SIM905
MOST_ELEMENTS = 50_000

MOVES = []


def move(weight):
    """A way to make a node from `x`. It may try what the op refuses, and another move is then chosen."""

    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


@move(8)
def unary(e, x):
    op = e.pick(UNARY)
    if op == "gelu" and e.chance(2):
        return fg.gelu(x, approximate="tanh")
    return getattr(fg, op)(fg.abs(x) + 0.5 if op in ("log", "log1p", "sqrt") and not e.chance(4) else x)


@move(10)
def binary(e, x):
    operands = [x, e.partner(x)]
    return getattr(fg, e.pick(BINARY))(*(operands[::-1] if e.chance(2) else operands))


@move(1)
def power(e, x):
    if x.dtype.kind != "f":
        return x ** e.pick([0, 1, 2, 3, 5, fg.clip(fg.cast(x, "int8"), 0, 9)])
    return (x if e.chance(2) else fg.abs(x) + 0.5) ** e.pick(
        [0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, 1.5, e.partner(x)]
    )


@move(1)
def long_chain(e, x):
    """More ops than one kernel takes."""
    for _ in range(e.pick([4, 4, 12, 35])):
        x = e.pick([fg.add, fg.subtract, fg.maximum])(fg.abs(x), e.pick([1, x, e.pool[-1]]))
    return x


@move(2)
def choice(e, x):
    if e.chance(3):
        return fg.clip(x, *e.pick([(-1, 1), (None, 2), (e.partner(x), None)]))
    return fg.where(x if x.dtype == bool else x > e.partner(x), e.partner(x), e.pick([x, 0, e.partner(x)]))


@move(2)
def cast(e, x):
    return fg.cast(x, e.pick([*INTEGERS, *["float32", "float64"] * 4]))


@move(6)
def reduction(e, x, keepdims=False):
    op = e.pick([fg.sum, fg.sum, fg.sum, fg.mean, fg.max, fg.min, fg.argmax])
    several = tuple(axis for axis in range(x.ndim) if e.chance(2))
    axis = e.pick([e.axis(x), e.axis(x), e.axis(x), None if op is fg.argmax else several, None])
    return op(x, axis, keepdims=keepdims or e.chance(2))


@move(3)
def feedback(e, x):
    return e.pick([fg.subtract, fg.multiply, fg.maximum])(e.recent(), reduction(e, x, keepdims=True))


@move(2)
def softmax(e, x):
    return e.pick([fg.softmax, fg.log_softmax])(x, e.axis(x))


@move(6)
def matmul(e, x):
    if not x.ndim:
        return None
    depth, width = x.shape[-1], e.width()
    if e.chance(4):
        other = e.recent()
        other = fg.transpose(other, (*range(other.ndim - 2), -1, -2)) if other.ndim > 1 else other
        return other @ x if e.chance(2) else x @ other
    if e.chance(6):
        return e.leaf(*[width] * e.chance(2), x.shape[-min(x.ndim, 2)]) @ x
    if e.chance(4):
        return x @ e.leaf(width, depth).T
    stack = [1 if e.chance(3) else size for size in x.shape[:-2] or [2]]
    return x @ e.leaf(*e.pick([[depth, width]] * 4 + [[depth], [*stack, depth, width]]))


@move(2)
def dense_layers(e, x):
    for _ in range(e.pick([1, 2]) if x.ndim and e.elements(x.shape[:-1]) < 800 else 0):
        width = e.pick(WIDE)
        x = x @ e.leaf(x.shape[-1], width, dtype=e.float)
        x = e.pick([fg.relu, fg.relu, fg.identity])(x + e.leaf(width, dtype=e.float))
    return x @ e.leaf(x.shape[-1], e.pick(WIDE + WIDTHS), dtype=e.float) if x.ndim else None


@move(4)
def reshape(e, x):
    atoms = []
    for size in x.shape:
        part = e.divisor(size)
        is_plain = is_plain_product(size)
        atoms += (
            [*free_names([size]), part, common_factor(size) // part] if is_plain else [part, size // part]
        )
    if e.chance(4):
        e.random.shuffle(atoms)
    cuts = sorted(e.random.randint(0, len(atoms)) for _ in range(e.pick([0, 1, 1, 2, 2, 3])))
    return fg.reshape(x, [product(atoms[start:stop]) for start, stop in zip([0, *cuts], [*cuts, None])])


@move(4)
def transpose(e, x):
    return fg.transpose(x, e.random.sample(range(x.ndim), x.ndim) or None)


@move(2)
def broadcast(e, x):
    sizes = [size for size in e.inputs[0].shape if isinstance(size, str)] + [1, 2, 3, 9]
    shape = [e.pick(sizes) if size == 1 else size for size in x.shape]
    return fg.broadcast_to(x, [e.pick(sizes)] * e.chance(2) + shape)


def free_slice(e, size):
    step = e.pick([1, 1, 1, 2, 3, -1, -2])
    ends = [e.pick([None, None, 1, 2, -2, size // 2]), e.pick([None, None, -1, -2, 3, size - 1])]
    return slice(*ends[:: np.sign(step)], step)


@move(3)
def along_a_free_axis(e, x):
    axes = [axis for axis, size in enumerate(x.shape) if not isinstance(size, int)]
    if not axes:
        return None
    axis, choice = e.pick(axes), e.random.randrange(5)
    size, before = x.shape[axis], (slice(None),) * axis
    if choice == 0:
        return x[(*before, free_slice(e, size))]
    if choice == 1:  # equal only where the size is even
        return x[(*before, slice(None, None, 2))] * x[(*before, slice(1, None, 2))]
    if choice == 2:
        return np.concatenate([e.leaf(*x.shape[:axis], e.pick([1, 3, size]), *x.shape[axis + 1 :]), x], axis)
    if choice == 3:
        return np.moveaxis(x, axis, -1) + fg.arange(size)
    lines = fg.reshape(np.moveaxis(x, axis, -1), (1, product(x.shape[:axis] + x.shape[axis + 1 :]), 1, size))
    return e.pick([image_layer, image_layer, other_convolution, interpolate, pad])(e, lines)


@move(4)
def index(e, x):
    def item(size):
        if not isinstance(size, int):
            return e.pick([slice(None)] * 4 + [slice(None, None, -1), 0, -1, free_slice(e, size)])
        start, stop = (e.pick([None, e.random.randint(-size, size)]) for _ in range(2))
        part = slice(start, stop, e.pick([1, 1, 2, 3, -1, -2]))
        position = e.random.randint(-size, max(size - 1, 0))
        part = part if range(size)[part] or e.chance(10) else slice(None, None, part.step)
        return e.pick([slice(None), part, part, part, position, [position, 0]])

    key = [item(size) for size in x.shape]
    if e.chance(3):
        key.insert(e.random.randint(0, x.ndim), None)
    return x[tuple(key)]


@move(2)
def take(e, x):
    if not x.ndim:
        return None
    axis = e.axis(x)
    shape = e.pick([None, (), (e.width(),), (2, 3), e.inputs[0].shape[:1]])
    if e.chance(3):
        return fg.take(e.leaf(5, e.width()), e.indices(5, None), e.pick([0, None]))
    return fg.take(x, fg.argmax(x, axis) if e.chance(4) else e.indices(x.shape[axis], shape), axis)


@move(2)
def concatenate(e, x):
    if not x.ndim:
        return None
    axis, shape = e.axis(x), list(x.shape)
    shape[axis] = e.pick(WIDTHS) if isinstance(shape[axis], int) else shape[axis]
    alike = [node for node in e.pool if node.shape == x.shape]
    parts = [x, *(e.leaf(*shape) if e.chance(3) else e.pick(alike) for _ in range(e.pick([0, 1, 1, 2])))]
    return fg.concatenate(parts[::-1] if e.chance(2) else parts, axis)


@move(1)
def gather_or_scatter(e, x):
    if not x.ndim:
        return None
    axis, shape, op = e.axis(x), list(x.shape), e.pick([fg.gather, fg.scatter, fg.scatter_add])
    shape[axis] = 1 if op is fg.scatter else e.pick([1, 2, 5])  # scatter refuses two updates of one place
    index = e.indices(x.shape[axis], shape)
    return op(x, axis, index) if op is fg.gather else op(x, axis, index, e.pick([2, e.leaf(*shape)]))


@move(1)
def pad(e, x):
    amounts = [e.pick([0, 0, 1, 2, -1]) for _ in range(e.pick([2, 4]))]
    return fg.pad(x, amounts, *e.pick([(), ("constant", 1), ("reflect",), ("replicate",), ("circular",)]))


@move(1)
def cumulative(e, x):
    return e.pick([fg.cumsum, fg.cumsum, np.prod])(x, e.axis(x))


@move(1)
def sorting(e, x):
    axis = e.axis(x)
    if not x.ndim or e.elements(x.shape) > 500:
        return None
    if e.chance(2):
        return e.pick(fg.topk(x, e.pick([1, 2]), axis, e.chance(2)))
    return e.pick([fg.sort, fg.argsort])(x, axis, e.chance(2))


@move(1)
def sampling(e, x):
    x = e.shaped(x, 4)
    return fg.grid_sample(
        x, e.leaf(x.shape[0], 2, 3, 2), padding_mode=e.pick(["zeros", "border", "reflection"])
    )


@move(1)
def remainder(e, x):
    return x % e.partner(x)


@move(1)
def windows(e, x):
    return patches(x, e.axis(x), e.pick([1, 2, 3]), e.pick([1, 2]), e.pick([1, 2]))


@move(1)
def loss(e, x):
    if x.ndim and e.chance(2):
        labels = fg.maximum(e.indices(x.shape[-1], x.shape[:-1]), 0)
        return fg.cross_entropy(x, fg.sigmoid(e.leaf(*x.shape)) if e.chance(4) else labels)
    return e.pick([fg.mse, fg.binary_cross_entropy])(x, e.leaf(*x.shape))


@move(2)
def gradient(e, x):
    targets = [node for node in fg.Graph(x, e.inputs).nodes if node.dtype.kind == "f"]
    return fg.grad(fg.sum(x * x), e.pick(targets)) if targets else None


@move(1)
def normalization(e, x):
    if x.ndim > 1 and e.chance(2):
        mean, variance, weight, bias = (e.leaf(x.shape[1]) for _ in range(4))
        return fg.batch_norm(x, mean, fg.abs(variance) + 0.5, *[weight, bias][: e.pick([0, 1, 2])])
    sizes = x.shape[-e.pick([1, 1, 2]) :]
    return fg.layer_norm(x, sizes, *(e.leaf(*sizes) for _ in range(e.pick([0, 1, 2]))))


@move(1)
def other_normalization(e, x):
    if x.ndim < 2 or e.chance(3):
        return fg.rms_norm(x, x.shape[-1:], e.leaf(*x.shape[-1:]) if e.chance(2) else None)
    scaling = {key: e.leaf(x.shape[1]) for key in ("weight", "bias") if e.chance(2)}
    if e.chance(2):
        return fg.instance_norm(e.shaped(x, 3), **scaling)
    return fg.group_norm(x, e.divisor(x.shape[1]), **scaling)


@move(2)
def other_convolution(e, x):
    rank = e.pick([1, 2, 3])
    x, kernel = e.shaped(x, 2 + rank), [e.pick([1, 2, 3]) for _ in range(rank)]
    options = {"stride": e.pick([1, 2]), "padding": e.pick([0, 1]), "dilation": e.pick([1, 1, 2])}
    if rank != 2 and e.chance(2):
        return getattr(fg, f"conv{rank}d")(x, e.leaf(e.pick([1, 3]), x.shape[1], *kernel), **options)
    weight = e.leaf(x.shape[1], e.pick([1, 3]), *kernel)
    return getattr(fg, f"conv_transpose{rank}d")(x, weight, groups=e.divisor(x.shape[1]), **options)


@move(1)
def interpolate(e, x):
    mode = e.pick(["nearest", "nearest-exact", "bilinear", "bicubic"])
    if e.chance(3):
        return fg.interpolate(e.shaped(x, 4), scale_factor=e.pick([2, 1.5]), mode=mode)
    return fg.interpolate(e.shaped(x, 4), (e.pick([1, 2, 5]), e.pick([2, 3, 8])), mode=mode)


@move(2)
def image_layer(e, x):
    x, kernel = e.shaped(x, 4), (e.pick([1, 2, 3]), e.pick([1, 2, 3]))
    options = {
        "stride": e.pick([1, 2, (2, 1)]),
        "padding": e.pick([0, "same", (kernel[0] // 2, kernel[1] // 2)]),
    }
    if e.chance(2) or not isinstance(x.shape[1], int):
        return e.pick([fg.max_pool2d, fg.avg_pool2d])(x, kernel, ceil_mode=e.chance(3), **options)
    groups = e.divisor(x.shape[1]) if e.chance(2) else 1
    filters = groups * e.pick([1, 2, 5])
    weight, bias = e.leaf(filters, x.shape[1] // groups, *kernel), e.leaf(filters) if e.chance(2) else None
    return fg.conv2d(x, weight, bias, dilation=e.pick([1, 1, 2]), groups=groups, **options)


@move(1)
def sequence_layer(e, x):
    x = e.shaped(x, 3)
    if e.chance(2) and e.elements([*x.shape[:2], x.shape[1]]) <= MOST_ELEMENTS:
        mask = e.leaf(x.shape[1], dtype="bool") if e.chance(3) else None
        return fg.attention(x, e.pick([x, e.leaf(*x.shape)]), x, mask, is_causal=e.chance(3))
    if x.shape[1] not in (1, 2, 3):
        return None
    (layer, gates), hidden = e.pick([(fg.rnn, 1), (fg.gru, 3), (fg.lstm, 4)]), e.pick([1, 3, 8])
    weights = e.leaf(gates * hidden, x.shape[2]), e.leaf(gates * hidden, hidden), e.leaf(gates * hidden)
    output, state = layer(x, *weights, batch_first=True)
    return e.pick([output, state[-1] if layer is fg.lstm else state])


def inside(e, *nodes):
    """What a few more moves make of the nodes of a step or a branch. None of them can fail."""
    outer, e.pool = e.pool, [*e.pool[-2:], *nodes]
    try:
        for _ in range(e.pick([1, 2, 4])):
            with contextlib.suppress(fg.FwdGraphError):
                node = e.pick(MOVES)(e, e.pool[-1])
                made = (
                    ordered([node], lambda x: () if x.serial < nodes[0].serial else x.sources)
                    if node is not None
                    else ()
                )
                may_fail = requirements_of(made) or any(
                    x.body is None and x.operation.can_fail(x) for x in made
                )
                if made and not may_fail and 5 * e.elements(node.shape) <= MOST_ELEMENTS and node.ndim < 5:
                    e.pool.append(node)
        return e.pool[-1]
    finally:
        e.pool = outer


def like(x, y):
    """Something of the shape and dtype of `x` that depends on `y`."""
    return fg.cast(x + (y if y.shape == x.shape else fg.sum(y)), x.dtype)


@move(4)
def scan(e, x):
    along = x.ndim and e.elements(x.shape[:1]) <= 33 and not e.chance(4)
    first = e.leaf(*x.shape[1:], dtype=x.dtype) if along else x
    seed = e.random.random()

    def step(carry, element):
        e.random, outer = random.Random(seed), e.random  # the same step, however often it is built
        e.pick = e.random.choice
        try:
            y = inside(e, carry, element + carry) if along else inside(e, carry)
            following = like(carry, y)
            return following, e.pick([y, carry, following])
        finally:
            e.random, e.pick = outer, outer.choice

    return e.pick(
        fg.scan(step, first, x if along else None, None if along else e.pick([0, 1, 2, 3]), e.chance(3))
    )


@move(2)
def cond(e, x):
    flag = e.leaf(dtype="bool")
    return fg.cond(flag, *[lambda x: like(x, inside(e, fg.identity(x)))] * 2, x)


@move(1)
def while_loop(e, x):
    limit = e.leaf(dtype="int8") % 4
    return fg.stop_gradient(
        fg.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, like(c[1], inside(e, c[1]))), (0, x))[1]
    )


@move(1)
def applied(e, x):
    argument = fg.input("argument", [f"size {axis}" for axis in range(x.ndim)], x.dtype)
    return fg.Graph(fg.cumsum(argument, e.axis(x))[..., ::-1])(x) if e.elements(x.shape) < 500 else None

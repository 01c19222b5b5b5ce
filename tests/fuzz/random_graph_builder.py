"""Random graphs over all ops. Every choice comes from one `random.Random`, which Hypothesis can steer."""

import contextlib
import math

import numpy as np
from random_graph_moves import (
    INTEGERS,
    MOST_ELEMENTS,
    MOVES,
    WIDE,
    WIDTHS,
    broadcast,
    index,
    reduction,
    transpose,
)

import fwdgraph as fg
from fwdgraph.ir.sizes import common_factor, product, resolve

FEW_ROWS = [0, 1, 1, 2, 3, 5, 7, 8]
MANY_ROWS = [4, 13, 17, 25, 49, 97, 130, 300, 300, 777, 777, 1537, 1601, 3100]
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-20, 1e20, -1e30, 88.5, -104, 1000, -1000, 3e9]


class Example:
    """A graph, with values for its free sizes: `sizes` holds large ones, then small ones."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.numbers = np.random.default_rng(random.randrange(2**32))
        self.style = self.pick(["real", "real", "dyadic", "dyadic", "special"])
        self.float = self.pick(["float32", "float32", "float64"])
        self.sizes = [
            {"batch": self.pick(MANY_ROWS), "n": self.pick([1, 2, 3, 5, 9, 17, 33, 70])},
            {"batch": self.pick(FEW_ROWS), "n": self.pick([0, 1, 1, 2, 2, 3, 4, 8])},
        ]
        self.odd_widths = self.pick([[], [], [], [], ["n"], ["n", "batch"], [1], [1, 2], [0, "n", 1]])
        self.inputs = []
        self.pool = [self.input(self.first_shape(), self.dtype())]
        moves = random.sample(MOVES, self.pick([4, 8, len(MOVES)]))  # a few moves meet each other often
        length = self.pick([2, 3, 4, 6, 8, 11])
        for attempt in range(40):
            if len(self.pool) > length:
                break
            with contextlib.suppress(fg.FwdGraphError):
                node = self.pick(moves if attempt < 20 else MOVES)(self, self.recent())
                if node is not None and self.elements(node.shape) <= MOST_ELEMENTS and node.ndim <= 5:
                    self.pool.append(node)
        used = {operand for node in self.pool for operand in node.inputs}
        outputs = [node for node in self.pool if node not in used or self.chance(10)][-4:]
        if self.chance(5) and outputs[0].dtype.kind in "iu":
            outputs.append(fg.label(fg.clip(outputs[0], 0, 2), ["a", "", "隠れ層"]))
        self.graph = fg.Graph(outputs + outputs[:1] * self.chance(20), self.inputs)

    def chance(self, one_in):
        return self.random.randrange(one_in) == one_in - 1

    def elements(self, shape):
        return max(math.prod(max(resolve(size, sizes), 1) for size in shape) for sizes in self.sizes)

    def dtype(self):
        return self.pick([*INTEGERS, "float32", "float64"]) if self.chance(6) else self.float

    def width(self):
        return self.pick(self.odd_widths if self.odd_widths and self.chance(2) else WIDTHS)

    def first_shape(self):
        while True:
            rest = [self.width() for _ in range(self.pick([0, 1, 1, 1, 1, 2, 2, 3]))]
            if self.chance(8):
                rest[-1:] = [self.pick(WIDE)]
            lead = self.width() if self.chance(8) else "batch"
            rest.insert(self.random.randint(0, len(rest)) if self.chance(8) else 0, lead)
            if self.elements(rest) <= MOST_ELEMENTS:
                return tuple(rest)
            self.sizes[0]["batch"] = (self.sizes[0]["batch"] + 1) // 2

    def recent(self):
        return self.pick(self.pool) if self.chance(3) else self.pool[-1]

    def axis(self, x):
        return self.random.randrange(-max(x.ndim, 1), max(x.ndim, 1))

    def array(self, shape, dtype):
        numbers, dtype = self.numbers, np.dtype(dtype)
        if dtype.kind != "f":
            whole = numbers.integers(-4 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 6, shape)
            if self.style == "special":
                ends = [2**bits + step for bits in (7, 15, 31, 62) for step in (-1, 0)] + [-(2**63), -1]
                whole = np.where(numbers.random(shape) < 0.2, numbers.choice(ends, shape), whole)
            return np.asarray(whole).astype(dtype)
        values = numbers.integers(-4, 5, shape) / 2 if self.style == "dyadic" else numbers.normal(size=shape)
        if numbers.random() < 0.2:  # mostly zeros, scattered or in whole columns
            values = values * (numbers.random(shape[-numbers.integers(1, 3) :]) < 0.15)
        if self.style == "special" and numbers.random() < 0.7:
            rare = numbers.random(shape) < max(0.01, 0.7 / max(math.prod(shape), 1))
            values = np.where(rare, numbers.choice(SPECIALS, shape), values)
        return np.asarray(values, dtype)

    def feeds(self, sizes):
        return [self.array(tuple(resolve(size, sizes) for size in x.shape), x.dtype) for x in self.inputs]

    def input(self, shape, dtype):
        self.inputs.append(fg.input(f"x{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def leaf(self, *shape, dtype=None):
        """An input, a parameter or a constant."""
        if self.elements(shape) > 5 * MOST_ELEMENTS:  # some weights should outgrow the cache
            raise fg.ShapeError("too large")
        dtype = dtype or self.dtype()
        if any(not isinstance(size, int) for size in shape) or self.chance(4):
            return self.input(shape, dtype)
        return self.pick([fg.parameter, fg.parameter, fg.constant])(self.array(shape, dtype))

    def partner(self, x):
        """Something that broadcasts with `x`: often an earlier node, or a summary of one."""
        if self.chance(5):
            return self.pick([0, 1, 1, 2, -1, 0.5, 1.0, -2.5])
        if self.chance(2):
            for other in self.random.sample(self.pool, len(self.pool)):
                if all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], other.shape[::-1])):
                    return reduction(self, other, keepdims=True) if other is x and self.chance(2) else other
        shape = [1 if self.chance(4) else self.width() if size == 1 else size for size in x.shape]
        return self.leaf(*shape[self.random.randint(0, x.ndim) :])

    def indices(self, size, shape):
        """Positions that lie within an axis of `size`, unless that is empty."""
        last = size - 1 if isinstance(size, int) else 0
        source = self.recent() if shape is None else self.leaf(*shape, dtype="int32")
        lowest = -last - 1 if shape is None or self.chance(2) else 0
        if shape is None and self.chance(2):
            source = self.pick([broadcast, transpose, index])(self, source)
        return fg.clip(fg.cast(source, self.pick(["int64", "int32"])), lowest, last)

    def shaped(self, x, rank):
        """`x` with `rank` axes, of which the later ones come from splitting its last."""
        if x.ndim == rank:
            return x
        shape = [*x.shape[:1], product(x.shape[1:])]
        while len(shape) < rank:
            part = self.divisor(shape[-1])
            shape[-1:] = [part, shape[-1] // part]
        return fg.reshape(x, shape)

    def divisor(self, size):
        return self.pick([part for part in range(1, 9) if common_factor(size) % part == 0])

"""An independent evaluator in float64, which also bounds how far a correct engine may stray from it.

It follows each composite's body, since the table of op cases checks those, and computes each primitive here.
A bound of 0 demands the very value, NaN and infinity included. An infinite bound allows anything: it marks
what hangs on rounding, such as a close comparison, or on the sign of a zero.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fwdgraph.ir.order import ordered
from fwdgraph.ir.sizes import resolve

ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt", "cast"}
APPROXIMATED = {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "erfc", "power"}


class Refused(Exception):
    """The feeds have no result: an index is out of range, a size does not fit, or nothing is the largest."""


class Bounded(NamedTuple):
    value: np.ndarray
    bound: np.ndarray

    def corners(self):
        if self.value.dtype.kind != "f" or not self.bound.any():
            return [self.value]
        return [np.where(self.bound > 0, self.value + sign * self.bound, self.value) for sign in (-1, 1)]

    def may_be_zero(self):
        return abs(self.value) <= self.bound

    def is_finite(self):
        return np.isfinite(self.value).all() and np.isfinite(self.bound).all()

    def allows(self, found):
        if self.value.dtype.kind != "f":
            return (found == self.value) | (self.bound > 0)
        with np.errstate(invalid="ignore", over="ignore"):
            return distance(found, self.value) <= self.bound


def distance(a, b):
    if b.dtype.kind != "f":
        return np.where(a == b, 0, np.inf)
    gap = abs(a - b)
    if np.isnan(gap).any():
        return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(gap != gap, np.inf, gap))
    return gap


def unknown_where(condition, bound):
    return np.where(condition, np.inf, bound)


def finite_size(x):
    return np.where(np.isfinite(x), abs(x), 0)


def is_dyadic(x):
    """Small multiples of 1/16, whose sums and products need no rounding."""
    return not x.bound.any() and (np.rint(x.value * 16) == x.value * 16).all()


def cast(x, dtype):
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(float if dtype.kind == "f" else dtype)
    limits = np.iinfo(dtype)
    inside = np.where((x > float(limits.min)) & (x < float(limits.max)), x, 0).astype(dtype)
    high, low = dtype.type(limits.max), dtype.type(limits.min)
    return np.where(x >= float(limits.max), high, np.where(x <= float(limits.min), low, inside))


def scattered(x, positions, axis, shape):
    """`x` added into zeros, at `positions` along `axis`."""
    result, after = np.zeros(shape, x.dtype), shape[len(shape) + axis + 1 :]
    rows = x.reshape(*shape[:axis], positions.size, *after)
    np.add.at(np.moveaxis(result, axis, 0), positions.ravel(), np.moveaxis(rows, axis, 0))
    return result


def _patches(x, axis, size, step, dilation):
    first_places = np.arange(0, x.shape[axis] - dilation * (size - 1), step)
    if not first_places.size:
        raise Refused
    return np.take(x, first_places[:, None] + dilation * np.arange(size), axis)


def places(start, step, count, length):
    """An empty slice must not begin outside its axis either."""
    ends = [start, start + step * (count - 1)][:: np.sign(step)]
    if ends[0] < 0 or ends[1] >= length:
        raise Refused
    return start + step * np.arange(count)


def _unslice(x, axis, start, step, length):
    shape = list(x.shape)
    shape[axis] = length
    return scattered(x, places(start, step, x.shape[axis], length), axis, shape)


def _check_shape(x, shape, equal, ordered, cause):
    if x.shape != shape or equal[0] != equal[1] or ordered[0] > ordered[1]:
        raise Refused
    return x


MOVES = {
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": np.transpose,
    "broadcast_to": np.broadcast_to,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "slice": lambda x, axis, start, step, length: np.take(
        x, places(start, step, length, x.shape[axis]), axis
    ),
    "unslice": _unslice,
    "patches": _patches,
    "check_shape": _check_shape,
}


class Oracle(dict):
    """The `Bounded` value of every node that `roots` need, given that of each input.

    `precise` ignores float32's rounding and range. `portable` allows what other runtimes may do: anything
    with NaN, infinity or a cast that overflows, and an absolute error in elementary functions.
    """

    def __init__(self, roots, inputs, sizes, precise=False, portable=False):
        self.sizes, self.precise, self.portable = sizes, precise, portable
        with np.errstate(all="ignore"):
            for node in ordered(roots, lambda node: (*node.inputs, *node.sources)):
                if node.body is not None:
                    self[node] = self[node.body]
                elif "subgraphs" in node.attrs:
                    self[node] = self._passes(node, [self[each] for each in node.inputs])
                else:
                    self[node] = self._settled(node, *(inputs.get(node) or self._computed(node)))

    def _passes(self, node, operands):
        """The last carries or a branch's results, and an oracle for each step."""

        def one_pass(subgraph, given):
            arguments = dict(zip(subgraph.arguments, given))
            inside = Oracle(
                [*arguments, *subgraph.results], arguments, self.sizes, self.precise, self.portable
            )
            return [inside[each] for each in subgraph.results], inside

        subgraphs, attrs, steps = node.attrs["subgraphs"], node.attrs, {}
        if node.op == "cond":
            results, taken = one_pass(subgraphs[not operands[0].value], operands[1:])
            return [Bounded(x.value, unknown_where(operands[0].bound != 0, x.bound)) for x in results], {
                0: taken
            }
        carry, rest = operands[: attrs["carries"]], operands[attrs["carries"] :]
        xs, others = rest[: attrs.get("sequences", 0)], rest[attrs.get("sequences", 0) :]
        times = range(resolve(attrs.get("length", 100), self.sizes))
        for time in reversed(times) if attrs.get("reverse") else times:
            if node.op == "while_loop" and not carry[0].value:
                break
            elements = [Bounded(x.value[time, ...], x.bound[time, ...]) for x in xs]
            results, steps[time] = one_pass(subgraphs[0], [*carry, *elements, *others])
            carry = results[: len(carry)]
        return carry, steps

    def arrays(self):
        """Each node with its value, and those inside loops and branches with each of theirs."""
        for node, value in self.items():
            if "subgraphs" in node.attrs and node.body is None:
                yield from (pair for inside in value[1].values() for pair in inside.arrays())
            else:
                yield node, value

    def _result(self, node, record, index):
        return record[0][index]

    def _every(self, node, record, of, shape):
        steps = [record[1][time][of] for time in sorted(record[1])]
        return [
            np.reshape([each[part] for each in steps], shape).astype(dtype)
            for part, dtype in ((0, float if of.dtype.kind == "f" else of.dtype), (1, float))
        ]

    def _limits(self, node):
        return np.finfo(float if self.precise else node.dtype)

    def _settled(self, node, value, bound):
        value = np.asarray(value)
        bound = np.broadcast_to(np.asarray(bound, float), value.shape)
        if value.dtype.kind != "f":
            return Bounded(value, bound)
        value, limits = value.astype(float, copy=False), self._limits(node)
        size = abs(value)
        if (subnormal := (size < limits.tiny) & (size > 0)).any():  # which may be flushed
            bound = bound + subnormal * float(limits.tiny)
        if not (size + bound < limits.max).all():
            special_value = ~np.isfinite(value) & (bound == 0) & (not self.portable)
            bound = unknown_where(~((size + bound < limits.max) | special_value), bound)
        return Bounded(value, bound)

    def _computed(self, node):
        operands = [self[each] for each in node.inputs]
        attrs = dict(node.attrs)
        for key in attrs.keys() & {"shape", "equal", "ordered"}:
            attrs[key] = tuple(resolve(size, self.sizes) for size in attrs[key])
        for key in attrs.keys() & {"start", "length", "size"}:
            attrs[key] = resolve(attrs[key], self.sizes)
        if any(resolve(size, self.sizes) < 0 for size in node.shape):
            raise Refused
        if node.op in ("constant", "parameter"):
            return attrs["value"], 0
        if node.op in MOVES:
            return [MOVES[node.op](*arrays, **attrs) for arrays in zip(*operands)]
        return getattr(self, f"_{node.op}", self._elementwise)(node, *operands, **attrs)

    def _size(self, node, size, dtype):
        return np.array(size, dtype), 0

    def _arange(self, node, size):
        return np.arange(size), 0

    def _where(self, node, condition, a, b):
        value, bound = (np.where(condition.value, *pair) for pair in zip(a, b))
        return value, unknown_where(condition.bound > 0, bound)

    def _elementwise(self, node, *operands, **attrs):
        """Each op is monotonic in each operand, or is near enough, so the corners bound it."""
        op = node.op
        function = cast if op == "cast" else getattr(special if op.startswith("erf") else np, op)
        values = [each.value for each in operands]
        value = np.asarray(function(*values, **attrs))
        bound = np.zeros(value.shape)
        if any(each.bound.any() for each in operands):
            for corner in itertools.product(*(each.corners() for each in operands)):
                bound = np.maximum(bound, distance(function(*corner, **attrs), value))
            if op in ("sin", "cos"):
                bound = operands[0].bound
            for each in operands:
                bound = unknown_where(each.bound == np.inf, bound)
        bound = unknown_where(self._is_open(node, value, *operands), bound)
        if value.dtype.kind == "f" and (op in ROUNDED or op in APPROXIMATED):
            return self._rounded(node, value, bound, values)
        return value, bound

    def _is_open(self, node, value, a, b=None):
        """Where the corners do not tell."""
        if a.value.dtype.kind != "f":
            return False
        if node.op == "equal":
            return (abs(a.value - b.value) <= a.bound + b.bound) & (a.bound + b.bound > 0)
        if node.op == "divide":
            return b.may_be_zero()
        if node.op == "fmod":  # it jumps
            return (a.bound + b.bound > 0) | self.portable
        if node.op == "power":
            at_zero = a.may_be_zero() & (b.value - b.bound <= 0) & ((b.value != 0) | (b.bound > 0))
            return at_zero | (a.value == -np.inf) | ((a.value - a.bound < 0) & (b.bound > 0))
        if node.op == "cast" and node.dtype.kind == "b":
            return a.may_be_zero() & (a.bound > 0)
        return node.op == "cast" and self.portable and node.dtype.kind != "f" and abs(a.value - value) >= 1

    def _rounded(self, node, value, bound, operands):
        limits, size = self._limits(node), finite_size(value)
        ulps = 2 if node.op in ROUNDED else 12
        if node.op == "erfc":
            ulps = ulps + 100 * self.portable + 2 * np.clip(np.nan_to_num(operands[0]), 0, 30) ** 2
        rounding = ulps * float(limits.eps) * (size + bound + (self.portable and node.op in APPROXIMATED))
        exact = ~np.isfinite(value)
        if node.op in ("add", "subtract", "multiply", "cast"):
            exact |= value == value.astype(np.float32)
        if node.op == "multiply":  # a fused multiply-add neither overflows nor underflows halfway
            a, b = operands
            bound = unknown_where(np.isinf(value) & np.isfinite(a) & np.isfinite(b), bound)
            exact &= (value != 0) | (a == 0) | (b == 0)
        if node.op == "exp":
            overflows = (size - bound) / 2 > limits.max
            value, bound = np.where(overflows, np.inf, value), np.where(overflows, 0, bound)
            exact |= overflows
        return value, np.where(exact & (bound == 0), 0, bound + rounding + float(limits.tiny))

    def _summed(self, node, value, spread, size, terms, operands):
        """A sum of `terms` numbers in any order, whose finite sizes add up to `size`."""
        if value.dtype.kind != "f":
            return value, spread
        limits = self._limits(node)
        if all(map(is_dyadic, operands)) and (size < 2**15).all():
            return value, spread
        rounding = (terms + 2) * (float(limits.eps) * (size + spread) + float(limits.tiny))
        bound = np.where(np.isfinite(value), spread + rounding, 0)
        return value, unknown_where(~(size + spread < limits.max / 2), bound)

    def _sum(self, node, x, axis, keepdims):
        value, spread, size = (each.sum(axis, keepdims=keepdims) for each in (*x, finite_size(x.value)))
        terms = math.prod(x.value.shape[each] for each in axis)
        return self._summed(node, np.asarray(value), spread, size, terms, [x])

    def _scatter_add(self, node, x, indices, axis, length):
        shape = [resolve(size, self.sizes) for size in node.shape]
        value, spread, size = (
            scattered(each, indices.value, axis, shape) for each in (*x, finite_size(x.value))
        )
        spread = unknown_where(indices.bound.any(), spread)
        return self._summed(node, value, spread, size, indices.value.size, [x])

    def _matmul(self, node, a, b):
        value = a.value @ b.value
        size_a, size_b, bound_a, bound_b = map(finite_size, (a.value * 1.0, b.value * 1.0, a.bound, b.bound))
        spread = bound_a @ (size_b + bound_b) + size_a @ bound_b
        unknown = np.isinf(a.bound).any(-1, keepdims=True) | np.isinf(b.bound).any(-2, keepdims=True)
        if not np.isfinite(value).all():  # infinity times a number of either sign
            wavering_a, wavering_b = (x.may_be_zero() * x.bound > 0 for x in (a, b))
            unknown = unknown | (
                np.isinf(a.value) * 1.0 @ wavering_b + wavering_a * 1.0 @ np.isinf(b.value) > 0
            )
        spread = unknown_where(unknown, spread)
        return self._summed(node, value, spread, size_a @ size_b, a.value.shape[-1], [a, b])

    def _max(self, node, x, axis, keepdims):
        if any(x.value.shape[each] == 0 for each in axis):
            raise Refused
        value, *corners = (
            np.asarray(getattr(np, node.op)(each, axis, keepdims=keepdims))
            for each in (x.value, *x.corners())
        )
        bound = np.max([distance(corner, value) for corner in corners], 0)
        return value, unknown_where(np.isinf(x.bound).any(axis, keepdims=keepdims), bound)

    _min = _max

    def _argmax(self, node, x, axis, keepdims):
        if x.value.shape[axis[0]] == 0:
            raise Refused
        best, corners = x.value.argmax(axis[0], keepdims=True), x.corners()
        rivals = corners[-1] >= np.take_along_axis(corners[0], best, axis[0])
        close = (rivals.sum(axis, keepdims=True) > 1) & (rivals & (x.bound > 0)).any(axis, keepdims=True)
        bound = unknown_where(close | np.isinf(x.bound).any(axis, keepdims=True), 0)
        return (best, bound) if keepdims else (best.squeeze(axis), bound.squeeze(axis))

    def _check_indices(self, node, indices, size, wrap, cause):
        positions = indices.value.astype(float)
        if ((positions < -size * wrap) | (positions >= size)).any():
            raise Refused
        return (positions % max(size, 1)).astype(np.int64), indices.bound

    def _take(self, node, x, indices, axis):
        value, bound = (np.take(each, indices.value, axis) for each in x)
        return value, bound + indices.bound.reshape(indices.value.shape + (1,) * (-axis - 1))

    def _label(self, node, indices, names):
        return np.array(names)[indices.value], indices.bound

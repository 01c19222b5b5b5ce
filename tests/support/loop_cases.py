"""Functions with loops and branches. Each takes `fg` and nodes, or `PYTHON` and arrays."""

from types import SimpleNamespace

import numpy as np

import fwdgraph as fg
from fwdgraph.ops.trees import leaves, like, mapped

random = np.random.default_rng(0)
W, B = random.normal(size=(4, 4)) / 2, random.normal(size=4)


def python_scan(step, carry, xs=None, length=None, reverse=False):
    steps, ys = range(len(leaves(xs)[0]) if length is None else length), {}
    for at in reversed(steps) if reverse else steps:
        carry, ys[at] = step(carry, mapped(lambda x, at=at: x[at], xs))
    return carry, like(ys[0], map(np.stack, zip(*(leaves(ys[at]) for at in steps))))


def python_while(going, step, carry):
    while going(carry):
        carry = step(carry)
    return carry


PYTHON = SimpleNamespace(
    scan=python_scan, while_loop=python_while, cond=lambda flag, a, b, *xs: a(*xs) if flag else b(*xs)
)


def recurrent(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh(x + h @ w + b),) * 2, np.zeros_like(x[0]), x)


def backwards(f, x, w, b):
    return f.scan(lambda h, x: (np.sin(x + h @ w.T), h * b), x[0], x, reverse=True)


def only_the_last(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh(h @ w) * x, None), x[0], x, reverse=True)[0]


def swapping(f, x, w, b):
    return f.scan(lambda c, x: ((c[1], c[0] * x, c[2]), c), (x[0], x[0] * b, x[0] @ w), x)


def in_dicts(f, x, w, b):
    def step(carry, given):
        total = carry["total"] + given["a"] * given["b"]
        return {"total": total, "time": carry["time"] + 0.5}, {"y": total * carry["time"], "w": w}

    return f.scan(step, {"total": 0.0, "time": 1.0}, {"a": x, "b": x @ w + b})


def rollout(f, x, w, b):
    return f.scan(lambda s, _: (s + 0.1 * np.tanh(s @ w + b), s.sum(1)), x[0], length=7)


def one_step(f, x, w, b):
    return f.scan(lambda s, _: (s @ w, s + b), x[0], length=1)


def rows_mix(f, x, w, b):
    return f.scan(lambda h, x: (np.tanh((h - x.mean(0)) @ w), (h * b).sum()), x[0], x)


def nested(f, x, w, b):
    def outer(h, x):
        last, all_ = f.scan(lambda k, row: (np.tanh(k * row + x),) * 2, h, w)
        return last + b, all_

    return f.scan(outer, x[0], x)


def looks_up(f, x, w, b):
    return f.scan(lambda h, at: (np.tanh(h + np.take(w, at, axis=0)) * b, None), x[0], np.array([2, 0, 2]))[0]


def branches(f, x, w, b):
    return f.cond(x.sum() > 0, lambda x: (np.tanh(x @ w), b), lambda x: (x * b, b * 2 + w[0]), x)


def branch_in_loop(f, x, w, b):
    return f.scan(lambda h, x: (f.cond(x.sum() > 0, lambda: np.tanh(h @ w.T), lambda: h + x * b), h), x[0], x)


def branch_by_step(f, x, w, b):
    def step(h, flag):
        return f.cond(flag, lambda: np.tanh(h @ w), lambda: h * b), h

    return f.scan(step, x[0], np.array([True, False, False, True]))


def loop_in_branch(f, x, w, b):
    return f.cond(x.sum() > 0, lambda: recurrent(f, x, w, b), lambda: backwards(f, x, w, b))


def halving(f, x, w, b):
    return f.while_loop(lambda c: abs(c[0]).max() > 0.1, lambda c: (c[0] / 2, c[1] + 1), (x @ w + b, 0))


def while_in_scan(f, x, w, b):
    return f.scan(
        lambda h, x: (f.while_loop(lambda v: abs(v).sum() > 1, lambda v: v * 0.6, h + x @ w * b), h), x[0], x
    )


SMOOTH = [recurrent, backwards, only_the_last, swapping, in_dicts, rollout, one_step, rows_mix, nested]
SMOOTH += [looks_up, branches, branch_in_loop, branch_by_step, loop_in_branch]
LOOPS = [*SMOOTH, halving, while_in_scan]


def loop_graph(function, shape=("length", "batch", 4)):
    x = fg.input("x", shape, "float64")
    return fg.Graph(leaves(function(fg, x, fg.parameter(W, "w"), fg.parameter(B, "b"))), inputs=[x])

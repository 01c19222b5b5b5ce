"""Random draws. They have PyTorch's distributions, but not its numbers."""

from typing import Any

from fwdgraph.interop.torch.table import Call, rule, rules
from fwdgraph.ir.arrays import FLOAT32, FLOAT64
from fwdgraph.ir.node import Node
from fwdgraph.ops import random
from fwdgraph.ops.elementwise import floor, log, log1p, stop_gradient
from fwdgraph.ops.movement import broadcast_to
from fwdgraph.ops.sorting import topk


def _uniform(call: Call) -> Node:
    return random.uniform(call.shape, call.dtype if call.dtype.kind == "f" else FLOAT32)


def _normal(mean: Any, std: Any, call: Call) -> Node:
    draws = random.normal(call.shape, call.dtype)
    is_standard = not isinstance(mean, Node) and not isinstance(std, Node) and (mean, std) == (0, 1)
    return draws if is_standard else stop_gradient(draws * std + mean)


def _integers(low: Any, high: Any, call: Call) -> Node:
    return floor(random.uniform(call.shape, FLOAT64) * (high - low)) + low  # type: ignore[no-any-return]


rules(
    {
        "rand rand_like": lambda *_, call: _uniform(call),
        "uniform uniform_": lambda x, low, high, *, call: _uniform(call) * (high - low) + low,
        "randn randn_like": lambda *_, call: _normal(0, 1, call),
        "normal": lambda mean, std, *_, call: _normal(mean, std, call),
        "normal_ normal_functional": lambda x, mean, std, *, call: _normal(mean, std, call),
        "exponential exponential_": lambda x, rate, *, call: -log1p(-_uniform(call)) / rate,
        "bernoulli bernoulli_": lambda x, p=None, *, call: _uniform(call) < (x if p is None else p),
        "randint.default": lambda high, _, *, call: _integers(0, high, call),
        "randint.low": lambda low, high, _, *, call: _integers(low, high, call),
    }
)


@rule("multinomial")
def multinomial(weights: Node, count: int, replaces: bool, *, call: Call) -> Node:
    if replaces or count == 1:
        return random.categorical(broadcast_to(log(weights)[..., None, :], (*call.shape, weights.shape[-1])))
    waits = -log1p(-random.uniform(weights.shape, weights.dtype)) / weights  # each class arrives at its rate
    return topk(waits, count, largest=False)[1]


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Node, rate: float, is_training: bool) -> Any:
    return NotImplemented if is_training and rate else x

"""Optimisers, with PyTorch's rules and defaults. Each says, in nodes, what every value is after one step."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fwdgraph.errors import GraphError
from fwdgraph.ir.node import Node
from fwdgraph.ops.elementwise import sqrt, to_dtype
from fwdgraph.ops.leaves import parameter


class Optimiser(Protocol):
    @property
    def lr(self) -> float: ...

    def updates(self, gradients: Mapping[Node, Node], lr: Node) -> dict[Node, Node]:
        """The next value of each weight, and of each parameter that the optimiser makes to remember with."""


def checked(name: str, value: Any, below: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below):
        limit = "finite" if below == math.inf else f"below {below}"
        raise GraphError(f"{name} must be a number that is at least 0 and {limit}, got {value!r}")
    return float(value)


def _zeros_like(weight: Node) -> Node:
    return parameter(np.zeros_like(weight.attrs["value"]))


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with optional momentum and L2 weight decay."""

    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("lr", "momentum", "weight_decay"):
            object.__setattr__(self, name, checked(name, getattr(self, name)))

    def updates(self, gradients: Mapping[Node, Node], lr: Node) -> dict[Node, Node]:
        """The next value of each weight and, with momentum, of its velocity."""
        after = {}
        for weight, direction in gradients.items():
            if self.weight_decay:
                direction = direction + self.weight_decay * weight
            if self.momentum:
                velocity = _zeros_like(weight)
                direction = after[velocity] = self.momentum * velocity + direction
            after[weight] = weight - to_dtype(lr, weight.dtype) * direction
        return after


@dataclass(frozen=True)
class Adam:
    """Steps by the running mean of the gradient over the root of its running mean square."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("lr", "eps", "weight_decay"):
            object.__setattr__(self, name, checked(name, getattr(self, name)))
        if np.shape(self.betas) != (2,):
            raise GraphError(f"betas must be two numbers, got {self.betas!r}")
        object.__setattr__(
            self, "betas", tuple(checked("each of betas", beta, below=1) for beta in self.betas)
        )

    def _decayed(self, weight: Node, gradient: Node, lr: Node) -> tuple[Node, Node]:
        return weight, gradient + self.weight_decay * weight

    def updates(self, gradients: Mapping[Node, Node], lr: Node) -> dict[Node, Node]:
        """The next value of each weight and of its two running means."""
        beta1, beta2 = self.betas
        power1, power2 = parameter(beta1), parameter(beta2)  # each beta to the power of this step's number
        after = {power1: power1 * beta1, power2: power2 * beta2}
        # Both means start at 0, and these two factors make up for that.
        step, widening = lr / (1 - power1), 1 / sqrt(1 - power2)
        for weight, gradient in gradients.items():
            start, gradient = self._decayed(weight, gradient, lr) if self.weight_decay else (weight, gradient)
            mean, square = _zeros_like(weight), _zeros_like(weight)
            after[mean] = beta1 * mean + (1 - beta1) * gradient
            after[square] = beta2 * square + (1 - beta2) * gradient * gradient
            spread = sqrt(after[square]) * to_dtype(widening, weight.dtype) + self.eps
            after[weight] = start - to_dtype(step, weight.dtype) * after[mean] / spread
        return after


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and not through the gradient."""

    weight_decay: float = 0.01

    def _decayed(self, weight: Node, gradient: Node, lr: Node) -> tuple[Node, Node]:
        return weight * to_dtype(1 - lr * self.weight_decay, weight.dtype), gradient

"""JAX, always jitted, and computing on the caller's thread."""

import os
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cases import Call
from benchmarks.networks import Network


def _jax(threads: int) -> Any:
    os.environ["PJRT_NPROC"] = str(threads)  # sizes XLA's thread pools, when the first array is made
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", True)  # float32 arrays stay float32
    return jax


def _apply(jax: Any, network: Network, x: Any) -> Any:
    for W, b, activation in network.layers:
        x = x @ W + b
        x = x if activation == "linear" else getattr(jax.nn, activation)(x)
    return x


def forward(network: Network, threads: int) -> Call:
    jax = _jax(threads)
    predict = jax.jit(partial(_apply, jax, network))
    return lambda x: np.asarray(predict(x))


def value_and_jacobian(network: Network, threads: int) -> Call:
    jax = _jax(threads)
    both = jax.jit(jax.vmap(jax.jacrev(lambda row: (_apply(jax, network, row),) * 2, has_aux=True)))

    def call(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jacobian, value = both(x)
        return np.asarray(value), np.asarray(jacobian)

    return call


def adam_step(network: Network, lr: float, threads: int, flat: bool) -> Call:
    """With `flat`, all weights lie in one vector: a call passes fewer arrays, but copies more."""
    jax = _jax(threads)
    from jax import numpy as jnp
    from jax.flatten_util import ravel_pytree

    weights = [jnp.array(array) for array in network.weights]
    weights, unpack = ravel_pytree(weights) if flat else (weights, list)

    def cost(weights: Any, x: Any, target: Any) -> Any:
        sums = _apply(jax, network.with_weights(unpack(weights)), x)
        if network.sizes[-1] == 1:
            return jnp.mean((sums - target) ** 2)
        return -jnp.take_along_axis(jax.nn.log_softmax(sums), target[:, None], axis=1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, target: Any) -> Any:
        weights, means, squares, t = state
        loss, gradients = jax.value_and_grad(cost)(weights, x, target)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        rate, scale = lr / (1 - 0.9**t), 1 / (1 - 0.999**t)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v * scale) + 1e-8), weights, means, squares
        )
        return (weights, means, squares, t + 1), loss

    zeros = partial(jax.tree.map, jnp.zeros_like, weights)
    state = (weights, zeros(), zeros(), jnp.ones((), network.dtype))

    def step(batch: Any) -> float:
        nonlocal state
        state, loss = update(state, *batch)
        return np.asarray(loss).item()

    return step

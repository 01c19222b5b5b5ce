"""PyTorch, with plain functions in place of modules, whose calls cost more than a small layer."""

import warnings
from typing import Any

from benchmarks.cases import Call
from benchmarks.networks import Network


def _torch(threads: int) -> Any:
    import torch

    torch.set_num_threads(threads)
    return torch


def _model(torch: Any, network: Network) -> Call:
    activations = {
        "sigmoid": torch.sigmoid_,
        "tanh": torch.tanh_,
        "relu": torch.relu_,
        "softmax": lambda a: torch.softmax(a, -1),
    }
    layers = [(W, b, activations.get(name)) for W, b, name in network.layers]

    def model(x: Any) -> Any:
        for W, b, activation in layers:
            x = torch.addmm(b, x, W)
            if activation:
                x = activation(x)
        return x

    return model


def _frozen_model(torch: Any, network: Network) -> Call:
    """No tensor asks for a gradient, so nothing is recorded, and no context is entered for each call."""
    return _model(torch, network.with_weights([torch.tensor(array) for array in network.weights]))


def eager(network: Network, threads: int) -> Call:
    torch = _torch(threads)
    model = _frozen_model(torch, network)
    return lambda x: model(torch.from_numpy(x)).numpy()


def traced(network: Network, shape: tuple[int, ...], threads: int) -> Call:
    torch = _torch(threads)
    example = torch.zeros(shape, dtype=getattr(torch, network.dtype))
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, but has the cheapest call
        model = torch.jit.trace(_frozen_model(torch, network), example, check_trace=False)
    return lambda x: model(torch.from_numpy(x)).numpy()


def adam_step(network: Network, lr: float, threads: int) -> Call:
    torch = _torch(threads)
    weights = [torch.tensor(array, requires_grad=True) for array in network.weights]
    model = _model(torch, network.with_weights(weights))
    optimiser = torch.optim.Adam(weights, lr=lr, fused=True)
    cost = torch.nn.functional.mse_loss if network.sizes[-1] == 1 else torch.nn.functional.cross_entropy

    def step(batch: Any) -> float:
        x, target = batch
        for weight in weights:
            weight.grad = None
        loss = cost(model(torch.from_numpy(x)), torch.from_numpy(target))
        loss.backward()
        optimiser.step()
        return loss.item()

    return step

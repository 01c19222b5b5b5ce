"""A network learns how a pendulum moves, and SciPy integrates it together with its Jacobian.

    python examples/ode.py

The state s is (angle, speed), and ds/dt = f(s). The sensitivity S says how the state now depends on the state
at the start, and dS/dt = J(s) S, where J is the Jacobian of f. One compiled call gives both f and J.
"""

from collections.abc import Callable

import numpy as np
from scipy.integrate import solve_ivp

import fwdgraph as fg

START, SECONDS = [1.0, 0.0], 5.0

Dynamics = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def pendulum(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true f and J of a pendulum with friction."""
    angle, speed = state
    return np.array([speed, -np.sin(angle) - 0.2 * speed]), np.array([[0, 1], [-np.cos(angle), -0.2]])


def learn() -> Dynamics:
    states = np.random.default_rng(0).uniform(-1.5, 1.5, (2048, 2))
    rates = np.array([pendulum(state)[0] for state in states])

    network = fg.mlp([2, 32, 32, 2], activation="tanh", output="linear", dtype="float64")
    x, f = network["x"], network["Z3"]
    loss = fg.mse(f, fg.input("rates", ("batch", 2), "float64"))
    trainer = fg.Trainer(fg.Graph(loss), fg.Adam(lr=1e-2))
    for lr in (1e-2, 1e-3, 1e-4):
        trainer.lr = lr
        trainer.fit({"x": states, "rates": rates}, epochs=300, batch_size=32, seed=0, progress=False)
    return fg.Graph([f, fg.jacobian(f, x)]).with_parameters(trainer.parameters).compile()


def swing(dynamics: Dynamics, start: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """The state at the end, and its sensitivity to the start."""

    def derivative(time: float, both: np.ndarray) -> np.ndarray:
        f, J = dynamics(both[:2])
        return np.append(f, J @ both[2:].reshape(2, 2))

    end = solve_ivp(derivative, (0, SECONDS), np.append(start, np.eye(2)), rtol=1e-9, atol=1e-9).y[:, -1]
    return end[:2], end[2:].reshape(2, 2)


def main() -> None:
    print(f"{SECONDS} s after starting from (angle, speed) = {START}:")
    for name, dynamics in (("pendulum", pendulum), ("network", learn())):
        state, sensitivity = swing(dynamics, START)
        print(f"{name:8}  state {state.round(3).tolist()}  sensitivity {sensitivity.round(3).tolist()}")


if __name__ == "__main__":
    main()

"""Swing a pendulum up and hold it there, by planning through a network that has learnt how it moves.

    python examples/predictive_control.py

The motor is too weak to lift the pendulum straight up. At each step the controller improves several plans of
torques by gradient descent through a rollout of the network, and applies the first torque of the best one.
The rollout, its gradient and the descent are loops in one compiled function.
"""

import numpy as np

import fwdgraph as fg

SECONDS, MOST_TORQUE = 0.1, 4.0  # of one step; gravity pulls with up to 10
HORIZON, PLANS, DESCENTS = 25, 8, 15


def pendulum(angle, speed, torque):
    """The true acceleration. The angle is 0 when the pendulum is upright."""
    return 10 * np.sin(angle) - 0.1 * speed + torque


def advanced(dynamics, angle, speed, torque):
    speed = speed + SECONDS * dynamics(angle, speed, torque)
    return angle + SECONDS * speed, speed


def features(angle, speed, torque):
    return np.stack([np.sin(angle), np.cos(angle), speed / 8, torque / MOST_TORQUE], axis=-1)


def learn() -> fg.Graph:
    samples = np.random.default_rng(0).uniform(-1, 1, (3, 4096)) * [[np.pi], [8], [MOST_TORQUE]]
    network = fg.mlp([4, 32, 1], activation="tanh", output="linear")
    loss = fg.mse(10 * network["Z2"][:, 0], fg.input("acceleration", ("batch",)))
    trainer = fg.Trainer(fg.Graph(loss), fg.Adam(lr=3e-3))
    trainer.fit((features(*samples), pendulum(*samples)), epochs=100, progress=False)
    return trainer.graph.with_outputs(network["Z2"])


def planner(model: fg.Graph) -> fg.Graph:
    """From the state and some plans to the torque to apply now, and the plans for the next step."""
    state, plans = fg.input("state", (2,)), fg.input("plans", (HORIZON, PLANS))

    def step(now, command):
        angle, speed = advanced(
            lambda *x: 10 * model(features(*x))[:, 0], *now, MOST_TORQUE * np.tanh(command)
        )
        return (angle, speed), 1 - np.cos(angle) + 0.01 * speed**2 + 0.01 * command**2

    def costs(plans):
        start = tuple(fg.broadcast_to(each, (PLANS,)) for each in state)
        return fg.sum(fg.scan(step, start, plans)[1], axis=0)

    def descend(plans, _):
        slope = fg.grad(fg.sum(costs(plans)), plans)
        return plans - 0.5 * slope / (1 + np.linalg.norm(slope, axis=0)), None

    improved, _ = fg.scan(descend, plans, length=DESCENTS)
    best = improved[0, fg.argmax(-costs(improved))]
    following = fg.concatenate([improved[1:], improved[-1:]], name="next plans")
    return fg.Graph([MOST_TORQUE * np.tanh(best), following])


def main() -> None:
    first_plans = np.random.default_rng(0).normal(size=(HORIZON, PLANS))
    control = planner(learn()).stream({"plans": "next plans"}, initial={"plans": first_plans})
    angle, speed = np.pi, 0.0
    for step in range(81):
        if step % 10 == 0:
            print(
                f"{step * SECONDS:3.0f} s  {np.degrees(np.arccos(np.cos(angle))):5.1f} degrees from upright"
            )
        angle, speed = advanced(pendulum, angle, speed, float(control([angle, speed])))


if __name__ == "__main__":
    main()

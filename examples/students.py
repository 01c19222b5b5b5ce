"""The textbook 3-1-1 network: one pass forward, one pass backward, and then it learns.

python examples/students.py
"""

import numpy as np

import fwdgraph as fg

STUDENTS = [[95, 4, 4], [100, 5, 2], [95, 2, 7]]  # IQ, hours of study, hours of play
PASSED = [[1], [1], [0]]


def build() -> tuple[fg.Graph, fg.Graph]:
    """The network, and a second graph on the same nodes that goes on to the loss."""
    x = fg.input("x", ("batch", 3), "float64")
    label = fg.input("label", ("batch", 1), "float64")
    w = fg.parameter(np.array([[0.01], [0.02], [0.03]]), name="w")
    b1 = fg.parameter(np.array([0.001]), name="b1")
    w4 = fg.parameter(np.array([[0.02]]), name="w4")
    b2 = fg.parameter(np.array([0.03]), name="b2")

    z1 = fg.add_bias(x @ w, b1, name="z1")
    o1 = fg.sigmoid(z1, name="O1")
    z2 = fg.add_bias(o1 @ w4, b2, name="z2")
    y_hat = fg.sigmoid(z2, name="y_hat")
    error = fg.subtract(label, y_hat, name="error")
    squared = fg.multiply(error, error, name="squared")
    return fg.Graph(y_hat), fg.Graph(fg.mean(squared, name="loss"))


def classify(network: fg.Graph) -> None:
    chances = network.forward(STUDENTS).output.ravel()
    print(f"  y_hat    {chances.round(4).tolist()}")
    print(f"  classes  {(chances > 0.5).astype(int).tolist()}")
    print(f"  true     {np.ravel(PASSED).tolist()}")


def main() -> None:
    network, loss = build()

    print(f"Forward, for the student {STUDENTS[0]}, who passed:")
    run = loss.forward(x=STUDENTS[0], label=PASSED[0])
    for name in ("z1", "O1", "z2", "y_hat", "error", "squared"):
        print(f"  {name:8} {run[name].item():.5f}")

    print("\nBackward, the gradient of the loss at each node:")
    gradients = run.backward()
    for node in reversed(loss.nodes):
        print(f"  {node.name:8}", *(f"{value: .5f}" for value in gradients[node].flat))

    print("\nAll three students look alike to the untrained network:")
    classify(network)

    trainer = fg.Trainer(loss, fg.Adam(lr=0.02))
    losses = [trainer.step(x=STUDENTS, label=PASSED) for _ in range(2000)]
    print(f"\n{len(losses)} steps take the loss from {losses[0]:.4f} to {losses[-1]:.4f}:")
    classify(network.with_parameters(trainer.parameters))


if __name__ == "__main__":
    main()

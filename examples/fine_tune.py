"""Import a digit classifier from scikit-learn, and fine-tune it for a writer whose digits lean.

python examples/fine_tune.py
"""

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fwdgraph as fg

SAMPLES = 300


def slanted(images: np.ndarray) -> np.ndarray:
    """Each row of pixels moves sideways by half its distance from the middle."""
    shear = [[1, 0, 0], [0, 1, 0], [0, 0.5, 1]]
    return ndimage.affine_transform(images.reshape(-1, 8, 8), shear, (0, 0, -1.75), order=1).reshape(-1, 64)


def fine_tuned(network: fg.Graph, images: np.ndarray, digits: np.ndarray) -> fg.Graph:
    labels = fg.input("labels", ("batch",), "int64")
    loss = fg.cross_entropy(network["A2"], labels)  # A2 holds the last layer's sums, before the softmax
    trainer = fg.Trainer(fg.Graph(loss), fg.Adam(lr=0.003))
    trainer.fit({"X": images, "labels": digits}, epochs=60, batch_size=32, seed=0)
    return network.with_parameters(trainer.parameters)


def main() -> None:
    seen, unseen, seen_digits, unseen_digits = train_test_split(*load_digits(return_X_y=True), random_state=0)
    classifier = MLPClassifier(hidden_layer_sizes=(48,), learning_rate_init=0.01, random_state=0)
    pipeline = make_pipeline(MinMaxScaler(), classifier).fit(seen, seen_digits)

    network = fg.from_sklearn(pipeline)  # fg.load("model.onnx") or fg.from_torch(module, x) would do as well
    print(f"imported with the parameters {', '.join(network.parameters)}; the scaler stays fixed")
    tuned = fine_tuned(network, slanted(seen[:SAMPLES]), seen_digits[:SAMPLES])

    for what, graph, images in (
        ("as imported, on upright digits", network, unseen),
        ("as imported, on slanted digits", network, slanted(unseen)),
        (f"tuned on {SAMPLES} slanted digits", tuned, slanted(unseen)),
    ):
        guesses, _ = graph.compile()(images)
        print(f"{what:32} {np.mean(guesses == unseen_digits):.1%} right")
    print(f"saved as {tuned.save('slanted_digits.safetensors')}")


if __name__ == "__main__":
    main()

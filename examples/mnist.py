"""A trained 784-50-100-10 network reads the 10,000 MNIST test digits, on both engines.

    python examples/mnist.py [--data DIR]

The digits are by LeCun, Cortes and Burges. The weights are Koki Saitoh's (MIT licence), from the book
Deep Learning from Scratch. Without --data, the three files (2 MB) are downloaded once and cached.
"""

import argparse
import gzip
import hashlib
import pickle
from pathlib import Path

import numpy as np

import fwdgraph as fg

DIGITS_URL = "https://raw.githubusercontent.com/fgnt/mnist/master/"
WEIGHTS_URL = (
    "https://raw.githubusercontent.com/oreilly-japan/deep-learning-from-scratch/"
    "07b11618cdb5d5f78ad45464de0730efc07b0a4a/ch03/"
)
SHA256 = {
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    "sample_weight.pkl": "b7f55a27988ba34c3777b0f1bbd464817c8a4db855723e6ff26f703501917a13",
}


def read(url: str, name: str, folder: Path | None) -> bytes:
    """The bytes of one file, from the folder or else from the web, checked against its hash."""
    if folder is None:
        import pooch

        path = Path(pooch.retrieve(url + name, SHA256[name], name, pooch.os_cache("fwdgraph-mnist")))
    else:
        path = folder / name
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256[name]:
        raise ValueError(f"{path} is not the published file: its SHA-256 differs")
    return content


def load(folder: Path | None) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The pixels (10,000 rows of 784, from 0 to 255), their labels, and the trained weights by name."""
    images = gzip.decompress(read(DIGITS_URL, "t10k-images-idx3-ubyte.gz", folder))
    labels = gzip.decompress(read(DIGITS_URL, "t10k-labels-idx1-ubyte.gz", folder))
    # Unpickling can run code, so it is done only to bytes whose hash has been checked.
    weights = pickle.loads(read(WEIGHTS_URL, "sample_weight.pkl", folder))
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels, np.frombuffer(labels, np.uint8, offset=8), weights


def build(weights: dict[str, np.ndarray]) -> fg.Graph:
    W1, b1, W2, b2, W3, b3 = (
        fg.parameter(weights[name], name=name) for name in ("W1", "b1", "W2", "b2", "W3", "b3")
    )
    x = fg.input("x", ("batch", 784))
    z1 = fg.sigmoid(fg.add_bias(fg.matmul(x, W1), b1), name="Z1")
    z2 = fg.sigmoid(fg.add_bias(fg.matmul(z1, W2), b2), name="Z2")
    return fg.Graph(fg.softmax(fg.add_bias(fg.matmul(z2, W3), b3), name="y"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"a folder with {', '.join(SHA256)}")
    try:
        pixels, labels, weights = load(parser.parse_args().data)
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot read MNIST: {error}\n")

    graph = build(weights)
    engines = {"executor": lambda x: graph.forward(x).output, "compiled": graph.compile()}
    for name, predict in engines.items():
        for rows in (2, len(pixels)):
            chances = np.concatenate([predict(pixels[i : i + rows]) for i in range(0, len(pixels), rows)])
            print(f"{name}, in batches of {rows:,}: {np.mean(chances.argmax(axis=1) == labels):.2%}")


if __name__ == "__main__":
    main()

"""The examples print the numbers that they promise."""

import ast
import pickle
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import wavfile

from examples import mnist, ode, voice_detection

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run_example(name, *arguments, folder, status=0):
    command = [sys.executable, "-W", "error::RuntimeWarning", EXAMPLES / name, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    """The four printed sections, each as {name: numbers}."""
    printed = run_example("students.py", folder=tmp_path_factory.mktemp("students")).stdout
    sections = [[line.split(maxsplit=1) for line in part.splitlines()[1:]] for part in printed.split("\n\n")]
    return [
        {name: [float(number) for number in re.findall(r"-?[\d.]+", rest)] for name, rest in section}
        for section in sections
    ]


def test_students_forward_pass_gives_the_textbook_figures(students):
    textbook = {"z1": 1.151, "O1": 0.75969, "z2": 0.04519, "y_hat": 0.5113, "error": 0.4887}
    assert {name: students[0][name] for name in textbook} == {name: [x] for name, x in textbook.items()}
    assert round(students[0]["squared"][0], 4) == 0.2388


def test_students_backward_pass_follows_the_chain_rule(students):
    o1, y_hat = 0.75969, 0.5113
    at_y_hat = -2 * (1 - y_hat)
    at_z2 = at_y_hat * y_hat * (1 - y_hat)
    at_z1 = at_z2 * 0.02 * o1 * (1 - o1)
    by_hand = {"loss": 1, "y_hat": at_y_hat, "z2": at_z2, "b2": at_z2, "w4": at_z2 * o1, "O1": at_z2 * 0.02}
    by_hand |= {"z1": at_z1, "b1": at_z1, "w": at_z1 * np.array([95, 4, 4])}
    for name, gradient in by_hand.items():
        assert_allclose(students[1][name], gradient, atol=2e-5, err_msg=name)


def test_students_look_alike_until_the_network_learns(students):
    before, after = students[2:]
    assert before == {"y_hat": [0.5113] * 3, "classes": [1, 1, 1], "true": [1, 1, 0]}
    assert after["classes"] == [1, 1, 0]
    assert_allclose(after["y_hat"], [1, 1, 0], atol=0.1)


def test_mnist_reads_9207_digits_on_both_engines_without_a_warning(data_dir, tmp_path):
    done = run_example("mnist.py", "--data", data_dir / "mnist", folder=tmp_path)
    assert done.stdout.splitlines() == [
        f"{engine}, in batches of {rows}: 92.07%"
        for engine in ("executor", "compiled")
        for rows in ("2", "10,000")
    ]
    assert done.stderr == ""


def test_mnist_names_a_missing_file(tmp_path):
    done = run_example("mnist.py", "--data", tmp_path, folder=tmp_path, status=1)
    (message,) = done.stderr.splitlines()
    assert "t10k-images-idx3-ubyte.gz" in message


@pytest.fixture
def published(data_dir, tmp_path):
    """A copy of the three files, which a test may alter."""
    folder = tmp_path / "published"
    folder.mkdir()
    for name in mnist.SHA256:
        shutil.copyfile(data_dir / "mnist" / name, folder / name)
    return folder


@pytest.fixture
def local_server(published, tmp_path, monkeypatch, need):
    """Sends the example's downloads to a server of `published`, and keeps them in an empty cache."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for url in ("DIGITS_URL", "WEIGHTS_URL"):
        monkeypatch.setattr(mnist, url, f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(need("pooch"), "os_cache", lambda name: tmp_path / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    server.shutdown()
    server.server_close()


def test_mnist_downloads_its_files_once(local_server, published):
    pixels, labels, weights = mnist.load(None)
    assert np.sum(mnist.build(weights).forward(pixels).output.argmax(axis=1) == labels) == 9207
    shutil.rmtree(published)
    assert np.array_equal(mnist.load(None)[0], pixels)


@pytest.mark.parametrize("downloaded", [False, True])
def test_mnist_does_not_unpickle_an_altered_file(downloaded, local_server, published, monkeypatch):
    (published / "sample_weight.pkl").write_bytes(pickle.dumps({"W1": 0}))
    monkeypatch.setattr(pickle, "loads", lambda content: pytest.fail("it was unpickled"))
    with pytest.raises(ValueError, match=r"sample_weight\.pkl"):
        mnist.load(None if downloaded else published)


def test_digits_trains_races_and_draws(need, tmp_path):
    need("sklearn")
    printed = run_example("digits.py", folder=tmp_path).stdout
    ours, in_numpy = map(float, re.findall(r"reads ([\d.]+)% of 450 held-out digits", printed))
    assert ours == in_numpy >= 96
    assert len(re.findall(r"fwdgraph [\d.]+ us, NumPy [\d.]+ us", printed)) == 2
    assert "softmax" in "".join(ElementTree.parse(tmp_path / "digits.svg").getroot().itertext())


def test_ode_network_swings_like_the_pendulum(tmp_path):
    printed = run_example("ode.py", folder=tmp_path).stdout
    true, learnt = (
        np.vstack([ast.literal_eval(part) for part in found])
        for found in re.findall(r"state (.*)  sensitivity (.*)", printed)
    )
    assert_allclose(learnt, true, atol=0.05)


def test_ode_sensitivity_matches_finite_differences():
    dynamics = ode.learn()
    columns = [
        (ode.swing(dynamics, ode.START + nudge)[0] - ode.swing(dynamics, ode.START - nudge)[0]) / 2e-4
        for nudge in 1e-4 * np.eye(2)
    ]
    assert_allclose(ode.swing(dynamics, ode.START)[1], np.transpose(columns), atol=1e-5)


def test_the_controller_swings_the_pendulum_up_and_holds_it(tmp_path):
    printed = run_example("predictive_control.py", folder=tmp_path).stdout
    degrees = [float(number) for number in re.findall(r"([\d.]+) degrees", printed)]
    assert degrees[0] == 180 and max(degrees[-2:]) < 15


def test_voice_detection_gives_the_probabilities_of_onnx_runtime(data_dir, need, tmp_path):
    model = data_dir / "deployed" / "silero_vad.onnx"
    session, time = need("onnxruntime").InferenceSession(model), np.arange(44100) / 44100
    vowel = sum(np.sin(2 * np.pi * 130 * n * time * (1 + 0.1 * time)) / n for n in range(1, 20)) * (
        time > 0.3
    )
    wavfile.write(tmp_path / "a.wav", 44100, np.stack([vowel * 8000] * 2, 1).astype("int16"))
    samples = voice_detection.samples_of(tmp_path / "a.wav")
    padded, state, expected = np.pad(samples, (64, 0)), np.zeros((2, 1, 128), "float32"), []
    for start in range(0, 16000 - 511, 512):
        p, state = session.run(
            None, {"input": padded[None, start : start + 576], "state": state, "sr": np.array(16000)}
        )
        expected.append(p.item())
    assert_allclose(list(voice_detection.probabilities(model, samples)), expected, atol=1e-4)
    assert run_example("voice_detection.py", model, "a.wav", folder=tmp_path).stdout.startswith("   0.00 to")

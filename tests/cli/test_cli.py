"""The fwdgraph command."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import fwdgraph as fg
from fwdgraph.cli import batches, bench, main

X = np.array([[95.0, 4, 4], [0, 1, 2]])
NETWORK = fg.mlp([3, 2, 1], output="sigmoid")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "SECONDS_PER_ROUND", 1e-4)
    NETWORK.save("net.safetensors")
    a, b = fg.input("a", ("batch", 3)), fg.input("b:0", ("batch", 3))
    fg.Graph([fg.subtract(a, b, name="file"), fg.label(a.argmax(1), list("xyz"), name="/out/1")]).save(
        "two.safetensors"
    )
    np.save("x.npy", X)
    np.save("ones.npy", np.ones_like(X))


@pytest.fixture
def command(capsys):
    def run(line):
        assert main(line.split()) == 0
        captured = capsys.readouterr()
        assert not captured.err
        return captured.out

    return run


def test_summary_as_a_module():
    found = subprocess.check_output(
        [sys.executable, "-m", "fwdgraph", "summary", "net.safetensors"], text=True
    )
    assert found == NETWORK.summary() + "\n"


def test_run_writes_or_prints_the_output(command):
    expected = NETWORK.forward(X).output
    command("run net.safetensors x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)
    np.savez("any.npz", data=X)
    printed = command("run net.safetensors --input any.npz").splitlines()
    np.testing.assert_array_equal(np.loadtxt(printed, "float32", skiprows=1, ndmin=2), expected, strict=True)


def test_a_pipe_gets_every_row_exactly_and_a_terminal_is_told_of_a_shortened_view(command, monkeypatch):
    x = np.random.default_rng(0).normal(size=(30_000, 3)) * 10.0 ** np.arange(-30, 31, 30)
    np.save("many.npy", x)
    fg.Graph(fg.negative(fg.input("x", ("batch", 3), "float64"), name="y")).save("minus.safetensors")
    header, *rows = command("run minus.safetensors many.npy").splitlines()
    assert header == "y[0],y[1],y[2]"
    np.testing.assert_array_equal(np.loadtxt(rows, delimiter=","), -x)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "shortened" in command("run minus.safetensors many.npy")
    assert "shortened" not in command("run minus.safetensors x.npy")


def test_a_closed_pipe_ends_quietly():
    np.save("many.npy", np.ones((100_000, 3)))
    line = [sys.executable, "-m", "fwdgraph", "run", "net.safetensors", "many.npy"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    "line", ["run M many.npy -o y.npy", "run M many.npz -o y.csv", "render M many.npy", "bench M many.npy"]
)
def test_no_command_keeps_every_value_of_a_large_batch(line, command, monkeypatch):
    monkeypatch.setattr(batches, "PIECE_BYTES", 2**20)
    monkeypatch.setattr(bench, "ROUNDS", 1)
    fg.mlp([3, 1000, 1], activation="relu").save("wide.safetensors")
    np.save("many.npy", np.ones((10_000, 3)))
    np.savez_compressed("many.npz", np.ones((10_000, 3)))
    rows, forward = [], fg.Graph.forward
    monkeypatch.setattr(fg.Graph, "forward", lambda graph, x: rows.append(len(x)) or forward(graph, x))
    assert main(line.replace("M", "wide.safetensors").split()) == 0
    assert max(rows, default=0) * 1000 * 4 < 2**20


@pytest.mark.parametrize("centred", [False, True])
def test_a_batch_in_pieces_gives_the_result_of_the_whole(centred, command, monkeypatch):
    monkeypatch.setattr(batches, "PIECE_BYTES", 1000)
    x, scale = fg.input("x", ("batch", 3)), fg.input("scale", (3,))
    y = fg.multiply(x - x.mean(0) if centred else x, scale, name="y")
    fg.Graph([y, fg.label(x.argmax(1), ["a", "bb", "c"], name="top")]).save("m.safetensors")
    many = np.random.default_rng(0).normal(size=(1001, 3))
    np.savez("in.npz", x=np.asfortranarray(many), scale=[1, 2, 3])
    command("run m.safetensors in.npz -o y.npz")
    with np.load("y.npz") as found:
        np.testing.assert_allclose(found["y"], (many - centred * many.mean(0)) * [1, 2, 3], atol=1e-5)
        assert found["top"].tolist() == np.array(["a", "bb", "c"])[many.argmax(1)].tolist()


@pytest.mark.parametrize(
    "inputs", ["x.npy ones.npy", "b:0=ones.npy a=x.npy", "-i x.npy -i ones.npy", "named.npz", "unnamed.npz"]
)
def test_run_takes_several_inputs_in_order_or_by_name(command, inputs):
    np.savez("named.npz", **{"b:0": np.ones_like(X), "a": X})
    np.savez_compressed("unnamed.npz", X, np.ones_like(X))
    command(f"run two.safetensors {inputs} -o y.npz")
    assert {name: array.tolist() for name, array in np.load("y.npz").items()} == {
        "file": (X - 1).tolist(),
        "/out/1": ["x", "z"],
    }


def test_options_may_come_before_the_inputs(command):
    command("run net.safetensors -o y.npy x.npy")
    assert np.load("y.npy").shape == (2, 1)


def text_of(svg):
    return " ".join(ElementTree.parse(svg).getroot().itertext())


def test_render_draws_the_graph_or_its_numbers_in_either_view(command):
    assert command("render net.safetensors") == "net.svg\n"
    assert "Z1" in text_of("net.svg") and "95" not in text_of("net.svg")
    for view in ("ops", "neurons"):
        command(f"render net.safetensors --input x.npy --view {view} -o {view}.svg")
        assert "95" in text_of(f"{view}.svg")
    assert text_of("ops.svg") != text_of("neurons.svg")
    command("render net.safetensors --around x -o near.svg")
    assert "W2" not in text_of("near.svg")


def test_compile_writes_an_object_file_and_a_header(command):
    assert command("compile net.safetensors").split() == ["net.o", "net.h"]
    command("compile net.safetensors -o build/net --target aarch64")
    expected = NETWORK.export_c("expected/net", target="aarch64")
    assert [Path("build", file.name).read_bytes() for file in expected] == [*map(Path.read_bytes, expected)]
    assert Path("net.h").read_text() != Path("build/net.h").read_text()


def test_compile_adds_a_stream_for_a_state(command):
    total = fg.input("total", (2,))
    fg.Graph(fg.add(total, fg.input("x", (2,)), name="more")).save("adder.safetensors")
    command("compile adder.safetensors --state total=more")
    assert "float *state_total;" in Path("adder.h").read_text()


def test_compile_reports_and_writes_files_only_if_asked(command):
    assert command("compile net.safetensors --report") == NETWORK.compile_report() + "\n"
    assert "define" in command("compile net.safetensors --ir")
    assert "fmla" in command("compile net.safetensors --assembly --target aarch64")
    assert not list(Path().glob("*.o"))
    assert "for each tile" in command("compile net.safetensors --report -o asked")
    assert Path("asked.o").exists()


def test_a_shape_pins_a_size_of_an_onnx_model(command, need):
    need("onnx")
    NETWORK.save("net.onnx")
    assert "(7, 1)" in command("summary net.onnx --shape x=7,3")


@pytest.mark.parametrize("model", ["net.safetensors", "net.onnx"])
def test_bench_times_three_engines_that_agree(command, need, model, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    need("onnx"), need("onnxruntime")
    NETWORK.save(model)
    lines = command(f"bench {model} --batch 5").splitlines()
    assert "x (5, 3)" in lines[0]
    assert [line.split()[0] for line in lines[3:6]] == ["compiled", "executor", "ONNX"]
    assert all(float(line.split()[-1]) < 1e-5 for line in lines[3:6])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "required"),
        ("explode net.safetensors", "invalid choice"),
        ("summary absent.safetensors", "absent.safetensors"),
        ("summary absent.onnx", "absent.onnx"),
        ("summary text.onnx", "text.onnx"),
        ("summary x.npy", "ends in"),
        ("summary net.safetensors --shape 3", "x=batch,32"),
        ("run net.safetensors", "'x' is missing"),
        ("run net.safetensors x.npy --fast", "--fast"),
        ("run net.safetensors absent.npy", "absent.npy"),
        ("run net.safetensors text.onnx", "not a whole .npy"),
        ("run net.safetensors objects.npy", "not a whole .npy"),
        ("run net.safetensors cut.npy", "not a whole .npy"),
        ("run net.safetensors wide.npy", "(batch, 3)"),
        ("run net.safetensors x.npy -o y.xlsx", ".npy or .npz"),
        ("run net.safetensors x=x.npy -o ./x.npy", "will not overwrite the input"),
        ("run two.safetensors x.npy long.npy", "(2000000, 3)"),
        ("compile net.safetensors -o mine", "mine.h, which fwdgraph did not write"),
        ("run net.safetensors x.npy -o x.npy/y.npy", "x.npy"),
        ("run two.safetensors x.npy x.npy -o y.npy", "use .npz"),
        ("run two.safetensors a=x.npy a=x.npy", "twice"),
        ("render net.safetensors -o net.bmp", "net.bmp"),
        ("render two.safetensors --view neurons", "neurons"),
        ("compile net.safetensors --target z80", "aarch64"),
        ("compile net.safetensors -o build/", "end the path in a name"),
        ("compile net.safetensors -o x.npy/net", "x.npy"),
        ("bench net.safetensors --batch 0", "from 1 up"),
        ("bench net.safetensors x.npy --batch 2", "either"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(line, words, capsys):
    Path("text.onnx").write_text("not a model\n")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    np.save("objects.npy", np.array([print]))
    Path("mine.h").write_text("int mine;")
    np.lib.format.open_memmap("long.npy", "w+", "int8", (2_000_000, 3))
    np.save("wide.npy", np.ones((2, 4)))
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(line.split()))
    captured = capsys.readouterr()
    assert stop.value.code in (1, 2) and not captured.out
    assert captured.err.count("\n") == 1 and words in captured.err

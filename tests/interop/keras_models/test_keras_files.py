"""Files of Keras 2, which make_keras_2_files.py made, and what a file must not make the loader do."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from processes import in_new_process, modules_loaded_by

import fwdgraph as fg
from fwdgraph.cli import main

FILES = Path(__file__).parents[2] / "files"
KERNEL = "model_weights/conv1d/conv1d/kernel:0"


@pytest.fixture(autouse=True)
def h5py(need):
    return need("h5py")


@pytest.fixture
def copy(tmp_path):
    return shutil.copy(FILES / "keras_2.h5", tmp_path / "m.h5")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_of_keras_2_gives_its_values_and_gradients(suffix, engine):
    with np.load(FILES / "keras_2.npz") as stored:
        tokens, steps, *expected, gradient = stored.values()
    graph = fg.load(FILES / f"keras_2{suffix}")
    for ours, theirs in zip(engine(graph)(tokens, steps), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    upstream = [np.random.default_rng(1).normal(size=y.shape) for y in expected]
    np.testing.assert_allclose(
        graph.forward(tokens, steps).backward(upstream)[graph.inputs[1]], gradient, atol=1e-4
    )


def test_loading_imports_no_keras():
    loaded = modules_loaded_by("fg.load(sys.argv[1])", str(FILES / "keras_2.keras"))
    assert not loaded & {"keras", "tf_keras", "tensorflow", "torch", "jax"}


def test_without_h5py_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for module in ("reading", "hdf5"):
        monkeypatch.delitem(sys.modules, f"fwdgraph.interop.keras.{module}", raising=False)
    with pytest.raises(fg.ModelError, match=r"fwdgraph\[keras\]"):
        fg.load(FILES / "keras_2.h5")


def test_the_command_line_opens_it(capsys):
    assert not main(["summary", str(FILES / "keras_2.h5")])
    assert "conv1d" in capsys.readouterr().out


def test_a_graph_is_not_saved_as_a_keras_file(tmp_path):
    with pytest.raises(fg.ModelError, match="only read"):
        fg.mlp([2, 2]).save(tmp_path / "m.keras")


@pytest.mark.parametrize("way", ["link", "link to a group", "storage", "virtual"])
def test_a_weight_in_another_file_is_not_read(way, copy, h5py, tmp_path):
    other = str(shutil.copy(copy, tmp_path / "other.h5"))
    with h5py.File(copy, "r+") as file:
        shape, path = file[KERNEL].shape, KERNEL.rpartition("/")[0] if way == "link to a group" else KERNEL
        del file[path]
        if way == "storage":
            file.create_dataset(path, shape, "f4", external=other)
        elif way == "virtual":
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource(other, path, shape)
            file.create_virtual_dataset(path, layout)
        else:
            file[path] = h5py.ExternalLink(other, path)
    with pytest.raises(fg.ModelError, match="no other file is read"):
        fg.load(copy)


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "larger than the file"), ({"compression": 9}, "compressed")]
)
def test_a_small_file_cannot_hold_a_huge_weight(options, cause, copy, h5py):
    with h5py.File(copy, "r+") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, (10**6, 10**6), "f4", **options)
    with pytest.raises(fg.ModelError, match=cause):
        fg.load(copy)


def test_an_archive_may_be_compressed_but_is_not_unpacked_without_bound(tmp_path):
    def zipped(spaces):
        with (
            zipfile.ZipFile(FILES / "keras_2.keras") as old,
            zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name) + b" " * (spaces if name == "config.json" else 0))
        return tmp_path / "m.keras"

    assert fg.load(zipped(0)).parameters.keys() == fg.load(FILES / "keras_2.keras").parameters.keys()
    with pytest.raises(fg.ModelError, match="compressed too much"):
        fg.load(zipped(2**26))


def test_a_damaged_heap_does_not_hang_hdf5(copy):
    content = bytearray(copy.read_bytes())
    first_text = content.index(b"GCOL") + 16
    content[first_text : first_text + 16] = bytes(16)
    copy.write_bytes(content)
    with pytest.raises(fg.ModelError, match="a text has a wrong size"):
        in_new_process(fg.load, copy)


def test_nested_models_cannot_ask_for_endless_work(copy, h5py, monkeypatch):
    monkeypatch.setattr("fwdgraph.interop.keras.importer._MOST_CALLS", 100)
    entry = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 1]}}
    model = {"class_name": "Dropout", "config": {"name": "inner"}}
    for _ in range(40):  # each calls the one inside it twice
        layers = [entry, {**model, "inbound_nodes": [[["x", 0, 0]], [["inner", 0, 0]]]}]
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
        model = {"class_name": "Model", "config": {"name": "inner", "layers": layers, **ends}}
    with h5py.File(copy, "r+") as file:
        file.attrs["model_config"] = json.dumps(model)
        del file["model_weights"]
    with pytest.raises(fg.ModelError, match="at most 100 times"):
        fg.load(copy)

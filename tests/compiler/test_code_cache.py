"""Machine code is reused only for the very same program, and a cache that fails only costs time."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from processes import in_new_process, posix_only

import fwdgraph as fg
from fwdgraph.compiler.runtime import cache, engine
from fwdgraph.compiler.target import host_targets


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FWDGRAPH_CACHE_DIR", str(tmp_path / "my café"))
    return tmp_path / "my café"


def compiles(width=3, seed=0):
    """Whether LLVM had to work for this network, in a process that has not met it. The result is checked."""
    graph, x = fg.mlp([width, 4, 2], seed=seed), np.ones((2, width))
    cache.library_for.cache_clear()
    with patch.object(engine, "object_code", wraps=engine.object_code) as llvm:
        np.testing.assert_allclose(graph.compile()(x), graph.forward(x).output, rtol=1e-5)
    return llvm.called


def test_one_entry_serves_any_weights():
    assert [compiles(seed=0), compiles(seed=1), compiles(width=4)] == [True, False, True]


@posix_only
def test_the_folder_and_its_entries_are_private(folder):
    compiles()
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:32],
        lambda entry: entry[:-1],
        lambda entry: entry + b"\0",
        lambda entry: entry[:200] + bytes([entry[200] ^ 1]) + entry[201:],
    ],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_for_another_processor_is_not_used_even_under_the_right_name(folder):
    other_processor = dataclasses.replace(
        host_targets()["host"], cpu=""
    )  # LLVM's default, which no host reports
    with patch.dict(host_targets(), host=other_processor):
        compiles()
    [other] = folder.iterdir()
    assert compiles()
    [own] = set(folder.iterdir()) - {other}
    other.replace(own)
    assert compiles()


def test_an_entry_of_another_compiler_is_not_used():
    with patch.object(cache, "_compiler_version", return_value=("0", "0")):
        compiles()
    assert compiles()


def test_a_read_only_folder_is_read(folder):
    compiles()
    folder.chmod(0o500)
    assert [compiles(), compiles(width=4)] == [False, True]


def test_a_file_in_place_of_the_folder_is_left_alone(folder):
    folder.write_text("mine")
    assert [compiles(), compiles(), folder.read_text()] == [True, True, "mine"]


def test_the_oldest_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 4)
    folder.mkdir()
    (folder / "notes.txt").touch()
    os.utime(folder / "notes.txt", (0, 0))
    assert all(compiles(width) for width in range(1, 7))
    assert len(list(folder.iterdir())) == 5
    assert [(folder / "notes.txt").exists(), compiles(6), compiles(1)] == [True, False, True]


def test_constants_that_python_calls_equal_do_not_share_code():
    x = fg.input("x", (1,))
    assert [fg.Graph(x / zero).compile()([1])[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    assert fg.Graph([x / 0.0, x / -0.0]).compile()([1]) == (np.inf, -np.inf)


def compile_several():
    return [compiles(width) for width in range(1, 7)]


def test_two_processes_fill_the_cache_for_a_third(folder):
    with ThreadPoolExecutor() as pool:
        list(pool.map(in_new_process, [compile_several] * 2))
    assert len(list(folder.iterdir())) == 7  # with the pool of threads
    assert not any(compile_several())

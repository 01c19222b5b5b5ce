"""What differs on other systems: object formats, CPU quotas and missing libraries."""

import os
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
from case_format import example
from op_cases import CASES
from pictures import drawn
from processes import slow

import fwdgraph as fg
from fwdgraph.compiler.pipeline import make_program
from fwdgraph.compiler.runtime import cache, cgroups, cpython, engine
from fwdgraph.compiler.runtime.threads import thread_count
from fwdgraph.compiler.target import TARGETS

LIBSYSTEM = """
    bzero memcpy memmove memset memset_pattern16 __chkstk_darwin
    cos cosf exp2 exp2f fmod fmodf pow powf sin sinf __sincos_stret __sincosf_stret
"""


def read_mach_o(code):
    """The processor's number, the exports and the imports, by the layout in Apple's loader.h and nlist.h."""
    magic, processor = struct.unpack_from("<II", code)
    assert magic == 0xFEEDFACF
    at = 32
    while (command := struct.unpack_from("<6I", code, at))[0] != 2:  # LC_SYMTAB
        at += command[1]
    _, _, table, count, strings, _ = command
    entries = struct.iter_unpack("<IB11x", code[table : table + 16 * count])
    kinds = {code[strings + name :].partition(b"\0")[0].decode()[1:]: kind for name, kind in entries}
    return processor, *({name for name in kinds if kinds[name] == kind} for kind in (0x0F, 0x01))


@pytest.mark.parametrize(
    ("name", "triple", "processor"),
    [("aarch64", "arm64-apple-darwin23.0.0", 0x0100000C), ("avx2", "x86_64-apple-darwin23.0.0", 0x01000007)],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@slow
def test_code_for_macos_imports_only_python_and_libsystem(name, triple, processor, dtype):
    target = replace(TARGETS[name], triple=triple)
    plan = make_program(example([case for case in CASES if case.needs is None], dtype).graph, target).plan
    found, exports, imports = read_mach_o(engine.object_code(cache.source_of(target, plan), target))
    assert (found, exports) == (processor, {"predict", "run_exactly", "run_alone"})
    assert "Py_IncRef" in imports
    assert imports - set(cpython.symbols()) <= set(LIBSYSTEM.split())


def test_a_large_stack_frame_and_calls_into_the_c_library():
    """On Windows, both need symbols that only the linker can find."""
    x = np.array([1e10, 2.0, -3e20])
    found = fg.Graph(fg.sin(fg.input("x", ("batch",)))).compile()(x)
    np.testing.assert_allclose(found, np.sin(x.astype("float32").astype("float64")), rtol=1e-6)


def test_a_graph_is_saved_loaded_and_drawn(tmp_path):
    """Even one that has no tensors."""
    graph = fg.Graph(fg.tanh(fg.input("größe", ("batch",)), name="y"))
    run = fg.load(graph.save(tmp_path / "größe.safetensors")).forward([0.5])
    np.testing.assert_allclose(run.output, np.tanh([0.5]), rtol=1e-6)
    assert {"größe", "y"} <= set(drawn(run, tmp_path).boxes)


def version_1(quota):
    return {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100000}


def version_2(quota):
    return {"cpu.max": f"{quota} 100000"}


@pytest.fixture
def many_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.chdir(tmp_path)
    cgroups.cpu_quotas.cache_clear()
    yield
    cgroups.cpu_quotas.cache_clear()


@pytest.mark.parametrize(
    ("membership", "branch", "groups", "threads"),
    [
        ("0::/", "/", {"": version_2(150000)}, 2),
        ("0::/", "/", {"": version_2(1000)}, 1),
        ("0::/", "/", {"": version_2("max")}, 64),
        ("0::/", "/", {"": version_2(9000000)}, 64),
        ("0::/a/b", "/", {"a": version_2(300000), "d": version_2(100000)}, 3),
        ("0::/a/b", "/", {"a": version_2(500000), "a/b": version_2(400000)}, 4),
        ("0::/a/b", "/", {"a": version_2(300000), "a/b": version_2(400000)}, 3),
        ("3:cpu,cpuacct:/docker/1", "/docker/1", {"": version_1(200000)}, 2),
        ("3:cpu,cpuacct:/docker/1/a", "/docker/1", {"": version_1(-1), "a": version_1(500000)}, 5),
        ("3:cpu:/docker/2", "/docker/1", {"": version_1(200000)}, 64),
        ("4:cpuset:/a\n3:cpu:/b\n0::/a", "/", {"a": version_1(100000), "b": version_1(600000)}, 6),
    ],
)
def test_threads_stay_within_the_cpu_quota(membership, branch, groups, threads, many_cores, tmp_path):
    kind = "cgroup2" if membership.startswith("0") else "cgroup"
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"22 1 0:5 / /proc rw - proc  rw\n30 22 0:26 {branch} tree rw,nosuid shared:4 - {kind} cgroup rw\n"
    )
    for group, files in groups.items():
        (tmp_path / "tree" / group).mkdir(parents=True)
        for name, content in files.items():
            (tmp_path / "tree" / group / name).write_text(f"{content}\n")
    assert (thread_count(None), thread_count(7)) == (threads, 7)


def test_a_system_without_control_groups_uses_every_core(many_cores):
    assert thread_count(None) == 64


def test_drawing_names_the_libraries_that_graphviz_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(fg.FwdGraphError, match=r"apt-get install libglib2\.0-0 libx11-6"):
        fg.mlp([2, 2]).render(tmp_path / "net.svg")
    assert "digraph" in fg.mlp([2, 2]).render(tmp_path / "net.dot").read_text("utf-8")


def test_to_numba_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(fg.CompileError, match="pip install numba"):
        fg.to_numba(fg.mlp([2, 2]))

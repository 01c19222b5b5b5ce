"""Exported graphs, linked into C and C++ programs."""

import dataclasses
import subprocess

import numpy as np
import pytest
from c_programs import outputs_in_c, run_c, tool
from case_format import assert_outputs, example
from op_cases import CASES
from scipy import special

import fwdgraph as fg
from fwdgraph.compiler import export_c

each_target = pytest.mark.parametrize("target", ["host", "aarch64"])


def scaling(factor):
    return fg.Graph(fg.input("x", (2,)) * fg.parameter(np.float32([factor, -factor])))


@each_target
@pytest.mark.parametrize("rows", [0, 1, 700])
def test_a_network_agrees_with_numpy(target, rows, tmp_path):
    graph = fg.mlp([130, 70, 65, 3], activation="relu")
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.2, value.shape) for name, value in graph.parameters.items()}
    graph = graph.with_parameters(weights)
    x = z = random.normal(size=(rows, 130)) * (random.random(130) < 0.3)
    for layer in "123":
        a = z @ weights[f"W{layer}"] + weights[f"b{layer}"]
        z = np.maximum(a, 0)
    expected = np.exp(a - special.logsumexp(a, 1, keepdims=True))
    assert_outputs(graph, outputs_in_c(graph, {"x": x}, tmp_path, target), [expected])


@pytest.mark.parametrize(
    ("target", "dtype", "first"),
    [("host", "float32", 0), ("aarch64", "float32", 1), ("aarch64", "float64", 2)],
)
def test_a_share_of_the_op_cases(target, dtype, first, tmp_path):
    cases = [case for case in CASES if case.needs is None][first::3]
    graph, feeds, expected = example(cases, dtype, widths=(17,))
    assert_outputs(graph, outputs_in_c(graph, feeds, tmp_path, target), expected)


@each_target
def test_several_free_sizes_and_text(target, tmp_path):
    x = fg.input("x", ("batch", "time", 3), "int16")
    graph = fg.Graph([fg.label(x.sum(1).argmax(1), ["a", "b\N{SNOWMAN}", "ccc"]), x > 0, x])
    value = np.random.default_rng(0).integers(-9, 9, (6, 5, 3))
    labels = np.array(["a", "b\N{SNOWMAN}", "ccc"])[value.sum(1).argmax(1)]
    assert_outputs(graph, outputs_in_c(graph, {"x": value}, tmp_path, target), [labels, value > 0, value])


@each_target
def test_the_status_names_a_failure(target, tmp_path):
    graph = fg.Graph(fg.take(fg.parameter(np.float32([5, 6, 7])), fg.input("i", ("batch",), "int64"), 0))
    code, _ = graph.export_c(tmp_path / "table", target=target)
    source = """
        #include <assert.h>
        #include "table.h"
        static char scratch[TABLE_SCRATCH_BYTES(2)];
        int main(void) {
            int64_t good[] = {2, -3}, bad[] = {0, 3};
            float y[2];
            assert(table_predict(2, bad, y, scratch, sizeof scratch) == FWDGRAPH_OUT_OF_RANGE);
            assert(table_predict(-1, good, y, scratch, sizeof scratch) == FWDGRAPH_NEGATIVE_SIZE);
            assert(table_predict(2, good, y, scratch, sizeof scratch - 1) == FWDGRAPH_SCRATCH_TOO_SMALL);
            assert(table_predict(2, good, y, NULL, sizeof scratch) == FWDGRAPH_SCRATCH_TOO_SMALL);
            assert(table_predict(2, good, y, scratch, sizeof scratch) == FWDGRAPH_OK);
            assert(y[0] == 7 && y[1] == 5);
        }
    """
    run_c(tmp_path, source, [code], target=target)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_two_models_link_into_one_program(language, tmp_path):
    objects = [scaling(2).export_c(tmp_path / "run")[0], scaling(3).export_c(tmp_path / "3-way.v2.o")[0]]
    source = """
        #include <stdio.h>
        #include "run.h"
        #include "3-way.v2.h"
        #include "run.h"
        int main(void) {
            char scratch[RUN_SCRATCH_BYTES() + MODEL_3_WAY_V2_SCRATCH_BYTES()];
            float x[] = {1, 10}, y[2], z[2];
            run_predict(x, y, scratch, sizeof scratch);
            model_3_way_v2_predict(x, z, scratch, sizeof scratch);
            printf("%g %g %g %g", y[0], y[1], z[0], z[1]);
        }
    """
    assert run_c(tmp_path, source, objects, language=language) == b"2 -20 3 -30"


def test_threads_with_their_own_scratch_do_not_disturb_each_other(tmp_path):
    code, _ = fg.mlp([4, 32, 32, 1], activation="tanh", output="linear").export_c(tmp_path / "net")
    source = """
        #include <assert.h>
        #include <pthread.h>
        #include <string.h>
        #include "net.h"
        enum { ROWS = 500 };
        static struct job {
            float x[4 * ROWS], alone[ROWS], y[ROWS];
            char scratch[NET_SCRATCH_BYTES(ROWS)];
        } jobs[3];
        static void *repeat(void *argument) {
            struct job *job = argument;
            for (int i = 0; i < 500; i++) {
                net_predict(ROWS, job->x, job->y, job->scratch, sizeof job->scratch);
                assert(!memcmp(job->y, job->alone, sizeof job->y));
            }
            return NULL;
        }
        int main(void) {
            pthread_t threads[3];
            for (int t = 0; t < 3; t++) {
                for (int i = 0; i < 4 * ROWS; i++) jobs[t].x[i] = t - i % 7 * 0.3f;
                assert(!net_predict(ROWS, jobs[t].x, jobs[t].alone, jobs[t].scratch, sizeof jobs[t].scratch));
            }
            assert(jobs[0].alone[0] != jobs[1].alone[0]);
            for (int t = 0; t < 3; t++) assert(!pthread_create(&threads[t], NULL, repeat, &jobs[t]));
            for (int t = 0; t < 3; t++) pthread_join(threads[t], NULL);
        }
    """
    run_c(tmp_path, source, [code])


@each_target
def test_the_object_file_has_two_functions_and_no_writable_data_and_needs_only_libm(target, tmp_path):
    network = fg.mlp([200, 100, 10], activation="relu")
    code, _ = fg.Graph(fg.sin(network.outputs[0])).export_c(tmp_path / "net", target=target)
    listing = subprocess.check_output([tool("nm"), "-P", code], text=True)
    symbols = {name: kind for name, kind, *_ in map(str.split, listing.splitlines()) if kind not in "tr"}
    assert symbols == {"net_predict": "T", "net_scratch_bytes": "T", "sinf": "U"}


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_any_name_stays_text(language, tmp_path):
    names = ["int", "class", "errno", "scratch", "a.b", "a/b", "a_b", "0", "\N{SNOWMAN}", "\N{COMET}", "{x}"]
    names += ["*/ /*", "line\n#error x", "ends\\", "ends??/"]
    inputs = [fg.input(name, (names[-at % 5 - 5], 1), columns=[name]) for at, name in enumerate(names)]
    graph = fg.Graph(fg.add(sum(map(fg.sum, inputs)), 0.5, name="return\r#error y"), inputs)
    code, _ = graph.export_c(tmp_path / "\N{SNOWMAN}")
    (tmp_path / "\N{SNOWMAN}.h").rename(tmp_path / "named.h")
    source = f"""
        #include <errno.h>
        #include <stdio.h>
        #include "named.h"
        int main(void) {{
            char scratch[MODEL_SCRATCH_BYTES(1, 1, 1, 1, 1)];
            float x = 2, y;
            model_predict({"1, " * 5}{"&x, " * len(names)}&y, scratch, sizeof scratch);
            printf("%g", y);
        }}
    """
    assert run_c(tmp_path, source, [code], language=language) == b"30.5"


def test_large_weights_never_pass_through_llvm(tmp_path, monkeypatch):
    table = np.random.default_rng(0).random((4096, 512), "float32")
    graph = fg.Graph(fg.take(fg.parameter(table), fg.input("i", ("batch",), "int32"), 0))
    sources, object_code = [], export_c.engine.object_code
    monkeypatch.setattr(
        export_c.engine, "object_code", lambda text, target: sources.append(text) or object_code(text, target)
    )
    (found,) = outputs_in_c(graph, {"i": [0, 4095, 77]}, tmp_path)
    np.testing.assert_array_equal(found, table[[0, 4095, 77]])
    assert len(sources[0]) < table.nbytes / 50


def test_a_refusal_writes_nothing(tmp_path, monkeypatch):
    with pytest.raises(fg.GraphError, match=r"aarch64.*'arm'"):
        scaling(1).export_c(tmp_path / "net", target="arm")
    with pytest.raises(fg.ModelError, match="end the path in a name"):
        scaling(1).export_c(f"{tmp_path}/build/")
    monkeypatch.setattr(export_c, "MOST_WEIGHT_BYTES", 1)
    with pytest.raises(fg.ModelError, match="bytes of weights"):
        scaling(1).export_c(tmp_path / "net")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".h", ".o"])
def test_only_files_of_our_own_are_overwritten(suffix, tmp_path):
    files = scaling(1).export_c(tmp_path / "net")
    first = files[0].read_bytes()
    scaling(2).export_c(tmp_path / "net")
    assert files[0].read_bytes() != first
    (tmp_path / f"net{suffix}").write_bytes(b"mine, which calls net_predict")
    before = [file.read_bytes() for file in files]
    with pytest.raises(fg.ModelError, match=f"net{suffix}, which fwdgraph did not write"):
        scaling(3).export_c(tmp_path / "net")
    assert [file.read_bytes() for file in files] == before


def test_an_object_file_of_the_first_release_is_overwritten(tmp_path):
    code, _ = scaling(1).export_c(tmp_path / "net")
    whole = code.read_bytes()
    code.write_bytes(whole.removesuffix(b"Made by fwdgraph"))  # which that release did not add
    assert code.read_bytes() != whole
    assert scaling(1).export_c(tmp_path / "net")[0].read_bytes() == whole


@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-apple-darwin"])
def test_the_object_files_of_other_systems_hold_the_weights_too(triple, tmp_path, monkeypatch):
    other = dataclasses.replace(export_c.all_targets()["sse2"], triple=triple)
    monkeypatch.setattr(export_c, "all_targets", lambda: {"host": other})
    for factor in (3, 5):
        code, _ = scaling(factor).export_c(tmp_path / "net")
        assert np.float32([factor, -factor]).tobytes() in code.read_bytes()

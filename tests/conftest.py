"""What the tests share: the two engines, and skipping that never happens in CI."""

import gc
import importlib
import importlib.util
import os
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime is imported
gc.set_threshold(100_000)  # with the default, collecting takes a tenth of the tests' time

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def own_code_cache(tmp_path_factory):
    """The tests compile afresh, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FWDGRAPH_CACHE_DIR", str(tmp_path_factory.mktemp("code")))
        yield


@pytest.fixture(scope="session")
def data_dir():
    if not DATA.is_dir():
        _missing("needs the test data in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def need():
    """`need("torch")` gives that optional package."""

    def load(name):
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            _missing(f"needs the package {name}")
        return importlib.import_module(name)

    return load


def executed(graph):
    def call(*feeds, **named):
        outputs = graph.forward(*feeds, **named).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    return call


@pytest.fixture(params=["executor", "compiled"])
def engine(request):
    """`engine(graph)` gives a function from feeds to the output, or to a tuple of several."""
    return executed if request.param == "executor" else lambda graph: graph.compile()

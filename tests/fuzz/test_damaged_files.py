"""A model file, however damaged, loads or gives a clear error, within a cap on time and memory."""

import collections
import copy
import json
import random
import signal
import traceback
import zipfile

import numpy as np
import pytest
from case_format import example
from op_cases import CASES
from processes import cap_memory, in_new_process, linux_only, scaled
from saved_files import VERSION_1, contents, slots, write

import fwdgraph as fg

SECONDS, SPARE_BYTES = 5, 2**30
NUMBERS = [-(2**63), -(2**31), -3, -1, 0, 1, 2, 3, 7, 33, 10**4, 10**6, 10**9, 2**31, 2**40, 2**63 - 1]


def damage_bytes(path, chance):
    whole = path.read_bytes()
    start, end = sorted(chance.sample(range(len(whole)), 2))
    flipped = whole[:start] + bytes([whole[start] ^ 1 << chance.randrange(8)]) + whole[start + 1 :]
    path.write_bytes(chance.choice([whole[:start], whole[:start] + whole[end:], *[flipped] * 6]))


def damage_description(path, chance):
    """With a right checksum, so that the damage reaches the reader. Nodes refer to each other by number."""
    description, tensors = contents(path)
    places = list(slots(description))
    (container, key), (other, its_key) = chance.sample(places, 2)
    misplaced, number = copy.deepcopy(other[its_key]), chance.choice(NUMBERS)
    later_node = chance.randrange(len(description["nodes"]) + 1)
    container[key] = chance.choice([misplaced, number, number, later_node, [number] * 3, [1] * 70, "nowhere"])
    if chance.random() < 0.1:
        del container[key]
    write(path, description, tensors)


def fields(message):
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from fields(part)


def damage_model(path, chance):
    """One field changes. A name from elsewhere in the graph makes a cycle, a double or a wrong operand."""
    import onnx

    model = onnx.load(path)
    names = ["", "nowhere", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    operators = ["Add", "Concat", "ConstantOfShape", "Conv", "Expand", "Gather", "If", "Pad", "Range", "Tile"]
    message, field = chance.choice(list(fields(model.graph if chance.random() < 0.95 else model)))
    value = getattr(message, field)

    def another(old):
        if isinstance(old, bytes):  # sizes and indices are stored so
            return np.int64(chance.choices(NUMBERS, k=len(old) // 8)).tobytes()
        return chance.choice(operators if field == "op_type" else names if isinstance(old, str) else NUMBERS)

    try:
        if isinstance(value, int | float | str | bytes):
            setattr(message, field, another(value))
        else:
            at = chance.randrange(len(value))
            if chance.random() < 0.2:
                del value[at]
            else:
                value[at] = another(value[at])
    except TypeError, ValueError:  # protobuf does not take that value there
        message.ClearField(field)
    path.write_bytes(model.SerializeToString())


def damage_keras_config(path, chance):
    """One entry of the model's JSON changes, in a file that is otherwise whole."""
    import h5py

    def damaged(text):
        config = json.loads(text)
        places = [(parent, key) for parent, key in slots(config) if "initializer" not in str(key)]
        (container, key), (other, its_key) = chance.sample(places, 2)
        number = chance.choice(NUMBERS)
        container[key] = chance.choice(
            [copy.deepcopy(other[its_key]), number, number, [number] * 2, "nowhere"]
        )
        if chance.random() < 0.1:
            del container[key]
        return json.dumps(config)

    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = damaged(file.attrs["model_config"])
        return
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "config.json": damaged(members["config.json"])}.items():
            archive.writestr(name, content)


def out_of_time(*_):
    pytest.fail(f"loading took more than {SECONDS} seconds")  # no `except Exception` can swallow this


def load_damaged(folder, suffix, damage, real_files, count=200):
    """How many loaded and how many were refused, and an example of each other outcome."""
    chance, path = random.Random(0), folder / f"damaged{suffix}"
    files = []
    if damage is not damage_keras_config:
        graphs = [example(case._replace(oracle=lambda *_: 0)).graph for case in CASES]
        files = [graph.save(path).read_bytes() for graph in chance.sample(graphs, scaled(20, len(graphs)))]
    files += [file.read_bytes() for file in real_files] * scaled(1, 3)
    outcomes, faults = collections.Counter(), {}
    cap_memory(SPARE_BYTES)
    signal.signal(signal.SIGVTALRM, out_of_time)
    for number in range(scaled(count, 10_000)):
        path.write_bytes(chance.choice(files))
        chance.choice([damage_bytes, damage, damage])(path, chance)
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        try:
            fg.load(path)
            outcomes["loaded"] += 1
        except fg.FwdGraphError:
            outcomes["refused"] += 1
        except (Exception, pytest.fail.Exception) as error:
            place = str(traceback.extract_tb(error.__traceback__)[-1])
            faults[place] = f"{path.rename(folder / f'{number}{suffix}')}: {error!r}"
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return outcomes, faults


@pytest.fixture(params=[".safetensors", ".onnx"])
def suffix(request, need):
    need(request.param[1:])
    return request.param


@linux_only
def test_a_damaged_file_loads_or_is_a_clear_error(suffix, tmp_path, request):
    damage, files = damage_description, [VERSION_1]
    if suffix == ".onnx":
        models = sorted(request.getfixturevalue("data_dir").glob("models/*.onnx"))
        damage, files = damage_model, [file for file in models if "extdata" not in file.name]
    outcomes, faults = in_new_process(load_damaged, tmp_path, suffix, damage, files)
    assert not faults, "\n".join(f"{place} {fault}" for place, fault in faults.items())
    assert outcomes.keys() == {"loaded", "refused"}


@linux_only
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_damaged_keras_file_loads_or_is_a_clear_error(suffix, tmp_path, need):
    need("h5py")
    files = [VERSION_1.with_name(f"keras_2{suffix}")]
    outcomes, faults = in_new_process(load_damaged, tmp_path, suffix, damage_keras_config, files, 40)
    assert not faults, "\n".join(f"{place} {fault}" for place, fault in faults.items())
    assert outcomes.keys() == {"loaded", "refused"}


def test_a_path_may_have_spaces_accents_and_capitals(suffix, tmp_path):
    graph = fg.mlp([3, 2])
    path = graph.save(tmp_path / "mes modèles" / f"réseau 隠 v1.2{suffix.upper()}")
    np.testing.assert_allclose(fg.load(str(path)).forward([1, 2, 3]).output, graph.forward([1, 2, 3]).output)


def test_a_folder_is_no_model(suffix, tmp_path):
    (tmp_path / f"m{suffix}").mkdir()
    with pytest.raises((fg.ModelError, IsADirectoryError), match=f"m{suffix}"):
        fg.load(tmp_path / f"m{suffix}")


def refuse_within_the_cap(content):
    cap_memory(SPARE_BYTES)
    for each in content:
        with pytest.raises(fg.ModelError) as caught:
            fg.from_onnx(each)
        assert not isinstance(caught.value.__cause__, MemoryError)  # refused before it was tried


@linux_only
def test_a_small_onnx_file_cannot_ask_for_a_huge_constant(need):
    need("onnx")
    from onnx_models import model

    stored = {"huge": [10**5, 10**5], "one": np.ones((1, 1), "float32"), "zero": 0, "far": 10**10, "step": 1}
    makers = [
        "c = ConstantOfShape(huge)",
        "c = Expand(one, huge)",
        "c = Tile(one, huge)",
        "r = Range(zero, far, step) c = Cast<to=1>(r)",
    ]
    texts = [f"(float[N] x) => (y) {{{maker} i = ArgMax(c) y = Reshape(x, i)}}" for maker in makers]
    in_new_process(refuse_within_the_cap, [model(text, **stored).SerializeToString() for text in texts])

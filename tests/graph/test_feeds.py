"""What callers pass in, as they really have it, and what they get back."""

from decimal import Decimal

import numpy as np
import pytest
from case_format import FLOATS, WIDTHS, unaligned
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import fwdgraph as fg

ROWS = np.array([[1, 2, 3], [4, 5, 6]])


def doubling(dtype="float32", shape=("batch", 3), **options):
    return fg.Graph(fg.input("pixels", shape, dtype, **options) * 2)


def difference():
    return fg.Graph(fg.input("a", ("batch", 3)) - fg.input("b", ("batch", 3)))


LAYOUTS = {
    "transposed": np.asfortranarray,
    "stepped rows": lambda x: x.repeat(2, 0)[::2],
    "stepped columns": lambda x: x.repeat(3, 1)[:, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "list": np.ndarray.tolist,
    "decimals": lambda x: [[Decimal(each) for each in row] for row in x.tolist()],
    "tuple of rows": tuple,
    "memoryview": memoryview,
    "matrix": np.asmatrix,
    "nothing masked": np.ma.masked_invalid,
    **{
        kind: lambda x, kind=kind: x.astype(kind) for kind in ("int64", "uint8", "float16", "object", *FLOATS)
    },
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_layout_gives_what_a_clean_array_does(engine, dtype):
    random = np.random.default_rng(0)
    clean = [random.integers(0, 9, (4, width)).astype(dtype) for width in WIDTHS]
    weights = [random.integers(-3, 4, (width, 2)).astype(dtype) for width in WIDTHS]
    run = engine(fg.Graph([fg.input(f"x{len(w)}", ("batch", len(w)), dtype) @ w for w in weights]))
    for name, layout in LAYOUTS.items():
        for found, x, w in zip(run(*map(layout, clean)), clean, weights):
            assert type(found) is np.ndarray
            assert_array_equal(found, x @ w, err_msg=name, strict=True)
    repeated = [np.broadcast_to(x[0], x.shape) for x in clean]
    for found, x, w in zip(run(*repeated), repeated, weights):
        assert_array_equal(found, x @ w)


def test_tensors(engine, need):
    torch = need("torch")
    run = engine(doubling())
    tensor = torch.tensor(ROWS)
    for feed in (tensor, tensor.float().T.contiguous().T, tensor.double().requires_grad_()):
        assert_array_equal(run(feed), ROWS * 2)
    assert_array_equal(fg.parameter(torch.nn.Parameter(tensor.float())).attrs["value"], ROWS)


def test_data_frames(engine, need):
    pandas = need("pandas")
    run = engine(doubling())
    frame = pandas.DataFrame(ROWS, columns=["iq", "study", "play"])
    for feed in (frame, frame.astype({"iq": "float32"}), frame.convert_dtypes()):
        assert_array_equal(run(feed), ROWS * 2)
    assert_array_equal(run(frame.iloc[1]), ROWS[1] * 2)
    assert_array_equal(run(frame.assign(play=[True, False]))[:, 2], [2, 0])
    assert_array_equal(run(frame.assign(play=pandas.array([1, None])))[:, 2], [2, np.nan])
    with pytest.raises(fg.FeedError, match=r"'pixels' expects real numbers.*\['play'\]"):
        run(frame.assign(play=["a", "b"]))


def test_named_columns_are_read_by_name(engine, need):
    graph = doubling(columns=["iq", "study", "play"])
    run = engine(graph)
    frame = need("pandas").DataFrame(ROWS, columns=["iq", "study", "play"]).assign(who=["a", "b"])
    shuffled = frame[["play", "who", "iq", "study"]]
    assert_array_equal(run(shuffled), ROWS * 2)
    assert_array_equal(run(shuffled.iloc[0]), ROWS[0] * 2)
    assert_array_equal(graph.forward(ROWS * 0).update({"pixels": shuffled}).output, ROWS * 2)
    with pytest.raises(fg.FeedError, match=r"'pixels' is missing the columns \['iq'\]"):
        run(frame.drop(columns="iq"))


BAD_FEEDS = {
    r"\(batch, 3\), got \(2, 4\)": np.zeros((2, 4), "float32"),
    r"\(batch, 3\), got \(4,\)": np.zeros(4, "float32"),
    r"\(batch, 3\), got \(1, 2, 3\)": np.zeros((1, 2, 3), "float32"),
    r"\(batch, 3\), got \(\)": 1.0,
    r"\(batch, 3\), got \(0,\)": [],
    "ragged": [[1, 2, 3], [4, 5]],
    "masked entries": np.ma.masked_equal(ROWS.astype("float32"), 5),
    "masked": list(np.ma.masked_equal(ROWS, 5)),
    "complex": ROWS * 1j,
    "text": [["1", "2", "3"]],
    "got text": "123",
    "NoneType": [[1, None, 3]],
    "got NoneType": None,
    "datetime64": ROWS.astype("datetime64[D]"),
    "generator": (row for row in ROWS),
    "too large": [[1e300, 0, 0]],
    "int too large": [[10**400, 0, 0]],
    "fill them": [1.0, np.ma.masked, 3.0],
    "csr_array": csr_array(ROWS),
    "no value until": fg.constant(ROWS),
}


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_a_bad_feed_names_the_input_and_the_cause(engine):
    run = engine(doubling())
    for cause, feed in BAD_FEEDS.items():
        with pytest.raises(fg.FeedError, match=f"input 'pixels'.*{cause}"):
            run(feed)
    assert_array_equal(run(ROWS), ROWS * 2)


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        ("int64", [1.5, np.nan, np.inf, 2.0**63, 2**63]),
        ("uint8", [-1, 256]),
        ("uint64", [2.0**64]),
        ("int32", [np.float32(2**31)]),
        ("bool", [2, 0.5]),
    ],
)
def test_a_feed_is_converted_only_if_it_keeps_its_value(engine, dtype, bad):
    run = engine(doubling(dtype, ("batch",)))
    assert run([1.0, 0.0]).tolist() == [2, 0]
    for value in bad:
        with pytest.raises(fg.FeedError, match=f"'pixels' expects {dtype}, got the value"):
            run([value])


def test_feeds_by_position_by_name_or_in_a_dict(engine):
    graph = difference()
    run = engine(graph)
    a, b = ROWS * 3, ROWS
    by_node = dict(zip(graph.inputs, (a, b)))
    for found in (run(a, b), run(b=b, a=a), run(a, b=b), run({"b": b, "a": a}), run(by_node)):
        assert_array_equal(found, ROWS * 2)


def test_inputs_may_have_the_names_of_python_arguments(engine):
    names = ["self", "graph", "feeds", "x:0"]
    run = engine(fg.Graph(sum(fg.input(name, ()) for name in names)))
    assert run(**dict.fromkeys(names, 2)) == 8


def test_missing_extra_and_doubled_feeds(engine):
    run = engine(difference())
    rows = ROWS.astype("float32")
    for message, args, named in [
        ("input 'a' is missing", (), {}),
        ("input 'b' is missing", (rows,), {}),
        (r"3 feeds.*\['a', 'b'\]", (rows,) * 3, {}),
        ("no input 'c'", (rows, rows), {"c": rows}),
        ("'a' was given both", (rows,), {"a": rows}),
        (r"'b' expects shape \(batch, 3\) with batch = 2.*got \(1, 3\)", (rows, rows[:1]), {}),
        (r"'b' expects shape \(batch, 3\) with batch = 2.*got \(3,\)", (rows, rows[0]), {}),
    ]:
        with pytest.raises(fg.FeedError, match=message):
            run(*args, **named)


def test_a_note_explains_a_shape(engine):
    with pytest.raises(fg.FeedError, match=r"got \(2, 3\): one row at a time"):
        engine(doubling(shape=(1, 3), note="one row at a time"))(ROWS)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_one_row_without_its_batch_axis(engine, batch):
    x, scale = fg.input("x", (batch, 3)), fg.input("scale", (3,))
    run = engine(fg.Graph([x * scale, fg.argmax(x, 1), fg.sum(x, 0)]))
    for row in (ROWS[0], ROWS[0].astype("float32")):
        assert [each.tolist() for each in run(row, row)] == [[1, 4, 9], 2, [1, 2, 3]]
        assert [each.tolist() for each in run(row[None], row)] == [[[1, 4, 9]], [2], [1, 2, 3]]


def test_several_free_sizes(engine):
    a, b = fg.input("a", ("n", "k")), fg.input("b", ("k", "m"))
    run = engine(fg.Graph(fg.softmax(a @ b)))
    random = np.random.default_rng(0)
    for n, k, m in [(1, 1, 1), (2, 17, 9), (20, 3, 33)]:
        left, right = random.normal(size=(n, k)), random.normal(size=(k, m))
        powers = np.exp(left @ right)
        assert_allclose(run(left, right), powers / powers.sum(1, keepdims=True), rtol=1e-4)
    with pytest.raises(fg.FeedError, match=r"'b'.*k = 3"):
        run(ROWS, ROWS)


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_are_independent(engine, dtype):
    run = engine(doubling(dtype, (1,)))
    kept = [run(np.array([value], dtype)) for value in (1, 2, 3)]
    assert run(run([1])).tolist() == [4]
    assert [each.tolist() for each in kept] == [[2], [4], [6]]


@pytest.mark.parametrize("dtype", FLOATS)
def test_writing_into_a_weight_a_feed_or_a_result_changes_nothing_else(engine, dtype):
    arrays = weight, offset, new_weight, feed = [np.full(3, value, dtype) for value in (1, 2, 3, 4)]
    x, w, c = fg.input("x", (3,), dtype), fg.parameter(weight, "w"), fg.constant(offset)
    y = x * w + c
    graph = fg.Graph([x, w, c, y, y])
    runs = {1: engine(graph), 3: engine(graph.with_parameters({"w": new_weight}))}
    first = runs[1](feed)
    for array in (*arrays, *first[1:4], *runs[3](feed)):
        array[:] = -9
    assert (first[0][0], first[4][0]) == (4, 6)
    for value, run in runs.items():
        assert [each[0] for each in run([4, 4, 4])] == [4, value, 2, 4 * value + 2, 4 * value + 2]

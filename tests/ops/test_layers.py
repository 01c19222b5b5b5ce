"""What the layers do beyond their rows in layer_cases.py: edges, optional operands and errors."""

import numpy as np
import pytest

import fwdgraph as fg

IMAGES = fg.input("images", ("batch", 4, 5, 5))
STEPS = fg.input("steps", (3, "batch", 2))


def ones(*shape):
    return np.ones(shape, "float32")


def test_a_layer_is_one_node_that_records_its_operands_and_options():
    node = fg.layer_norm(STEPS, [2], bias=ones(2), name="norm")
    assert (node.name, node.op, len(node.inputs)) == ("norm", "layer_norm", 2)
    assert node.attrs == {"operands": ("x", "bias"), "normalized_shape": (2,), "eps": 1e-5}


def test_the_results_of_an_lstm_are_named_after_it():
    output, states = fg.lstm(STEPS, ones(8, 2), ones(8, 2), name="memory")
    assert [node.name for node in (output, *states)] == ["memory", "memory.h_n", "memory.c_n"]


def test_padding_never_wins_a_maximum(engine):
    x = fg.input("x", ("batch", 1, 2, 2), "int8")
    assert engine(fg.Graph(fg.max_pool2d(x, 2, padding=1)))([[[-5, -6], [-7, -8]]]).tolist() == [
        [[-5, -6], [-7, -8]]
    ]


def test_padding_may_differ_before_and_after():
    y = fg.conv2d(ones(1, 1, 1, 2), ones(1, 1, 1, 1), padding=((1, 0), (0, 2)))
    assert fg.Graph(y).forward().output[0, 0].tolist() == [[0, 0, 0, 0], [1, 1, 0, 0]]


def test_layer_norm_keeps_its_digits_beside_a_large_mean(engine):
    y = fg.layer_norm(fg.input("x", ("batch", 2)), 2, eps=0)
    assert engine(fg.Graph(y))([1e6, 1e6 + 2]).tolist() == [-1, 1]


def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients(engine):
    x = fg.input("x", (2, 2))
    y = fg.attention(x, x, x, np.float32([[0, -np.inf], [-np.inf, -np.inf]]))
    found, gradient = engine(fg.Graph([y, fg.grad(fg.sum(y), x)]))([[1, 2], [3, 4]])
    assert (found.tolist(), gradient.tolist()) == ([[1, 2], [0, 0]], [[1, 1], [0, 0]])


def test_no_rows(engine):
    y = fg.avg_pool2d(fg.max_pool2d(fg.conv2d(IMAGES, ones(2, 2, 2, 2), groups=2), 2), 2)
    assert engine(fg.Graph(y))(ones(0, 4, 5, 5)).shape == (0, 2, 1, 1)


def value_of(node):
    return fg.Graph(node).forward().output


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")),
        *(
            {"mode": mode, flag: True}
            for mode in ("bilinear", "bicubic")
            for flag in ("align_corners", "antialias")
        ),
    ],
    ids=str,
)
def test_interpolate_agrees_with_torch_for_any_ratio(options, need):
    need("torch")
    import torch

    x = numbers(1, 2, 6, 14).astype("float32")
    sizes = [{"size": size} for size in (1, 4, (6, 9), (21, 46))]
    for target in sizes + [{"scale_factor": scale} for scale in (0.4, 1.15, 2, (1.7, 0.75))]:
        expected = torch.nn.functional.interpolate(torch.tensor(x), **target, **options)
        np.testing.assert_allclose(
            value_of(fg.interpolate(x, **target, **options)), expected, atol=2e-5, err_msg=str(target)
        )


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad_agrees_with_torch_when_it_also_crops(mode, need):
    need("torch")
    import torch

    x, amounts = numbers(1, 2, 4, 5), (-1, 3, 2, -1)
    expected = torch.nn.functional.pad(torch.tensor(x), amounts, mode)
    np.testing.assert_array_equal(value_of(fg.pad(x, amounts, mode)), expected)


def test_pad_reflects_before_it_crops():
    np.testing.assert_array_equal(value_of(fg.pad([1.0, 2, 3, 4], (-2, 2), "reflect")), [3, 4, 3, 2])
    with pytest.raises(fg.DTypeError, match="value must be a number"):
        fg.pad([1.0], (1, 1), value=fg.input("v", ()))


def test_nan_past_the_length_of_a_row_reaches_no_gradient(engine):
    x, weights = fg.input("x", (3, 2, 2)), [fg.parameter(numbers(3, size)) for size in (2, 1)]
    output, _ = fg.gru(x, *weights, lengths=[3, 1])
    call, padded = engine(fg.Graph(fg.grad(fg.sum(output), weights))), numbers(3, 2, 2).copy()
    clean = call(padded)
    padded[1:, 1] = np.nan
    for found, expected in zip(call(padded), clean):
        np.testing.assert_array_equal(found, expected)


def test_scatter_takes_a_number_or_the_corner_of_a_larger_source():
    x, index = np.zeros((2, 3), "float32"), [[2, 0]]
    assert value_of(fg.scatter(x, 1, index, 7)).tolist() == [[7, 0, 7], [0, 0, 0]]
    assert value_of(fg.scatter(x, 1, index, [[1, 2, 3], [4, 5, 6]])).tolist() == [[2, 0, 1], [0, 0, 0]]
    assert value_of(fg.scatter(x, 1, [[2, 2]], 7)).tolist() == [[0, 0, 7], [0, 0, 0]]


def test_scatter_refuses_two_elements_for_one_place(engine):
    run = engine(fg.Graph(fg.scatter(ones(3), 0, fg.input("index", (2,), "int64"), [4, 5])))
    with pytest.raises(fg.OutOfRangeError, match="one place is updated twice"):
        run([2, 2])


@pytest.mark.parametrize("op", [fg.scatter, fg.scatter_add])
def test_scatter_into_integers_changes_no_value(op):
    pixels = np.zeros(2, "uint8")
    assert value_of(op(pixels, 0, [1], 255)).tolist() == [0, 255]
    for src in (-1, 1.5, 300, [0.5], fg.input("src", (1,))):
        with pytest.raises(fg.FwdGraphError, match=r"src .* uint8"):
            op(pixels, 0, [1], src)


@pytest.mark.parametrize(
    "function",
    [
        *(
            lambda x, mode=mode: np.pad(x, ((0, 1), (7, 2)), mode)
            for mode in ("reflect", "symmetric", "edge", "wrap")
        ),
        lambda x: np.pad(x > 0, 1, constant_values=True),
        np.cumsum,
        lambda x: np.cumsum(x, 0, "float32"),
        np.prod,
        lambda x: np.prod((x * 50).astype("int8"), -1, keepdims=True),
        lambda x: np.arcsinh(x) + np.arccosh(1 + x * x) + np.arctanh(x / 4),
    ],
)
def test_numpy_functions_on_nodes_agree_with_numpy(function):
    x = numbers(3, 5)
    np.testing.assert_allclose(value_of(function(fg.constant(x))), function(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: fg.conv2d(IMAGES, ones(2, 3, 3, 3), name="c"),
            "conv2d 'c' of .*for 3 channels, but x has 4",
        ),
        (lambda: fg.conv2d(IMAGES, ones(3, 2, 3, 3), groups=2), "divides the 3 out channels"),
        (lambda: fg.conv2d(IMAGES, ones(2, 4, 3, 3), ones(3)), r"bias must have shape \(2,\)"),
        (lambda: fg.conv2d(IMAGES, ones(2, 4, 6, 3)), "a window of 6 does not fit"),
        (lambda: fg.conv2d(IMAGES, ones(2, 4, 3, 3), stride=0), "stride must be made of ints from 1"),
        (lambda: fg.conv2d(IMAGES, ones(2, 4, 3, 3), padding="full"), "padding must be"),
        (lambda: fg.conv2d(IMAGES, None), "weight cannot be None"),
        (lambda: fg.conv1d(IMAGES, ones(2, 4, 3, 3)), r"\(batch, channels, length\)"),
        (lambda: fg.conv_transpose2d(IMAGES, ones(2, 4, 3, 3)), r"weight must have shape \(channels, "),
        (lambda: fg.conv_transpose2d(IMAGES, ones(4, 1, 3, 3), groups=3), "divides the 4 channels"),
        (lambda: fg.conv_transpose2d(IMAGES, ones(4, 1, 3, 3), padding=4), "crops more than there is"),
        (lambda: fg.interpolate(IMAGES, 2, 2.0), "either size or scale_factor"),
        (lambda: fg.interpolate(IMAGES, 2, mode="area"), "mode is one of"),
        (lambda: fg.interpolate(IMAGES, scale_factor=0.1), "leave at least one element"),
        (lambda: fg.interpolate(IMAGES, 10**9), "the limit is"),
        (lambda: fg.pad(IMAGES, (1, 2, 3)), "two ints for each"),
        (lambda: fg.pad(IMAGES, (5, 0), "reflect"), "too few elements to reflect 5"),
        (lambda: fg.gather(IMAGES, 1, [0]), "as many axes as x"),
        (lambda: fg.gather(ones(1, 3), 1, [[0], [0]]), "larger than x only along axis 1"),
        (lambda: np.prod(IMAGES, (1, -3)), "repeat an axis"),
        (lambda: fg.scatter(ones(3), 0, [0, 1], ones(1)), "at least as large as index"),
        (lambda: fg.group_norm(IMAGES, 3), "divides the 4 channels"),
        (lambda: fg.instance_norm(IMAGES, weight=ones(5)), r"weight must have shape \(4,\)"),
        (lambda: fg.rms_norm(STEPS, ones(2)), "normalized_shape"),
        (lambda: fg.max_pool2d(STEPS, 2), "batch, channels, height, width"),
        (lambda: fg.max_pool2d(IMAGES, (1, 2, 3)), "one int or 2"),
        (
            lambda: fg.interpolate(fg.input("x", (1, 1, "h", 4)), 2, mode="bilinear", antialias=True),
            "fixed scale",
        ),
        (lambda: fg.avg_pool2d(IMAGES), "kernel_size"),
        (lambda: fg.layer_norm(STEPS, 3), r"must end in normalized_shape, \(3,\)"),
        (lambda: fg.layer_norm(STEPS, ones(2), ones(2)), "normalized_shape"),
        (lambda: fg.batch_norm(IMAGES, ones(5), ones(5)), r"running_mean must have shape \(4,\)"),
        (lambda: fg.attention(STEPS, STEPS, STEPS, np.ones(1, int)), "try mask > 0"),
        (lambda: fg.gru(STEPS, ones(6, 2), ones(6, 2), lengths=[1, 2]), "lengths must have shape"),
        (lambda: fg.rnn(STEPS, ones(2, 2), ones(2, 2), nonlinearity="gelu"), "'tanh' or 'relu'"),
        (lambda: fg.lstm(STEPS, ones(6, 2), ones(6, 2)), r"weight_ih must have shape \(8, 2\)"),
    ],
)
def test_a_mistake_is_explained(build, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        build()


def test_an_option_of_the_wrong_type_names_the_layer():
    with pytest.raises(fg.DTypeError, match="layer_norm"):
        fg.layer_norm(fg.input("x", ("batch", 4)), 4, eps="small")


@pytest.mark.parametrize("shape", [(5,), (4, 5), (130, 5), (2, 4, 5)])
@pytest.mark.parametrize("scale", [1.1, 2.15])
def test_a_scale_that_is_rounded_down_picks_the_nearest_elements_of_pytorch(need, shape, scale):
    torch, x = need("torch"), np.random.default_rng(0).normal(size=(1, 4, *shape)).astype("float32")
    expected = torch.nn.functional.interpolate(torch.tensor(x), scale_factor=scale)
    np.testing.assert_array_equal(fg.Graph(fg.interpolate(x, scale_factor=scale)).forward().output, expected)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_takes_a_length_for_each_row_and_the_state_of_pytorch(kind, need, engine):
    torch = need("torch")
    module, lengths = getattr(torch.nn, kind)(2, 4, batch_first=True).requires_grad_(False), [3, 1, 5]
    x, state = torch.randn(3, 6, 2), tuple(torch.randn(1 + (kind == "LSTM"), 1, 3, 4))
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    output, last = module(packed, state if kind == "LSTM" else state[0])
    output, _ = torch.nn.utils.rnn.pad_packed_sequence(output, batch_first=True, total_length=6)

    inputs = [
        fg.input("x", ("batch", "length", 2)),
        *(fg.input(f"s{at}", (1, "batch", 4)) for at in range(len(state))),
    ]
    options = {"lengths": fg.input("lengths", ("batch",), "int64"), "batch_first": True}
    y, ours = getattr(fg, kind.lower())(inputs[0], *module.parameters(), *inputs[1:], **options)
    call = engine(fg.Graph([y, *(ours if kind == "LSTM" else [ours])]))
    x[1, 1:] = np.nan
    for found, expected in zip(
        call(x, *state, lengths), [output, *(last if kind == "LSTM" else [last])], strict=True
    ):
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-6, strict=True)
    with pytest.raises(fg.OutOfRangeError, match="longer than x"):
        call(x, *state, [3, 1, 7])

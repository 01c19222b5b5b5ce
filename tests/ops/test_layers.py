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
        (lambda: fg.max_pool2d(STEPS, 2), "batch, channels, height, width"),
        (lambda: fg.max_pool2d(IMAGES, (1, 2, 3)), "one int or 2"),
        (lambda: fg.avg_pool2d(fg.input("x", (1, 1, "h", 4)), 2), "free size h"),
        (lambda: fg.avg_pool2d(IMAGES), "kernel_size"),
        (lambda: fg.layer_norm(STEPS, 3), r"must end in normalized_shape, \(3,\)"),
        (lambda: fg.layer_norm(STEPS, ones(2), ones(2)), "normalized_shape"),
        (lambda: fg.batch_norm(IMAGES, ones(5), ones(5)), r"running_mean must have shape \(4,\)"),
        (lambda: fg.attention(STEPS, STEPS, STEPS, np.ones(1, int)), "try mask > 0"),
        (lambda: fg.gru(STEPS, ones(6, 2), ones(6, 2), batch_first=True), "must be known, got the free size"),
        (lambda: fg.gru(fg.input("x", (10**9, 1, 2)), ones(6, 2), ones(6, 2)), "1 to 4096 steps"),
        (lambda: fg.lstm(STEPS, ones(6, 2), ones(6, 2)), r"weight_ih must have shape \(8, 2\)"),
    ],
)
def test_a_mistake_is_explained(build, message):
    with pytest.raises(fg.FwdGraphError, match=message):
        build()


def test_an_option_of_the_wrong_type_names_the_layer():
    with pytest.raises(fg.DTypeError, match="layer_norm"):
        fg.layer_norm(fg.input("x", ("batch", 4)), 4, eps="small")

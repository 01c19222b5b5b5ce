"""Who gets the blame for a NaN or an infinity, and who never does."""

import numpy as np
import pytest

import fwdgraph as fg

INF, NAN = np.inf, np.nan
SCORES = np.float32([[1, 2, 3], [4, 5, 6]])
MASK = np.float32([[0, -INF, 0], [0, 0, -INF]])


def run_of(build, *feeds):
    inputs = [fg.input(name, ("batch", np.shape(feed)[-1])) for name, feed in zip("xm", feeds)]
    return fg.Graph(build(*inputs), inputs).forward(*feeds)


def blamed(source):
    report = source.first_nonfinite()
    return report and report.node.name


def test_a_healthy_pass_has_no_report():
    run = run_of(lambda x: fg.sum(fg.sigmoid(x * 1000) + fg.softplus(x)), [[-5, 0, 500]])
    assert run.first_nonfinite() is None
    assert run.backward().first_nonfinite() is None


def test_the_report_has_the_index_the_operands_and_the_line():
    x = fg.input("x", ("batch", 2))
    logs = fg.log(x, name="logs")
    report = fg.Graph(fg.sum(logs * 2)).forward([[1, 2], [-3, 4]]).first_nonfinite()
    assert (report.node, report.index, report.origin.file) == (logs, (1, 0), __file__)
    assert np.isnan(report.value) and report.operands["x"][report.index] == -3
    assert str(report) == (
        "Node 'logs' = log(x) made NaN at [1, 0]: log(-3) = NaN. "
        f'The node was built at {logs.origin}: `logs = fg.log(x, name="logs")`.'
    )


def test_the_index_of_a_row_fed_alone_has_no_batch_axis():
    run = run_of(fg.sqrt, [1, 0, 4])
    assert run.backward([1, 1, 1]).first_nonfinite().index == (1,)
    assert run.update({"x": [1, 4, -1]}).first_nonfinite().index == (2,)


def test_the_index_and_the_arithmetic_are_of_one_element():
    report = run_of(lambda x, m: x / m, [[1, 2, 0]], [[1, 0, 0]]).first_nonfinite()
    assert "made inf at [0, 1]: 2 / 0 = inf." in str(report)


def test_an_overflow_is_blamed_even_if_it_heals_before_the_next_fault():
    assert blamed(run_of(lambda x: fg.log(1 / fg.exp(x, name="e")), [[100]])) == "e"


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
@pytest.mark.parametrize("name", ["x", "W1", "b1", "W2", "A1"])
@pytest.mark.parametrize("others", [0, 0.5])
def test_a_feed_a_weight_or_an_override_is_blamed(name, bad, others):
    run = fg.mlp([3, 4, 2]).forward(SCORES)
    value = np.full_like(run[name], others)
    value.flat[1] = bad
    report = run.update({name: value}).first_nonfinite()
    assert (report.node.name, report.index[-1]) == (name, 1)


@pytest.mark.parametrize("weights", [[[INF], [1]], [[-INF], [0]], [[NAN], [1]]])
def test_weights_given_as_a_plain_array_are_blamed(weights):
    assert blamed(run_of(lambda x: x @ fg.constant(weights, name="W"), [[0, 1]])) == "W"


@pytest.mark.parametrize(
    "build", [fg.identity, fg.relu, fg.sigmoid, fg.sum, lambda x: x * 2, lambda x: x + 1]
)
def test_a_fed_infinity_that_nothing_reads_as_a_mask_is_blamed(build):
    assert blamed(run_of(build, [[1, -INF]])) == "x"


MASKINGS = {
    "constant": lambda x, m: x + MASK[0],
    "parameter": lambda x, m: x + fg.parameter(MASK[0]),
    "fed": lambda x, m: x + m,
    "fed with a slope": lambda x, m: x + (m + np.float32([0, 1, 2])),
    "where": lambda x, m: fg.where(m < 0, -INF, x),
    "subtracted": lambda x, m: x - fg.where(m < 0, INF, x * 0),
    "log of flags": lambda x, m: x + fg.log(fg.cast(m > -1, "float32")),
    "scaled and moved": lambda x, m: fg.reshape((x + m).T.T / 8, (-1, 3))[:, ::-1][:, ::-1],
}
READINGS = {
    "softmax": fg.softmax,
    "log_softmax": fg.log_softmax,
    "max": lambda s: fg.max(s, -1),
    "by hand": lambda s: (e := fg.exp(s - fg.max(s, -1, True))) / fg.sum(e, -1, True),
    "cross_entropy": lambda s: fg.cross_entropy(s, fg.argmax(s, -1)),
}


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("reading", READINGS)
def test_a_mask_is_never_blamed(masking, reading):
    run = run_of(lambda x, m: READINGS[reading](MASKINGS[masking](x, m)), SCORES, MASK)
    assert run.first_nonfinite() is None
    assert run.backward(np.ones_like(run.output)).first_nonfinite() is None


@pytest.mark.parametrize("masking", MASKINGS)
def test_a_fault_after_a_mask_is_found(masking):
    run = run_of(lambda x, m: fg.log(fg.softmax(MASKINGS[masking](x, m)), name="y"), SCORES, MASK)
    assert blamed(run) == "y"


def test_masked_scores_may_be_fed_or_be_an_output():
    assert blamed(run_of(fg.softmax, SCORES + MASK)) is None
    assert blamed(run_of(lambda x, m: x + m, SCORES, MASK)) is None
    assert blamed(run_of(lambda x: fg.clip(x, [0, -INF, 1], INF), SCORES)) is None


@pytest.mark.parametrize("slope", [0, 0.5])
def test_the_masks_of_attention_are_not_blamed(slope):
    q, mask = fg.input("q", (2, 3)), fg.input("mask", (2, 2))
    graph = fg.Graph(fg.sum(fg.attention(q, q, q, mask) + fg.attention(q, q, q, is_causal=True)))
    run = graph.forward(SCORES, [[0, -INF], [-slope, 0]])
    assert (blamed(run), blamed(run.backward())) == (None, None)


def test_a_mask_that_spoils_a_weights_gradient_is_traced_to_the_op():
    temperature = fg.parameter(np.float32(2))
    run = run_of(lambda x, m: fg.softmax(fg.divide(x + m, temperature, name="y")), SCORES, MASK)
    assert (blamed(run), blamed(run.backward(SCORES))) == (None, "y")


def test_a_fully_masked_row_is_blamed_on_softmax():
    run = run_of(lambda x, m: fg.softmax(x + m, name="p"), SCORES, [[0, -INF, 0], [-INF] * 3])
    report = run.first_nonfinite()
    assert (report.node.name, report.index) == ("p", (1, 0))
    assert "every score in a row is masked" in str(report)


def test_a_mask_made_by_multiplying_is_blamed():
    report = run_of(lambda x: fg.multiply(x, -INF, name="mask"), [[1, 0]]).first_nonfinite()
    assert report.node.name == "mask" and "at [0, 1]: 0 x (-inf) = NaN" in str(report)


def test_an_overflow_beside_a_mask_is_found():
    report = run_of(lambda x, m: fg.multiply(x + m, 1e38, name="y"), SCORES, MASK).first_nonfinite()
    assert (report.node.name, report.index) == ("y", (1, 0))


def test_a_masked_true_class_is_blamed_on_the_loss():
    x = fg.input("x", (2, 3))
    assert blamed(fg.Graph(fg.cross_entropy(x + MASK, [1, 0], name="loss")).forward(SCORES)) == "loss"


def test_a_written_infinity_does_not_excuse_an_infinite_result():
    assert blamed(run_of(lambda x: fg.add(x, INF, name="y") * 2, SCORES)) == "y"
    assert blamed(run_of(lambda x: fg.min(x + MASK[0], name="y"), SCORES)) == "y"


def test_a_fault_inside_an_op_is_blamed_on_the_op():
    entropy = fg.define_op("entropy", lambda p: -fg.sum(p * fg.log(p)))
    report = run_of(lambda x: entropy(x, name="h"), [[1, 0]]).first_nonfinite()
    assert report.node.name == "h" and "log(0) = -inf" in str(report)


def test_a_discarded_fault_does_not_hide_a_harmful_one():
    def guarded(x):
        return fg.where(x > 0, x * fg.log(x, name="unused"), 0)

    assert blamed(run_of(lambda x: fg.divide(1, guarded(x), name="y"), [[-1, 2]])) == "y"
    report = run_of(guarded, [[-1, 2]]).first_nonfinite()
    assert report.node.name == "unused" and "discards it" in str(report)


def test_the_backward_pass_blames_the_op_whose_rule_failed():
    run = run_of(lambda x: fg.sum(fg.sqrt(fg.multiply(x, x, name="u"), name="root")), [[3, 0]])
    report = run.backward().first_nonfinite()
    assert run.first_nonfinite() is None
    assert (report.node.name, report.gradient_of.name, report.index) == ("root", "u", (0, 1))
    assert "made inf in the backward pass, in the gradient of 'u' at [0, 1]: 1 / (2 x 0) = inf." in str(
        report
    )


def test_the_backward_pass_blames_a_forward_fault_that_it_inherits():
    assert blamed(run_of(lambda x: fg.sum(x * x), [[NAN, 1]]).backward()) == "x"


def test_the_gradient_of_a_plain_number_is_no_fault():
    assert blamed(run_of(lambda x: fg.sum(x**2), [[-3, 1]]).backward()) is None


def test_a_bad_upstream_gradient_and_an_overflowing_sum_of_shares():
    assert "the upstream gradient" in str(run_of(fg.tanh, [[1]]).backward([[NAN]]).first_nonfinite())
    report = run_of(lambda x: x * 3e38 + x * 3e38, [[0]]).backward([[1]]).first_nonfinite()
    assert report.node.name == "x" and "overflow" in str(report)

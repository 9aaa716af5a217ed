"""Linear bounds and branching, against an exact solver, a textbook CROWN and sampled points."""

import json
from itertools import pairwise

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from scipy.optimize import Bounds as Box
from scipy.optimize import LinearConstraint, milp

import ecoc_keras
from ecoc_keras import Classifier, Code, EcocError
from ecoc_keras.bounds.curves import CURVES, ClippedCurve, EluCurve
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from ecoc_keras.bounds.linear import reduction
from ecoc_keras.bounds.linear.dual import Ascent, lower_bounds
from ecoc_keras.bounds.linear.network import AffineNetwork
from ecoc_keras.bounds.linear.relaxation import Relaxation
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.subject import as_subject
from model_blocks import BLOCKS, HEADS, IMAGES, around, composed
from support import linear_classifier

FURTHER_BLOCKS = {
    "largest": lambda x: layers.MaxPooling2D(3, 2, "same")(layers.Minimum()([ops.maximum(x, 0.4), 1 - x])),
    "global": lambda x: layers.GlobalMaxPooling2D()(layers.Cropping2D(1)(layers.ZeroPadding2D((2, 1))(x))[:, ::2]),
    "curves": lambda x: layers.Average()([layers.Activation(name)(4 * x - 2) for name in CURVES]),
}


@pytest.mark.parametrize("name", CURVES)
def test_each_curve_computes_what_keras_does(name):
    z = np.linspace(-8, 8, 33, dtype="f")
    np.testing.assert_allclose(CURVES[name](z), keras.activations.get(name)(z), atol=1e-6)


@pytest.mark.parametrize(
    "curve", [*CURVES.values(), ClippedCurve(-1, 0.5), ClippedCurve(high=2, leak=1.5), EluCurve(3)], ids=str
)
@given(st.floats(-30, 30), st.sampled_from([0, 1e-7, 0.01, 1, 5, 60]), st.floats(0, 1), st.booleans())
def test_a_line_of_any_slope_touches_the_curve_and_never_crosses_it(curve, lower, width, alpha, under):
    z = np.union1d(np.linspace(lower, lower + width, 4001), np.clip(curve.bends, lower, lower + width))
    line = Relaxation(curve, z[:1], z[-1:]).line(np.array([under]), alpha)
    gaps = (curve(z) - line.slope * z - line.offset) * (1 if under else -1)
    assert -1e-12 < gaps.min() < 1e-3


def reduced(classifier, image, eps, neurons=None):
    network = AffineNetwork(IntervalBounds(classifier.network), classifier.code)
    [lower], [upper] = network.input_box(pixel_box(image[None], eps))
    return network, reduction.Reduction(network, lower, upper, neurons)


def logit_ranges(classifier, image, eps, steps, neurons=None):
    network, found = reduced(classifier, image, eps, neurons)
    problem, rows = reduction.tightened(found.problem, 2) if steps else found.problem, found.rows(network.logits)
    return lower_bounds(problem, rows, Ascent(steps))[0], -lower_bounds(problem, -rows, Ascent(steps))[0]


def check_ranges(model, code, eps, neurons=None):
    """Assert that sampled logits lie within their bounds. Return the last logit's bounded over its sampled range."""
    classifier, image, rng = Classifier(model, code), IMAGES[0], np.random.default_rng(0)
    lower, upper = logit_ranges(classifier, image, eps, 5, neurons)
    slope = np.sign(ops.grad(lambda x: classifier.network(x)[:, -1])(ops.array(image[None])))
    moves = np.concatenate([0 * slope, slope, -slope, rng.choice([-1, 1], (50, *image.shape))])
    logits = classifier.forward(np.clip(image + eps * moves, 0, 1).astype("f")).logits
    assert ((lower <= logits) & (logits <= upper)).all()
    return (upper - lower)[-1] / np.ptp(logits[:, -1])


@pytest.mark.slow
@pytest.mark.parametrize("block", [*(name for name in BLOCKS if name != "gate"), *FURTHER_BLOCKS])
def test_each_block_has_nearly_its_true_range(block, monkeypatch):
    monkeypatch.setitem(BLOCKS, block, (BLOCKS | FURTHER_BLOCKS)[block])
    assert check_ranges(composed([block], "logits", 0), None, 0.01) < 1.3


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.lists(st.sampled_from([name for name in BLOCKS if name != "gate"]), max_size=4),
    st.sampled_from(list(HEADS)),
    st.sampled_from([1e-6, 0.03, 0.3]),
    st.sampled_from([5, 6500]),
)
def test_a_composed_model_stays_inside_its_ranges_however_few_neurons_are_kept(blocks, head, eps, most):
    check_ranges(composed(blocks, head, 0), HEADS[head][1], eps, most)


def perceptron(seed):
    """Return a random ReLU network of 4, 8, 8 and 3 neurons, its weights, and 30 images."""
    rng, sizes = np.random.default_rng(seed), [4, 8, 8, 3]
    weights = [
        (rng.normal(size=shape).astype("f"), rng.normal(0, 0.3, shape[1]).astype("f")) for shape in pairwise(sizes)
    ]
    model = keras.Sequential(
        [keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(8, "relu"), layers.Dense(3)]
    )
    model.set_weights([array for pair in weights for array in pair])
    return Classifier(model, pixel_scale=1), weights, rng.uniform(0.3, 0.7, (30, 2, 2, 1)).astype("f")


def exact_lead(weights, image, label, eps, big=30):
    """Return the true class's least lead within eps, by mixed-integer programming.

    The variables are the 4 pixels, the outputs of the 16 ReLUs, and 16 switches that say which ReLUs are on.
    """
    unit, constraints = np.eye(36), []
    for (kernel, bias), inputs, outputs, switches in zip(
        weights, (unit[:4], unit[4:12]), (unit[4:12], unit[12:20]), (unit[20:28], unit[28:]), strict=False
    ):
        excess = outputs - kernel.T @ inputs
        constraints += [
            LinearConstraint(excess, lb=bias),
            LinearConstraint(excess + big * switches, ub=bias.astype(float) + big),
        ]
        constraints += [LinearConstraint(outputs - big * switches, ub=0)]
    box = Box([*image.ravel() - eps, *[0] * 32], [*image.ravel() + eps, *[big] * 16, *[1] * 16])
    kernel, bias = weights[-1]
    options = {
        "constraints": constraints,
        "bounds": box,
        "integrality": np.arange(36) >= 20,
    }
    rivals = set(range(3)) - {label}
    return min(
        milp((kernel[:, label] - kernel[:, k]) @ unit[12:20], **options).fun + bias[label] - bias[k] for k in rivals
    )


def verdicts(classifier, images, labels, **options):
    outcomes = ecoc_keras.certify(classifier, images, labels, **options).outcomes
    return outcomes.get("verdict", outcomes["correct"])[np.argsort(outcomes["indices"])]


@pytest.mark.slow
def test_branching_agrees_with_an_exact_solver():
    counts = np.zeros(4, int)
    for seed in (1, 2):
        classifier, weights, images = perceptron(seed)
        labels = classifier.predict(images)
        leads = np.array([exact_lead(weights, *each, 0.25) for each in zip(images, labels, strict=True)])
        found = [verdicts(classifier, images, labels, eps=0.25, method=m) for m in ("interval", "linear", "branch")]
        assert (leads[found[2]] > 0).all()
        assert found[2][leads > 0.02].all()
        escalated, clear = verdicts(classifier, images, labels, eps=0.25), np.abs(leads) > 0.02
        np.testing.assert_array_equal((escalated == "broken")[clear], (leads < 0)[clear])
        assert (escalated[clear] != "").all()
        counts += [*map(np.sum, found), len(images)]
    # Each method proves more examples than the one before it, and none proves them all.
    assert (np.diff(counts) > 0).all()


def textbook_crown(weights, lower, upper):
    ranges = []
    for depth, (kernel, bias) in enumerate(weights):
        rows, total = np.vstack([kernel.T, -kernel.T]), np.concatenate([bias, -bias]).astype(float)
        for (earlier, shift), (low, high) in zip(weights[:depth][::-1], ranges[::-1], strict=True):
            chord = (np.maximum(high, 0) - np.maximum(low, 0)) / (high - low)
            total += np.minimum(rows, 0) @ (-chord * np.minimum(low, 0))
            rows = rows * np.where(rows < 0, chord, high > -low)
            total, rows = total + rows @ shift, rows @ earlier.T
        least = total + np.minimum(rows * lower, rows * upper).sum(axis=1)
        ranges.append((least[: len(bias)], -least[len(bias) :]))
    return ranges[-1]


def test_unoptimised_bounds_match_a_textbook_crown():
    classifier, weights, images = perceptron(0)
    gaps = []
    for image in images:
        theirs = textbook_crown(weights, image.ravel() - 0.05, image.ravel() + 0.05)
        gaps.append(np.abs(np.subtract(logit_ranges(classifier, image, 0.05, 0), theirs)).max())
    # Ours also keep to the intervals, where those are tighter.
    assert np.quantile(gaps, 0.8) < 5e-3


def test_the_bits_are_bounded_together():
    # One pixel raises two bits as it lowers two others, so each may flip but never all at once.
    kernel = np.zeros((16, 4))
    kernel[0] = [10, 10, -10, -10]
    classifier = linear_classifier(kernel, np.array([-4.5, -4.5, 5.5, 5.5]), Code([[1] * 4, [-1] * 4]))
    images = np.full((1, 4, 4, 1), 0.5)
    assert not verdicts(classifier, images, [0], eps=0.15, method="interval")[0]
    assert verdicts(classifier, images, [0], eps=0.15, method="branch")[0]


def test_a_lead_that_float32_rounds_away_is_not_proved():
    # In float32 the small term is lost beside the large ones, and the classes tie.
    model = keras.Sequential([keras.Input((1, 1, 1)), layers.Flatten(), layers.Dense(1), layers.Dense(2)])
    model.set_weights([np.array([[1.0]]), np.array([1e8]), np.array([[1.0, 0]]), np.array([-1e8, 0])])
    network, found = reduced(Classifier(model, pixel_scale=1), np.full((1, 1, 1), 0.9, "f"), 0.05)
    assert model(np.full((1, 1, 1, 1), 0.9))[0, 0] == 0
    assert lower_bounds(found.problem, found.rows(network.logits), Ascent(5))[0][0] <= 0


def test_a_tie_from_a_saturated_tanh_is_not_proved():
    # The tanh rounds to 1 at the darker end.
    kernel = np.zeros((16, 2))
    kernel[0, 1] = -50
    tied = linear_classifier(kernel, np.array([40, 30]), Code([[1, -1], [-1, 1]]))
    assert verdicts(tied, np.full((1, 4, 4, 1), 0.6), [0], eps=0.01, method="branch")[0]
    assert not verdicts(tied, np.full((1, 4, 4, 1), 0.6), [0], eps=0.3, method="branch")[0]


@pytest.mark.slow
def test_a_model_that_linear_bounds_refuse_still_gets_interval_bounds():
    model = around(BLOCKS["gate"])
    labels = np.asarray(model(IMAGES)).argmax(axis=1)
    with pytest.raises(EcocError, match="multiplies values that depend on the image"):
        ecoc_keras.certify(model, IMAGES, labels, eps=0.05, method="linear")
    deep = composed(["gate", "residual", "difference", "residual"], "logits", 0)
    record = ecoc_keras.certify(deep, IMAGES, np.asarray(deep(IMAGES)).argmax(axis=1), eps=0.05).record
    assert record["only_intervals"]
    assert record["proved_by"]["linear"] == 0
    assert record["proved"] + record["broken"] + record["undecided"] == len(IMAGES)


@pytest.mark.slow
def test_the_table_shows_the_strongest_proof_and_counts_the_mistakes_that_certifying_found(run, cli):
    # The two methods get samples of one size, since among small samples a table prefers the larger.
    eps = 0.08
    loose = ecoc_keras.certify(run, eps=eps, method="interval", examples=2)
    printed = cli("certify", run, "--eps", eps, "--examples", 2).out
    [row] = json.loads(cli("table", run, "--eps", eps, "--json").out)
    assert loose.accuracy == 0
    assert row["certified"]["accuracy"] == 1
    assert "Proved 2 (interval 0, linear 2, branch 0), broken 0, undecided 0." in printed
    found = ecoc_keras.certify(run, eps=0.9, examples=4)
    assert sorted(RunResults(as_subject(run)).broken("linf", 1)) == sorted(found.outcomes["indices"])
    assert len(RunResults(as_subject(run)).broken("linf", 0.8)) == 0

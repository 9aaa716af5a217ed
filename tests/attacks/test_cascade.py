"""The adaptive attack, on small models whose true worst case is known, or that only one of its stages can break."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import ecoc_keras
from ecoc_keras import Batch, Classifier, Code, backend
from ecoc_keras.attacks.adaptive import cascade
from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.adaptive.cascade import Cascade, Effort
from ecoc_keras.graphs.layers import PixelRamp
from support import linear_classifier, needs_tensorflow

GRADIENTS_ONLY = {"queries": 0, "pgd_steps": 0}


def linear_problem(classes, norm):
    """Return a linear model's kernel and bias, 150 images, their labels, and each one's exact distance to a mistake."""
    rng = np.random.default_rng(classes)
    kernel = rng.normal(size=(16, classes))
    bias = -kernel.sum(axis=0) / 2
    images = rng.uniform(0.3, 0.7, (150, 4, 4, 1)).astype(np.float32)
    logits = images.reshape(150, 16) @ kernel + bias
    labels = logits.argmax(axis=1)
    dual = np.linalg.norm(kernel.T[labels][:, :, None] - kernel, 1 if norm == "linf" else 2, axis=1)
    distances = (logits.max(axis=1)[:, None] - logits + np.eye(classes)[labels]) / np.maximum(dual, 1e-9)
    return kernel, bias, images, labels, distances.min(axis=1)


def budget_between(distances):
    """Return an eps in the widest gap between distances near their median, so that rounding decides no example."""
    middle = np.sort(distances)[65:85]
    gap = np.diff(middle).argmax()
    return float(middle[gap : gap + 2].mean())


def survivors(result):
    """Return whether each image survived, in the order in which the images were given."""
    return result.outcomes["correct"][np.argsort(result.outcomes["indices"])].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(("classes", "activation"), [(2, "softmax"), (5, "sigmoid"), (30, "softmax")])
def test_the_true_worst_case_of_a_linear_model_is_found(classes, activation, norm):
    kernel, bias, images, labels, distances = linear_problem(classes, norm)
    eps = budget_between(distances)
    classifier = linear_classifier(kernel, bias, Code.identity(classes, activation))
    result = ecoc_keras.attack(classifier, "adaptive", images, labels, eps=eps, norm=norm, **GRADIENTS_ONLY)
    assert survivors(result) == (distances > eps).tolist()


def saturated_tanh_model(kernel, bias):
    """Every bit is a large multiple of one linear score, so the decision is that score's sign."""
    code = Code.hadamard(2, 8)
    scales = code.matrix[0] * np.linspace(300, 900, 8)
    return linear_classifier(np.outer(kernel @ [1, -1], scales), (bias @ [1, -1]) * scales, code)


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_saturated_tanh_bits_hide_nothing_from_the_cascade(norm):
    kernel, bias, images, labels, distances = linear_problem(2, norm)
    eps = budget_between(distances)
    classifier = saturated_tanh_model(kernel, bias)
    result = ecoc_keras.attack(classifier, "adaptive", images, labels, eps=eps, norm=norm, **GRADIENTS_ONLY)
    assert survivors(result) == (distances > eps).tolist()


@pytest.mark.slow
@needs_tensorflow
def test_evaluate_warns_that_pgd_is_misled_by_saturation():
    kernel, bias, images, labels, distances = linear_problem(2, "linf")
    eps = budget_between(distances)
    row = ecoc_keras.evaluate(saturated_tanh_model(kernel, bias), images, labels, eps=eps, skip=("cw", "bsa"))
    assert row["robust"]["accuracy"] == (distances > eps).mean()
    assert row["certified"]["accuracy"] == (distances > eps).mean()
    assert row["pgd"]["accuracy"] > row["robust"]["accuracy"] + 0.2
    about_the_gradient, about_pgd = row["hidden_gradients"]
    assert about_the_gradient.startswith("The gradient of the paper's loss is zero")
    assert about_pgd.startswith("PGD is far weaker than the adaptive attack")


class NoGradient(layers.Layer):
    def call(self, images):
        return ops.stop_gradient(images)


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "slack"), [("linf", 0), ("l2", 0.08)])
def test_square_gets_past_a_hidden_gradient_and_says_so(norm, slack):
    kernel, bias, images, labels, distances = linear_problem(2, norm)
    eps = budget_between(distances)
    network = keras.Sequential(
        [keras.Input((4, 4, 1)), NoGradient(), linear_classifier(kernel, bias, Code.identity(2)).network]
    )
    result = ecoc_keras.attack(
        network, "adaptive", images, labels, eps=eps, norm=norm, steps=2, queries=1500, pgd_steps=0
    )
    assert 0 <= result.accuracy - (distances > eps).mean() <= slack
    signs = " ".join(Adaptive.hidden_gradient_signs(result.record))
    for words in ("logits themselves is zero on 50 of 50", "Gradient-free search led to mistakes", "unlimited budget"):
        assert words in signs


class Well(layers.Layer):
    """Class 1 wins only where the first 8 pixels are within `width` of 0.55, and the rest sum to `ceiling` or more."""

    def __init__(self, width, ceiling):
        super().__init__()
        self.width, self.ceiling = width, ceiling

    def call(self, images):
        seen, hidden = ops.split(ops.reshape(images, (-1, 16)), 2, axis=1)
        shortfall = ops.relu(self.ceiling - ops.sum(ops.stop_gradient(hidden), axis=1))
        lead = ops.mean(ops.abs(seen - 0.55), axis=1) - self.width + shortfall
        return ops.stack([lead, 0 * lead], axis=1)


def attack_well(images, width, ceiling, **settings):
    classifier = Classifier(keras.Sequential([keras.Input((4, 4, 1)), Well(width, ceiling)]), Code.identity(2))
    labels = np.zeros(len(images), int)
    return ecoc_keras.attack(classifier, "adaptive", images, labels, eps=0.2, pgd_steps=0, **settings)


@pytest.mark.slow
def test_a_mistake_that_needs_both_square_and_a_gradient_is_found():
    # Half of the pixels must reach their limit with no gradient to follow, and half must stop short of theirs.
    images = np.random.default_rng(0).uniform(0.49, 0.51, (20, 4, 4, 1)).astype(np.float32)
    result = attack_well(images, width=0.01, ceiling=8 * 0.68, queries=500)
    assert result.record["broken_by"] == {"polish": 20}
    assert "Gradient-free search led to mistakes on 20 of 20" in " ".join(Adaptive.hidden_gradient_signs(result.record))


@pytest.mark.slow
def test_the_example_that_came_closest_gets_a_longer_search():
    # Only image 13 has the well within reach, and ten steps are too coarse to enter it.
    images = np.random.default_rng(0).uniform(0, 0.3, (20, 4, 4, 1)).astype(np.float32)
    images[13] += 0.4
    result = attack_well(images, width=1e-3, ceiling=0, steps=10, queries=0)
    assert survivors(result) == (np.arange(20) != 13).tolist()
    assert result.record["broken_by"] == {"closest": 1}


class OfFirstPixel(layers.Layer):
    """Class 0's logit is zero, and the others' are functions of the first pixel."""

    def __init__(self, *rivals):
        super().__init__()
        self.rivals = rivals

    def call(self, images):
        first = images[:, 0, 0, 0]
        return ops.stack([0 * first, *(rival(first) for rival in self.rivals)], axis=1)


def attack_first_pixel(*rivals, **settings):
    network = keras.Sequential([keras.Input((4, 4, 1)), OfFirstPixel(*rivals)])
    images = np.random.default_rng(0).uniform(0.45, 0.5, (40, 4, 4, 1)).astype(np.float32)
    return ecoc_keras.attack(network, "adaptive", images, np.zeros(40, int), eps=0.3, **GRADIENTS_ONLY, **settings)


@pytest.mark.slow
def test_the_targeted_stage_breaks_what_a_decoy_hides_from_the_untargeted_one():
    # The first rival is always near and never wins. The second is far behind until it does.
    rivals = (lambda first: -0.01 - 0.1 * first, lambda first: 1000 * (first - 0.745))
    alone, aimed = (attack_first_pixel(*rivals, targets=targets, restarts=0) for targets in (1, 2))
    assert alone.accuracy > 0.5
    assert aimed.accuracy == 0
    assert aimed.record["broken_by"]["targeted"] >= 20


@pytest.mark.slow
def test_restarts_finish_what_one_short_search_leaves():
    # One step overshoots the narrow window in which the rival wins.
    once, again = (
        attack_first_pixel(lambda first: 0.03 - abs(first - 0.6), steps=1, restarts=count) for count in (0, 2)
    )
    assert again.record["broken_by"]["restarts"] >= 3
    assert again.accuracy <= once.accuracy - 3 / 40


def test_the_cascades_own_pgd_finds_a_linear_models_worst_case():
    kernel, bias, images, labels, distances = linear_problem(2, "linf")
    eps, classifier = budget_between(distances), linear_classifier(kernel, bias, Code.identity(2))
    batch = Batch(classifier, images, labels, np.random.default_rng(0))
    stages = Cascade(batch, Adaptive(eps=eps).region(batch), Effort(1, 1, 0, 0, pgd_steps=5))
    stages.pgd_stage()
    assert stages.broken_by.tolist() == np.where(distances > eps, "", "pgd").tolist()


@pytest.mark.slow
def test_the_standard_effort_finds_what_the_thorough_one_does_for_a_fraction_of_the_work(monkeypatch):
    # The gradient is hidden, so each mistake costs Square many queries, and most examples have none.
    kernel, bias, images, labels, distances = linear_problem(2, "linf")
    images, labels, distances = (np.concatenate([each] * 2) for each in (images, labels, distances))
    eps = float(np.sort(distances)[39:41].mean())
    network = keras.Sequential(
        [keras.Input((4, 4, 1)), NoGradient(), linear_classifier(kernel, bias, Code.identity(2)).network]
    )
    work, square_attack = [], cascade.square_attack

    def counting_queries(classifier, goal, region, queries, rng):
        work.append(len(region) * queries)
        return square_attack(classifier, goal, region, queries, rng)

    monkeypatch.setattr(cascade, "square_attack", counting_queries)
    spent, classifier = {}, Classifier(network)
    for effort in ("standard", "thorough"):
        work.clear()
        result = ecoc_keras.attack(
            classifier, "adaptive", images, labels, eps=eps, steps=2, queries=600, pgd_steps=0, effort=effort
        )
        assert survivors(result) == (distances > eps).tolist()
        spent[effort] = sum(work)
    assert spent["standard"] < 0.3 * spent["thorough"]


def test_proved_examples_are_left_alone(monkeypatch):
    kernel, bias, images, labels, distances = linear_problem(3, "linf")
    monkeypatch.setattr(cascade, "square_attack", lambda *_: pytest.fail("a linear model's survivors are all proved"))
    eps = budget_between(distances)
    result = ecoc_keras.attack(linear_classifier(kernel, bias, Code.identity(3)), "adaptive", images, labels, eps=eps)
    assert survivors(result) == (distances > eps).tolist()


def test_a_search_does_not_depend_on_when_it_returns_to_the_host(monkeypatch):
    kernel, bias, images, labels, distances = linear_problem(10, "l2")
    classifier, found = linear_classifier(kernel, bias, Code.identity(10)), []
    for seconds in (1e-9, 1e3):
        monkeypatch.setattr(backend.compiling, "_BURST_SECONDS", seconds)
        options = {"eps": budget_between(distances), "norm": "l2", "steps": 70, "targets": 1}
        found.append(ecoc_keras.attack(classifier, "confident", images, labels, **options).arrays["adversarial"])
    np.testing.assert_array_equal(*found)


def test_a_linear_model_shows_no_sign_of_hidden_gradients():
    kernel, bias, images, labels, _ = linear_problem(3, "linf")
    result = ecoc_keras.attack(
        linear_classifier(kernel, bias, Code.identity(3)), "adaptive", images, labels, queries=100
    )
    assert Adaptive.hidden_gradient_signs(result.record) == []


def test_the_worst_case_behind_a_pixel_ramp_is_found():
    kernel, bias, images, _, _ = linear_problem(2, "linf")
    inner = linear_classifier(kernel, bias, Code.identity(2)).network
    classifier = Classifier(keras.Sequential([keras.Input((4, 4, 1)), PixelRamp([(0.45, 0.55)]), inner]))
    labels = classifier.predict(images)
    toward = (kernel @ [1, -1]) * (1 - 2 * labels[:, None])
    worst = np.clip((images.reshape(150, 16) - 0.04 * np.sign(toward) - 0.45) / 0.1, 0, 1)
    robust = ((worst - 0.5) * toward).sum(axis=1) > 0
    assert 20 < robust.sum() < 130
    result = ecoc_keras.attack(classifier, "adaptive", images, labels, eps=0.04, **GRADIENTS_ONLY)
    assert survivors(result) == robust.tolist()


@pytest.mark.slow
def test_the_l2_worst_case_behind_a_pixel_ramp_is_found():
    # Turning a black or white pixel over costs 0.55 squared, so the budget buys exactly one.
    kernel, bias, images, _, _ = linear_problem(2, "l2")
    images = images.round()
    inner = linear_classifier(kernel, bias, Code.identity(2)).network
    classifier = Classifier(keras.Sequential([keras.Input((4, 4, 1)), PixelRamp([(0.45, 0.55)]), inner]))
    labels = classifier.predict(images)
    support = (images.reshape(150, 16) - 0.5) * (kernel @ [1, -1]) * (1 - 2 * labels[:, None])
    robust = support.sum(axis=1) - 2 * support.max(axis=1) > 0
    assert 5 < robust.sum() < 140
    result = ecoc_keras.attack(classifier, "adaptive", images, labels, norm="l2", eps=0.56, **GRADIENTS_ONLY)
    assert survivors(result) == robust.tolist()


@pytest.mark.slow
def test_where_gradients_are_honest_square_gets_only_its_short_trial(monkeypatch):
    kernel, bias, images, labels, distances = linear_problem(3, "l2")
    eps, asked, square_attack = budget_between(distances), [], cascade.square_attack

    def noting_queries(classifier, goal, region, queries, rng):
        asked.append(queries)
        return square_attack(classifier, goal, region, queries, rng)

    monkeypatch.setattr(cascade, "square_attack", noting_queries)
    classifier = linear_classifier(kernel, bias, Code.identity(3))
    result = ecoc_keras.attack(classifier, "adaptive", images, labels, norm="l2", eps=eps)
    assert survivors(result) == (distances > eps).tolist()
    assert asked == [200]

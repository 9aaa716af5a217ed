"""What every attack must do: keep to its budget, and report what the real model says about its images."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecoc_keras
from ecoc_keras import Batch, Code
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.attacks.paper import BlindSpot, CarliniWagner, Pgd
from ecoc_keras.attacks.region import Region
from ecoc_keras.data.profiles import PROFILES
from support import bar_images, linear_classifier, needs_tensorflow

CW = {"steps": 60, "learning_rate": 0.1, "search_steps": 8}
# Each case has an attack, its options, and the most accuracy that it may leave to a model that is otherwise perfect.
CASES = [
    ("pgd", {"eps": 0.45, "steps": 30}, 0.1),
    ("daa", {"eps": 0.45, "steps": 60}, 0.1),
    ("cw", CW, 0.1),
    ("bsa", CW, 0.1),
    ("noise", {"sigma": 5}, 0.7),
    ("random", {}, 1),
    ("adaptive", {"eps": 0.45}, 0),
    ("adaptive", {"eps": 2.5, "norm": "l2"}, 0),
    ("confident", {"eps": 0.45}, 0.1),
    ("confident", {"eps": 2.5, "norm": "l2"}, 0.1),
]


@pytest.fixture(scope="module")
def classifier(reference_run):
    return ecoc_keras.load(reference_run)


def test_every_attack_has_a_case():
    ours = {name for name, cls in BaseAttack.known().items() if cls.__module__.startswith("ecoc_keras")}
    tested_in_files_of_their_own = {"submitted", "function", "transfer", "smallest", "bit-flips"}
    assert {name for name, _, _ in CASES} == ours - tested_in_files_of_their_own


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options", "most"), CASES)
def test_attacks_stay_within_budget_and_report_what_the_model_says(classifier, name, options, most):
    images, labels = bar_images(20, 1)
    result = ecoc_keras.attack(classifier, name, images, labels, **options)
    arrays = result.arrays
    adversarial = arrays["adversarial"]
    change = (adversarial.astype(float) - arrays["images"]).reshape(20, -1)
    np.testing.assert_allclose(
        arrays["images"], images[arrays["indices"]] / 255 * (0.8 if name == "bsa" else 1), atol=1e-6
    )
    assert adversarial.dtype == np.float32
    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    if "eps" in options:
        assert np.linalg.norm(change, 2 if "norm" in options else np.inf, axis=1).max() <= options["eps"]
    scores = np.tanh(classifier.network(adversarial)) @ classifier.code.matrix.T
    correct = scores.argmax(axis=1) == arrays["labels"]
    unsure = (scores.clip(0) + 1e-6).max(axis=1) < 0.9 * (scores.clip(0) + 1e-6).sum(axis=1)  # by the paper's decoder
    assert result.accuracy == (unsure if name == "random" else correct).mean()
    assert result.accuracy <= most
    if name in ("cw", "bsa"):
        assert result.record["median_l2"] == pytest.approx(np.median(np.linalg.norm(change[~correct], axis=1)))


@pytest.mark.parametrize(
    ("profile", "eps", "steps", "step"), [("mnist", 0.3, 500, 0.05), ("cifar10", 8 / 255, 200, 16 / 765)]
)
def test_defaults_are_the_papers(profile, eps, steps, step):
    subject = SimpleNamespace(profile=PROFILES[profile], budget=lambda _: PROFILES[profile].eps, class_names=[])
    assert Pgd().suited(subject).to_json() == {
        "norm": "linf",
        "eps": eps,
        "steps": steps,
        "step_size": pytest.approx(step),
    }
    assert BlindSpot().to_json() == {"steps": 1000, "learning_rate": 1e-3, "search_steps": 10, "scale": 0.8}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("pgd", {"eps": 0.9, "steps": 60}), ("cw", CW), ("adaptive", {"eps": 0.9}), ("confident", {"eps": 0.9})],
)
def test_a_targeted_attack_reaches_its_class(name, options):
    # Class k wins where the k-th quarter of the image is the brightest.
    classifier = linear_classifier(np.eye(4).repeat(4, axis=0), np.zeros(4), Code.identity(4))
    labels = np.arange(8) % 4
    images = (0.3 + 0.3 * np.eye(4).repeat(4, axis=1)[labels]).reshape(8, 4, 4, 1)
    result = ecoc_keras.attack(classifier, name, images, labels, target_class=2, **options)
    aimed = result.arrays["labels"] != 2
    assert (result.arrays["adversarial"].reshape(8, 4, 4).sum(axis=2).argmax(axis=1)[aimed] == 2).all()
    assert result.record["reached"]["accuracy"] == 1
    assert result.record["reached"]["examples"] == 6


@pytest.mark.slow
def test_pgd_is_seeded_and_leaves_tensorflow_as_it_was(classifier):
    import cleverhans
    import tensorflow as tf

    first, again, other = (
        ecoc_keras.attack(classifier, "pgd", *bar_images(1), eps=0.3, steps=1, seed=seed).arrays["adversarial"]
        for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert tf.executing_eagerly()
    assert tf.__name__ == "tensorflow"
    assert cleverhans.__version__.startswith("3.0.1")


def test_cw_finds_the_distance_to_a_linear_boundary():
    # The boundary is where the 16 pixels average 0.5, so an image of 0.6 is 0.1 * 4 away.
    classifier = linear_classifier(np.tile([1.0, -1.0], (16, 1)), np.array([-8, 8]), Code.identity(2))
    result = ecoc_keras.attack(classifier, "cw", np.full((2, 4, 4, 1), 0.6), [0, 0], steps=200, learning_rate=0.01)
    assert result.record["median_l2"] == pytest.approx(0.4, rel=0.02)


@pytest.mark.slow
def test_cw_in_a_batch_finds_what_cleverhans_finds_one_at_a_time(classifier):

    from ecoc_keras.attacks.paper.cleverhans3 import carlini_wagner, carlini_wagner_alone

    images, labels = bar_images(6, 1)
    # Black and white pixels hardly move in CW's tanh space, so the first two resist, with ever larger constants.
    images = np.concatenate([images[:2] > 127, images[2:] / 255]).astype(np.float32)
    cw = CarliniWagner(steps=40, learning_rate=0.1, search_steps=10)
    batch = Batch(classifier, images, labels, np.random.default_rng(0))
    together, alone = (
        cw.judge(batch, each(batch, None, **cw.parameters)) for each in (carlini_wagner, carlini_wagner_alone)
    )
    assert 2 <= alone["correct"].sum() < 6
    np.testing.assert_array_equal(together["correct"], alone["correct"])
    np.testing.assert_allclose(together["l2"], alone["l2"], rtol=0.01)


@pytest.mark.slow
@needs_tensorflow
def test_an_attack_that_swaps_in_a_quicker_elu_puts_the_real_one_back():
    import keras

    hidden = keras.layers.Dense(4, "elu")
    network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), hidden, keras.layers.Dense(3)])
    ecoc_keras.attack(network, "cw", *bar_images(2), steps=1, search_steps=1)
    assert hidden.activation is keras.activations.elu


def test_images_outside_the_budget_or_with_nan_are_clipped_before_they_are_judged():
    classifier = linear_classifier(np.tile([1.0, -1.0], (16, 1)), np.array([-8, 8]), Code.identity(2))
    images = np.full((3, 4, 4, 1), 0.8, np.float32)
    candidates = np.stack([np.full((4, 4, 1), value) for value in (-5, np.nan, 0)])
    verdict = Pgd(eps=0.1).judge(Batch(classifier, images, np.zeros(3, int), None), candidates)
    assert verdict["correct"].all()
    assert verdict["linf"] == pytest.approx([0.1, 0, 0.1], abs=1e-6)


@given(st.integers(0, 1000), st.sampled_from([("linf", np.inf), ("l2", 2)]), st.floats(1e-3, 1))
def test_projection_lands_inside_the_budget_and_stays_there(seed, norm, eps):
    rng = np.random.default_rng(seed)
    images = rng.random((4, 5, 5, 3), np.float32).round(1)
    region = Region.around(images, norm[0], eps)
    points = region.project(rng.normal(0.5, 2, images.shape).astype(np.float32))
    assert np.linalg.norm((points.astype(float) - images).reshape(4, -1), norm[1], axis=1).max() <= eps
    assert 0 <= points.min() <= points.max() <= 1
    np.testing.assert_array_equal(region.project(points), points)


@pytest.mark.slow
@needs_tensorflow
def test_pgd_that_remembers_its_gradients_ends_at_the_very_same_images(monkeypatch):
    from ecoc_keras.attacks.paper import cleverhans3

    test, classifier = ecoc_keras.load_dataset("mnist-sample").test, ecoc_keras.load("mnist-logisticens10-quick")
    sizes, rows_to_run = [], cleverhans3.GradientMemory.rows_to_run

    def counted(*given):
        sizes.append(len(rows := rows_to_run(*given)))
        return rows

    def attacked():
        result = ecoc_keras.attack(classifier, "pgd", test.images[:12], test.labels[:12], eps=0.1, steps=120)
        return result.arrays["adversarial"]

    monkeypatch.setattr(cleverhans3.GradientMemory, "rows_to_run", counted)
    remembering = attacked()
    monkeypatch.setattr(cleverhans3, "_with_gradient_memory", lambda _, model: model)
    # Some images may differ: a batch of another size rounds differently, and one other sign changes the whole path.
    assert (remembering == attacked()).all(axis=(1, 2, 3)).mean() >= 0.75
    assert len(sizes) == 120
    assert sizes[0] == 12
    assert sizes[-1] < 12

"""The conventions of the authors' attack script, checked against NumPy on a linear model."""

import json

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code, EcocError
from ecoc_keras.models.architectures.released import Released, released_matrix
from support import linear_classifier, needs_tensorflow

MATRIX = released_matrix(8)
RNG = np.random.default_rng(0)
KERNEL, IMAGES = RNG.normal(size=(16, 8)).astype(np.float32), RNG.random((60, 4, 4, 1), np.float32)
BIAS = -KERNEL.sum(axis=0) / 2
LABELS = (np.tanh(IMAGES.reshape(60, -1) @ KERNEL + BIAS) @ MATRIX[:3].T).argmax(axis=1)


def scores(images, rows=8, activate=lambda logits: logits):
    """Return the scores of the first `rows` codewords. The model has 3 classes, and the other 5 rows are spare."""
    return activate(images.reshape(len(images), -1) @ KERNEL + BIAS) @ MATRIX[:rows].T


def attack(name, labels=LABELS, **options):
    return ecoc_keras.attack(linear_classifier(KERNEL, BIAS, Code(MATRIX[:3])), name, IMAGES, labels, **options)


def test_the_figure_is_the_scripts_and_only_the_models_own_mistakes_count():
    result = attack("noise", protocol="released", spare_codewords=True)
    noised, labels = result.arrays["adversarial"], result.arrays["labels"]
    change = (noised - result.arrays["images"])[(noised > 0) & (noised < 1)]
    assert np.abs(change).max() == pytest.approx(0.1, rel=0.05)
    assert change.std() == pytest.approx(0.1 / 3**0.5, rel=0.05)  # That is the deviation of uniform noise.
    theirs, own = scores(noised).argmax(axis=1), scores(noised, 3, np.tanh).argmax(axis=1)
    assert result.accuracy == (theirs == labels).mean()
    assert result.record["spare"] == (theirs >= 3).sum()
    np.testing.assert_array_equal(result.outcomes["correct"], own == labels)
    assert result.record["own_decoder"] == (own == labels).mean()
    assert result.accuracy < result.record["own_decoder"]
    assert result.outcomes["predicted"].max() == 2


def test_spare_codewords_take_a_share_of_the_probability():
    result = attack("random", spare_codewords=True)
    floored = np.maximum(scores(result.arrays["adversarial"], 8, np.tanh), 0) + 1e-6
    np.testing.assert_allclose(result.outcomes["scripts_confidence"], floored.max(1) / floored.sum(1), atol=1e-5)
    assert result.accuracy > attack("random").accuracy


@pytest.mark.slow
@needs_tensorflow
def test_pgd_attacks_the_prediction_and_so_may_mend_a_mistake():
    wrong = (LABELS + 1) % 3
    result = attack("pgd", wrong, protocol="released", eps=0.3, steps=5)
    assert result.settings["step_size"] == pytest.approx(0.2)
    assert result.settings["tanh"] is False
    assert 0.1 < result.accuracy < 0.9
    assert result.record["own_decoder"] == 0
    assert attack("pgd", wrong, eps=0.3, steps=5).accuracy == 0


@needs_tensorflow
def test_bsa_scales_about_mid_grey():
    result = attack("bsa", protocol="released", examples=2, steps=1, search_steps=1)
    np.testing.assert_allclose(result.arrays["images"], 0.8 * IMAGES[result.arrays["indices"]] + 0.1, atol=1e-6)


@pytest.mark.slow
def test_conventions_that_do_not_apply_are_refused_or_change_nothing(run):
    with pytest.raises(EcocError, match="no spare codewords"):
        ecoc_keras.attack(run, "noise", spare_codewords=True)
    with pytest.raises(EcocError, match="not both"):
        ecoc_keras.attack(run, "noise", sigma=1, uniform=1)
    spelt_out = ecoc_keras.attack(run, "noise", tanh=True, spare_codewords=False)
    assert spelt_out.path == ecoc_keras.attack(run, "noise").path


@pytest.mark.slow
def test_each_protocol_has_its_own_row(bars, cli):
    small = Released(convolutions=1, filters=(4,), branch_filters=2, normalised=False)
    run = ecoc_keras.train(bars, "tanhens4", architecture=small, members=2, epochs=1, workers=1, decoder="paper")
    skip = ["--skip", "adaptive,confident,certify,pgd,cw,bsa", "--json"]
    released = json.loads(cli("evaluate", run.path, "--protocol", "released", *skip).out)
    test = ecoc_keras.load_dataset(bars).test
    theirs = (ecoc_keras.load(run).decide(test.images).logits @ released_matrix(4).T).argmax(axis=1)
    assert released["benign"]["accuracy"] == (theirs == test.labels).mean()
    assert released["benign"]["spare"] == (theirs == 3).sum()
    assert released["noise"]["settings"].items() >= {"uniform": 0.1, "tanh": False, "spare_codewords": True}.items()
    assert json.loads(cli("table", run.path, "--json").out)[0]["noise"] is None
    assert json.loads(cli("evaluate", run.path, *skip).out)["noise"]["settings"]["sigma"] == 1
    assert json.loads(cli("table", run.path, "--protocol", "released", "--json").out)[0]["noise"] == released["noise"]
    assert not any("departs" in note for note in released["notes"])

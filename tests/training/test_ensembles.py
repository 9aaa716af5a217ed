"""Softmax networks averaged, narrower members, and ensembles that are damaged."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import ecoc_keras
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError
from ecoc_keras.faults.weights import LostMember, WeightNoise
from ecoc_keras.measurement.base import Batch
from ecoc_keras.models.building import split_members
from support import linear_classifier, weights_of

SMALL = {"width": 0.25, "eps": 0.05, "epochs": 2, "workers": 1}


@pytest.mark.slow
def test_a_softmax_averages_members_that_each_learnt_every_class(bars):
    run = ecoc_keras.train(bars, "softmaxsteps", members=2, decoder="paper", **SMALL)
    alone = ecoc_keras.train(bars, "softmaxsteps", decoder="paper", **SMALL)
    classifier, test = ecoc_keras.load(run), run.load_data().test
    members = split_members(classifier.network)
    np.testing.assert_array_equal(np.concatenate([w.ravel() for w in members[0].get_weights()]), weights_of(alone))
    logits = [np.asarray(member(as_floats(test.images))) for member in members]
    assert len(logits) == 2
    for each in logits:
        assert (each.argmax(axis=1) == test.labels).mean() > 0.9
    assert np.abs(logits[0] - logits[1]).max() > 0.01
    expected = softmax((logits[0] + logits[1]) / 2, axis=1)
    np.testing.assert_allclose(classifier.decide(test.images).probabilities, expected, atol=1e-6)
    assert ecoc_keras.certify(run, method="interval").accuracy > 0.5
    assert "bit-errors.png" in [path.name for path in ecoc_keras.figures(run, only="bit-errors")]


@pytest.mark.slow
def test_width_scales_every_hidden_layer(bars):
    run = ecoc_keras.train(bars, "tanhramp4", architecture="deep-ramp", **SMALL)
    kernels = [weight.shape[-1] for weight in ecoc_keras.load(run).network.weights if len(weight.shape) > 1]
    assert kernels == [8, 8, 16, 16, 64, 4]
    assert run.name == "bars-tanhramp4-adversarial-deep-ramp-width0.25"
    with pytest.raises(EcocError, match="supplement architecture has no --width"):
        ecoc_keras.train(bars, "tanh4", width=2)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tanh8", "softmax"])
def test_a_lost_member_is_one_whose_last_layer_is_zero(model):
    classifier = ecoc_keras.build_model(model, (8, 8, 1), 3, members=2, architecture="ramp")
    rng = np.random.default_rng(0)
    images, labels = rng.random((300, 8, 8, 1), np.float32), rng.integers(3, size=300)
    found = LostMember().run(Batch(classifier, images, labels, rng))
    assert (found["correct"] != classifier.forward(images).correct(labels)).any()
    for index, member in enumerate(split_members(classifier.network)):
        kept, rows = member.layers[-1].get_weights(), found["lost"] == index
        member.layers[-1].set_weights([0 * each for each in kept])
        np.testing.assert_array_equal(found["correct"][rows], classifier.forward(images).correct(labels)[rows])
        member.layers[-1].set_weights(kept)


@pytest.mark.slow
def test_weight_noise_flips_a_linear_model_as_often_as_the_normal_law_says():
    kernel = np.tile(np.float32([0.5, -0.5]), (16, 1))
    classifier = linear_classifier(kernel, np.zeros(2), ecoc_keras.Code.identity(2))
    batch = Batch(classifier, np.ones((1, 4, 4, 1), np.float32), np.zeros(1, int), np.random.default_rng(0))
    # The right class leads by 16. This noise on the 32 weights gives that lead a standard deviation of 16 too.
    noise = WeightNoise(noise=16 / (0.5 * 32**0.5))
    assert np.mean([noise.run(batch)["correct"] for _ in range(600)]) == pytest.approx(0.841, abs=0.04)
    np.testing.assert_array_equal(classifier.network.get_weights()[0], kernel)


@pytest.mark.slow
def test_an_experiment_measures_damage_and_names_the_run_that_has_no_member_to_lose(bars):
    Path("damage.toml").write_text(
        f"dataset = '{bars}'\nmodel = 'tanh4'\narchitecture = 'shallow'\nepochs = 1\nmembers = [1, 2]\n"
        "measure = ['lost-member', { name = 'weight-noise', noise = [0.01, 100] }]"
    )
    outcome = ecoc_keras.experiment("damage.toml", workers=1)
    [failure] = outcome.failures.values()
    assert "no member to lose" in failure
    assert ["lost-member" in row for row in outcome.rows] == [False, True]
    assert all(row["weight-noise noise=0.01"] == row["benign"] > row["weight-noise noise=100"] for row in outcome.rows)

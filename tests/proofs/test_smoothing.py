"""Smoothing a linear model leaves it as it is, and its true radius is the distance to the boundary."""

import json

import numpy as np
import pytest
from scipy import stats

import ecoc_keras
from ecoc_keras import Code, EcocError
from support import bar_images, linear_classifier, save_folder

DISTANCES = np.array([-0.1, 0, 0.02, 0.06, 0.1, 0.8])
IMAGES = 0.5 + np.ones((6, 4, 4, 1)) * DISTANCES[:, None, None, None] / 4


def certify(**options):
    model = linear_classifier(np.outer(np.ones(16), [1, -1]), np.array([-8, 8]), Code.identity(2))
    return ecoc_keras.certify(model, IMAGES, [0] * 6, method="smoothing", **options)


def test_the_radius_is_just_short_of_the_true_one():
    result = certify(sigma=0.05, samples=20_000)
    radius = result.outcomes["radius"][np.argsort(result.outcomes["indices"])]
    assert (radius[:2].tolist(), result.record["abstained"], result.accuracy) == ([-1, -1], 1, 3 / 6)
    assert ((radius > DISTANCES - 0.008) & (radius < DISTANCES))[2:5].all()
    unanimous = stats.binomtest(20_000, 20_000, alternative="greater").proportion_ci(0.999).low
    assert radius[5] == pytest.approx(0.05 * stats.norm.ppf(unanimous))


def test_a_radius_out_of_reach_is_refused():
    with pytest.raises(EcocError, match=r"at most 0\.15, not 0\.5\. Raise --sigma or --samples"):
        certify(sigma=0.1, samples=100, eps=0.5)


def test_a_run_is_trained_certified_and_used_at_one_sigma(bars, cli):
    options = {"architecture": "ramp", "recipe": "quick", "epochs": 1, "smoothing": 0.3, "workers": 1}
    run = ecoc_keras.train(bars, "softmax", **options)
    assert (run.settings["augmentation"]["noise"], run.settings["augmentation"]["blend"]) == (0.3, 0)
    record = json.loads(cli("certify", run.path, "--method", "smoothing", "--samples", 200, "--json").out)
    assert (record["settings"]["sigma"], record["settings"]["eps"], record["accuracy"] > 0.5) == (0.3, 0.3, True)
    [row] = json.loads(cli("table", run.path, "--norm", "l2", "--eps", 0.3, "--json").out)
    assert (row["certified"], any("Smoothed at sigma 0.3" in note for note in row["notes"])) == (None, True)
    folder = save_folder(run.path.with_name("new"), *bar_images(3, 2))
    found = json.loads(cli("predict", run.path, folder, "--smoothing", 0.3, "--json").out)
    assert [(each["class_name"], 0 < each["radius"] < 0.82) for each in found] == [(name, True) for name in "012"]
    with pytest.raises(EcocError, match="Drop --noise"):
        ecoc_keras.train(bars, "softmax", **options, noise=0.1)

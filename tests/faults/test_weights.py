"""Random faults in the weights."""

import json

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code
from support import linear_classifier

pytestmark = pytest.mark.slow


def test_each_bit_flips_at_the_given_rate():
    # Only the first pixel is lit. Its weight has the level 127, and class 0 wins while that is above 63.5. It stays so
    # unless the sign bit or the bit below it flips.
    kernel = 127 * np.eye(16, 1, dtype="f")
    images = np.zeros((5000, 4, 4, 1), "f")
    images[:, 0, 0] = 1
    classifier = linear_classifier(kernel, np.array([-63.5], "f"), Code([[1], [-1]]))
    row = ecoc_keras.evaluate(classifier, images, np.zeros(5000, int), only="random-flips", rate=[0, 0.3])
    untouched, damaged = (row["other_measurements"][f"random-flips rate={rate}"] for rate in (0.0, 0.3))
    assert untouched["accuracy"] == 1
    assert damaged["groups"] == 200
    assert damaged["interval"][0] < 0.7**2 < damaged["interval"][1]
    assert (classifier.network.get_weights()[0] == kernel).all()


def test_all_three_faults_run_from_the_command(cli, run):
    arguments = ["--only", "lost-member,weight-noise,random-flips", "--rate", "0,0.5", "--noise", "0.01", "--json"]
    row = json.loads(cli("evaluate", run, *arguments).out)
    accuracies = {title: each["accuracy"] for title, each in row["other_measurements"].items()}
    assert accuracies["random-flips rate=0.0"] == row["benign"]["accuracy"]
    assert accuracies["weight-noise noise=0.01"] == row["benign"]["accuracy"]
    assert accuracies["random-flips rate=0.5"] < 0.7
    assert "lost-member" in accuracies

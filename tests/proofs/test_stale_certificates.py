"""A certificate is about the weights that the model has now, and was made by a method that is sound for the model."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import Classifier
from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.evaluation.run_results import is_outdated
from ecoc_keras.store import runs
from ecoc_keras.store.results import ResultStore

GREY = np.full((1, 1, 1, 1), 0.5)
# A certificate with one of these revisions may be unsound for a model that the package didn't build.
EARLIER_REVISIONS = {"interval": 2, "linear": 1, "branch": 1, "auto": 1, "smoothing": 1}


def notched_weights(depth):
    """Return weights that give class 0 a lead of 1, less a narrow notch of this depth around a pixel of 0.6.

    Two further neurons cancel each other. Intervals can't see that, so any proof has to come from linear bounds.
    """
    lead = np.array([-1000 * depth, 2000 * depth, -1000 * depth, 50, -50])
    return [np.ones((1, 5)), np.array([-0.599, -0.6, -0.601, 0, 0]), np.outer(lead, [1, 0]), np.array([1, 0])]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "branch", "auto"])
def test_a_proof_follows_the_weights(method):
    model = keras.Sequential([keras.Input((1, 1, 1)), layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(2)])
    classifier = Classifier(model, pixel_scale=1)

    def proved():
        return ecoc_keras.certify(classifier, GREY, [0], eps=0.2, method=method).record["proved"]

    model.set_weights(notched_weights(0))
    assert proved() == 1
    model.set_weights(notched_weights(1.5))
    assert classifier.predict(GREY + 0.1) == 1
    assert proved() == 0
    model.set_weights(notched_weights(0))
    assert proved() == 1


def test_bounds_are_built_once_for_the_same_weights():
    classifier = Classifier(keras.Sequential([keras.Input((1, 1, 1)), layers.Flatten(), layers.Dense(2)]))
    assert Verifier.of(classifier).affine_network is Verifier.of(classifier).affine_network


def certify_as_the_earlier_release(run, method):
    """Store a certificate under the earlier revision, with a time of -1 by which it can be recognised."""
    result = ecoc_keras.certify(run, method=method, eps=0, examples=3, workers=1)
    result.path.unlink()
    path = result.path.with_name(f"certify-{'0' * 12}.json")
    path.write_text(json.dumps(result.record | {"revision": EARLIER_REVISIONS[method], "seconds": -1}))
    result.path.with_suffix(".npz").rename(path.with_suffix(".npz"))


def marks_as_outdated(run, cli):
    [row] = json.loads(cli("table", run, "--eps", 0, "--json").out)
    return row["certified"]["outdated"] if row["certified"] else any("may be false" in note for note in row["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("method", EARLIER_REVISIONS)
def test_an_earlier_certificate_of_an_adopted_model_is_measured_again(method, reference_run, bars, cli):
    run = ecoc_keras.save_run(ecoc_keras.load(reference_run), bars, "adopted").path
    certify_as_the_earlier_release(run, method)
    assert marks_as_outdated(run, cli)
    assert ecoc_keras.certify(run, method=method, eps=0, examples=3, workers=1).record["seconds"] > 0
    assert not marks_as_outdated(run, cli)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "smoothing"])
def test_an_earlier_certificate_of_a_built_in_network_stays_valid(method, run, cli):
    record = run / "run.json"
    record.write_text(record.read_text().replace('"shallow"', '"supplement"'))  # The earlier release had no `shallow`.
    certify_as_the_earlier_release(run, method)
    assert not marks_as_outdated(run, cli)
    assert ecoc_keras.certify(run, method=method, eps=0, examples=3, workers=1).record["seconds"] == -1


def test_the_certificates_in_the_package_stay_valid():
    folders = [*runs.run_folders(runs.SHIPPED), *runs.run_folders(runs.RETIRED)]
    certificates = [result for folder in folders for result in ResultStore.of(runs.open_run(folder)).all("certify")]
    assert len(certificates) > 15
    assert [result.path for result in certificates if is_outdated(result)] == []

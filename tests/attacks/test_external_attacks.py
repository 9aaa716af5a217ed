"""Adversarial images that are made elsewhere: by another tool, by a user's function, or on another model."""

import json

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.base import Candidates
from ecoc_keras.report.table import table_rows
from support import REFERENCE


def next_class(test):
    """Return an image of another class for each test image."""
    return np.stack([test.images[test.labels != label][0] for label in test.labels]) / np.float32(255)


@pytest.fixture
def blind_cascade(monkeypatch):
    """Make the adaptive attack find nothing, so that any mistake in the robust accuracy comes from another attack."""
    monkeypatch.setattr(
        Adaptive, "search", lambda _, batch: Candidates(batch.images, {"broken_by": np.full(len(batch.labels), "")})
    )


@pytest.mark.slow
def test_submitted_images_are_clipped_judged_and_counted_in_the_worst_case(run, bars, cli, blind_cascade):
    test = ecoc_keras.load_dataset(bars).test
    np.savez("mine.npz", adversarial=next_class(test)[[7, 3, 20]], indices=[7, 3, 20])
    small = json.loads(cli("attack", run, "submitted", "--from", "mine.npz", "--eps", 0.01, "--json").out)
    assert small["accuracy"] == 1
    assert small["examples"] == 3
    assert small["clipped"] == 3
    assert abs(np.load(small["arrays"])["adversarial"] - test.images[[7, 3, 20]] / 255).max() <= 0.01 + 1e-6

    ecoc_keras.attack(run, "adaptive", eps=1)
    assert table_rows(run, eps=1)[0]["robust"]["accuracy"] == 1
    assert ecoc_keras.attack(run, "submitted", from_="mine.npz", eps=1).accuracy == 0
    assert table_rows(run, eps=1)[0]["robust"]["accuracy"] == 27 / 30
    assert "submitted mine.npz 0.0 (n=3)" in " ".join(ecoc_keras.table(run, eps=1).split())


@pytest.mark.slow
def test_an_attacks_own_arrays_can_be_submitted_in_any_layout(run):
    found = ecoc_keras.attack(run, "confident", eps=0.3)
    as_torch_has_it = found.arrays["adversarial"].transpose(0, 3, 1, 2) * 255
    np.savez("again.npz", adversarial=as_torch_has_it, indices=found.arrays["indices"])
    for path in (found.arrays_path, "again.npz"):
        again = ecoc_keras.attack(run, "submitted", from_=path, eps=0.3)
        assert again.outcomes["correct"].tolist() == found.outcomes["correct"].tolist()
        assert again.record["clipped"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"indices": [0, 30]}, "an index from 0 to 29"),
        ({"indices": [1, 1]}, "several images for one index"),
        ({"indices": [0, 1], "labels": [9, 9]}, "not those of the test set"),
        ({"indices": [0, 1], "adversarial": np.zeros((2, 9, 9))}, r"shape \(9, 9, 1\)"),
        ({}, "Save `adversarial` and `indices`"),
    ],
)
def test_a_faulty_submission_is_refused(run, content, message):
    np.savez("mine.npz", **{"adversarial": np.zeros((2, 8, 8, 1))} | content)
    with pytest.raises(EcocError, match=message):
        ecoc_keras.attack(run, "submitted", from_="mine.npz")


@pytest.mark.slow
def test_a_function_is_never_reused_and_its_earlier_mistakes_stay(run, blind_cascade):
    def brighten(classifier, images, labels, eps, amount):
        images += amount  # This changes its input in place, as careless tools do.
        return images

    ecoc_keras.attack(run, "adaptive", eps=1)
    white = ecoc_keras.attack(run, brighten, eps=1, amount=9)
    assert white.accuracy == pytest.approx(1 / 3)
    assert white.arrays["images"].mean() < 0.3
    # These two functions have the same name and settings, so only the ban on reuse keeps their results apart.
    assert ecoc_keras.attack(run, lambda c, x, y, eps: 0 * x, eps=1).accuracy == 1 / 3
    assert ecoc_keras.attack(run, lambda c, x, y, eps: x, eps=1).accuracy == 1
    assert table_rows(run, eps=1)[0]["robust"]["accuracy"] <= 1 / 3
    with pytest.raises(EcocError, match="must return images of shape"):
        ecoc_keras.attack(run, lambda c, x, y, eps: x[:1])


@pytest.mark.slow
def test_transfer_takes_its_images_from_the_source(run, bars, cli):
    source = ecoc_keras.train(bars, "softmax", recipe="quick", epochs=REFERENCE["epochs"])
    record = json.loads(cli("attack", run, "transfer", "--source", source.path, "--eps", 0.45, "--json").out)
    arrays = np.load(record["arrays"])
    assert (ecoc_keras.load(source).predict(arrays["adversarial"]) != arrays["labels"]).all()
    assert record["accuracy"] == (ecoc_keras.load(run).predict(arrays["adversarial"]) == arrays["labels"]).mean()
    assert record["accuracy"] < 0.3


@pytest.mark.slow
def test_transfer_refuses_a_source_of_other_data(run, cli):
    refusal = cli("attack", run, "transfer", "--source", "mnist-certified", status=1).err
    assert "other classes or another image size" in refusal

"""The file with the paper's whole budget, at a size that a CPU can run."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras.backend.starting import tensorflow
from ecoc_keras.evaluation import evaluating
from ecoc_keras.experiments.grid import read_grid
from support import ROOT

FILE = ROOT / "results/experiments/full-budget.toml"
NAMES = [entry.name for entry in read_grid(FILE).entries]
SHORT = {
    "adaptive": {"steps": 3, "targets": 1, "restarts": 0, "queries": 10, "pgd_steps": 2},
    "confident": {"steps": 2},
    "pgd": {"steps": 2},
    "cw": {"steps": 2, "search_steps": 1},
    "bsa": {"steps": 2, "search_steps": 1},
}


@pytest.fixture
def reduced(mnist_dir, cifar10_dir, monkeypatch):
    """One epoch of 400 images, 4 test images, and a few steps of each attack."""
    whole_attack = evaluating._attack

    def few_images(name, *_):
        data = ecoc_keras.load_dataset(name, data_dir={"mnist": mnist_dir, "cifar10": cifar10_dir}[name])
        return replace(data, train=data.train.take(np.arange(400)), test=data.test.take(np.arange(4)))

    def short_attack(name, _, *arguments):
        request = whole_attack(name, 4, *arguments)
        return replace(request, measurement=request.measurement.but(**SHORT.get(name, {})))

    monkeypatch.setattr("ecoc_keras.experiments.running.read_dataset", few_images)
    monkeypatch.setattr(evaluating, "_attack", short_attack)
    Path("reduced.toml").write_text("epochs = 1\n" + FILE.read_text(encoding="utf-8"), encoding="utf-8")
    return "reduced.toml"


def test_it_has_both_tables_with_the_main_model_first():
    assert (len(NAMES), NAMES[0]) == (2 * 2 * 7 + 1, "mnist-tanhens16-released")
    assert not any({"epochs", "recipe"} & set(entry.options) for entry in read_grid(FILE).entries)


@pytest.mark.parametrize("name", NAMES if os.getenv("ECOC_KERAS_TEST_FULL_BUDGET") else ["mnist-softmax-released"])
def test_a_row_is_filled_in_slices(reduced, name):
    assert ecoc_keras.experiment(reduced, only=[name], minutes=1e-9, workers=1).unfinished == [name]
    outcome = ecoc_keras.experiment(reduced, only=[name], workers=1)
    assert outcome.failures == {}
    columns = ["random", "noise", *(["pgd", "cw", "bsa"] if tensorflow() else [])]
    wanted = [f"{column} protocol={kind}_n" for column in columns for kind in ("supplement", "released")]
    assert {column: outcome.rows[0].get(column) for column in wanted} == dict.fromkeys(wanted, 4)

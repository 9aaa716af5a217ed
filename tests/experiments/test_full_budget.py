"""The experiment file with the paper's whole budget, cut down to a size that a CPU can run."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras.backend.starting import tensorflow
from ecoc_keras.data.dataset import Side
from ecoc_keras.data.loading import read_source
from ecoc_keras.experiments.experiment_file import read_experiment
from ecoc_keras.measurement.batches import PendingMeasurement
from support import ROOT

FILE = ROOT / "results/experiments/full-budget.toml"
NAMES = [run.name for run in read_experiment(FILE).planned_runs]
FEW_STEPS = {
    "adaptive": {"steps": 3, "targets": 1, "restarts": 0, "queries": 10, "pgd_steps": 2},
    "confident": {"steps": 2},
    "pgd": {"steps": 2},
    "cw": {"steps": 2, "search_steps": 1},
    "bsa": {"steps": 2, "search_steps": 1},
}


@pytest.fixture
def reduced(mnist_dir, cifar10_dir, monkeypatch):
    """One epoch of 400 images, 4 test images, and a few steps of each attack."""

    def read_few_images(name, _data_dir, reading):
        raw = read_source(name, {"mnist": mnist_dir, "cifar10": cifar10_dir}[name], reading)
        train, test = (np.flatnonzero(raw.sides == side) for side in (Side.TRAIN, Side.TEST))
        rows = np.concatenate([train[:400], test[:4]])
        return replace(raw, examples=raw.examples.take(rows), sides=raw.sides[rows])

    def with_few_steps(subject, request):
        shortened = request.measurement.but(**FEW_STEPS.get(request.measurement.name, {}))
        return PendingMeasurement(subject, replace(request, measurement=shortened))

    monkeypatch.setattr("ecoc_keras.experiments.running.read_source", read_few_images)
    monkeypatch.setattr(f"ecoc_keras.measurement.running.{PendingMeasurement.__name__}", with_few_steps)
    Path("reduced.toml").write_text("epochs = 1\n" + FILE.read_text(encoding="utf-8"), encoding="utf-8")
    return "reduced.toml"


def test_the_file_has_both_tables_with_the_main_model_first():
    assert (
        len(NAMES) == 2 * 2 * 7 + 1
    )  # Two data sets have seven models in two architectures, and MNIST has Madry's too.
    assert NAMES[0] == "mnist-tanhens16-released"
    assert not any({"epochs", "recipe"} & set(run.options) for run in read_experiment(FILE).planned_runs)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES if os.getenv("ECOC_KERAS_TEST_FULL_BUDGET") else ["mnist-softmax-released"])
def test_a_row_is_filled_when_the_command_is_repeated_after_its_time_was_up(reduced, name):
    assert ecoc_keras.experiment(reduced, only=[name], minutes=1e-9, workers=1).unfinished == [name]
    outcome = ecoc_keras.experiment(reduced, only=[name], workers=1)
    assert outcome.failures == {}
    columns = ["random", "noise", *(["pgd", "cw", "bsa"] if tensorflow() else [])]
    wanted = [f"{column} protocol={kind}_n" for column in columns for kind in ("supplement", "released")]
    assert {column: outcome.rows[0].get(column) for column in wanted} == dict.fromkeys(wanted, 4)

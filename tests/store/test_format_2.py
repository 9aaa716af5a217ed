"""Runs of format 2. `tables.json` is what that release printed for them, and `splits.npz` how it split their data."""

import csv
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.store.results import ResultStore
from ecoc_keras.store.runs import open_run
from support import add_images, noise_images, pixels_of

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).with_name("format2")
SPLITS = dict(np.load(FIXTURES / "splits.npz"))


def net():
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(8, "relu")])


ORIGINAL_OPTIONS = {"architecture": net, "epochs": 2, "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def stored(own_folder):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


def assert_has_the_stored_split(run, name):
    data = run.load_data()
    for part in ("train", "validation", "test"):
        split = getattr(data, part)
        np.testing.assert_array_equal(split.images if split else [], SPLITS.get(f"{name}_{part}", []), part)


@pytest.mark.parametrize("name", ["finished", "child", "extended", "labelled", "three", "adopted"])
def test_an_old_run_has_the_same_figures_and_the_same_split(name):
    [then] = csv.DictReader(io.StringIO(json.loads(Path("tables.json").read_text())[name]))
    [now] = csv.DictReader(io.StringIO(ecoc_keras.table(name, "csv")))
    for column, value in then.items():
        if column not in ("notes", "validation_seed") and now[column] != value:
            assert float(now[column]) == pytest.approx(float(value), abs=1e-12), column
    assert ("no record of" in now["notes"]) == (name == "adopted")
    assert_has_the_stored_split(open_run(name), name)


@pytest.mark.parametrize("name", ["finished", "adopted"])
def test_every_stored_result_opens_with_its_figures_and_outcomes(name):
    stored = {path.name: json.loads(path.read_text()) for path in Path(name, "results").glob("*.json")}
    results = ResultStore.of(open_run(name)).all()
    assert {result.path.name for result in results} == set(stored)
    for result in results:
        # These models have no plateau, so a migration raises the revision of the adaptive attack's results.
        raised = {"revision": 4} if result.kind == "adaptive" else {}
        assert (stored[result.path.name] | raised).items() <= result.record.items()
        assert len(result.outcomes["indices"]) == result.examples


def test_an_old_certificate_for_a_users_own_network_is_shown_but_marked_as_outdated():
    # That release could misread a user's layers, and so prove something false.
    [row] = csv.DictReader(io.StringIO(ecoc_keras.table("finished", "csv")))
    assert float(row["certified"]) == 1
    assert "earlier algorithm" in row["notes"]


def test_the_commands_that_made_the_runs_recognise_them(capsys):
    ecoc_keras.train("pictures", "tanh4", out="finished", **ORIGINAL_OPTIONS)
    ecoc_keras.train("listed", "tanh4", labels="labels.csv", out="labelled", **ORIGINAL_OPTIONS)
    ecoc_keras.train("three.npz", "tanh4", out="three", **ORIGINAL_OPTIONS)
    ecoc_keras.extend("child", 8, "extended")
    assert capsys.readouterr().err.count("already trained") == 4


def test_an_unfinished_run_resumes_on_its_own_images_though_the_folder_has_grown(capsys):
    add_images(Path("pictures"), *noise_images(9), "new")
    run = ecoc_keras.train("pictures", "tanh4", out="unfinished", **ORIGINAL_OPTIONS)
    assert "epoch 1/2" not in capsys.readouterr().err
    assert_has_the_stored_split(run, "finished")
    with pytest.raises(EcocError, match="different settings"):
        ecoc_keras.train("pictures", "tanh4", out="finished", **ORIGINAL_OPTIONS)


def test_a_descendant_on_a_grown_folder_is_not_tested_on_what_the_old_run_learnt():
    add_images(Path("pictures"), *noise_images(30), "new")
    test = ecoc_keras.save_run("extended/model.keras", "pictures", "new").load_data().test
    assert {image.tobytes() for image in SPLITS["extended_test"]} <= pixels_of(test)
    assert not pixels_of(test) & {x.tobytes() for part in ("train", "validation") for x in SPLITS[f"extended_{part}"]}

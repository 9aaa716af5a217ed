"""Runs that the first release stored. `tables.json` is what it printed for them."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.report.table import table_rows
from support import bar_images, weights_of

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).with_name("format1")


@pytest.fixture(autouse=True)
def stored(own_folder):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["finished", "extended", "adopted", "odd"])
def test_an_old_run_has_the_same_figures_and_finds_its_data(name):
    [then] = csv.DictReader(io.StringIO(json.loads(Path("tables.json").read_text())[name]))
    [now] = csv.DictReader(io.StringIO(ecoc_keras.table(name, "csv", eps=float(then["eps"]))))
    for column, value in then.items():
        if column != "notes" and now[column] != value:
            assert float(now[column]) == pytest.approx(float(value), abs=1e-12), column
    assert ecoc_keras.attack(name, "noise", sigma=0).accuracy == float(then["benign"])


@pytest.mark.parametrize(("name", "benign"), [("mnist-adversarial", 0.9925), ("mnist-certified", 0.9762)])
def test_results_on_weights_that_are_no_longer_shipped_open_under_another_name(name, benign, cli):
    [file] = Path("runs/shipped", name, "results").glob("*.json")
    [now], [then] = (table_rows(each, eps=0.35) for each in (name, f"{name}-v1"))
    assert then["pgd"]["accuracy"] == json.loads(file.read_text())["accuracy"]
    assert then["benign"]["accuracy"] == benign
    assert now["pgd"] is None
    assert f"`ecoc-keras table {name}-v1` has your results" in now["notes"][-1]
    assert ecoc_keras.attack(f"{name}-v1", "pgd", eps=0.35, steps=20, examples=8).arrays["images"].shape[0] == 8
    assert "only the record of the earlier" in cli("export", f"{name}-v1", status=1).err
    shutil.rmtree("runs")
    assert not any("-v1" in note for note in table_rows(name)[0]["notes"])


def test_an_unfinished_run_resumes(capsys):
    run = ecoc_keras.train("bars.npz", "tanhens4", members=1, recipe="quick", epochs=2, out="unfinished")
    assert "epoch 1/2" not in capsys.readouterr().err
    assert len(run.record["history"][0]["epochs"]) == 2
    # Its second epoch has other random numbers than it would have had, so it ends near the same weights.
    start, finished = (
        ecoc_keras.build_model("tanhens4", (8, 8, 1), 3, members=1).network.get_weights(),
        weights_of("finished"),
    )
    travelled = np.linalg.norm(finished - np.concatenate([each.ravel() for each in start]))
    assert np.linalg.norm(weights_of(run) - finished) < 0.1 * travelled
    images, labels = bar_images(30, 1)
    assert (ecoc_keras.load(run).predict(images) == labels).all()


def test_a_finished_run_is_recognised_and_an_extended_one_extends(capsys):
    ecoc_keras.train("bars.npz", "tanhens4", members=1, recipe="quick", epochs=2, out="finished")
    ecoc_keras.extend("finished", 8, "extended")
    assert capsys.readouterr().err.count("already trained") == 2
    old = weights_of("extended")
    assert (weights_of(ecoc_keras.extend("extended", 12, "longer"))[: len(old)] == old).all()


def test_a_half_done_attack_resumes(monkeypatch):
    [part] = Path("finished/results").glob("pgd-*.partial/0.npz")
    first, sizes, run = np.load(part)["adversarial"], [], BaseAttack.run
    monkeypatch.setattr(BaseAttack, "run", lambda *given: sizes.append(len(given[1].labels)) or run(*given))
    result = ecoc_keras.attack("finished", "pgd", eps=0.2, steps=5)
    assert sizes == [30]
    assert result.examples == 130
    assert (result.arrays["adversarial"][:100] == first).all()

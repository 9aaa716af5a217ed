"""Experiment files: what they ask for, what they refuse, and resuming them."""

import csv
import io
import json
import shutil
import statistics
from pathlib import Path

import keras
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.experiments.experiment_file import read_experiment
from ecoc_keras.training.checkpoints import checkpoint_path, load_checkpoint
from support import weights_of

GRID = """
dataset = "bars.npz"
architecture = "tiny.keras"
epochs = 1

[[train]]
model = "tanh4"
learning-rate = [1e-4, 1e-2]
seed = [0, 1]

[[measure]]
name = "noise"
sigma = [0.5, 2]

[[measure]]
name = "certify"
eps = "8/255"
"""


@pytest.fixture
def write(bars):
    """A function that writes an experiment file. It lies in a subfolder with its data, to test relative paths."""
    Path("study").mkdir()
    shutil.copy(bars, "study")
    keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten()]).save("study/tiny.keras")

    def write(text):
        Path("study/grid.toml").write_text(text, encoding="utf-8")
        return Path("study/grid.toml")

    return write


@pytest.mark.slow
def test_a_grid_gives_tidy_rows_and_their_spread_and_resumes(write, cli):
    printed = cli("experiment", write("\ufeff" + GRID.replace("\n", "\r\n")), "--format", "csv").out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [(row["learning_rate"], row["seed"]) for row in rows] == [(r, s) for r in ("0.0001", "0.01") for s in "01"]
    for row in rows:
        assert float(row["noise sigma=2"]) == ecoc_keras.attack(f"runs/{row['run']}", "noise", sigma=2).accuracy

    before = {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.json")}
    lines = cli("experiment", write(GRID)).out.splitlines()
    assert {path: path.stat().st_mtime_ns for path in Path("runs").rglob("*.json")} == before
    slow = [100 * float(row["benign"]) for row in rows[:2]]
    assert lines[2].split()[:6] == [
        "tanh4",
        "0.0001",
        "2",
        f"{statistics.mean(slow):.2f}",
        "±",
        f"{statistics.stdev(slow):.2f}",
    ]


@pytest.mark.slow
def test_runs_build_on_each_other_and_a_failure_stops_no_other(write, cli):
    text = """
        dataset = "bars.npz"
        epochs = 1
        train = [
          { name = "short", model = "tanh4", architecture = "tiny.keras", learning_rate = 0.03, shrink = true },
          { name = "broken", model = "tanh1" },
          { name = "long", extend = "short", bits = 8, measure = [{ name = "transfer", source = "short", eps = 0.9 }] },
          { name = "further", model = "tanh4", start_from = "short", measure = [{ name = "adaptive", eps = 0.9 }] },
        ]
    """
    printed = cli("experiment", write(text), "--json", status=1)
    document = json.loads(printed.out)
    short, long, further = document["runs"]
    assert list(document["failures"]) == ["broken"]
    assert "These failed" in printed.err
    assert short["benign"] == 1
    assert long["bits"] == 8
    assert further["parent"] == "short"
    assert further["robust eps=0.9"] == 0
    assert long["transfer source=short eps=0.9"] < 0.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed =", "seeds =", "Did you mean seed"),
        ('"tanh4"', '"tnah4"', "Unknown model"),
        ("[1e-4, 1e-2]", '"fast"', "learning_rate must be a number"),
        ("[0, 1]", "[]", "empty list"),
        ("[0, 1]", "[0, 0]", "Several runs would be called"),
        ("sigma", "sgima", "no setting 'sgima'"),
        ('"noise"', '"nose"', "Did you mean noise"),
        ('"8/255"', "8/255", "not valid TOML.*line 17"),
        ('dataset = "bars.npz"', "", "needs a dataset"),
        ("epochs = 1", 'name = "../x{seed}"', "can't be a folder's name"),
        ("epochs = 1", 'recipe = "nonsense"', "Unknown recipe"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_runs(write, old, new, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.experiment(write(GRID.replace(old, new)))
    assert not Path("runs").exists()


@given(*[st.lists(st.integers(1, 9), min_size=1, max_size=3, unique=True)] * 2)
def test_adding_to_a_list_renames_no_run(seeds, epochs):
    def names(seeds, epochs):
        Path("grid.toml").write_text(f'dataset = "mnist"\nmodel = "tanh"\nseed = {seeds}\nepochs = {epochs}')
        return {run.name for run in read_experiment(Path("grid.toml")).planned_runs}

    assert len(names(seeds, epochs)) == len(seeds) * len(epochs)
    assert names(seeds[0], epochs[0]) <= names(seeds, epochs)


@pytest.mark.slow
def test_an_experiment_that_keeps_running_out_of_time_ends_like_an_uninterrupted_one(write, cli, monkeypatch):
    monkeypatch.setattr("ecoc_keras.training.members._FIRST_TASK_PIXELS", 20 * 16 * 64)
    file = write('dataset = "bars.npz"\nmodel = "tanh4"\narchitecture = "tiny.keras"\nepochs = 1\nmeasure = ["noise"]')
    stopped = cli("experiment", file, "--minutes", 1e-9, "--json", status=75)
    [name] = json.loads(stopped.out)["unfinished"]
    assert 0 < load_checkpoint(checkpoint_path(Path("runs", name), 0)).step < 50
    slices = [ecoc_keras.experiment(file, minutes=1e-9) for _ in range(5)]
    whole = ecoc_keras.experiment(file, out="whole")
    assert slices[0].unfinished
    assert not slices[-1].unfinished
    assert slices[-1].rows == whole.rows
    assert (weights_of(slices[-1].runs[0]) == weights_of(whole.runs[0])).all()
    assert slices[-1].runs[0].facts.history[0].epochs[0].loss == whole.runs[0].facts.history[0].epochs[0].loss


@pytest.mark.slow
def test_measurements_that_differ_only_in_seed_or_sample_each_get_a_column(write):
    text = GRID.split("learning-rate")[0] + '[[measure]]\nname = "noise"\nexamples = 10\nseed = [0, 1, 2]'
    outcome = ecoc_keras.experiment(write(text))
    for seed in range(3):
        expected = ecoc_keras.attack(outcome.runs[0], "noise", examples=10, seed=seed).accuracy
        assert outcome.rows[0][f"noise seed={seed}"] == expected

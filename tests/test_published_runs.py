"""The runs behind the published results are exactly those that the experiment files ask for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
import publish
from ecoc_keras.data.named.catalog import is_paper_dataset
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.evaluation.run_results import is_outdated
from ecoc_keras.experiments.experiment_file import read_experiment
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.models.catalog import find_model, member_widths
from ecoc_keras.store.model_file import shrink
from ecoc_keras.store.results import ResultStore
from ecoc_keras.store.runs import open_run
from ecoc_keras.training.config import TrainingConfig, resolve_config
from kept import kept_runs
from support import ROOT

FILES = set(ROOT.glob("results/experiments/*.toml")) - {ROOT / "results/experiments/full-budget.toml"}
PLANNED_RUNS = {run.name: run for path in FILES for run in read_experiment(path).planned_runs}


@pytest.mark.slow
def test_shrinking_rounds_the_kernels_once_and_nothing_else(run):
    before, size = ecoc_keras.load(run).network.get_weights(), (run / "model.keras").stat().st_size
    shrink(open_run(run))
    shrunk = (run / "model.keras").read_bytes()
    shrink(open_run(run))
    assert (run / "model.keras").read_bytes() == shrunk
    assert len(shrunk) < size / 2
    for old, new in zip(before, ecoc_keras.load(run).network.get_weights(), strict=True):
        np.testing.assert_array_equal(
            new, old.astype(np.float16).astype(np.float32) if old.ndim > 1 else old, strict=True
        )


@pytest.mark.slow
def test_a_published_run_keeps_only_the_images_that_the_figures_show(run):
    pgd = ecoc_keras.attack(run, "pgd", steps=3)
    ecoc_keras.share(run, "kept")
    publish.keep_shown_images(open_run(run), Path("kept"))
    assert [path.name for path in Path("kept").rglob("*.*.npz")] == [pgd.shown_path.name]


@pytest.mark.slow
@pytest.mark.parametrize("script", ["results/scripts/publish.py", "benchmarks/effort.py"])
def test_a_script_given_no_run_says_so_in_one_line(script):
    Path("empty").mkdir()
    done = subprocess.run([sys.executable, ROOT / script, "empty"], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "empty is not a run" in line


@pytest.mark.parametrize("name", kept_runs())
def test_an_experiment_file_asks_for_exactly_this_run_and_these_results(name):
    run, planned = open_run(kept_runs()[name]), PLANNED_RUNS[name]
    options, data = planned.options, run.facts.data
    model = find_model(options["model"])
    architecture = ecoc_keras.Architecture.of(options.get("architecture", model.architecture))
    code = model.code(10)
    config = resolve_config(
        options,
        ecoc_keras.Recipe.of(options.get("recipe", architecture.recipe)),
        find_profile(options.get("profile", run.profile.name)),
        model=model,
        code=code,
        member_bits=member_widths(code, options.get("members"), ensemble=model.ensemble),
        architecture=architecture,
        class_counts=np.array([data.train_examples]),
        image_shape=data.image_shape,
        is_papers_data=is_paper_dataset(data.source),
    )
    assert config.stored_settings() == TrainingConfig.of(run).stored_settings()
    assert config.code == run.code
    assert config.seed == run.facts.seed
    assert options["dataset"] == data.name
    assert options.get("shrink") == run.facts.shrunk

    subject, stored = as_subject(run), ResultStore.of(run).all()
    requests = [each.request() for each in planned.measurements if each.name != "ood"]
    suited = [(each.measurement.suited(subject), each) for each in requests]
    found = [subject.store.find(made.key(made.selection(subject, each.examples, each.seed))) for made, each in suited]
    current = [r for r in stored if not is_outdated(r)]
    assert sorted(r.path for r in found) == sorted(r.path for r in current if r.kind not in ("benign", "ood"))
    assert all(each.record["versions"]["hardware"] for each in (run, *stored))
    # An outdated attack is kept only for the mistakes that it found, and tables must show a newer one in its place.
    for outdated in filter(is_outdated, stored):
        assert outdated.facts.evidence == "mistakes"
        assert any((r.kind, r.settings.get("eps")) == (outdated.kind, outdated.settings.get("eps")) for r in current)

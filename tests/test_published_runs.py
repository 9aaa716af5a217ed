import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
import publish
from ecoc_keras.data.named.catalog import is_the_papers
from ecoc_keras.data.profiles import find_profile
from ecoc_keras.evaluation.run_results import is_outdated
from ecoc_keras.experiments.grid import read_grid
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.models.catalog import find_model, member_widths
from ecoc_keras.store.model_file import shrink
from ecoc_keras.store.results import Store
from ecoc_keras.store.runs import open_run
from ecoc_keras.training.plan import Plan, make_plan
from kept import kept_runs
from support import ROOT

FILES = set(ROOT.glob("results/experiments/*.toml")) - {ROOT / "results/experiments/full-budget.toml"}
ENTRIES = {entry.name: entry for path in FILES for entry in read_grid(path).entries}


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


def test_a_published_run_keeps_only_the_images_that_the_figures_show(run):
    pgd = ecoc_keras.attack(run, "pgd", steps=3)
    ecoc_keras.share(run, "kept")
    publish.keep_shown_images(open_run(run), Path("kept"))
    assert [path.name for path in Path("kept").rglob("*.*.npz")] == [pgd.shown_path.name]


@pytest.mark.parametrize("script", ["results/scripts/publish.py", "benchmarks/cw.py"])
def test_a_script_given_no_run_says_so_in_one_line(script):
    Path("empty").mkdir()
    done = subprocess.run([sys.executable, ROOT / script, "empty"], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, "empty is not a run" in line) == (1, True)


@pytest.mark.parametrize("name", kept_runs())
def test_an_experiment_file_asks_for_exactly_this_run_and_these_results(name):
    run, entry = open_run(kept_runs()[name]), ENTRIES[name]
    options, data = entry.options, run.facts.data
    spec, profile = find_model(options["model"]), find_profile(options.get("profile", run.profile.name))
    network = ecoc_keras.Architecture.of(options.get("architecture", spec.architecture))
    recipe = ecoc_keras.Recipe.of(options.get("recipe", network.recipe))
    code = network.papers_code(spec.code(10)) if recipe.is_the_papers else spec.code(10)
    network = network.suited(profile, ensemble=spec.ensemble)
    plan = make_plan(
        recipe.suited(profile),
        profile,
        options,
        model=spec.name(code),
        architecture=network.widened(options["width"]) if "width" in options else network,
        member_bits=member_widths(code, options.get("members"), ensemble=spec.ensemble),
        code=code,
        counts=np.array([data.train_examples]),
        papers_data=is_the_papers(data.source),
        image_shape=data.image_shape,
    )
    assert (plan, code, options["dataset"]) == (Plan.of(run), run.code, data.name)
    assert (options.get("seed", 0), options.get("shrink")) == (run.facts.seed, run.facts.shrunk)

    subject, stored = as_subject(run), Store.of(run).all()
    requests = [step.request() for step in entry.steps if step.name != "ood"]
    suited = [(each.measurement.suited(subject), each) for each in requests]
    found = [subject.store.find(made.key(made.selection(subject, each.examples, each.seed))) for made, each in suited]
    assert sorted(r.path for r in found) == sorted(r.path for r in stored if r.kind not in ("benign", "ood"))
    assert all(each.record["versions"]["hardware"] for each in (run, *stored))
    assert not any(map(is_outdated, stored))

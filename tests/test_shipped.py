"""The models inside the package open, and give the figures that are recorded for them."""

import csv
import io
import os
import shutil
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from claims import SHORT_BUDGET
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.report.figures.examples import CONFIDENCE_RANGES, pick_examples
from ecoc_keras.report.table import table_rows
from ecoc_keras.store.results import ResultStore
from ecoc_keras.store.runs import SHIPPED, open_run
from kept import kept_runs, stored
from support import ROOT, python

load_once = cache(ecoc_keras.load)


@pytest.mark.slow
@pytest.mark.parametrize("folder", kept_runs().values(), ids=list(kept_runs()))
def test_each_published_run_opens_with_its_model_and_results(folder):
    run = open_run(folder)
    assert load_once(folder).network.count_params() == run.record["parameters"]
    assert table_rows(folder)[0]["benign"]["examples"] == 10_000


@cache
def images_of(dataset, folder):
    return ecoc_keras.load_dataset(dataset, data_dir=folder).test


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in kept_runs() if name.startswith(("mnist", "cifar10"))])
def test_benign_outcomes_are_as_recorded(name, request):
    run = open_run(kept_runs()[name])
    dataset = run.facts.data.name
    test = images_of(dataset, request.getfixturevalue(f"{dataset}_dir"))
    count = 100
    correct = load_once(kept_runs()[name]).predict(test.images[:count]) == test.labels[:count]
    recorded = stored(name).chosen["benign"]
    assert (correct != recorded.outcomes["correct"][:count]).sum() <= 1
    assert recorded.accuracy == recorded.outcomes["correct"].mean()


@pytest.mark.slow
def test_without_runs_table_and_figures_show_the_shipped_ones_with_no_data_and_no_tensorflow():
    script = """
import contextlib, sys
from ecoc_keras.cli import main
sys.stderr = sys.stdout
for sys.argv[1:] in (["table"], ["figures"]):
    with contextlib.suppress(SystemExit):
        main()
assert "tensorflow" not in sys.modules
"""
    printed = python(script)
    assert "these are the shipped models" in printed
    assert "the figures of the shipped mnist-tanhens16-released." in printed
    models = ("Softmax", "Logistic", "Tanh16", "LogisticEns10", "TanhEns16", "TanhEns32", "TanhEns64", "Madry")
    places = [printed.index(f"\n{model}, ") for model in models]
    assert places == sorted(places)
    assert [path.name[-6:] for path in sorted(Path("figures").glob("*-s?.png"))] == ["s3.png", "s4.png"]
    assert os.listdir() == ["figures"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist-tanhens16", "mnist-tanhens16-released", "cifar10-tanhens16-short"])
def test_the_shipped_figures_show_what_the_shipped_model_says(name):
    [pgd] = (result for result in ResultStore.of(open_run(name)).all() if result.has_pictures)
    rows = [row for grid in CONFIDENCE_RANGES.values() for row in pick_examples(pgd, grid).values()]
    assert sorted(rows) == sorted(pgd.pictures)
    probabilities = np.asarray(ecoc_keras.load(name).model(np.stack([pgd.pictures[r] for r in rows])))
    np.testing.assert_allclose(probabilities.max(axis=1), pgd.outcomes["confidence"][rows], atol=1e-3)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), pgd.outcomes["predicted"][rows])


@pytest.mark.slow
def test_published_figures_stand_only_beside_the_same_model_data_and_budget(cli, run):
    def published(*arguments):
        rows = csv.DictReader(io.StringIO(cli("table", *arguments, "--published", "--format", "csv").out))
        return [row["pgd_published"] for row in rows]

    assert published("mnist-tanhens16-quick", "mnist-madry-adversarial", "mnist-adversarial") == ["0.933", "0.925", ""]
    assert published("mnist-tanhens16-quick", "--eps", 0.2) == published(run, "--eps", 0.3) == [""]
    lines = [line.split() for line in cli("table", "mnist-softmax-quick", "--published").out.splitlines()]
    assert ["Softmax", "published", "99.22", "4.3", "45.0", "0.0", "39.5", "35.0"] in lines
    printed = cli("table", "mnist-tanhens16", "mnist-softmax-quick", "mnist-tanhens16-quick", "--published").out
    firsts = [words[0] for words in map(str.split, printed.splitlines()) if words[1:2] in (["published"], ["measured"])]
    assert firsts == ["TanhEns16", "mnist-tanhens16", "mnist-tanhens16-quick", "Softmax", "mnist-softmax-quick"]


def test_the_main_model_has_the_papers_training_and_protocol():
    run, [row] = open_run("mnist-tanhens16"), table_rows("mnist-tanhens16")
    assert [len(member["epochs"]) for member in run.record["history"]] == [150] * 4
    assert row["recipe"] == "paper"
    assert row["notes"] == []
    assert row["benign"]["accuracy"] >= 0.993
    assert [row[name]["examples"] for name in ("pgd", "cw", "bsa", "random", "noise")] == [2000, 100, 100, 2000, 2000]


@pytest.mark.parametrize("name", SHORT_BUDGET.values())
def test_each_of_the_papers_models_has_its_whole_recipe_and_every_column(name):
    run, [row] = open_run(name), table_rows(name)
    assert len(run.record["history"][0]["epochs"]) == ecoc_keras.Recipe.of(row["recipe"]).default_epochs(
        run.profile, 600
    )
    sizes = {"robust": 500, "pgd": 500, "cw": 100, "bsa": 100, "random": 2000, "noise": 2000}
    assert {column: row[column]["examples"] for column in sizes} == sizes
    assert row["notes"] == []


@pytest.mark.slow
def test_the_certified_figure_is_as_recorded(mnist_dir):
    test = ecoc_keras.load_dataset("mnist", data_dir=mnist_dir).test
    recorded = stored("mnist-certified").chosen["certify"].outcomes
    rows = np.concatenate(
        [np.flatnonzero(recorded["verdict"] == verdict)[:5] for verdict in ("linear", "branch", "broken")]
    )
    hard, model = test.take(recorded["indices"][rows]), ecoc_keras.load("mnist-certified")
    assert ecoc_keras.certify(model, hard.images, hard.labels, eps=0.3).record["proved"] in (9, 10)
    some, by_intervals = test.take(recorded["indices"][:1000]), recorded["verdict"] == "interval"
    measured = ecoc_keras.certify(model, some.images, some.labels, eps=0.3, method="interval").accuracy
    assert measured == pytest.approx(by_intervals[:1000].mean(), abs=1.1e-3)
    assert by_intervals.mean() >= 0.91
    assert table_rows("mnist-certified")[0]["benign"]["accuracy"] >= 0.98


@pytest.mark.slow
def test_no_proof_of_the_certified_model_is_broken():
    test, classifier = ecoc_keras.load_dataset("mnist-sample").test, ecoc_keras.load("mnist-certified")
    sample = test.take(sample_indices(len(test), 40, 0))
    settings = {"eps": 0.3, "method": "branch", "subproblems": 200}
    proved = ecoc_keras.certify(classifier, sample.images, sample.labels, **settings).outcomes["correct"]
    # With any less effort, the attack would skip the examples that are proved.
    options = {
        "eps": 0.3,
        "steps": 10,
        "targets": 3,
        "restarts": 1,
        "queries": 50,
        "pgd_steps": 0,
        "effort": "thorough",
    }
    survived = ecoc_keras.attack(classifier, "adaptive", sample.images, sample.labels, **options).outcomes["correct"]
    assert proved.sum() > 30
    assert survived.sum() < 40
    assert not (proved & ~survived).any()


@pytest.mark.slow
def test_work_on_a_shipped_model_stays_in_the_users_folder(mnist_dir):
    before = sorted(SHIPPED.rglob("*"))
    result = ecoc_keras.attack("mnist-adversarial", "noise", examples=5, data_dir=mnist_dir)
    assert result.path.parent == Path("runs/shipped/mnist-adversarial/results")
    assert sorted(SHIPPED.rglob("*")) == before


@pytest.mark.slow
def test_attack_says_when_it_computes_a_shipped_figure_again(mnist_dir, capsys):
    recorded = table_rows("mnist-adversarial")[0]["noise"]["accuracy"]
    assert ecoc_keras.attack("mnist-adversarial", "noise", data_dir=mnist_dir).accuracy == pytest.approx(
        recorded, abs=2e-3
    )
    assert f"The shipped noise result ({recorded:.2%} of 2,000) has no images" in capsys.readouterr().err


@pytest.mark.slow
def test_the_built_wheel_works_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT / "ecoc_keras", "source/ecoc_keras")
    for name in ("pyproject.toml", "setup.cfg", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    python("import os; from setuptools import build_meta; os.chdir('source'); build_meta.build_wheel('../dist')")
    [wheel] = Path("dist").glob("*.whl")
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    wanted = {p.relative_to(ROOT) for p in (ROOT / "ecoc_keras").rglob("*.*") if p.is_file() and p.suffix != ".pyc"}
    assert [path for path in wanted if not Path("site", path).exists()] == []
    script = (
        "import ecoc_keras; test = ecoc_keras.load_dataset('mnist-sample').test;"
        "print(ecoc_keras.__file__, (ecoc_keras.load('mnist-adversarial').predict(test.images) == test.labels).mean())"
    )
    location, accuracy = python(script, PYTHONPATH=os.fspath(tmp_path / "site")).split()
    assert Path(location).is_relative_to(tmp_path / "site")
    assert np.float64(accuracy) > 0.98

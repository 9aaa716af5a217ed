"""Which figures `figures` writes, and what it measures for them."""

import os
from pathlib import Path

import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.figures.catalog import FIGURES
from ecoc_keras.report.figures.curves import training_curves
from ecoc_keras.report.figures.plot_data import PGD, WORST_CASE, PlotData
from support import needs_tensorflow

WITHOUT_ATTACKS = {"confusion", "training", "reliability", "bit-errors"}


def drawn():
    return {path.stem for path in Path("figures").glob("*.png")}


def measured(run):
    return {result.kind for result in as_subject(run).store.all()}


def test_an_unknown_name_is_refused_with_the_list_of_names():
    with pytest.raises(EcocError, match="Did you mean confusion") as refusal:
        ecoc_keras.figures("mnist-tanhens16", only=["training", "confuson"])
    assert ", ".join(FIGURES) in str(refusal.value)
    assert os.listdir() == []


def test_the_docstring_names_every_figure():
    assert [name for name in FIGURES if f"`{name}`" not in ecoc_keras.figures.__doc__] == []


def test_a_chosen_figure_with_nothing_to_show_says_what_it_needs(capsys):
    assert ecoc_keras.figures("mnist-tanhens16", only=["accuracy-against-epoch"]) == []
    assert "trained with --snapshots" in capsys.readouterr().err


@pytest.mark.slow
def test_a_chosen_figure_of_several_runs_comes_with_its_overlay():
    ecoc_keras.figures(["mnist-tanhens16", "mnist-adversarial"], only=["reliability"])
    assert drawn() == {"reliability", "overlay-reliability"}


@pytest.mark.slow
def test_the_confusion_matrix_alone_needs_no_attack(run, capsys):
    paths = ecoc_keras.figures(run, only=["confusion"])
    assert [path.name for path in paths] == ["confusion.png", "confusion.pdf"]
    assert measured(run) == {"benign"}
    assert "attack" not in capsys.readouterr().err


@pytest.mark.slow
@needs_tensorflow
def test_s3_alone_needs_only_pgd_and_only_once(run, capsys):
    ecoc_keras.figures(run, only=["s3"], examples=2)
    assert drawn() == {"bars-s3"}
    assert measured(run) - {"benign"} == {"pgd"}
    assert "running PGD, with 2 test images" in capsys.readouterr().err

    ecoc_keras.figures(run, only=["s4"], examples=2)
    assert "running PGD" not in capsys.readouterr().err


@pytest.mark.slow
def test_the_quick_figures_and_a_notice_come_before_the_first_attack(run, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(BaseAttack, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ecoc_keras.figures(run, workers=1)
    assert drawn() == WITHOUT_ATTACKS
    notice = capsys.readouterr().err
    assert "running PGD, with 30 test images" in notice
    assert "--only confusion" in notice


@pytest.mark.slow
@needs_tensorflow
def test_by_default_every_figure_is_drawn_and_its_curves_are_measured(bars, capsys):
    run = ecoc_keras.train(bars, "tanh", architecture="shallow", epochs=2, eps=0.6, validation=0.2, snapshots=1)
    paths = ecoc_keras.figures(examples=3)
    stems = WITHOUT_ATTACKS | {f"{run.name}-s3", f"{run.name}-s4", "top-probability"}
    stems |= {"accuracy-against-eps", "accuracy-against-epoch"}
    assert {path.name for path in paths} == {f"{stem}.{form}" for stem in stems for form in ("png", "pdf")}
    assert "pass --no-sweep" in capsys.readouterr().err

    data = PlotData("bars", as_subject(run))
    lines = data.by_eps("linf")
    assert [eps for eps, _ in lines[PGD]] == [0, 0.2, 0.4, 0.6, 0.8]
    assert {summary["examples"] for _, summary in lines[WORST_CASE]} == {3}
    worst = [summary["accuracy"] for _, summary in lines[WORST_CASE]]
    assert worst[0] == 1
    assert worst[-1] == 0

    early = ecoc_keras.attack(run.path / "snapshots/epoch-1", "pgd", examples=3)
    assert data.by_epoch[PGD] == [(1, early.record), (2, data.chosen["pgd"].record)]

    loss, validation = training_curves([data]).axes
    assert list(loss.lines[0].get_ydata()) == [epoch["loss"] for epoch in run.record["history"][0]["epochs"]]
    assert list(validation.lines[0].get_ydata()) == [100 * each for each in run.record["validation_accuracy"]]

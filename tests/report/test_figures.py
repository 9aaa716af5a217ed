from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ecoc_keras
from ecoc_keras.measurement.statistics import error_correlation
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report import bit_errors, canvas, grids, overlays, plots
from ecoc_keras.report.plot_data import PlotData

NAMES = [r"$\broken{$", "=a_b%", "c", "d"]


def pgd_result(channels):
    outcomes = {
        "labels": np.array([0, 0, 1, 2, 3]),
        "predicted": np.array([0, 1, 2, 0, 0]),
        "correct": np.array([True, False, False, False, False]),
        "confidence": np.array([0.99, 0.95, 0.91, 0.2, 0.5]),
    }
    pictures = dict(enumerate(np.random.default_rng(0).random((5, 8, 8, channels))))
    return SimpleNamespace(
        outcomes=outcomes, pictures=pictures, settings={"seed": 0, "eps": 0.3, "steps": 5}, examples=5
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_s3_shows_the_confident_mistakes_and_names_the_classes_without(channels):
    pgd = pgd_result(channels)
    with canvas.style():
        figure = grids.draw_grid("run", pgd, grids.GRIDS["s3"], NAMES)
        png, pdf = canvas.save(figure, Path(), "s3")
    assert [axes.get_xlabel() for axes in figure.axes] == [
        f"(a) True: {NAMES[0]}\nPredicted: =a_b%\np = 0.950",
        "(b) True: =a_b%\nPredicted: c\np = 0.910",
    ]
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), pgd.pictures[1].squeeze())
    assert "None was found for classes c, d." in " ".join(figure.get_supxlabel().split())
    assert (Image.open(png).width, pdf.read_bytes()[:4]) == (1400, b"%PDF")


def test_s4_takes_the_unsure_mistakes():
    assert grids.pick_examples(pgd_result(1), grids.GRIDS["s4"]) == {2: 3}


def test_error_correlation_within_and_between_members():
    first, second = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0], bool)
    errors = np.stack([first, first, second, second, first & False], axis=1)
    means = bit_errors.mean_correlations(error_correlation(errors), [2, 3])
    assert means == pytest.approx({"within a network": 1, "between networks": 0})


def test_figures_measure_what_a_real_curve_needs(bars):
    run = ecoc_keras.train(bars, "tanh", recipe="quick", epochs=2, eps=0.6, validation=0.2, snapshots=1)
    paths = ecoc_keras.figures(examples=3)
    stems = {
        f"{run.name}-s3",
        f"{run.name}-s4",
        "accuracy-against-eps",
        "accuracy-against-epoch",
        "top-probability",
        "reliability",
        "bit-errors",
        "confusion",
        "training",
    }
    assert {path.name for path in paths} == {f"{stem}.{form}" for stem in stems for form in ("png", "pdf")}
    stored = PlotData("bars", as_subject(run))
    for points in stored.curves("linf").values():
        assert [eps for eps, _ in points] == [0, 0.2, 0.4, 0.6, 0.8]
    worst = [figure["accuracy"] for _, figure in stored.curves("linf")["Worst case"]]
    assert (worst[0], worst[-1]) == (1, 0)
    early = ecoc_keras.attack(run.path / "snapshots/epoch-1", "pgd", examples=3)
    assert stored.by_epoch["The paper's PGD"] == [(1, early.record), (2, stored.chosen["pgd"].record)]
    loss, validation = plots.training_curves([stored]).axes
    assert list(loss.lines[0].get_ydata()) == [epoch["loss"] for epoch in run.record["history"][0]["epochs"]]
    assert list(validation.lines[0].get_ydata()) == [100 * each for each in run.record["validation_accuracy"]]


def test_an_overlay_has_a_line_and_a_name_for_each_run():
    runs = [
        PlotData(title, as_subject(name)) for title, name in (("_$a", "mnist-tanhens16"), ("b", "mnist-adversarial"))
    ]
    with canvas.style():
        figure = overlays.accuracy_against_eps(runs)
        with_caption, without = (Image.open(canvas.save(figure, Path(), f"{c}", caption=c)[0]) for c in (True, False))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_$a", "b"]
    at_budget = [container.lines[0].get_ydata()[3] for container in figure.axes[0].containers]
    assert at_budget == pytest.approx([1.55, 94.46])
    assert (figure.get_supxlabel(), with_caption.size == without.size) == ("", False)
    assert overlays.accuracy_against_eps(runs[:1]) is None

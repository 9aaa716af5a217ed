"""What the figures show of given results."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ecoc_keras.drawing import figure_style
from ecoc_keras.measurement.statistics import error_correlation
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.figures import curves
from ecoc_keras.report.figures.examples import CONFIDENCE_RANGES, adversarial_examples, pick_examples
from ecoc_keras.report.figures.mistakes import mean_correlations
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.figures.style import save

# Matplotlib must not take these for formulas.
NAMES = [r"$\broken{$", "=a_b%", "c", "d"]


def pgd_result(channels):
    """Return a made-up result with confident mistakes on classes 0 and 1, and an unsure one on class 2."""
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
    with figure_style():
        figure = adversarial_examples("run", pgd, CONFIDENCE_RANGES["s3"], NAMES)
        png, pdf = save(figure, Path(), "s3")
    assert [axes.get_xlabel() for axes in figure.axes] == [
        f"(a) True: {NAMES[0]}\nPredicted: =a_b%\np = 0.950",
        "(b) True: =a_b%\nPredicted: c\np = 0.910",
    ]
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), pgd.pictures[1].squeeze())
    assert "None was found for classes c, d." in " ".join(figure.get_supxlabel().split())
    assert Image.open(png).width == 1400
    assert pdf.read_bytes().startswith(b"%PDF")


def test_s4_takes_the_unsure_mistakes():
    assert pick_examples(pgd_result(1), CONFIDENCE_RANGES["s4"]) == {2: 3}


def test_error_correlation_within_and_between_members():
    first, second = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0], bool)
    errors = np.stack([first, first, second, second, first & False], axis=1)
    means = mean_correlations(error_correlation(errors), [2, 3])
    assert means == pytest.approx({"within a network": 1, "between networks": 0})


@pytest.mark.slow
def test_an_overlay_has_a_line_and_a_name_for_each_run():
    runs = [
        PlotData(title, as_subject(name)) for title, name in (("_$a", "mnist-tanhens16"), ("b", "mnist-adversarial"))
    ]
    with figure_style():
        figure = curves.accuracy_against_eps_overlay(runs)
        with_caption, without = (Image.open(save(figure, Path(), f"{c}", caption=c)[0]) for c in (True, False))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_$a", "b"]
    at_budget = [container.lines[0].get_ydata()[3] for container in figure.axes[0].containers]
    assert at_budget == pytest.approx([1.55, 94.46])
    assert figure.get_supxlabel() == ""
    assert with_caption.size != without.size
    assert curves.accuracy_against_eps_overlay(runs[:1]) is None

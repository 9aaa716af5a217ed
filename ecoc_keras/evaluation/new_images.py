"""`evaluate RUN FOLDER`: how a run does on new labelled images, and which of them it gets wrong."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files
from ecoc_keras.calibration.held_out import unused_images
from ecoc_keras.data.csv_files import as_csv
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.seen_images import FITTED
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.statistics import probability_quality, share
from ecoc_keras.models.abstention import Abstention, Rate, WantedAccuracy
from ecoc_keras.progress import Progress
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store.ancestry import seen_by_run
from ecoc_keras.store.loading import load
from ecoc_keras.store.new_images import read_new_images
from ecoc_keras.store.runs import Run, RunLike, open_run

_DEFAULT_RATE = 0.05
_SHEET_COLUMNS, _MOST_ON_THE_SHEET = 6, 48
_UNKNOWN_HISTORY = (
    "We have no record of some of the images that the model has learnt from. "
    "If they are among these, the figures are too high."
)
_LIST, _SHEET, _SUMMARY = "mistakes.csv", "mistakes.png", "evaluation.json"
_COLUMNS = ("file", "label", "predicted", "probability", "declined")


@check_arguments
def evaluate_new_images(
    run: RunLike,
    dataset: PathLike,
    labels: PathLike | None = None,
    *,
    abstain: Rate | None = None,
    accuracy: WantedAccuracy | None = None,
    groups: str | None = None,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Summary:
    """Classify the images, write the list and the picture of the mistakes, and return the figures.

    `evaluate` describes the arguments and the result.
    """
    opened = open_run(run)
    new = read_new_images(opened, dataset, labels, groups, data_dir)
    folder = Path(out).expanduser() if out else _default_folder(opened, new.name, new.source)
    if any((folder / name).exists() for name in (_LIST, _SHEET, _SUMMARY)) and _evaluated_source(folder) is None:
        raise EcocError(f"{folder} has a {_LIST}, {_SHEET} or {_SUMMARY} of your own. Choose another --out.")
    classifier = load(opened)
    if abstain is None and accuracy is None and classifier.familiarity is not None:
        abstain = _DEFAULT_RATE
    abstention = Abstention.of(classifier, abstain, accuracy, opened.command("calibrate"))

    # An array has no file names, so its images are named by their places in it.
    names = new.examples.file_names
    given = replace(new.examples, file_names=np.arange(len(new.examples)).astype(str) if names is None else names)
    seen = seen_by_run(opened, data_dir)
    classes = opened.facts.data_class_names
    examples = unused_images(given, classes, seen, barred=FITTED, groups=new.groups, source=new.source, purpose="test")
    examples = examples.with_channels(classifier.image_shape[2])
    with Progress("Classifying", len(examples)) as progress:
        decisions, declined = (abstention or Abstention()).decide(classifier, examples.images, progress)
    if not np.isfinite(decisions.probabilities).all():
        raise EcocError("The model outputs NaN on these images, so it can't be evaluated. Check its weights.")

    correct = decisions.correct(examples.labels)
    wrong = np.flatnonzero(~correct)[np.argsort(-decisions.confidence[~correct], kind="stable")]
    columns = (
        np.asarray(examples.file_names),
        np.take(opened.class_names, examples.labels),
        np.take(opened.class_names, decisions.judged(examples.labels)),
        decisions.confidence.astype(float).round(6),
        declined,
    )
    rows = list(zip(*(column[wrong].tolist() for column in columns), strict=True))
    mistakes = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
    summary = {
        "run": opened.name,
        "weights": opened.weights_hash,
        "dataset": new.name,
        "evaluated_source": new.source,
        "notes": [] if seen.is_complete else [_UNKNOWN_HISTORY],
        **share(correct, examples.groups),
        **probability_quality(decisions.probabilities, examples.labels, correct),
        "left_out": len(given) - len(examples),
        "abstention": abstention and _abstention_figures(abstention, accuracy, correct, declined, examples),
        "mistakes": mistakes,
    }
    files.write_json(folder / _SUMMARY, summary)
    with files.replacing(folder / _LIST) as temporary:
        temporary.write_text(f"{as_csv([_COLUMNS, *rows])}\n", encoding="utf-8")
    _draw_contact_sheet(examples.take(wrong[:_MOST_ON_THE_SHEET]).images[:], mistakes, folder / _SHEET)
    return summary | {"list": str(folder / _LIST), "contact_sheet": str(folder / _SHEET)}


def _evaluated_source(folder: Path) -> str | None:
    """Return the source of the images whose evaluation is in this folder, or None if it holds none of ours."""
    with suppress(*files.UNREADABLE, EcocError, TypeError, KeyError):
        return json.loads(files.read_text(folder / _SUMMARY))["evaluated_source"]
    return None


def _default_folder(run: Run, name: str, source: str) -> Path:
    """Return a folder of the run that is named after the images, with a number if other images have that name too."""
    folders = (run.workspace / "evaluations" / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if _evaluated_source(folder) in (None, source))


def _abstention_figures(
    abstention: Abstention, accuracy: float | None, correct: np.ndarray, declined: np.ndarray, examples: Split
) -> Summary:
    """Return the settings of the abstention, the share of the images that are `answered`, and the figure on those."""
    groups = None if examples.groups is None else examples.groups[~declined]
    return {
        "abstain": abstention.rate,
        "wanted_accuracy": accuracy,
        "answered": float(np.mean(~declined)),
        "answers": None if declined.all() else share(correct[~declined], groups),
    }


def _draw_contact_sheet(images: np.ndarray, mistakes: list[dict[str, Any]], path: Path) -> None:
    """Draw the first mistakes, whose images these are, each above its file's name, its label and the prediction."""
    from matplotlib.figure import Figure

    from ecoc_keras.drawing import figure_style, wrapped

    rows = math.ceil(len(images) / _SHEET_COLUMNS)
    with figure_style(), files.replacing(path) as temporary:
        figure = Figure((10, 2.05 * rows + 0.5))
        title = f"{len(images)} of {len(mistakes):,} mistakes, the most confident first. Their labels may be wrong."
        figure.suptitle(title if mistakes else "The model made no mistakes.", y=1 - 0.1 / figure.get_figheight())
        cell_height = 2.05 / figure.get_figheight()
        for index, (image, mistake) in enumerate(zip(images, mistakes, strict=False)):
            row, column = divmod(index, _SHEET_COLUMNS)
            place = ((column + 0.04) / _SHEET_COLUMNS, (rows - row - 0.72) * cell_height)
            axes = figure.add_axes((*place, 0.92 / _SHEET_COLUMNS, 0.7 * cell_height), xticks=[], yticks=[])
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_frame_on(False)
            lines = (
                mistake["file"] if len(mistake["file"]) <= 28 else f"…{mistake['file'][-27:]}",
                f"Label: {mistake['label']}"[:28],
                f"{mistake['probability']:.0%} sure of: {mistake['predicted']}"[:28],
            )
            axes.set_xlabel("\n".join(wrapped(line, 28) for line in lines), fontsize=7)
        figure.savefig(temporary, format="png", dpi=130, facecolor="white")

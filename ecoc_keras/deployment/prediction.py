"""Classifying image files with a run."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from pydantic import SkipValidation

from ecoc_keras import limits
from ecoc_keras.coding.probabilities import Calibration
from ecoc_keras.data.folders.listing import FolderLister
from ecoc_keras.data.images.image_files import ImageReader
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.models.smoothing import ABSTAINED, Smoothing
from ecoc_keras.progress import Progress
from ecoc_keras.settings import Count, PathLike, Positive, check_arguments, described, within
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, RunLike, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_BATCH_SIZE = 200


@dataclass(frozen=True)
class Guess:
    """A class, and the probability that the model gives it."""

    class_name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """What a model says about one image file.

    Attributes:
        path: The file.
        class_name: The likeliest class, or None if the model declines to answer.
        probability: The probability of the likeliest class, even if the model declines.
        top: The likeliest classes, if `top` asked for them, with the likeliest first.
        radius: With smoothing, the L2 distance from the image within which the class is certified not to change.
    """

    path: str
    class_name: str | None
    probability: float
    top: tuple[Guess, ...] = ()
    radius: float | None = None


class _Answer(NamedTuple):
    """The model's answer for one image. Its arrays have a value for each class."""

    scores: np.ndarray  # These rank the classes, and can tell apart classes whose probabilities are equal.
    probabilities: np.ndarray
    declined: bool
    radius: float | None = None


@check_arguments
def predict(
    run: RunLike,
    paths: SkipValidation[PathLike | Iterable[PathLike]],
    *,
    top: Count | None = None,
    abstain: Annotated[float, within(0, 1, why=", such as 0.05 for 5%")] | None = None,
    smoothing: Positive | None = None,
    pixel_max: Positive | None = None,
) -> list[Prediction]:
    """Classify image files, which are resized and scaled as the run's training images were.

    Args:
        run: A finished run.
        paths: Image files, or folders that have images at any depth.
        top: How many of the likeliest classes to list for each image.
        abstain: The share of ordinary images to decline, such as 0.05. The model declines the images that it finds
            least typical, so that unfamiliar images are declined far more often. The run must be calibrated.
        smoothing: The standard deviation of Gaussian noise. Noisy copies of each image then vote on its class, and a
            close vote is declined. The noise is drawn anew on every call.
        pixel_max: The pixel value that means white, if it is not the same as in the training images.

    Returns:
        A `Prediction` for each file. With smoothing, its probabilities are shares of the votes, and its `radius` is
        certified with 99.9% confidence.

    >>> predict("mnist-adversarial", "seven.png")[0].class_name  # doctest: +SKIP
    '7'
    """
    opened = open_run(run)
    image_files = _image_files(paths)
    if abstain and smoothing:
        raise EcocError("Smoothing declines by its own votes. Drop --abstain.")
    if abstain and not isinstance(opened.calibration, Calibration):
        command = f"ecoc-keras calibrate {shlex.quote(opened.name if opened.shipped else str(opened.path))}"
        raise EcocError(f"{opened.path} has no threshold to abstain by. `{command}` finds one.")
    return predict_with(load(opened), opened, image_files, top, abstain, smoothing, pixel_max)


def predict_with(
    classifier: Classifier,
    opened: Run,
    image_files: Sequence[Path],
    top: int | None = None,
    abstain: float | None = None,
    smoothing: float | None = None,
    pixel_max: float | None = None,
) -> list[Prediction]:
    """Do the work of `predict`, with a run whose classifier is loaded already and options that have been checked."""
    height, width, channels = shape = opened.facts.data.image_shape
    reading = opened.facts.data.reading
    reader = ImageReader(reading if pixel_max is None else reading.but(pixel_max=pixel_max), (height, width))
    predictions: list[Prediction] = []
    with Progress("Classifying", len(image_files)) as progress:
        images = (with_channels(image, channels) for image in progress.counting(reader.read_all(image_files)))
        for batch in batched(images, limits.fit_batch(_BATCH_SIZE, shape), strict=False):
            pixels = np.stack(batch)
            answers = _vote(classifier, pixels, smoothing) if smoothing else _decide(classifier, pixels, abstain)
            for answer in answers:
                path = image_files[len(predictions)]
                predictions.append(_prediction(path, answer, opened.class_names, top))
    # This refuses 16-bit files whose scale seems wrong, which can be judged only once all of them have been read.
    reader.white()
    return predictions


def _image_files(paths: object) -> list[Path]:
    """Return the files that were given, and the images in the folders that were given."""
    found: list[Path] = []
    lister = FolderLister()
    for given in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise EcocError(f"predict takes paths; got {described(given)}. For arrays, use load(run).predict(images).")
        path = Path(given).expanduser()
        if not path.exists():
            raise EcocError(f"{path} doesn't exist. Give image files, or folders of them.")
        inside = lister.images(path) if path.is_dir() else [path]
        if not inside:
            raise EcocError(f"{path} has no images. Give image files, or folders of them.")
        found += inside
    lister.report()
    return found


def _decide(classifier: Classifier, images: np.ndarray, abstain: float | None) -> list[_Answer]:
    """Classify the images, and decline the least typical. `abstain` is the share of ordinary images to decline."""
    decisions = classifier.assess(images) if abstain else classifier.forward(images)
    declined = np.zeros(len(images), bool)
    if abstain and decisions.typicality is not None:
        declined = ~(decisions.typicality >= abstain)  # Unlike `<`, this also declines a typicality that is NaN.
    return [_Answer(*each) for each in zip(decisions.correlations, decisions.probabilities, declined, strict=True)]


def _vote(classifier: Classifier, images: np.ndarray, sigma: float) -> list[_Answer]:
    """Classify the images by a vote of their noisy copies."""
    # The noise has no seed, since an attacker who knew it could fit an image to it.
    vote = Smoothing(sigma).decide(classifier, as_floats(images), np.random.default_rng())
    return [
        _Answer(shares, shares, predicted == ABSTAINED, radius)
        for shares, predicted, radius in zip(vote.votes, vote.predicted, vote.radius.tolist(), strict=True)
    ]


def _prediction(path: Path, answer: _Answer, class_names: Sequence[str], top: int | None) -> Prediction:
    """Return one file's `Prediction`, with its `top` likeliest classes, and with no class if the model declined."""
    likeliest = np.argsort(-answer.scores, kind="stable")[: top or 1]
    guesses = tuple(Guess(class_names[label], float(answer.probabilities[label])) for label in likeliest)
    class_name = None if answer.declined else guesses[0].class_name
    return Prediction(str(path), class_name, guesses[0].probability, guesses if top else (), answer.radius)

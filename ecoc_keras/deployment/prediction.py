"""Classifying image files with a run."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import SkipValidation

from ecoc_keras import limits
from ecoc_keras.coding.calibration import Calibration
from ecoc_keras.data.folders.listing import Lister
from ecoc_keras.data.pictures.image_files import ImageReader
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.models.smoothing import ABSTAINED, Smoothing
from ecoc_keras.progress import Progress
from ecoc_keras.settings import Count, PathLike, Positive, checked, described, within
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import RunLike, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

# What ranks the classes, their probabilities, whether the image is declined, and its certified radius.
_Verdict = tuple[np.ndarray, np.ndarray, bool, float | None]


@dataclass(frozen=True)
class Guess:
    class_name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    path: str
    class_name: str | None  # None for an image that the model declines
    probability: float  # of the likeliest class
    top: tuple[Guess, ...] = ()
    radius: float | None = None  # with smoothing: in L2, within which the class is certified


def _files(paths: object) -> list[Path]:
    found: list[Path] = []
    lister = Lister()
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


def _decided(classifier: Classifier, images: np.ndarray, abstain: float | None) -> Iterable[_Verdict]:
    found = (classifier.assess if abstain else classifier.forward)(images)
    declined = ~(found.typicality >= abstain) if abstain and found.typicality is not None else [False] * len(images)
    return zip(found.correlations, found.probabilities, declined, repeat(None))


def _voted(classifier: Classifier, images: np.ndarray, sigma: float) -> Iterable[_Verdict]:
    """Unseeded, since an attacker who knew the noise could fit an image to it."""
    found = Smoothing(sigma).decide(classifier, as_floats(images), np.random.default_rng())
    return zip(found.votes, found.votes, found.predicted == ABSTAINED, found.radius.tolist(), strict=True)


@checked
def predict(
    run: RunLike,
    paths: SkipValidation[PathLike | Iterable[PathLike]],
    *,
    top: Count | None = None,
    abstain: Annotated[float, within(0, 1, why=", such as 0.05 for 5%")] | None = None,
    smoothing: Positive | None = None,
    pixel_max: Positive | None = None,
) -> list[Prediction]:
    """Classify image files, prepared as they were for training.

    Args:
        run: A finished run.
        paths: Files, or folders with images at any depth.
        top: List this many of the likeliest classes.
        abstain: Decline about this share of ordinary images, and so as many unfamiliar ones as can be told from them.
        smoothing: Vote over copies with Gaussian noise of this size, drawn anew each time. A close vote is declined.
        pixel_max: The value that means white, if it is not that of the training images.

    Returns:
        For each file, its `path`, `class_name` (None if declined) and `probability`, and the `top` guesses. With
        smoothing, the probabilities are shares of the votes, and `radius` is certified with 99.9% confidence.

    >>> predict("mnist-adversarial", "seven.png")[0].class_name  # doctest: +SKIP
    '7'
    """
    opened, found = open_run(run), _files(paths)
    if abstain and smoothing:
        raise EcocError("Smoothing declines by its own votes. Drop --abstain.")
    if abstain and not isinstance(opened.calibration, Calibration):
        command = f"ecoc-keras calibrate {shlex.quote(opened.name if opened.shipped else str(opened.path))}"
        raise EcocError(f"{opened.path} has no threshold to abstain by. `{command}` finds one.")
    height, width, channels = shape = opened.facts.data.image_shape
    reading = opened.facts.data.reading
    reader = ImageReader(reading if pixel_max is None else reading.but(pixel_max=pixel_max), (height, width))
    classifier, size, names = load(opened), limits.fit_batch(200, shape), opened.class_names
    predictions: list[Prediction] = []
    with Progress("Classifying", len(found)) as progress:
        images = (with_channels(image, channels) for image in progress.counting(reader.read_all(found)))
        while batch := list(islice(images, size)):
            pixels = np.stack(batch)
            verdicts = _voted(classifier, pixels, smoothing) if smoothing else _decided(classifier, pixels, abstain)
            for ranks, probabilities, declined, radius in verdicts:
                order = np.argsort(-ranks, kind="stable")[: top or 1]
                guesses = tuple(Guess(names[label], float(probabilities[label])) for label in order)
                name, path = None if declined else guesses[0].class_name, str(found[len(predictions)])
                predictions.append(Prediction(path, name, guesses[0].probability, guesses if top else (), radius))
    reader.white()
    return predictions

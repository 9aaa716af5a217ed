"""Classifying image files with a run."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import SkipValidation

from ecoc_keras import limits
from ecoc_keras.data.arrays.streams import is_stream, read_stream_images
from ecoc_keras.data.folders.listing import FolderLister
from ecoc_keras.data.images.image_files import ImageReader
from ecoc_keras.data.pixels import as_bytes, as_floats, channels_last, whites_of
from ecoc_keras.data.resizing import resized, with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.models.abstention import Abstention, Rate, WantedAccuracy
from ecoc_keras.models.smoothing import ABSTAINED, Smoothing
from ecoc_keras.progress import Progress, say
from ecoc_keras.settings import Count, PathLike, Positive, check_arguments, described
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
    abstain: Rate | None = None,
    accuracy: WantedAccuracy | None = None,
    smoothing: Positive | None = None,
    pixel_max: Positive | None = None,
) -> list[Prediction]:
    """Classify image files, which are resized and scaled as the run's training images were.

    Args:
        run: A finished run.
        paths: Image files, or folders that have images at any depth. Or a `tf.data.Dataset` of images, whose
            predictions have their place in it as their `path`.
        top: How many of the likeliest classes to list for each image.
        abstain: The share of ordinary images to decline, such as 0.05. The model declines the images that it finds
            least typical, so that unfamiliar images are declined far more often. The run must be calibrated.
        accuracy: The share of the answers that should be right, such as 0.95. The model declines the images that it is
            too unsure of for that, by a threshold from its held-out images that holds with 90% confidence.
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
    image_files = [] if is_stream(paths) else _image_files(paths)
    if (abstain or accuracy) and smoothing:
        raise EcocError(f"Smoothing declines by its own votes. Drop --{'abstain' if abstain else 'accuracy'}.")
    classifier = load(opened)
    abstention = Abstention.of(classifier, abstain, accuracy, opened.command("calibrate"))
    if abstention and accuracy:
        say(abstention.describe())
    if is_stream(paths):
        pixels = _stream_pixels(paths, classifier.image_shape, pixel_max or opened.facts.data.reading.pixel_max)
        answers = _answers(classifier, pixels, abstention, smoothing)
        return [_prediction(place, answer, opened.class_names, top) for place, answer in enumerate(answers)]
    return predict_with(classifier, opened, image_files, top, abstention, smoothing, pixel_max)


def predict_with(
    classifier: Classifier,
    opened: Run,
    image_files: Sequence[Path],
    top: int | None = None,
    abstention: Abstention | None = None,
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
            answers = _answers(classifier, pixels, abstention, smoothing)
            for answer in answers:
                path = image_files[len(predictions)]
                predictions.append(_prediction(path, answer, opened.class_names, top))
    # This refuses 16-bit files whose scale seems wrong, which can be judged only once all of them have been read.
    reader.white()
    return predictions


def _stream_pixels(stream: object, shape: tuple[int, ...], pixel_max: float | None) -> np.ndarray:
    """Return the images of a `tf.data.Dataset` as bytes of this shape, prepared as an array of training images is."""
    images = channels_last("The dataset", read_stream_images(stream))
    [white] = whites_of("The dataset", [images], pixel_max)
    return with_channels(resized("The dataset", as_bytes(images, white), (shape[0], shape[1])), shape[2])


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


def _answers(
    classifier: Classifier, images: np.ndarray, abstention: Abstention | None, smoothing: float | None
) -> list[_Answer]:
    """Classify the images: by a vote with `smoothing`, and otherwise directly, with any rule of `abstention`."""
    if smoothing:
        return _vote(classifier, images, smoothing)
    if abstention:
        decisions, declined = abstention.decide(classifier, images)
    else:
        decisions, declined = classifier.forward(images), np.zeros(len(images), bool)
    return [_Answer(*each) for each in zip(decisions.correlations, decisions.probabilities, declined, strict=True)]


def _vote(classifier: Classifier, images: np.ndarray, sigma: float) -> list[_Answer]:
    """Classify the images by a vote of their noisy copies."""
    # The noise has no seed, since an attacker who knew it could fit an image to it.
    vote = Smoothing(sigma).decide(classifier, as_floats(images), np.random.default_rng())
    return [
        _Answer(shares, shares, predicted == ABSTAINED, radius)
        for shares, predicted, radius in zip(vote.votes, vote.predicted, vote.radius.tolist(), strict=True)
    ]


def _prediction(path: Path | int, answer: _Answer, class_names: Sequence[str], top: int | None) -> Prediction:
    """Return one file's `Prediction`, with its `top` likeliest classes, and with no class if the model declined."""
    likeliest = np.argsort(-answer.scores, kind="stable")[: top or 1]
    guesses = tuple(Guess(class_names[label], float(answer.probabilities[label])) for label in likeliest)
    class_name = None if answer.declined else guesses[0].class_name
    return Prediction(str(path), class_name, guesses[0].probability, guesses if top else (), answer.radius)

"""Loading a `Classifier` from a run, a shipped model or a `.keras` file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ecoc_keras import backend
from ecoc_keras.errors import EcocError
from ecoc_keras.models.keras_files import load_model
from ecoc_keras.store.ancestry import remember_run, run_of_file
from ecoc_keras.store.runs import RunLike, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def load(
    run: RunLike, *, image_shape: tuple[int, int, int] | None = None, pixel_scale: float | None = None
) -> Classifier:
    """Load a model. Nothing in its file is unpickled or executed.

    Args:
        run: A run, its folder, the name of a shipped model, or a `.keras` file.
        image_shape: The (height, width, channels) of the images, for a file whose model doesn't fix them.
        pixel_scale: For a file, 255 if its model expects pixels from 0 to 255, or 1 if it expects them in [0, 1].

    Returns:
        A classifier that takes images as floats in [0, 1].

    >>> load("mnist-adversarial").code.bits
    32
    """
    if isinstance(run, str | os.PathLike) and Path(run).expanduser().is_file():
        return _load_file(Path(run).expanduser(), image_shape, pixel_scale)
    opened = open_run(run)
    if image_shape is not None or pixel_scale is not None:
        raise EcocError("A run records its own image shape and pixel scale. Drop image_shape and pixel_scale.")
    backend.start()  # Keras is slow to start, so it is imported only once the arguments have been checked.
    from ecoc_keras.models.classifier import classifier_from_run

    classifier = classifier_from_run(load_model(opened.model_path), opened.class_names, opened.calibration)
    remember_run(classifier.model, opened)
    return classifier


def _load_file(path: Path, image_shape: tuple[int, int, int] | None, pixel_scale: float | None) -> Classifier:
    backend.start()
    from ecoc_keras.models.classifier import Classifier

    classifier = Classifier(load_model(path), image_shape=image_shape, pixel_scale=pixel_scale)
    if run := run_of_file(path):
        remember_run(classifier.model, run)
    return classifier

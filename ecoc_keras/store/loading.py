"""From a run, a shipped name or a `.keras` file to a classifier."""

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
    """Open a model. Nothing in it is unpickled or executed.

    Args:
        run: A run, its folder, the name of a shipped model, or a `.keras` file.
        image_shape: For a file, as for `Classifier`.
        pixel_scale: For a file, as for `Classifier`.

    >>> load("mnist-adversarial").code.bits
    32
    """
    file = Path(run).expanduser() if isinstance(run, str | os.PathLike) and Path(run).expanduser().is_file() else None
    origin = run_of_file(file) if file else open_run(run)
    if not file and (image_shape is not None or pixel_scale is not None):
        raise EcocError("A run records its own image shape and pixel scale. Drop image_shape and pixel_scale.")
    backend.start()
    from ecoc_keras.models.classifier import Classifier, of_run

    if file:
        classifier = Classifier(load_model(file), image_shape=image_shape, pixel_scale=pixel_scale)
    else:
        assert origin is not None
        classifier = of_run(load_model(origin.model_path), origin.class_names, origin.calibration)
    if origin:
        remember_run(classifier.model, origin)
    return classifier

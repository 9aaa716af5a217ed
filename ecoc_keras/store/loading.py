"""From a run, a shipped name or a `.keras` file to a classifier."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ecoc_keras import backend
from ecoc_keras.models.storage import load_model
from ecoc_keras.store.runs import RunLike, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def load(
    run: RunLike, *, image_shape: tuple[int, int, int] | None = None, pixel_scale: float | None = None
) -> "Classifier":
    """Open a model. Nothing in it is unpickled or executed.

    Args:
        run: A run, its folder, the name of a shipped model, or a `.keras` file.
        image_shape: For a file, as for `Classifier`.
        pixel_scale: For a file, as for `Classifier`.

    >>> load("mnist-adversarial").code.bits
    32
    """
    is_file = isinstance(run, str | os.PathLike) and Path(run).expanduser().is_file()
    opened = None if is_file else open_run(run)
    backend.start()
    from ecoc_keras.models.classifier import Classifier, of_run

    if opened is None:
        model = load_model(Path(str(run)).expanduser())
        return Classifier(model, image_shape=image_shape, pixel_scale=pixel_scale)
    return of_run(load_model(opened.model_path), opened.class_names, opened.calibration)

"""Rewriting a run's model file, with smaller weights or with another decoder."""

import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from ecoc_keras import files
from ecoc_keras.models.keras_files import save_model
from ecoc_keras.store.runs import Run, open_run
from ecoc_keras.store.writing import locked

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


# Halving the size of a model's file.


_WEIGHTS = "model.weights.h5"


def _rounded(weights: bytes) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:

        def copy(name: str, item: h5py.Dataset | h5py.Group) -> None:
            if isinstance(item, h5py.Group):
                target.create_group(name).attrs.update(item.attrs)
            else:
                target[name] = item[()].astype(np.float16) if item.ndim > 1 else item[()]

        source.visititems(copy)
    return buffer.getvalue()


def shrink_file(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[_WEIGHTS] = _rounded(parts[_WEIGHTS])
    with files.replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def shrink(run: Run) -> Run:
    """Round the kernels to 16 bits, and compress. It still computes in float32, but is another model to measure."""
    if run.facts.shrunk:
        return run
    with locked(run.path):
        shrink_file(run.model_path)
        shrunk = run.but(shrunk=True)
        shrunk.save()
    return shrunk


# Giving a run's model another decoder. Its network is the same, so its results still count.


def with_new_decoder(run: Run, classifier: Classifier) -> Run:
    """The record learns the new file's hash first, so whichever file an interruption leaves has its results."""
    with locked(run.path), files.replacing(run.model_path) as temporary:
        save_model(classifier.model, temporary)
        if run.facts.shrunk:
            shrink_file(temporary)
        hashes = (files.sha256(path)[:16] for path in (run.model_path, temporary))
        run.but(recalibrated=dict.fromkeys(hashes, run.weights_hash)).save()
    return open_run(run.path)

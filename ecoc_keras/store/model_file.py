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


_WEIGHTS_FILE = "model.weights.h5"  # This file in a `.keras` archive holds the weights.


def shrink(run: Run) -> Run:
    """Halve the size of a run's model file, by rounding its kernels to 16 bits and compressing it.

    The model still computes in float32. Its weights have changed, though, so its results must be measured again.
    """
    if run.facts.shrunk:
        return run
    with locked(run.path):
        _shrink_file(run.model_path)
        shrunk = run.but(shrunk=True)
        shrunk.save()
    return shrunk


def with_new_decoder(run: Run, classifier: Classifier) -> Run:
    """Replace a run's model by `classifier`, which has the same network but another decoder.

    The run's results still count, so its record notes that the new file stands for the same weights as the old one.
    The record is written before the file is replaced, so that either file has its results after an interruption.
    """
    with locked(run.path), files.replacing(run.model_path) as temporary:
        save_model(classifier.model, temporary)
        if run.facts.shrunk:
            _shrink_file(temporary)
        hashes = (files.sha256(path)[:16] for path in (run.model_path, temporary))
        run.but(recalibrated=dict.fromkeys(hashes, run.weights_hash)).save()
    return open_run(run.path)


def _shrink_file(path: Path) -> None:
    """Rewrite a `.keras` archive in place, compressed and with its kernels rounded to 16 bits."""
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents[_WEIGHTS_FILE] = _with_16_bit_kernels(contents[_WEIGHTS_FILE])
    with files.replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def _with_16_bit_kernels(weights: bytes) -> bytes:
    """Return a copy of an HDF5 file in which each array with two or more axes is float16. Biases stay as they are."""
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:

        def copy(name: str, item: h5py.Dataset | h5py.Group) -> None:
            if isinstance(item, h5py.Group):
                target.create_group(name).attrs.update(item.attrs)
            else:
                target[name] = item[()].astype(np.float16) if item.ndim > 1 else item[()]

        source.visititems(copy)
    return buffer.getvalue()

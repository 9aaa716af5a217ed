"""Attacks by other tools, whose adversarial images reach us in a file or from a Python function."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.base import Attack
from ecoc_keras.data.arrays.npz_files import read_users_arrays
from ecoc_keras.data.pixels import as_floats, channels_last
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Selection, Summary
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import PathLike
from ecoc_keras.store.results import Arrays, ResultKey

_ABOUT_INDICES = "An index is an image's position in ecoc_keras.load_dataset(...).test."


class _ExternalAttack(Attack):
    """Also counts the images that left the budget, which usually means that pixel scales or examples were mixed up."""

    def judge(self, batch: Batch, candidates: Any) -> Arrays:
        """Add the outcome "clipped", which marks the images that left the budget by more than one grey level."""
        outcomes = super().judge(batch, candidates)
        valid = np.clip(np.nan_to_num(np.asarray(candidates, np.float32)), 0, 1)
        excess = np.abs(self.clip_to_budget(batch, valid) - valid).max(axis=(1, 2, 3))
        return outcomes | {"clipped": excess > 1 / 255}

    def summarise(self, outcomes: Arrays) -> Summary:
        return super().summarise(outcomes) | {"clipped": int(outcomes["clipped"].sum())}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        lines = super().details(record)
        if count := record["clipped"]:
            warning = f"{count:,} of the images were outside the budget, and were clipped to it. {_ABOUT_INDICES}"
            return [warning, *lines]
        return lines


class FileAttack(_ExternalAttack):
    """Judges the adversarial images in an .npz file.

    The file holds the `adversarial` images and their `indices` in the test set. If it also holds the clean `images` or
    their `labels`, those are checked against the test set.
    """

    name = "submitted"
    description = "your own adversarial images, from any tool"
    batch_size = 1000

    from_: PathLike = Field(
        alias="from", exclude=True, description="An .npz file with `adversarial` images and their test `indices`."
    )

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Read and check the file. Its indices are the sample, and its images travel with them as `extra`."""
        path = Path(self.from_).expanduser()
        if not path.is_file():
            raise EcocError(f"{path} is not a file. Give --from an .npz with `adversarial` and `indices`.")
        arrays = read_users_arrays(path)
        if not {"adversarial", "indices"} <= set(arrays):
            raise EcocError(
                f"{path} holds {', '.join(arrays)}. Save `adversarial` and `indices` in it. {_ABOUT_INDICES}"
            )
        images = _on_unit_scale(channels_last(f"{path}: adversarial", arrays["adversarial"]))
        if images.shape[1:] != subject.image_shape:
            raise EcocError(f"{path} has images of shape {images.shape[1:]}; the model takes {subject.image_shape}.")
        indices = _checked_indices(path, arrays["indices"], len(images), subject.test_examples)
        if not _matches_the_test_set(path, arrays, subject, indices):
            raise EcocError(
                f"The labels or images in {path} are not those of the test set at its indices. {_ABOUT_INDICES}"
            )
        images, indices = images[:examples], indices[:examples]
        digest = hashlib.sha256(images.tobytes() + indices.tobytes()).hexdigest()[:16]
        return Selection(indices, {"file": path.name, "digest": digest, "examples": len(indices)}, extra=images)

    def search(self, batch: Batch) -> np.ndarray | None:
        return batch.extra


def _on_unit_scale(images: np.ndarray) -> np.ndarray:
    """Return the images as float32, divided by 255 if their pixels plainly run from 0 to 255.

    A few values above 1 don't show that, since attacks overshoot. Those are clipped later.
    """
    finite = images[np.isfinite(images)]
    looks_like_bytes = images.dtype == np.uint8 or (finite.size and np.quantile(finite, 0.99) > 16)
    return images.astype(np.float32) / np.float32(255 if looks_like_bytes and finite.max() > 1 else 1)


def _checked_indices(path: Path, indices: np.ndarray, count: int, test_examples: int) -> np.ndarray:
    """Return the file's indices as integers, if it has a different valid one for each of its `count` images."""
    indices = indices.reshape(-1)
    if indices.dtype.kind not in "iuf" or len(indices) != count or not np.isin(indices, np.arange(test_examples)).all():
        raise EcocError(
            f"{path} needs an index from 0 to {test_examples - 1:,} for each of its {count:,} images. {_ABOUT_INDICES}"
        )
    if len(np.unique(indices)) < count:
        raise EcocError(f"{path} has several images for one index. Submit each try as a file of its own.")
    return indices.astype(np.int64)


def _matches_the_test_set(path: Path, arrays: Arrays, subject: Subject, indices: np.ndarray) -> bool:
    """Say whether the file's `labels` and clean `images`, where it has them, are the test set's at these indices."""
    test = subject.test().take(indices)
    # Labels of another size, such as one-hot ones, aren't compared.
    if "labels" in arrays and arrays["labels"].size == len(test) and (arrays["labels"].ravel() != test.labels).any():
        return False
    if "images" not in arrays:
        return True
    theirs, ours = _on_unit_scale(channels_last(f"{path}: images", arrays["images"])), as_floats(test.images)
    return theirs.shape == ours.shape and np.allclose(theirs, ours, atol=1 / 255)


class FunctionAttack(_ExternalAttack):
    """Judges the images that `function(classifier, images, labels, eps, **keywords)` returns for each batch.

    With a target class, the function also gets the keyword `targets`. Its result is stored but never reused, since
    a function can change between two calls.
    """

    name = "function"
    description = "your own function, in Python only"
    repeatable = False

    function: Callable[..., Any] = Field(exclude=True)
    keywords: dict[str, Any] = Field(default={}, exclude=True)

    def key(self, selection: Selection) -> ResultKey:
        """Add the function's name and its plain keywords to the settings, so that a table can show them."""
        plain = {name: value for name, value in self.keywords.items() if isinstance(value, int | float | str)}
        function_name = getattr(self.function, "__name__", type(self.function).__name__).strip("<>")
        return super().key(replace(selection, settings=plain | selection.settings | {"function": function_name}))

    def search(self, batch: Batch) -> Any:
        target_labels = self.target_labels(batch)
        targeting = {} if target_labels is None else {"targets": target_labels}
        return self.function(batch.classifier, batch.images, batch.labels, self.budget, **targeting, **self.keywords)

"""Adversarial images from other tools: in a file, or from a function."""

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
from ecoc_keras.store.results import Arrays, Key

_ORDER = "The indices count the test images as ecoc_keras.load_dataset(...).test orders them."


def _unit_range(images: np.ndarray) -> np.ndarray:
    """Attacks overshoot, so values outside [0, 1] are clipped later, unless they are plainly 0 to 255."""
    finite = images[np.isfinite(images)]
    as_bytes = images.dtype == np.uint8 or (finite.size and np.quantile(finite, 0.99) > 16)
    return images.astype(np.float32) / np.float32(255 if as_bytes and finite.max() > 1 else 1)


class _Foreign(Attack):
    """Notes how often the other tool left the budget, which usually means a mix-up of scales or examples."""

    def judge(self, batch: Batch, candidates: Any) -> Arrays:
        verdict = super().judge(batch, candidates)
        valid = np.clip(np.nan_to_num(np.asarray(candidates, np.float32)), 0, 1)
        return verdict | {"clipped": np.abs(self.allowed(batch, valid) - valid).max(axis=(1, 2, 3)) > 1 / 255}

    def summarise(self, outcomes: Arrays) -> Summary:
        return super().summarise(outcomes) | {"clipped": int(outcomes["clipped"].sum())}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        clipped = f"{record['clipped']:,} of the images were outside the budget, and were clipped to it. {_ORDER}"
        return [*([clipped] if record["clipped"] else []), *super().details(record)]


class Submitted(_Foreign):
    name = "submitted"
    description = "your own adversarial images, from any tool"
    batch_size = 1000

    from_: PathLike = Field(
        alias="from", exclude=True, description="An .npz with `adversarial` images and their test `indices`."
    )

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        path = Path(self.from_).expanduser()
        if not path.is_file():
            raise EcocError(f"{path} is not a file. Give --from an .npz with `adversarial` and `indices`.")
        arrays = read_users_arrays(path)
        if not {"adversarial", "indices"} <= set(arrays):
            raise EcocError(f"{path} holds {', '.join(arrays)}. Save `adversarial` and `indices` in it. {_ORDER}")
        images = _unit_range(channels_last(f"{path}: adversarial", arrays["adversarial"]))
        if images.shape[1:] != subject.image_shape:
            raise EcocError(f"{path} has images of shape {images.shape[1:]}; the model takes {subject.image_shape}.")
        indices = _checked_indices(path, arrays["indices"], len(images), subject.test_examples)
        _require_same_examples(path, arrays, subject, indices)
        images, indices = images[:examples], indices[:examples]
        digest = hashlib.sha256(images.tobytes() + indices.tobytes()).hexdigest()[:16]
        return Selection(indices, {"file": path.name, "digest": digest, "examples": len(indices)}, given=images)

    def search(self, batch: Batch) -> np.ndarray | None:
        return batch.given


def _checked_indices(path: Path, indices: np.ndarray, count: int, total: int) -> np.ndarray:
    indices = indices.reshape(-1)
    if indices.dtype.kind not in "iuf" or len(indices) != count or not np.isin(indices, np.arange(total)).all():
        raise EcocError(f"{path} needs an index from 0 to {total - 1:,} for each of its {count:,} images. {_ORDER}")
    if len(np.unique(indices)) < count:
        raise EcocError(f"{path} has several images for one index. Submit each try as a file of its own.")
    return indices.astype(np.int64)


def _require_same_examples(path: Path, arrays: Arrays, subject: Subject, indices: np.ndarray) -> None:
    test = subject.test().take(indices)
    same = (
        "labels" not in arrays or arrays["labels"].size != len(test) or (arrays["labels"].ravel() == test.labels).all()
    )
    if same and "images" in arrays:
        theirs, ours = _unit_range(channels_last(f"{path}: images", arrays["images"])), as_floats(test.images)
        same = theirs.shape == ours.shape and np.allclose(theirs, ours, atol=1 / 255)
    if not same:
        raise EcocError(f"The labels or images in {path} are not those of the test set at its indices. {_ORDER}")


class Function(_Foreign):
    """A function can change between two calls, so its result is never reused."""

    name = "function"
    description = "your own function, in Python only"
    repeatable = False

    function: Callable[..., Any] = Field(exclude=True)
    keywords: dict[str, Any] = Field(default={}, exclude=True)

    def key(self, selection: Selection) -> Key:
        shown = {name: value for name, value in self.keywords.items() if isinstance(value, int | float | str)}
        called = getattr(self.function, "__name__", type(self.function).__name__).strip("<>")
        return super().key(replace(selection, settings=shown | selection.settings | {"function": called}))

    def search(self, batch: Batch) -> Any:
        wanted = self.wanted_classes(batch)
        aim = {} if wanted is None else {"targets": wanted}
        return self.function(batch.classifier, batch.images, batch.labels, self.budget, **aim, **self.keywords)

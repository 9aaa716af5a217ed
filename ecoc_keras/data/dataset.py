"""Labelled images in memory. Pixels stay bytes until they are batched."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ecoc_keras import limits
from ecoc_keras.errors import EcocError

TEST_SHARE = 0.2


def as_floats(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / 255 if images.dtype == np.uint8 else images.astype(np.float32, copy=False)


def draw(total: int, count: int, seed: int) -> np.ndarray:
    """A seeded sample of indices. With one seed, a smaller sample is the start of a larger one."""
    return np.random.default_rng(seed).permutation(total)[:count]


@dataclass(frozen=True, eq=False)
class Split:
    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Split":
        return Split(self.images[indices], self.labels[indices])

    @cached_property
    def digests(self) -> np.ndarray:
        hashes = (hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in self.images)
        return np.frombuffer(b"".join(hashes), "<u8")

    def in_canonical_order(self) -> "Split":
        return self.take(self._canonical_order())

    def _canonical_order(self) -> np.ndarray:
        """By content, so that a seed means the same whatever order the source had."""
        return np.lexsort((self.labels, self.digests))

    @cached_property
    def fingerprint(self) -> str:
        content = str(self.images.shape).encode() + self.digests.tobytes() + self.labels.astype("<i8").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def hold_out(self, share: float, seed: int) -> tuple["Split", "Split"]:
        """The rest, and a stratified `share`. Copies of an image stay on one side, or they would leak across."""
        rng = np.random.default_rng(seed)
        held = []
        for label in np.unique(self.labels):
            different = np.unique(self.digests[self.labels == label])
            held.append(rng.permutation(different)[: min(len(different) - 1, max(1, round(share * len(different))))])
        order = self._canonical_order()
        mask = np.isin(self.digests[order], np.concatenate(held))
        return self.take(order[~mask]), self.take(order[mask])


@dataclass(frozen=True)
class RawData:
    """What a reader found, before it is checked and split. Labels index `class_names`."""

    train: Split
    test: Split | None
    class_names: Sequence[str]


@dataclass(frozen=True)
class Dataset:
    name: str
    source: str
    train: Split
    test: Split
    class_names: list[str]
    profile: str
    split: dict[str, object] = field(default_factory=dict)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.images.shape[1:]

    @property
    def fingerprint(self) -> str:
        return f"{self.train.fingerprint}-{self.test.fingerprint}"


def checked_splits(raw: RawData, source: str, seed: int) -> tuple[Split, Split, dict[str, object]]:
    """Train and test in canonical order, and how the test split came about."""
    limits.check_classes(len(raw.class_names))
    for label in np.flatnonzero(np.bincount(raw.train.labels, minlength=len(raw.class_names)) == 0).tolist():
        where = "is in the test split but " if raw.test is not None and label in raw.test.labels else ""
        raise EcocError(
            f"{source}: class {raw.class_names[label]!r} {where}has no training images. Add some, or remove the class."
        )
    if raw.test is not None:
        return raw.train.in_canonical_order(), raw.test.in_canonical_order(), {"kind": "given"}
    train, test = raw.train.hold_out(TEST_SHARE, seed)
    for label, name in enumerate(raw.class_names):
        if label not in test.labels or label not in train.labels:
            raise EcocError(
                f"{source}: class {name!r} needs two or more images of its own, to train on one and test on another. "
                "Add images, or give a test split."
            )
    return train, test, {"kind": "stratified", "test_share": TEST_SHARE, "seed": seed}

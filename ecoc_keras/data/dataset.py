"""Labelled images, in memory or on disk. Pixels stay bytes until they are batched."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data.images import with_channels
from ecoc_keras.data.on_disk import OnDisk
from ecoc_keras.data.reading import Reading
from ecoc_keras.errors import EcocError
from ecoc_keras.progress import say

TEST_SHARE = 0.2


def draw(total: int, count: int, seed: int) -> np.ndarray:
    """A seeded sample of indices. With one seed, a smaller sample is the start of a larger one."""
    return np.random.default_rng(seed).permutation(total)[:count]


def digests_of(images: Iterable[np.ndarray]) -> np.ndarray:
    hashes = (hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in images)
    return np.array(np.frombuffer(b"".join(hashes), "<u8"))


@dataclass(frozen=True, eq=False)
class Split:
    """`images` of shape (count, height, width, channels), and `labels`, a class number for each."""

    images: np.ndarray
    labels: np.ndarray
    identities: np.ndarray | None = None  # for images from files, in place of digests of their pixels

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Split":
        images = self.images.chosen(indices) if isinstance(self.images, OnDisk) else self.images[indices]
        taken = Split(images, self.labels[indices], None if self.identities is None else self.identities[indices])
        if "digests" in vars(self):  # hashing takes longer than all else that loading does
            vars(taken)["digests"] = self.digests[indices]
        return taken

    @cached_property
    def digests(self) -> np.ndarray:
        return digests_of(self.images) if self.identities is None else self.identities

    def with_channels(self, channels: int) -> "Split":
        if self.images.shape[-1] == channels:
            return self
        if isinstance(self.images, OnDisk):
            return replace(self, images=replace(self.images, channels=channels))
        return replace(self, images=with_channels(self.images, channels))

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
    ordered: bool = True  # whether the source numbers its classes, so that every tool puts them in this order
    pixel_max: float | None = None

    @classmethod
    def of(cls, splits: Sequence[Split], names: Sequence[str], *, ordered: bool, pixel_max: float | None) -> "RawData":
        return cls(splits[0], splits[1] if len(splits) > 1 else None, names, ordered, pixel_max)


@dataclass(frozen=True)
class Dataset:
    """`train` and `test`, each with `images` as bytes and `labels` that index `class_names`."""

    name: str
    source: str
    train: Split
    test: Split
    class_names: list[str]
    profile: str
    split: dict[str, object]  # how the test set came about
    reading: Reading
    ordered: bool

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.test.images.shape[1:]

    @property
    def fingerprint(self) -> str:
        return f"{self.train.fingerprint}-{self.test.fingerprint}"

    def with_channels(self, channels: int) -> "Dataset":
        """Grey images as colour ones, or the reverse, for a model that takes those."""
        return replace(self, train=self.train.with_channels(channels), test=self.test.with_channels(channels))

    def renumbered(self, names: Sequence[str]) -> "Dataset":
        """The same examples in the same splits, with labels that index `names`, which include all of ours."""
        places = np.array([list(names).index(name) for name in self.class_names])
        train, test = (replace(split, labels=places[split.labels]) for split in (self.train, self.test))
        return replace(self, train=train, test=test, class_names=list(names))


def checked_splits(
    raw: RawData, source: str, reading: Reading, *, official: bool
) -> tuple[Split, Split, dict[str, object]]:
    """Train and test in canonical order, and how the test split came about. An `official` split is left as it is."""
    if reading.all_test:
        if raw.test is not None:
            raise EcocError(f"{source} has a test split of its own. Drop --all-test, or give only the test images.")
        return raw.train.take(np.arange(0)), raw.train.in_canonical_order(), {"kind": "all"}
    limits.check_classes(len(raw.class_names))
    for label in np.flatnonzero(np.bincount(raw.train.labels, minlength=len(raw.class_names)) == 0).tolist():
        where = "is in the test split but " if raw.test is not None and label in raw.test.labels else ""
        raise EcocError(
            f"{source}: class {raw.class_names[label]!r} {where}has no training images. Add some, or remove the class."
        )
    if raw.test is None:
        return _held_out(raw, source, reading.split_seed)
    train, test = raw.train.in_canonical_order(), raw.test.in_canonical_order()
    copies = np.isin(test.digests, train.digests)
    if official or not copies.any():
        return train, test, {"kind": "given"}
    found = f"{copies.sum():,} of the {len(test):,} test images in {source} are copies of training images"
    if reading.first_format:
        say(f"{found}. This run's figures count them, and are too high. Train a new run to leave them out.")
        return train, test, {"kind": "given"}
    noted: dict[str, object] = {"training_copies": int(copies.sum())}
    if not copies.all():
        say(f"{found}, and are left out of every figure.")
        return train, test.take(np.flatnonzero(~copies)), {"kind": "given"} | noted
    say(f"{found}, so a fifth of the training images is held out as the test set instead.")
    train, test, split = _held_out(raw, source, reading.split_seed)
    return train, test, split | noted


def _held_out(raw: RawData, source: str, seed: int) -> tuple[Split, Split, dict[str, object]]:
    train, test = raw.train.hold_out(TEST_SHARE, seed)
    for label, name in enumerate(raw.class_names):
        if label not in test.labels or label not in train.labels:
            raise EcocError(
                f"{source}: class {name!r} needs two or more images of its own, to train on one and test on another. "
                "Add images, or give a test split."
            )
    return train, test, {"kind": "stratified", "test_share": TEST_SHARE, "seed": seed}

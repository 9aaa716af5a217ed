"""`Dataset` and its parts. Pixels are kept as bytes, and become floats only when they are put into a batch."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras.data.on_disk import ImagesOnDisk
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.resizing import thumbnails_of, with_channels
from ecoc_keras.data.seen_images import SeenImages, Use


class Side(IntEnum):
    """The part of a data set that an image belongs to. Runs store these numbers, so they must not change."""

    LEFT_OUT = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3

    def __str__(self) -> str:
        return self.name.lower()


def shuffled_classes(labels: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each class. Both the classes and their rows are in a random order that is always the same."""
    order = sample_indices(len(labels), len(labels), 0)
    return [order[labels[order] == label] for label in dict.fromkeys(labels[order])]


def sample_indices(total: int, count: int, seed: int) -> np.ndarray:
    """Return `count` random indices below `total`. With one seed, a smaller sample is the start of a larger one."""
    return np.random.default_rng(seed).permutation(total)[:count]


def digests_of(values: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each array's bytes."""
    hashes = (hashlib.blake2b(each.tobytes(), digest_size=8).digest() for each in values)
    return np.array(np.frombuffer(b"".join(hashes), "<u8"))


@dataclass(frozen=True, eq=False)
class Split:
    """Some labelled images. Every array has one row for each image.

    Attributes:
        images: Bytes of shape (count, height, width, channels).
        labels: The class number of each image.
        file_names: For images from a folder, each file's path inside that folder.
        groups: Images with the same value here are related, as the frames of one video are.
        known_digests: What `digests` returns, where it is known without hashing the pixels.
        known_thumbnails: What `thumbnails` returns, where it is known without reading the pixels.
        original_digests: For images from a folder, a hash of each that doesn't depend on the size it is read at.
    """

    images: np.ndarray
    labels: np.ndarray
    file_names: np.ndarray | None = None
    groups: np.ndarray | None = None
    known_digests: np.ndarray | None = None
    known_thumbnails: np.ndarray | None = None
    original_digests: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> Split:
        """Return the images at these indices. Those on disk stay there."""
        images = self.images.subset(indices) if isinstance(self.images, ImagesOnDisk) else self.images[indices]
        columns = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "images"}
        return Split(images, **{name: column[indices] for name, column in columns.items() if column is not None})

    @cached_property
    def digests(self) -> np.ndarray:
        """A hash that identifies each image. Exact copies of an image share it."""
        return digests_of(self.images) if self.known_digests is None else self.known_digests

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """A tiny version of each image, by which near-copies are recognised."""
        return thumbnails_of(self.images) if self.known_thumbnails is None else self.known_thumbnails

    def with_channels(self, channels: int) -> Split:
        """Return grey images as colour ones, or the reverse."""
        if self.images.shape[-1] == channels:
            return self
        if isinstance(self.images, ImagesOnDisk):
            return replace(self, images=replace(self.images, channels=channels))
        return replace(self, images=with_channels(self.images, channels))

    def canonical_order(self) -> np.ndarray:
        """Return the indices that order the images by content, so that a seed means the same for any source."""
        return np.lexsort((self.labels, self.digests))

    def in_canonical_order(self) -> Split:
        return replace(self, known_digests=self.digests).take(self.canonical_order())

    def fingerprint(self, chosen: np.ndarray | slice = slice(None)) -> str:
        """Return one hash of the chosen images and their labels, in their order."""
        labels = self.labels[chosen].astype("<i8")
        shape = (len(labels), *self.images.shape[1:])
        return hashlib.sha256(str(shape).encode() + self.digests[chosen].tobytes() + labels.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class RawData:
    """What a reader found, in the order of its source, before anything is held out.

    Attributes:
        examples: All of the images. Their labels are indices into `class_names`.
        sides: The `Side` that the source itself gives each image. Without splits, all are training images.
        class_names: The name of each class.
        ordered: Whether the source numbers its classes, so that every tool puts them in this order.
        pixel_max: The value that was read as white, where that isn't the usual one.
    """

    examples: Split
    sides: np.ndarray
    class_names: Sequence[str]
    ordered: bool = True
    pixel_max: float | None = None

    def __post_init__(self) -> None:
        # A source with validation images and no test images is tested on its validation images.
        if Side.TEST not in self.sides:
            self.sides[self.sides == Side.VALIDATION] = Side.TEST

    @classmethod
    def of(cls, splits: Mapping[Side, Split], class_names: Sequence[str], **others: Any) -> RawData:
        """Join the training, validation and test splits of a source that holds its images in memory.

        `splits` is keyed by which of those each one is. `others` are further fields of the result.
        """
        channels = max(split.images.shape[-1] for split in splits.values())
        converted = [split.with_channels(channels) for split in splits.values()]
        examples = converted[0]
        if len(converted) > 1:
            columns = [name for name in ("images", "labels", "groups") if getattr(examples, name) is not None]
            examples = Split(**{name: np.concatenate([getattr(each, name) for each in converted]) for name in columns})
        sides = np.repeat(np.array(list(splits), np.uint8), [len(each) for each in converted])
        return cls(examples, sides, class_names, **others)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images that are split for training, validation and testing. `load_dataset` returns one.

    Most callers need only `train`, `validation`, `test` and `class_names`.

    Attributes:
        name: A short name, for tables and the names of runs.
        source: The name of a public data set, or the absolute path of a user's own data.
        examples: All images of the source, sorted by their content.
        sides: The `Side` of each of `examples`.
        class_names: The name of each class. Labels are indices into this list.
        profile: The name of the defaults that suit this kind of image, such as "grey" or "cifar10".
        split: How the test set was chosen, as a dictionary that a run stores.
        reading: The options with which the source gives these images again.
        ordered: Whether the source numbers its classes, so that every tool puts them in this order.
        earlier_uses: For each of `examples`, the `Use` that the model's ancestors made of it or of a related image.
        seen: The images that those ancestors have used, or None for a model that starts from new weights.
    """

    name: str
    source: str
    examples: Split
    sides: np.ndarray
    class_names: list[str]
    profile: str
    split: dict[str, Any]
    reading: ReadOptions
    ordered: bool
    earlier_uses: np.ndarray
    seen: SeenImages | None = field(default=None, repr=False)

    @cached_property
    def train(self) -> Split:
        """The training images: `images` as bytes of shape (count, height, width, channels), and their `labels`."""
        return self.examples.take(np.flatnonzero(self.sides == Side.TRAIN))

    @cached_property
    def validation(self) -> Split | None:
        """The images that are held out from training for validation, or None if there are none."""
        return self._split_or_none(self.sides == Side.VALIDATION)

    @cached_property
    def test(self) -> Split:
        """The test images, in the same form as `train`."""
        return self.examples.take(np.flatnonzero(self.sides == Side.TEST))

    @property
    def class_counts(self) -> np.ndarray:
        """The number of training images in each class, with those that are held out for validation."""
        learning = np.isin(self.sides, (Side.TRAIN, Side.VALIDATION))
        return np.bincount(self.examples.labels[learning], minlength=len(self.class_names))

    @property
    def calibration(self) -> Split | None:
        """The validation images that no ancestor of the model has trained on, or None if there are none."""
        return self._split_or_none((self.sides == Side.VALIDATION) & (self.earlier_uses & Use.TRAINED == 0))

    def _split_or_none(self, chosen: np.ndarray) -> Split | None:
        return self.examples.take(np.flatnonzero(chosen)) if chosen.any() else None

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The height, width and channels of every image."""
        return self.examples.images.shape[1:]

    @property
    def is_named(self) -> bool:
        """Whether this is a public data set with an official split, and not a user's own files."""
        return is_named(self.source)

    @property
    def fingerprint(self) -> str:
        """A hash of the training and validation images, joined by a hyphen to a hash of the test images."""
        learning = np.isin(self.sides, (Side.TRAIN, Side.VALIDATION))
        return f"{self.examples.fingerprint(learning)}-{self.examples.fingerprint(self.sides == Side.TEST)}"

    def with_channels(self, channels: int) -> Dataset:
        """Return grey images as colour ones, or the reverse, for a model that takes those."""
        return replace(self, examples=self.examples.with_channels(channels))

    def renumbered(self, names: Sequence[str]) -> Dataset:
        """Return the same images with labels that are indices into `names`, which must include all of our classes."""
        new_labels = np.array([list(names).index(name) for name in self.class_names])
        examples = replace(self.examples, labels=new_labels[self.examples.labels])
        return replace(self, examples=examples, class_names=list(names))


def is_named(source: str) -> bool:
    """Return whether a source is the name of a public data set. A user's own data is given by its absolute path."""
    return not Path(source).is_absolute()

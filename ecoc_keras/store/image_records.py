"""The two files in which a run records its images.

`split.npz` has the side and the group of each image, in canonical order. It says nothing about any image to someone
who lacks the whole data set, and so it can be shared.

`seen-images.npz` identifies each image that the model or an ancestor has used, and so it is private. Its first rows are
the run's own images, in the order of `split.npz`.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.dataset import Dataset, RawData, Side, Split, digests_of
from ecoc_keras.data.resizing import THUMBNAIL_SHAPE
from ecoc_keras.data.seen_images import SeenImages, Use
from ecoc_keras.store.records import UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS, RunRecord

SPLIT_FILE, SEEN_FILE = "split.npz", "seen-images.npz"
_USE_OF_SIDE = np.array([0, Use.TRAINED, Use.CALIBRATED, Use.TESTED], np.uint8)  # This is indexed by `Side`.
_REMEDY = "Restore it from a copy, or train again in a new folder."


def images_used(dataset: Dataset) -> SeenImages:
    """Return the images that a model trained on this data has used, and then those of the models it was made from."""
    examples = dataset.examples
    # A public data set is recognised by its digests alone, as its thumbnails would be many times the model's size.
    thumbnails = np.zeros((len(examples), *THUMBNAIL_SHAPE), np.uint8) if dataset.is_named else examples.thumbnails
    uses = _USE_OF_SIDE[dataset.sides] | dataset.earlier_uses
    own = SeenImages(examples.digests, uses, np.array(dataset.class_names)[examples.labels], thumbnails)
    return own + (dataset.seen or SeenImages())


def write_images(folder: Path, dataset: Dataset) -> None:
    """Record a new run's images in two files: a shareable one with each image's split, and a private one of hashes."""
    examples = dataset.examples
    split = {"sides": dataset.sides, "earlier_uses": dataset.earlier_uses, "content": _content_hash(examples)}
    # A group's own number is the digest of an image, which must not be shared. The row of its first image replaces it.
    numbers = examples.digests if examples.groups is None else examples.groups
    _, first_rows, group_of_row = np.unique(numbers, return_index=True, return_inverse=True)
    if len(first_rows) < len(examples):
        split["groups"] = first_rows[group_of_row].astype(np.int32)
    write_seen(folder, images_used(dataset), len(examples))
    files.write_arrays(folder / SPLIT_FILE, split)


def write_seen(folder: Path, seen: SeenImages, own_rows: int) -> None:
    """Write the private list of the images that a model has used. Its first `own_rows` are from the run's own data."""
    files.write_arrays(folder / SEEN_FILE, seen.arrays | {"own_rows": own_rows}, compress=not seen.thumbnails.any())


def add_seen(folder: Path, further: SeenImages) -> None:
    """Add to the list of images that a run's model has used, as when it is calibrated on further ones."""
    seen, own_rows = read_seen(folder)
    write_seen(folder, seen + further, own_rows)


def read_seen(folder: Path) -> tuple[SeenImages, int]:
    """Return the list of images that a run's model has used, and how many of its first rows are the run's own data.

    The list is private, so a shared run lacks it, and then it has no rows.
    """
    if not (folder / SEEN_FILE).exists():
        return SeenImages(), 0
    try:
        arrays = files.read_arrays(folder / SEEN_FILE)
        own_rows = int(arrays.pop("own_rows"))
        return SeenImages(**arrays), own_rows  # type: ignore[arg-type]
    except (*files.UNREADABLE, TypeError) as error:
        raise files.damaged(folder / SEEN_FILE, error, _REMEDY) from error


def has_complete_record(record: RunRecord) -> bool:
    """Return whether every image that the run's model has been fitted to can be identified."""
    return not {UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS} & set(record.data.split)


@dataclass(frozen=True)
class RecordedSplit:
    """The contents of `split.npz`, and two ways to pick those images out of data that may have grown since.

    Both return the images, their sides and their earlier uses, or None if the data lacks an image that the run used.

    Attributes:
        sides: The `Side` of each image.
        earlier_uses: The `Use` that the model's ancestors made of each image.
        groups: A number for each image, which related images share.
        content: One hash of all of the images.
    """

    sides: np.ndarray
    earlier_uses: np.ndarray
    groups: np.ndarray
    content: str

    @classmethod
    def read(cls, folder: Path) -> RecordedSplit:
        try:
            arrays = files.read_arrays(folder / SPLIT_FILE)
            groups = arrays.get("groups", np.arange(len(arrays["sides"])))
            return cls(arrays["sides"], arrays["earlier_uses"], groups, str(arrays["content"]))
        except files.UNREADABLE as error:
            raise files.damaged(folder / SPLIT_FILE, error, _REMEDY) from error

    def find_each(self, raw: RawData, own: SeenImages, channels: int) -> tuple[Split, np.ndarray, np.ndarray] | None:
        """Pick a run's images out of `raw` by their hashes, and return them with their sides and their earlier uses.

        An image's side is the split that it belongs to. The result is None if `raw` lacks an image that the run used.
        `raw` is the data as it is now. `own` holds the hashes of the run's images, which had `channels` channels.
        """
        rows = _rows_of(own, raw, channels)
        found = rows >= 0
        if not found[self.sides != Side.LEFT_OUT].all():
            return None
        examples = replace(raw.examples.take(rows[found]), known_digests=own.digests[found], groups=self.groups[found])
        return examples, self.sides[found], self.earlier_uses[found]

    def find_oldest(self, raw: RawData, by_age: np.ndarray) -> tuple[Split, np.ndarray, np.ndarray] | None:
        """Return a run's images with their splits and earlier uses, for a run that lacks the hash of each image.

        The run's images are taken to be the oldest rows of `raw`, which `by_age` lists first. The result is None if the
        one hash of all those rows isn't the one that the run stored.
        """
        examples = raw.examples.take(by_age[: len(self.sides)]).in_canonical_order()
        if _content_hash(examples) != self.content:
            return None
        return replace(examples, groups=self.groups), self.sides, self.earlier_uses


def _rows_of(wanted: SeenImages, raw: RawData, channels: int) -> np.ndarray:
    """Return the row of the data that holds each wanted image under its recorded class, or -1 if none does."""
    examples, digests = raw.examples, raw.examples.digests
    if channels < examples.images.shape[-1]:
        # A grey folder that gains one colour image is read in colour, which gives its images other digests.
        digests = np.where(np.isin(digests, wanted.digests), digests, digests_of(examples.with_channels(1).images))
    names = np.array(raw.class_names)[examples.labels]
    row_of = {key: row for row, key in enumerate(zip(digests.tolist(), names.tolist(), strict=True))}
    wanted_keys = zip(wanted.digests.tolist(), wanted.class_names.tolist(), strict=True)
    return np.array([row_of.get(key, -1) for key in wanted_keys])


def _content_hash(examples: Split) -> str:
    """Return one hash of all images, and of which of them share a class. The classes' numbers don't matter."""
    _, first, classes = np.unique(examples.labels, return_index=True, return_inverse=True)
    return f"{digests_of([np.concatenate([examples.digests, first[classes].astype('<u8')])])[0]:016x}"

"""The images that a model and its ancestors have used. Every split, test figure and calibration asks this record."""

from dataclasses import dataclass, field, replace
from enum import IntFlag

import numpy as np

from ecoc_keras.data.resizing import THUMBNAIL_SHAPE


class Use(IntFlag):
    """What has been done with an image. Runs store these numbers, so they must not change."""

    TRAINED = 1
    CALIBRATED = 2
    TESTED = 4


# An image with one of these uses has shaped the model, and so can never be a test image.
FITTED = Use.TRAINED | Use.CALIBRATED


@dataclass(frozen=True, eq=False)
class SeenImages:
    """Images and their uses, with one row for each. An image may have several rows, and then has all of their uses.

    Attributes:
        digests: The hash that identifies each image.
        uses: The `Use` flags of each image.
        class_names: The name of each image's class.
        thumbnails: A tiny version of each image, to recognise its near-copies. It is black where none was kept.
        is_complete: False if the model has also learnt from images that nobody recorded.
    """

    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, "<u8"))
    uses: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    class_names: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    thumbnails: np.ndarray = field(default_factory=lambda: np.zeros((0, *THUMBNAIL_SHAPE), np.uint8))
    is_complete: bool = True

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The columns of the record, by name."""
        return {name: value for name, value in vars(self).items() if name != "is_complete"}

    def take(self, rows: np.ndarray | slice) -> SeenImages:
        return replace(self, **{name: column[rows] for name, column in self.arrays.items()})  # type: ignore[arg-type]

    def __add__(self, other: SeenImages) -> SeenImages:
        """Return the rows of both. Rows of `other` that say nothing new are left out, so that a record stays small."""
        is_new = np.zeros(len(other.uses), bool)
        for use in Use:
            is_new |= (other.uses & use > 0) & ~np.isin(other.digests, self.digests[self.uses & use > 0])
        joined = {name: np.concatenate([column, other.arrays[name][is_new]]) for name, column in self.arrays.items()}
        return SeenImages(**joined, is_complete=self.is_complete and other.is_complete)


# This is the record of a model that was trained on images that we know nothing about.
UNKNOWN = SeenImages(is_complete=False)

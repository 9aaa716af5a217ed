"""The options that decide how a data set's files become pixels and labels."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ecoc_keras import limits
from ecoc_keras.errors import require_whole
from ecoc_keras.settings import Count, Positive, Settings, Whole

type Size = tuple[int, int]  # The height comes first, then the width.
Layout = Literal["auto", "classes"]


def _as_size(given: Any) -> Size:
    """Return the height and width that a user means by 64, (48, 64), "64" or "48x64"."""
    if isinstance(given, str):
        match = re.fullmatch(r"([0-9]+)(?:[xX,]([0-9]+))?", given)
        given = (int(match[1]), int(match[2] or match[1])) if match else ()
    sides = tuple(given) if isinstance(given, Sequence) else (given, given)
    if len(sides) != 2:
        raise ValueError("must be a side or a height and width, such as 64 or 48x64")
    for side in sides:
        require_whole("image_size", side)
    limits.check_image_size(*sides)
    return int(sides[0]), int(sides[1])


ImageSize = Annotated[tuple[int, int] | int | str, BeforeValidator(_as_size)]


class ReadOptions(Settings):
    """How to read a data set. A run stores these options, so that it can read the same images again.

    Attributes:
        image_size: The height and width that all images are resized to. By default it is their commonest size.
        longest_side: The default size is scaled down until its longer side is at most this.
        pixel_max: The pixel value that means white.
        labels: The path of a CSV file of file names and labels.
        layout: With "classes", a folder's subfolders are its classes, even if they look like splits.
        groups: How related images are recognised: a regular expression, a column, "folders" or "none".
        all_test: Whether every image is a test image.
        split_seed: The seed that chooses the test images, if the data has no test split.

    No option of a user's sets the remaining four. `store.migrations` sets them for a stored run whose data would
    otherwise be read as other pixels or labels than it was trained on:

        plain_decoding: Ignore colour profiles, put every transparent image on white, and identify files by pixels.
        unchecked_pixels: Accept pixels of a doubtful range or shape.
        labels_by_name: If the class names are numbers, match integer labels to those numbers, and not to positions.
        one_white: Whether all splits of an array file share one value for white (true) or ignore each other (false).
    """

    image_size: Annotated[tuple[int, int], BeforeValidator(_as_size)] | None = None
    longest_side: Count | None = None
    pixel_max: Positive | None = None
    labels: str | None = None
    layout: Layout = "auto"
    groups: str | None = None
    all_test: bool = False
    split_seed: Whole = 0
    plain_decoding: bool | None = None
    unchecked_pixels: bool | None = None
    labels_by_name: bool | None = None
    one_white: bool | None = None

"""How a data set's files become pixels and labels. A run keeps this, to read them the same way again."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ecoc_keras import limits
from ecoc_keras.errors import require_whole
from ecoc_keras.settings import Count, Positive, Settings, Whole

Size = tuple[int, int]  # height, width
Layout = Literal["auto", "classes"]


def _as_size(given: Any) -> Size:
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


ImageSize = Annotated[Size | int | str, BeforeValidator(_as_size)]


class Reading(Settings):
    image_size: Annotated[Size, BeforeValidator(_as_size)] | None = None
    longest_side: Count | None = None  # of the default size, where there is no `image_size`
    pixel_max: Positive | None = None  # the value that means white
    labels: str | None = None  # a CSV of file names and labels
    layout: Layout = "auto"
    groups: str | None = None  # How related images are recognised: a pattern, a column, "folders" or "none".
    all_test: bool = False
    split_seed: Whole = 0
    # No option sets the rest. A stored run has them if that is how its data was read when it was made.
    # Files are decoded without their colour profiles, always laid on white, and identified by their pixels.
    plain_decoding: bool | None = None
    unchecked_pixels: bool | None = None  # Pixels of a doubtful range or shape are read without a question.
    labels_by_name: bool | None = None  # Integer labels are matched to class names that are numbers, not to places.
    one_white: bool | None = None  # Whether all splits of arrays share a value for white. By default each is judged.

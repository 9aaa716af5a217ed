"""Data sets as CSV files with a row for each image: a label and its pixels, as MNIST is often shared."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data.arrays.npz_files import from_arrays
from ecoc_keras.data.csv_files import (
    Row,
    column_titled,
    is_label_title,
    is_missing,
    label_text,
    number,
    plain_title,
    read_rows,
)
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.labels import is_number
from ecoc_keras.data.reading import Reading, Size
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

_LEAST_PIXELS = limits.MIN_SIDE**2
_ROW_NUMBERS = {"", "id", "index", "unnamed0", "imageid"}


class _Unlabelled(EcocError):
    pass


def read_pixel_rows(paths: Mapping[Side, Path], reading: Reading) -> RawData:
    """Read the file of each split. A test or validation file without labels is left out."""
    splits = {}
    for side, path in paths.items():
        try:
            splits[side] = _read(path, reading.image_size, reading.groups)
        except _Unlabelled:
            if side == Side.TRAIN:
                raise
            say(f"{path} has no labels, so it can't be the {side} set.")
    if len({split.groups is None for split in splits.values()}) > 1:
        raise EcocError(f"Only some of {listed(paths.values())} have the column {reading.groups!r}. Add it to all.")
    if all(is_number(label) for split in splits.values() for label in set(split.labels.tolist())):
        splits = {side: replace(split, labels=split.labels.astype(np.int64)) for side, split in splits.items()}
    return from_arrays(str(paths[Side.TRAIN]), splits, None, reading)


def _is_header(cells: list[str]) -> bool:
    numbers = [value for value in map(number, cells) if value is not None]
    counting = len(numbers) > 2 and numbers[0] <= 1 and bool((np.diff(numbers) == 1).all())
    return len(numbers) < len(cells) / 2 or counting


def _header_and_rows(path: Path) -> tuple[list[str], int, Iterator[Row]]:
    header: list[str] = []
    rows = read_rows(path)
    for row in rows:
        if len(row.cells) >= _LEAST_PIXELS and not _is_header(row.cells):
            return header, len(row.cells), chain([row], rows)
        header = row.cells if len(row.cells) >= _LEAST_PIXELS else header
    raise EcocError(
        f"{path} has no rows of pixels. If it lists file names and labels, give the folder of the images as the "
        "data set, and this file with --labels."
    )


def _pixel_columns(header: list[str], width: int) -> list[int]:
    """Those with titles such as pixel7 or 3x5, in the order of their numbers. Else all but labels and row numbers."""
    forms = [re.sub(r"\d+", "0", title) for title in header]
    form, count = next(iter(Counter(forms).most_common(1)), ("", 0))
    if "0" in form and count >= _LEAST_PIXELS:
        numbered = (column for column in range(width) if forms[column] == form)
        return sorted(numbered, key=lambda column: list(map(int, re.findall(r"\d+", header[column]))))
    others = [c for c, title in enumerate(header) if is_label_title(title) or plain_title(title) in _ROW_NUMBERS]
    return [column for column in range(width) if column not in others]


def _read(path: Path, size: Size | None, group_title: str | None) -> Split:
    header, width, rows = _header_and_rows(path)
    if len(header) not in (0, width):
        raise EcocError(f"{path}: the header has {len(header)} titles and the first row {width} values. Mend either.")
    group = column_titled(header, group_title)
    columns = [column for column in _pixel_columns(header, width) if column != group]
    others = [c for c in range(width) if c not in (*columns, group) and plain_title(header[c]) not in _ROW_NUMBERS]
    named = [column for column in others if is_label_title(header[column])] or others
    if len(named) > 1:
        raise EcocError(f"Can't tell which column of {path} has the labels. Call one, and only one, 'label'.")
    if not named and _shape(len(columns), size):
        raise _Unlabelled(f"{path} has pixels but no labels. Add a column with the title 'label'.")
    if not (shape := _shape(count := len(columns) - (not named), size)):
        raise EcocError(
            f"{path} has {count:,} pixels in a row, which is no grey square. Give a grey image's height and width "
            "with --image-size, or save the images as an .npz of shape (count, height, width, channels)."
        )
    # Without a title, the label is at one end, and only the whole column shows at which.
    ends, inner = named or [columns[0], columns[-1]], itemgetter(*(columns if named else columns[1:-1]))
    texts, values, groups = [], [], []
    for line, cells in rows:
        if cells == header:
            continue
        if len(cells) != width:
            raise EcocError(f"{path}, line {line}: {len(cells)} values where the others have {width}. Mend the row.")
        texts.append([label_text(cells[column]) for column in ends])
        groups.append("" if group is None else label_text(cells[group]))
        values.append(_numbers(path, line, inner(cells)))
    labels, pixels = np.array(texts).T, np.stack(values)
    group_names = None if group is None else np.array(groups)
    if named:
        return Split(pixels.reshape(-1, *shape), _labels(path, labels[0]), groups=group_names)
    fitting = [end for end in (0, 1) if _could_be_labels(labels[end])]
    if len(fitting) != 1:
        raise EcocError(f"Can't tell which column of {path} has the labels. Add a header that calls it 'label'.")
    other = _numbers(path, 0, labels[1 - fitting[0]].tolist())[:, None]
    pixels = np.hstack([other, pixels] if fitting[0] else [pixels, other])
    return Split(pixels.reshape(-1, *shape), labels[fitting[0]], groups=group_names)


def _shape(pixels: int, size: Size | None) -> Size | None:
    side = math.isqrt(pixels)
    return size if size and math.prod(size) == pixels else (side, side) if side**2 == pixels else None


def _numbers(path: Path, line: int, cells: Sequence[str]) -> np.ndarray:
    try:
        return np.array(cells, np.float32)
    except ValueError:
        for cell in (cell for cell in cells if number(cell) is None):
            place = f"{path}, line {line}" if line else path
            raise EcocError(f"{place}: {cell!r} is not a pixel value. Mend or remove the row.") from None
        return np.array(list(map(number, cells)), np.float32)


def _labels(path: Path, column: np.ndarray) -> np.ndarray:
    missing = np.array(list(map(is_missing, column.tolist())))
    if missing.all():
        raise _Unlabelled(f"{path} has pixels but no labels. Fill in its label column.")
    if missing.any():
        raise EcocError(f"{path}: image {missing.argmax() + 1} has no label. Give it one, or remove its row.")
    return column


def _could_be_labels(column: np.ndarray) -> bool:
    """Names, or class numbers that count up from 0 or 1, which the pixels in a corner hardly do."""
    values = set(column.tolist())
    counting = any(values == {str(start + step) for step in range(len(values))} for start in (0, 1))
    return len(values) > 1 and "" not in values and (counting or all(number(value) is None for value in values))

"""Reading a CSV file with a row for each grey image, which holds its label and its pixels. MNIST is often shared so."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from ecoc_keras import files, limits
from ecoc_keras.data.arrays.conversion import from_arrays
from ecoc_keras.data.class_names import is_integer
from ecoc_keras.data.csv_files import (
    CsvRow,
    column_titled,
    is_label_title,
    is_missing,
    label_text,
    number_in_cell,
    plain_title,
    read_rows,
)
from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.read_options import ReadOptions, Size
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import Progress, say

_LEAST_PIXELS = limits.MIN_SIDE**2
_ROW_NUMBER_TITLES = {"", "id", "index", "unnamed0", "imageid"}


class _NoLabelsError(EcocError):
    """A file has pixels but no labels, as the test file of a competition does."""


@dataclass(frozen=True)
class _PixelColumns:
    """What each column of a file holds.

    Attributes:
        pixels: The columns that are known to hold pixels, in the order of the pixels.
        labels: The column of labels. If no title names it, these are the first and the last column instead. One of
            those holds labels and the other a pixel, and only their values can show which.
        group: The column that --groups names, if there is one.
        image_size: The height and width of the images.
    """

    pixels: list[int]
    labels: list[int]
    group: int | None
    image_size: Size


def read_pixel_rows(paths: Mapping[Side, Path], options: ReadOptions) -> RawData:
    """Read the file of each split. A test or validation file without labels is left out."""
    splits = {}
    for side, path in paths.items():
        try:
            splits[side] = _read_file(path, options)
        except _NoLabelsError:
            if side == Side.TRAIN:
                raise
            say(f"{path} has no labels, so it can't be the {side} set.")
    if len({split.groups is None for split in splits.values()}) > 1:
        raise EcocError(f"Only some of {listed(paths.values())} have the column {options.groups!r}. Add it to all.")
    if all(is_integer(label) for split in splits.values() for label in set(split.labels.tolist())):
        splits = {side: replace(split, labels=split.labels.astype(np.int64)) for side, split in splits.items()}
    return from_arrays(str(paths[Side.TRAIN]), splits, None, options)


def _read_file(path: Path, options: ReadOptions) -> Split:
    """Read a CSV file in which each row holds the label and the pixels of one grey image."""
    header, width, rows = _header_and_rows(path)
    columns = _find_columns(path, header, width, options)
    pixel_cells = itemgetter(*columns.pixels)
    label_rows, pixel_rows, groups = [], [], []
    with files.opened_text(path) as file:
        line_count = sum(1 for _ in file)
    with Progress(f"Reading {path.name}", line_count) as progress:
        for line, cells in progress.counting(rows):
            if cells == header:  # Files that were joined into one repeat their header.
                continue
            if len(cells) != width:
                raise EcocError(f"{path}, line {line}: {len(cells)} values where the others have {width}. Fix the row.")
            label_rows.append([label_text(cells[column]) for column in columns.labels])
            pixel_rows.append(_pixel_values(path, line, pixel_cells(cells)))
            if columns.group is not None:
                groups.append(label_text(cells[columns.group]))
    label_columns, pixels = np.array(label_rows).T, np.stack(pixel_rows)
    if len(label_columns) == 1:
        labels = label_columns[0]
        _require_labels(path, labels)
    else:  # No title named the labels, so the first and the last column were both kept as candidates.
        labels, pixels = _take_labels_from_one_end(path, label_columns[0], pixels, label_columns[1])
    return Split(pixels.reshape(-1, *columns.image_size), labels, groups=np.array(groups) if groups else None)


def _header_and_rows(path: Path) -> tuple[list[str], int, Iterator[CsvRow]]:
    """Return the header (empty if there is none), the number of columns, and the rows of data."""
    header: list[str] = []
    rows = read_rows(path)
    for row in rows:
        if len(row.cells) < _LEAST_PIXELS:  # The row is a title or a note above the table.
            continue
        if not _is_header(row.cells):
            return header, len(row.cells), chain([row], rows)
        if not any(map(is_label_title, header)):  # Otherwise this row, perhaps of units, is below the real header.
            header = row.cells
    raise EcocError(
        f"{path} has no rows of pixels. If it lists file names and labels, give the folder of the images as the "
        "data set, and this file with --labels."
    )


def _is_header(cells: list[str]) -> bool:
    """Return whether a row is mostly text, or numbers the columns as pandas does."""
    numbers = [value for value in map(number_in_cell, cells) if value is not None]
    counts_up = len(numbers) > 2 and numbers[0] <= 1 and bool((np.diff(numbers) == 1).all())
    return len(numbers) < len(cells) / 2 or counts_up


def _find_columns(path: Path, header: list[str], width: int, options: ReadOptions) -> _PixelColumns:
    """Work out which of a CSV file's `width` columns hold pixels, labels and groups, and the size of the images.

    If no title shows where the labels are, the first and the last column are both returned as candidates.
    """
    if header and len(header) != width:
        raise EcocError(f"{path}: the header has {len(header)} titles and the first row {width} values. Fix either.")
    group = column_titled(header, options.groups)
    pixels = [column for column in _pixel_columns(header, width) if column != group]
    others = sorted(set(range(width)) - {*pixels, group})
    others = [column for column in others if plain_title(header[column]) not in _ROW_NUMBER_TITLES]
    labels = [column for column in others if is_label_title(header[column])] or others
    if len(labels) > 1:
        raise EcocError(f"Can't tell which column of {path} has the labels. Call one, and only one, 'label'.")
    if not labels and _image_size(len(pixels), options.image_size):
        raise _NoLabelsError(f"{path} has pixels but no labels. Add a column with the title 'label'.")
    pixel_count = len(pixels) if labels else len(pixels) - 1
    size = _image_size(pixel_count, options.image_size)
    if size is None:
        raise EcocError(
            f"{path} has {pixel_count:,} pixels in a row, which don't make a square grey image. Give a grey image's "
            "height and width with --image-size, or save the images as an .npz of shape (count, height, width, "
            "channels)."
        )
    if labels:
        return _PixelColumns(pixels, labels, group, size)
    return _PixelColumns(pixels[1:-1], [pixels[0], pixels[-1]], group, size)


def _pixel_columns(header: list[str], width: int) -> list[int]:
    """Return the columns that may hold pixels.

    If many titles differ only in their numbers, as pixel7 or 3x5 do, these are those columns, in the order of the
    numbers. Otherwise they are all columns but those that are titled as labels or row numbers.
    """
    forms = [re.sub(r"\d+", "0", title) for title in header]
    form, count = Counter(forms).most_common(1)[0] if header else ("", 0)
    if "0" in form and count >= _LEAST_PIXELS:
        numbered = (column for column in range(width) if forms[column] == form)
        return sorted(numbered, key=lambda column: list(map(int, re.findall(r"\d+", header[column]))))
    others = [c for c, title in enumerate(header) if is_label_title(title) or plain_title(title) in _ROW_NUMBER_TITLES]
    return [column for column in range(width) if column not in others]


def _image_size(pixel_count: int, given: Size | None) -> Size | None:
    """Return the size of an image with this many pixels: the given one if it fits, or else a square if one does."""
    if given and math.prod(given) == pixel_count:
        return given
    side = math.isqrt(pixel_count)
    return (side, side) if side**2 == pixel_count else None


def _pixel_values(path: Path, line: int | None, cells: Sequence[str]) -> np.ndarray:
    try:
        values = np.array(cells, np.float32)
    except ValueError:  # NumPy is fast, but doesn't understand a decimal comma. A cell of text becomes NaN here.
        values = np.array(list(map(number_in_cell, cells)), np.float32)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        place = f"{path}, line {line}" if line else path
        raise EcocError(f"{place}: {cells[int(is_finite.argmin())]!r} is not a pixel value. Fix or remove the row.")
    return values


def _require_labels(path: Path, labels: np.ndarray) -> None:
    missing = np.array(list(map(is_missing, labels.tolist())))
    if missing.all():
        raise _NoLabelsError(f"{path} has pixels but no labels. Fill in its label column.")
    if missing.any():
        raise EcocError(f"{path}: image {missing.argmax() + 1} has no label. Give it one, or remove its row.")


def _take_labels_from_one_end(
    path: Path, first: np.ndarray, inner_pixels: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return whichever of the first and last columns holds the labels, and the pixels with the other one put back."""
    if _could_be_labels(first) == _could_be_labels(last):
        raise EcocError(f"Can't tell which column of {path} has the labels. Add a header that calls it 'label'.")
    if _could_be_labels(first):
        return first, np.column_stack([inner_pixels, _pixel_values(path, None, last.tolist())])
    return last, np.column_stack([_pixel_values(path, None, first.tolist()), inner_pixels])


def _could_be_labels(column: np.ndarray) -> bool:
    """Return whether a column holds names, or every number from 0 or 1 up to its largest, as a pixel hardly would."""
    values = set(column.tolist())
    counts_up = any(values == {str(start + step) for step in range(len(values))} for start in (0, 1))
    return (
        len(values) > 1 and "" not in values and (counts_up or all(number_in_cell(value) is None for value in values))
    )

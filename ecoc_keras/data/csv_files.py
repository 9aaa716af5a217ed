"""CSV files as spreadsheets save them: any usual separator, quotes, padding, empty rows and a title."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ecoc_keras import files
from ecoc_keras.errors import EcocError

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = "\t;,| "
_SAMPLE_LINES = 60
_LABEL_TITLES = {"label", "labels", "class", "classes", "classname", "labelname", "category", "target", "y"}


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def is_label_title(title: str) -> bool:
    return plain_title(title) in _LABEL_TITLES


def column_titled(header: list[str], title: str | None) -> int | None:
    """Return the place of the column with this title, in any letter case."""
    titles = [each.casefold() for each in header]
    return titles.index(title.casefold()) if title and title.casefold() in titles else None


def number(cell: str) -> float | None:
    """A comma inside a cell is a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def label_text(cell: str) -> str:
    """A whole number is the same label however a spreadsheet writes it."""
    value = number(cell) if re.fullmatch(r"-?\d+([.,]0+|([.,]\d+)?[eE][-+]\d+)", cell) else None
    return str(int(value)) if value is not None and value.is_integer() else cell


def is_missing(cell: str) -> bool:
    return cell.lower() in ("", "na", "n/a", "nan", "null") or re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", cell) is not None


def _separator(lines: list[str], spaces: bool) -> str:
    """The one that gives the most lines the same number of cells."""

    def agreement(separator: str) -> int:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    # Titles and names have spaces too, so those separate only where nothing else does.
    best = max(_SEPARATORS[:-1], key=agreement)
    return best if not spaces or 2 * agreement(best) >= agreement(" ") else " "


def read_rows(path: Path, *, spaces: bool = True) -> Iterator[Row]:
    """The rows that have any content, without empty columns on either side. `spaces` may separate."""
    with files.opened_text(path) as file:
        sample = list(islice(file, _SAMPLE_LINES))
        try:
            separator = _separator(sample, spaces)
            reader = csv.reader(chain(sample, file), delimiter=separator, skipinitialspace=True)
            rows = (Row(reader.line_num, list(map(str.strip, cells))) for cells in reader)
            rows = (row for row in rows if any(row.cells))
            first = list(islice(rows, _SAMPLE_LINES))
            margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in first), default=0)
            for line, cells in chain(first, rows):
                while not cells[-1]:
                    cells.pop()
                yield Row(line, cells[margin:])
        except csv.Error as error:
            raise EcocError(f"{path} is not a CSV file ({error}). Save it again as CSV.") from error

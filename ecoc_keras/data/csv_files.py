"""Reading CSV files as spreadsheets save them: with any usual separator, quotes, padding, empty rows and a title.

Every CSV file that the package reads, whether it holds labels, pixels, class names or a code, goes through `read_rows`.
Every one that it writes comes from `as_csv`.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ecoc_keras import files
from ecoc_keras.errors import EcocError

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 60  # The separator and any empty columns on the left are judged from this many lines.
_LABEL_TITLES = {"label", "labels", "class", "classes", "classname", "labelname", "category", "target", "y"}


class CsvRow(NamedTuple):
    """The cells of one row, and the number of its line in the file, for error messages."""

    line: int
    cells: list[str]


def read_rows(path: Path, *, spaces: bool = True) -> Iterator[CsvRow]:
    """Yield the rows that have any content, without the empty columns on either side.

    The separator is guessed from the first lines. It can be a space only if `spaces` is true.
    """
    with files.opened_text(path) as file:
        sample = list(islice(file, _SAMPLE_LINES))
        try:
            reader = csv.reader(chain(sample, file), delimiter=_separator(sample, spaces), skipinitialspace=True)
            rows = (CsvRow(reader.line_num, list(map(str.strip, cells))) for cells in reader)
            rows = (row for row in rows if any(row.cells))
            first_rows = list(islice(rows, _SAMPLE_LINES))
            margin = min((_empty_cells_on_the_left(row.cells) for row in first_rows), default=0)
            for line, cells in chain(first_rows, rows):
                while not cells[-1]:
                    cells.pop()
                yield CsvRow(line, cells[margin:])
        except csv.Error as error:
            raise EcocError(f"{path} is not a CSV file ({error}). Save it again as CSV.") from error


def _separator(lines: list[str], spaces: bool) -> str:
    """Return the separator that gives the most lines the same number of cells."""

    def agreeing_lines(separator: str) -> int:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=agreeing_lines)
    # Titles and names contain spaces too, so a space is the separator only if it fits far better than any other.
    return " " if spaces and agreeing_lines(" ") > 2 * agreeing_lines(best) else best


def _empty_cells_on_the_left(cells: list[str]) -> int:
    return next(column for column, cell in enumerate(cells) if cell)


def plain_title(title: str) -> str:
    """Return a column's title in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", title.lower())


def is_label_title(title: str) -> bool:
    """Return whether a title, such as "Class name", is one that people give to a column of labels."""
    return plain_title(title) in _LABEL_TITLES


def column_titled(header: list[str], title: str | None) -> int | None:
    """Return the index of the column with this title in any letter case, or None if there is no such column."""
    titles = [each.casefold() for each in header]
    return titles.index(title.casefold()) if title and title.casefold() in titles else None


def number_in_cell(cell: str) -> float | None:
    """Return the number in a cell, or None if it isn't one. It may have a decimal comma, or a typographic minus."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def label_text(cell: str) -> str:
    """Return a cell as a label. A whole number has one spelling, so "3", "3.0" and "3.00E+00" are all "3"."""
    value = number_in_cell(cell) if re.fullmatch(r"-?\d+([.,]0+|([.,]\d+)?[eE][-+]\d+)", cell) else None
    return str(int(value)) if value is not None and value.is_integer() else cell


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty, or holds a mark for a missing value such as "NA" or a spreadsheet's "#REF!"."""
    return cell.lower() in ("", "na", "n/a", "nan", "null") or re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", cell) is not None


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    """Write rows of plain values as CSV. A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines = []
    for row in rows:
        # The writer quotes both CR and LF only with its default line ending, so that ending is cut off afterwards.
        line = io.StringIO()
        csv.writer(line).writerow(f"'{value}" if _is_formula(value) else value for value in row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    return "\n".join(lines)


def _is_formula(value: object) -> bool:
    """Return whether a spreadsheet could take a value for a formula. A negative whole number is harmless."""
    if not isinstance(value, str) or re.fullmatch(r"-\d+", value):
        return False
    return re.match(r"\s*[=+\-@]|[\t\r]", value) is not None

"""Writing a table as plain text, Markdown, LaTeX or CSV.

Tables contain names that users chose, so each format escapes whatever it would otherwise take for markup or a command.
"""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest

from ecoc_keras.data.csv_files import as_csv
from ecoc_keras.progress import printable

# A cell is a few short lines, such as an accuracy, its interval and its sample size.
type Cell = Sequence[str]
# A table's cells, row by row. The first row has the titles.
type Cells = Sequence[Sequence[Cell]]
# A table's cells, and the notes that go under them.
type Table = tuple[Cells, list[str]]

_TEXT_WIDTH = 116
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, LaTeX would read a bracket or a star as an option of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def one_line_cells(texts: Iterable[str]) -> list[Cell]:
    return [[text] for text in texts]


def as_text(cells: Cells, notes: Sequence[str] = ()) -> str:
    """Write a table for a terminal, with aligned columns and a rule under the titles."""
    rows = [[[printable(line) for line in cell] for cell in row] for row in cells]
    widths = [max((_width(line) for cell in column for line in cell), default=0) for column in zip(*rows, strict=True)]
    lines = []
    for index, row in enumerate(rows):
        for texts in zip_longest(*row, fillvalue=""):
            padded = (text + " " * (width - _width(text)) for text, width in zip(texts, widths, strict=True))
            lines.append("  ".join(padded).rstrip())
        if index == 0:
            lines.append("  ".join("-" * width for width in widths).rstrip())
    if notes:
        lines.append("")
    for note in notes:
        lines.append(textwrap.fill(printable(note), _TEXT_WIDTH, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join(lines)


def _width(text: str) -> int:
    """Return how many columns of a terminal a text takes. Accents take none, and East Asian characters two."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in spacing)


def as_markdown(cells: Cells, notes: Sequence[str] = ()) -> str:
    """Write a table in Markdown, with the notes as a list under it."""
    lines = ["| " + " | ".join("<br>".join(map(_escape_markdown, cell)) for cell in row) + " |" for row in cells]
    lines.insert(1, "|" + "---|" * len(cells[0]))
    if notes:
        lines += ["", *(f"- {_escape_markdown(note)}" for note in notes)]
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", printable(text))


def as_latex(cells: Cells, notes: Sequence[str] = ()) -> str:
    """Write a table for LaTeX's booktabs package, with the notes as comments. A cell of n lines takes n rows."""
    titles, *body = cells
    alignments = "l" + "".join(_latex_alignment([row[column] for row in body]) for column in range(1, len(titles)))
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", _latex_row(titles), r"\midrule"]
    if body:
        has_tall_cells = any(len(cell) > 1 for row in body for cell in row)
        separator = "\n\\addlinespace\n" if has_tall_cells else "\n"
        lines.append(separator.join(map(_latex_row, body)))
    lines += [r"\bottomrule", r"\end{tabular}", *(f"% {_escape_latex(note)}" for note in notes)]
    return "\n".join(lines)


def _latex_row(row: Sequence[Cell]) -> str:
    return "\n".join(" & ".join(map(_escape_latex, texts)) + r" \\" for texts in zip_longest(*row, fillvalue=""))


def _latex_alignment(column: Sequence[Cell]) -> str:
    """Align a column of numbers to the right, and any other to the left."""
    return "r" if all(re.match(r"[-+]?\d", cell[0]) for cell in column if cell and cell[0]) else "l"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in printable(text))


def as_tidy_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Write dictionaries as CSV, with a column for every key that any of them has."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return as_csv([columns, *([row.get(name) for name in columns] for row in rows)])


# These formats lay out cells. CSV isn't among them, because it takes plain values.
GRID_FORMATS: dict[str, Callable[[Cells, Sequence[str]], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
FORMATS = ("text", "markdown", "csv", "latex")

"""A grid of text as plain text, Markdown, CSV or LaTeX. Whatever a user named stays text in each."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from ecoc_keras.progress import printable

# A cell is a few short lines: a figure, its interval, its sample size.
Cell = Sequence[str]
Grid = Sequence[Sequence[Cell]]
Table = tuple[list[list[Cell]], list[str]]  # the grid, and the notes under it

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a line break, these two would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def as_text(grid: Grid, notes: Sequence[str] = ()) -> str:
    rows = [[[printable(line) for line in cell] for cell in row] for row in grid]
    widths = [max((_width(line) for cell in column for line in cell), default=0) for column in zip(*rows, strict=True)]
    lines = []
    for index, row in enumerate(rows):
        for parts in zip_longest(*row, fillvalue=""):
            lines.append(
                "  ".join(part + " " * (width - _width(part)) for part, width in zip(parts, widths, strict=True))
            )
        if index == 0:
            lines.append("  ".join("-" * width for width in widths))
    wrapped = [textwrap.fill(printable(note), 116, subsequent_indent="  ", break_on_hyphens=False) for note in notes]
    return "\n".join([*(line.rstrip() for line in lines), *([""] if notes else []), *wrapped])


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", printable(text))


def as_markdown(grid: Grid, notes: Sequence[str] = ()) -> str:
    lines = ["| " + " | ".join("<br>".join(map(_markdown, cell)) for cell in row) + " |" for row in grid]
    lines.insert(1, "|" + "---|" * len(grid[0]))
    return "\n".join([*lines, *([""] if notes else []), *(f"- {_markdown(note)}" for note in notes)])


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))


def as_latex(grid: Grid, notes: Sequence[str] = ()) -> str:
    """For the booktabs package. A cell of several lines takes as many rows."""

    def lines(row: Sequence[Cell]) -> str:
        return "\n".join(" & ".join(map(_latex, parts)) + r" \\" for parts in zip_longest(*row, fillvalue=""))

    def alignment(column: Sequence[Cell]) -> str:
        return "r" if all(re.match(r"[-+]?\d", cell[0]) for cell in column[1:] if cell and cell[0]) else "l"

    columns = "l" + "".join(map(alignment, list(zip(*grid, strict=True))[1:]))
    between = "\n\\addlinespace\n" if any(len(cell) > 1 for row in grid[1:] for cell in row) else "\n"
    body = [between.join(map(lines, grid[1:]))] if grid[1:] else []
    table = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", lines(grid[0]), r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*table, r"\end{tabular}", *(f"% {_latex(note)}" for note in notes)])


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: object) -> object:
        risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-\d+", value)
        return f"'{value}" if risky else value

    def line(row: Sequence[object]) -> str:
        text = io.StringIO()
        csv.writer(text).writerow(map(inert, row))  # with its default line ending, it quotes both CR and LF
        return text.getvalue().removesuffix("\r\n")

    return "\n".join(map(line, rows))


def as_tidy_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """With a column for every key that any row has."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return as_csv([columns, *([row.get(name) for name in columns] for row in rows)])


GRID_FORMATS: dict[str, Callable[[Grid, Sequence[str]], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
}
FORMATS = ("text", "markdown", "csv", "latex")

"""Telling which column of a table of labels gives each row's split, and which gives its label."""

import re
from dataclasses import dataclass
from pathlib import Path

from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.csv_files import CsvRow, is_label_title, label_text, plain_title
from ecoc_keras.data.dataset import Side
from ecoc_keras.data.folders.layout import side_of
from ecoc_keras.errors import EcocError, listed

ROW_NUMBER_TITLES = {"", "row", "rownumber", "line", "index", "idx", "unnamed0"}
_SPLIT_TITLES = {"split", "set", "subset", "usage", "partition", "dataset"}
_YES, _NO = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}

type Columns = dict[int, list[str]]  # The cells of some columns, by each column's index.


@dataclass(frozen=True)
class LabelTable:
    """A CSV file of labels. Its `header` is empty if it has none, and all of its `rows` have the same length."""

    path: Path
    header: list[str]
    rows: list[CsvRow]

    def title(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def columns_except(self, taken: set[int | None]) -> Columns:
        indices = (column for column in range(len(self.rows[0].cells)) if column not in taken)
        return {column: [label_text(row.cells[column]) for row in self.rows] for column in indices}


def find_sides(table: LabelTable, taken: set[int | None]) -> tuple[list[int], list[Side | None]]:
    """Find the split that each row is in, ignoring the `taken` columns, which hold something else.

    The split is given either by one column of names such as train and test, or by flags: columns of true and false
    with titles such as is_valid.

    Returns:
        The columns that give the split, and each row's split, which is None if there are no such columns.
    """
    columns = table.columns_except(taken)
    name_columns, flags = _columns_of_split_names(table, columns), _flag_columns(table, columns)
    if len(name_columns) + bool(flags) > 1:
        choices = " or ".join(repr(table.title(column) or column + 1) for column in (*name_columns, *flags))
        raise EcocError(f"Can't tell whether column {choices} of {table.path} gives the split. Keep only one of them.")
    if not name_columns and not flags:
        return [], [None] * len(table.rows)

    # A row that no flag marks is a training row, unless it is the training flag that leaves it out.
    unmarked = Side.TEST if Side.TRAIN in flags.values() else Side.TRAIN
    sides: list[Side | None] = []
    for index, row in enumerate(table.rows):
        marked = [side for column, side in flags.items() if columns[column][index].lower() in _YES] or [unmarked]
        side = side_of(columns[name_columns[0]][index]) if name_columns else marked[0]
        if side is None or len(marked) > 1:
            given = ", ".join(row.cells[column] for column in name_columns or flags)
            raise EcocError(f"{table.path}, line {row.line}: the split {given!r} is not train, test or validation.")
        sides.append(side)
    return name_columns or list(flags), sides


def _columns_of_split_names(table: LabelTable, columns: Columns) -> list[int]:
    """Return the columns with a title such as "split", or else those that hold only the names of several splits."""
    titled = [column for column in columns if plain_title(table.title(column)) in _SPLIT_TITLES]
    if titled or len(columns) == 1:  # A single column is the label, even if the classes are called train and test.
        return titled
    sides_in = {column: set(map(side_of, cells)) for column, cells in columns.items()}
    only_splits = [column for column, sides in sides_in.items() if None not in sides and len(sides) > 1]
    return [column for column in only_splits if not is_label_title(table.title(column))]


def _flag_columns(table: LabelTable, columns: Columns) -> dict[int, Side]:
    """Return the columns such as is_valid, each with the split that it marks."""
    # One-hot labels may have a class called train. Where all columns could be those, a flag must begin with "is".
    could_be_one_hot = all(set(cells) <= {"0", "1"} for cells in columns.values())
    flags = {}
    for column, cells in columns.items():
        title = table.title(column)
        if could_be_one_hot and not (plain_title(title).startswith("is") and len(columns) > 1):
            continue
        word = re.sub(r"^(is|in|for|use)[\W_]*|[\W_]*(set|flag|split)$", "", title, flags=re.IGNORECASE)
        side = side_of(word)
        if side and word.isalpha() and {cell.lower() for cell in cells} <= {*_YES, *_NO, ""}:
            flags[column] = side
    return flags


def find_labels(table: LabelTable, taken: set[int | None]) -> list[str]:
    """Return each row's label. `taken` holds the columns that are known to hold something else.

    The labels are in the only column that is titled as such, or else in the only column that is left, or else in the
    only one whose values repeat. Failing that, they may be one-hot, with a column for each class.
    """
    columns = {column: list(map(normalised_name, cells)) for column, cells in table.columns_except(taken).items()}
    titled = [column for column in columns if _is_clearly_a_label_title(table.title(column))]
    filled = [column for column, cells in columns.items() if any(cells)]
    repeating = [column for column in filled if len(set(columns[column])) < len(table.rows)]
    row_numbers = [c for c in filled if table.header and plain_title(table.title(c)) in ROW_NUMBER_TITLES]
    possible = [column for column in filled if column in repeating or column not in row_numbers]
    if not possible:
        remedy = "Fill in its column of labels." if titled else "Add a column with the title 'label'."
        raise EcocError(f"Can't tell which column of {table.path} has the labels, since none has any. {remedy}")
    for candidates in ([column for column in titled if column in possible], possible, repeating):
        if len(candidates) == 1:
            return columns[candidates[0]]

    one_hot_rows = list(zip(*(columns[column] for column in repeating), strict=True))
    if table.header and one_hot_rows and all(sorted(row) == ["0"] * (len(row) - 1) + ["1"] for row in one_hot_rows):
        return [normalised_name(table.title(repeating[row.index("1")])) for row in one_hot_rows]
    titles = [repr(table.title(column)) for column in possible if table.title(column)]
    choices = f" It could be {listed(titles, 10)}." if titles else ""
    raise EcocError(
        f"Can't tell which column of {table.path} has the labels.{choices} Call one, and only one, 'label'."
    )


def _is_clearly_a_label_title(title: str) -> bool:
    # The title y says too little among other columns, where it is often a coordinate.
    return is_label_title(title) and plain_title(title) != "y"

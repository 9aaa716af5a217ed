"""Matching the rows of a CSV file of labels to the image files in a folder.

A file that can be read in two ways is refused, because a wrong guess would silently mislabel every image.
"""

from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.csv_files import (
    CsvRow,
    column_titled,
    is_label_title,
    is_missing,
    label_text,
    plain_title,
    read_rows,
)
from ecoc_keras.data.dataset import Side
from ecoc_keras.data.folders.label_columns import ROW_NUMBER_TITLES, LabelTable, find_labels, find_sides
from ecoc_keras.data.folders.layout import FilesByClass, side_of
from ecoc_keras.data.folders.listing import FolderLister
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say


class _FileLabel(NamedTuple):
    side: Side
    label: str
    group: str


class _FileIndex:
    """The image files below a folder."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        """Index the files by every way in which a table may name them: any end of the path, with or without suffix."""
        self.root, self.paths = root, paths
        self.by_ending: dict[str, list[Path]] = defaultdict(list)
        self.by_whole_path: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            parts = normalised_name(path.relative_to(root).as_posix()).split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            keys = {*endings, *(ending.removesuffix(path.suffix) for ending in endings)}
            if path.stem.isdecimal():  # A spreadsheet drops the zeros in front of a number.
                keys.add(path.stem.lstrip("0") or "0")
            for key in keys:
                self.by_ending[key].append(path)
            for key in {endings[0], endings[0].removesuffix(path.suffix)}:
                self.by_whole_path[key].append(path)

    def find(self, cell: str) -> tuple[list[Path], str]:
        """Return the files that a CSV cell may name, and what it calls the root folder ("" if it doesn't name it).

        For example, "C:/photos/cat/1.png" gives the file cat/1.png, and "photos".
        """
        parts = PurePosixPath(normalised_name(label_text(cell)).replace("\\", "/")).parts
        if found := self.by_ending.get("/".join(parts)):
            return found, ""
        for start in range(1, len(parts)):
            if found := self.by_whole_path.get("/".join(parts[start:])):
                return found, parts[start - 1]
        return [], ""

    def side(self, path: Path) -> Side:
        """Return the split that the names of a file's folders suggest."""
        return next(filter(None, map(side_of, path.relative_to(self.root).parts[:-1])), Side.TRAIN)


def read_label_table(
    root: Path, path: Path, group_title: str | None, lister: FolderLister
) -> tuple[dict[Side, FilesByClass], dict[Path, str] | None]:
    """Read the CSV file at `path`, which labels the image files below `root`.

    Returns:
        The files of each class in each split, and each file's group if a column has the title `group_title`.
    """
    index = _FileIndex(root, lister.images(root))
    table, file_column = _read_table(path, index)
    group_column = column_titled(table.header, group_title)
    labelled = _label_files(table, index, file_column, group_column)
    if unlisted := [file for file in index.paths if file not in labelled]:
        say(f"Left out {len(unlisted):,} images that have no label in {path.name}: {listed(unlisted, 3)}.")
    if not labelled:
        raise EcocError(f"{path} gives no image a label. Fill in its label column.")
    # A file that lists only one split, such as the test images, describes a data set without splits.
    has_splits = len({entry.side for entry in labelled.values()}) > 1
    splits: dict[Side, FilesByClass] = defaultdict(lambda: defaultdict(list))
    for file, entry in labelled.items():
        splits[entry.side if has_splits else Side.TRAIN][entry.label].append(file)
    return splits, None if group_column is None else {file: entry.group for file, entry in labelled.items()}


def _read_table(path: Path, index: _FileIndex) -> tuple[LabelTable, int]:
    """Return the table, and the column that names the files. Its data starts with the first row that names a file."""
    rows = list(read_rows(path))
    width = max((len(row.cells) for row in rows), default=0)
    rows = [CsvRow(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    # For each column, this has the files that each of its cells may name.
    matches = [[index.find(row.cells[column])[0] for row in rows] for column in range(width)]
    files_named = [len({found[0] for found in column if found}) for column in matches]
    if not any(files_named):
        raise EcocError(f"No column of {path} names the files in {index.root}. Give each row a file and a label.")
    most = max(files_named)
    start = next(position for position, found in enumerate(matches[files_named.index(most)]) if found)
    rows_above = [row for row in rows[:start] if sum(map(bool, row.cells)) > 1]  # A title fills only one cell.
    header = rows_above[-1].cells if rows_above else []

    # Where the files are numbered, a column of row numbers matches them too, though perhaps not in every row.
    candidates = [column for column, count in enumerate(files_named) if count >= most - 1 and count > most / 2]
    candidates = _likeliest_file_columns(candidates, header, rows[start:])
    file_column = candidates[0]
    if any(matches[column][start:] != matches[file_column][start:] for column in candidates):
        names = " or ".join(repr(header[c]) if header and header[c] else f"column {c + 1}" for c in candidates)
        raise EcocError(
            f"Can't tell whether {names} of {path} names the files, since each fits them. "
            "Remove the other column, or write the files' names with their extensions."
        )
    for line, cells in rows_above:  # What looked like a header may be a row of data whose file is missing.
        if PurePosixPath(cells[file_column]).suffix[1:].isalpha() or cells[file_column].isdecimal():
            raise _no_such_image(f"{path}, line {line}", cells[file_column])
    return LabelTable(path, header, [row for row in rows[start:] if row.cells != header]), file_column


def _likeliest_file_columns(columns: list[int], header: list[str], rows: list[CsvRow]) -> list[int]:
    """Return those of a table's `columns` that most likely hold file names.

    We prefer columns that hold more than bare numbers, and then those not titled as row numbers or labels.
    """
    not_numbers = [column for column in columns if not all(label_text(row.cells[column]).isdecimal() for row in rows)]
    if not_numbers or not header:
        return not_numbers or columns
    others = [c for c in columns if plain_title(header[c]) not in ROW_NUMBER_TITLES and not is_label_title(header[c])]
    return others or columns


def _label_files(
    table: LabelTable, index: _FileIndex, file_column: int, group_column: int | None
) -> dict[Path, _FileLabel]:
    """Return what the table says about each file. A test or validation file may have no label, and is left out."""
    split_columns, sides = find_sides(table, {file_column, group_column})
    labels = find_labels(table, {file_column, group_column, *split_columns})
    root_name = _name_for_root(index.root, [index.find(row.cells[file_column])[1] for row in table.rows])
    labelled: dict[Path, _FileLabel] = {}
    for row, side, label in zip(table.rows, sides, labels, strict=True):
        place = f"{table.path}, line {row.line}"
        file = _one_file(place, index, row.cells[file_column], side or Side.TRAIN, root_name)
        group = "" if group_column is None or is_missing(row.cells[group_column]) else row.cells[group_column]
        entry = _FileLabel(side or index.side(file), label, label_text(group))
        if is_missing(label):
            if entry.side == Side.TRAIN:
                raise EcocError(f"{place}: {file.name} has no label. Give it one, or remove the row.")
        elif labelled.setdefault(file, entry) != entry:
            raise EcocError(f"{place}: {file.name} is listed before, differently. Give each image one class and split.")
    return labelled


def _name_for_root(root: Path, names_in_rows: list[str]) -> str:
    """Return what the table calls the root folder, which may have been renamed since the table was written.

    `names_in_rows` holds each row's name for it: "photos" for "C:/photos/cat/1.png", or "" if the row gives none.
    A folder called train is never taken to be the one that the table calls test, nor the reverse.
    """
    counts = Counter(filter(None, names_in_rows))
    if root.name in counts or not counts:
        return root.name
    commonest = counts.most_common(1)[0][0]
    is_another_split = side_of(commonest) and side_of(root.name) not in (None, side_of(commonest))
    return root.name if is_another_split else commonest


def _one_file(place: str, index: _FileIndex, cell: str, side: Side, root_name: str) -> Path:
    """Return the file that a CSV cell names. If it fits several, the one in the folder of the split `side` is meant.

    `place` is the cell's file and line, for errors. `root_name` is what the table calls the data set's folder.
    """
    matches, root_name_in_cell = index.find(cell)
    if not matches or root_name_in_cell not in ("", root_name):
        raise _no_such_image(place, cell)
    meant = [path for path in matches if index.side(path) == side] if len(matches) > 1 else matches
    if len(meant) != 1:
        raise EcocError(f"{place}: {cell!r} could be {listed(matches, 2)}. Write its folder and extension too.")
    return meant[0]


def _no_such_image(place: str, cell: str) -> EcocError:
    return EcocError(f"{place}: there is no image {cell!r}. Add the file, or remove the row.")

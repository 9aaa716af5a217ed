"""A folder of pictures whose labels are in a CSV file. Where the file can be read in two ways, it is refused."""

import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from ecoc_keras.data.csv_files import Row, column_titled, is_label_title, is_missing, label_text, plain_title, read_rows
from ecoc_keras.data.dataset import Side
from ecoc_keras.data.folders.layout import Classes, side_of
from ecoc_keras.data.folders.listing import Lister
from ecoc_keras.data.labels import composed
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

_ROW_NUMBER_TITLES = {"", "row", "rownumber", "line", "index", "idx", "unnamed0"}
_SPLIT_TITLES = {"split", "set", "subset", "usage", "partition", "dataset"}
_YES, _NO = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}


class _Pictures:
    """The pictures below a folder, which a cell may name by any end of their path, with or without the extension."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root = root
        self.by_ending: dict[str, list[Path]] = defaultdict(list)
        self.by_whole_path: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            parts = composed(path.relative_to(root).as_posix()).split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            # A spreadsheet drops the zeros in front of a number.
            bare = [path.stem.lstrip("0") or "0"] if path.stem.isdecimal() else []
            for key in {*endings, *(ending.removesuffix(path.suffix) for ending in endings), *bare}:
                self.by_ending[key].append(path)
            for key in {endings[0], endings[0].removesuffix(path.suffix)}:
                self.by_whole_path[key].append(path)

    def find(self, cell: str) -> tuple[list[Path], str]:
        """Return the pictures that a cell may name, and the folder that the cell puts in front of their whole path."""
        parts = PurePosixPath(composed(label_text(cell)).replace("\\", "/")).parts
        if found := self.by_ending.get("/".join(parts)):
            return found, ""
        for start in range(1, len(parts)):
            if found := self.by_whole_path.get("/".join(parts[start:])):
                return found, parts[start - 1]
        return [], ""

    def side(self, path: Path) -> Side:
        """Return the split that the picture's folders suggest."""
        return next(filter(None, map(side_of, path.relative_to(self.root).parts[:-1])), Side.TRAIN)


def read_label_table(
    root: Path, table: Path, group_title: str | None, lister: Lister
) -> tuple[dict[Side, Classes], dict[Path, str] | None]:
    """Return the files of each class in each split, and each file's group if a column has the title `group_title`."""
    paths = lister.images(root)
    pictures, rows = _Pictures(root, paths), list(read_rows(table))
    width = max((len(row.cells) for row in rows), default=0)
    rows = [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    file_column, header, body = _find_files(table, rows, pictures)
    group_column = column_titled(header, group_title)
    split_columns, sides = _sides(table, header, body, {file_column, group_column})
    labels = _labels(table, header, body, {file_column, group_column, *split_columns})
    own_folder = _name_for_root(root, [pictures.find(row.cells[file_column])[1] for row in body])

    chosen: dict[Path, tuple[Side, str, str]] = {}
    for row, side, label in zip(body, sides, labels, strict=True):
        place = f"{table}, line {row.line}"
        path = _one_file(place, pictures, row.cells[file_column], side or Side.TRAIN, own_folder)
        group = "" if group_column is None or is_missing(row.cells[group_column]) else row.cells[group_column]
        entry = (side or pictures.side(path), label, label_text(group))
        if is_missing(label):
            if entry[0] == Side.TRAIN:
                raise EcocError(f"{place}: {path.name} has no label. Give it one, or remove the row.")
        elif chosen.setdefault(path, entry) != entry:
            raise EcocError(f"{place}: {path.name} is listed before, differently. Give each image one class and split.")
    if unlisted := [path for path in paths if path not in chosen]:
        say(f"Left out {len(unlisted):,} images that have no label in {table.name}: {listed(unlisted, 3)}.")
    if not chosen:
        raise EcocError(f"{table} gives no image a label. Fill in its label column.")
    # A file that lists only one split, such as the test images, describes a data set without splits.
    is_split = len({side for side, _, _ in chosen.values()}) > 1
    splits: dict[Side, Classes] = defaultdict(lambda: defaultdict(list))
    for path, (side, label, _) in chosen.items():
        splits[side if is_split else Side.TRAIN][label].append(path)
    return splits, None if group_column is None else {path: group for path, (_, _, group) in chosen.items()}


def _find_files(table: Path, rows: list[Row], pictures: _Pictures) -> tuple[int, list[str], list[Row]]:
    """Return the column that names the files, the header (empty if there is none), and the rows of data."""
    columns = [[pictures.find(cell)[0] for cell in cells] for cells in zip(*(row.cells for row in rows), strict=True)]
    counts = [len({found[0] for found in column if found}) for column in columns]
    if not any(counts):
        raise EcocError(f"No column of {table} names the files in {pictures.root}. Give each row a file and a label.")
    start = next(index for index, found in enumerate(columns[counts.index(max(counts))]) if found)
    wide = [row for row in rows[:start] if sum(map(bool, row.cells)) > 1]
    header = wide[-1].cells if wide else []

    # Where the files are numbered, a column of row numbers matches them too, though perhaps not every row.
    candidates = [c for c, count in enumerate(counts) if count >= max(counts) - 1 and count > max(counts) / 2]
    spelt_out = [c for c in candidates if not all(label_text(row.cells[c]).isdecimal() for row in rows[start:])]
    titles = {c: plain_title(header[c]) if header else "?" for c in candidates}
    others = [c for c, title in titles.items() if title not in _ROW_NUMBER_TITLES and not is_label_title(title)]
    candidates = spelt_out or others or candidates
    if any(columns[c][start:] != columns[candidates[0]][start:] for c in candidates):
        names = " or ".join(repr(header[c]) if header and header[c] else f"column {c + 1}" for c in candidates)
        raise EcocError(
            f"Can't tell whether {names} of {table} names the files, since each fits them. "
            "Remove the other column, or write the files' names with their extensions."
        )
    column = candidates[0]
    for line, cells in wide:
        if PurePosixPath(cells[column]).suffix[1:].isalpha() or cells[column].isdecimal():
            raise _no_such_image(f"{table}, line {line}", cells[column])
    return column, header, [row for row in rows[start:] if row.cells != header]


def _sides(
    table: Path, header: list[str], body: list[Row], taken: set[int | None]
) -> tuple[list[int], list[Side | None]]:
    """Return the columns that say which split each row is in, and that split for each row (None if there are none).

    Such a column holds names such as train and test, or it has a title such as is_valid and holds true and false.
    """
    cells = {c: [label_text(row.cells[c]) for row in body] for c in range(len(body[0].cells)) if c not in taken}
    titles = {c: header[c] if header else "" for c in cells}
    named = [c for c in cells if plain_title(titles[c]) in _SPLIT_TITLES]
    if len(cells) > 1:  # A single column is the label, even if the classes are called train and test.
        sides_in = {c: set(map(side_of, cells[c])) for c in cells if not is_label_title(titles[c])}
        named = named or [c for c, sides in sides_in.items() if None not in sides and len(sides) > 1]
    flags = {c: side for c in cells if (side := _flagged_side(titles[c], cells[c]))}
    if all(set(column) <= {"0", "1"} for column in cells.values()):  # One-hot labels may have a class called train.
        flags = {c: side for c, side in flags.items() if plain_title(titles[c]).startswith("is") and len(cells) > 1}
    if len(named) + bool(flags) > 1:
        both = " or ".join(repr(titles[c] or c + 1) for c in (*named, *flags))
        raise EcocError(f"Can't tell whether column {both} of {table} gives the split. Keep only one of them.")
    sides: list[Side | None] = []
    for index, row in enumerate(body if named or flags else ()):
        marked = [side for c, side in flags.items() if cells[c][index].lower() in _YES]
        # A row that no flag marks is a training row, unless it is the training flag that leaves it out.
        unmarked = Side.TEST if Side.TRAIN in flags.values() else Side.TRAIN
        sides.append(side_of(cells[named[0]][index]) if named else (marked or [unmarked])[0])
        if sides[-1] is None or len(marked) > 1:
            given = ", ".join(row.cells[c] for c in named or flags)
            raise EcocError(f"{table}, line {row.line}: the split {given!r} is not train, test or validation.")
    return named or list(flags), sides or [None] * len(body)


def _flagged_side(title: str, cells: list[str]) -> Side | None:
    """Return the split that a column such as is_valid marks, or None for any other column."""
    words = re.sub(r"^(is|in|for|use)[\W_]*|[\W_]*(set|flag|split)$", "", title, flags=re.IGNORECASE)
    is_flag = words.isalpha() and {cell.lower() for cell in cells} <= {*_YES, *_NO, ""}
    return side_of(words) if is_flag else None


def _labels(table: Path, header: list[str], body: list[Row], taken: set[int | None]) -> list[str]:
    """Return each row's label, from the column that is titled as one, the only column that can be one, or one-hot."""
    columns = {c: [composed(label_text(row.cells[c])) for row in body] for c in range(len(body[0].cells))}
    columns = {c: cells for c, cells in columns.items() if c not in taken and any(cells)}
    numbering = [c for c in columns if header and plain_title(header[c]) in _ROW_NUMBER_TITLES]
    columns = {c: cells for c, cells in columns.items() if c not in numbering or len(set(cells)) < len(cells)}
    titles = {c: header[c] for c in columns if header}
    # The title y says too little among other columns, where it is often a coordinate.
    titled = [c for c, title in titles.items() if is_label_title(title) and plain_title(title) != "y"]
    repeating = [c for c, cells in columns.items() if len(set(cells)) < len(cells)]
    for candidates in (titled, list(columns), repeating):
        if len(candidates) == 1:
            return columns[candidates[0]]
    marks = list(zip(*(columns[c] for c in repeating), strict=True))
    if header and marks and all(sorted(row) == ["0"] * (len(row) - 1) + ["1"] for row in marks):
        return [composed(header[repeating[row.index("1")]]) for row in marks]
    choices = f" It could be {listed(map(repr, filter(None, titles.values())), 10)}." if titles else ""
    raise EcocError(f"Can't tell which column of {table} has the labels.{choices} Call one, and only one, 'label'.")


def _name_for_root(root: Path, leading_folders: list[str]) -> str:
    """Return what the table calls the folder of the pictures, which may have been renamed since it was written."""
    counts = Counter(filter(None, leading_folders))
    if root.name in counts or not counts:
        return root.name
    commonest = counts.most_common(1)[0][0]
    is_another_split = side_of(commonest) and side_of(root.name) not in (None, side_of(commonest))
    return root.name if is_another_split else commonest


def _one_file(place: str, pictures: _Pictures, cell: str, side: Side, own_folder: str) -> Path:
    """Return the picture that a cell names. Among several, the one in the folder of the row's split is meant."""
    matches, leading_folder = pictures.find(cell)
    if not matches or leading_folder not in ("", own_folder):
        raise _no_such_image(place, cell)
    own = [path for path in matches if pictures.side(path) == side] if len(matches) > 1 else matches
    if len(own) != 1:
        raise EcocError(f"{place}: {cell!r} could be {listed(matches, 2)}. Write its folder and extension too.")
    return own[0]


def _no_such_image(place: str, cell: str) -> EcocError:
    return EcocError(f"{place}: there is no image {cell!r}. Add the file, or remove the row.")

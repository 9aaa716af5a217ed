"""The names of classes: comparing and sorting them, reading them from a file, and matching them to a model."""

import json
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from ecoc_keras import files
from ecoc_keras.data.csv_files import SUFFIXES, is_label_title, label_text, read_rows
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.errors import EcocError, first_line, listed

_REMEDY = "Pass --class-names with a file of the model's class names, one on each line, in the order of its outputs."
_HEADER_WITHIN_ROWS = 4  # A spreadsheet may have a title and a few notes above its header.


def normalised_name(name: object) -> str:
    """Return a name in Unicode's composed form, because macOS stores accents differently from other systems."""
    return unicodedata.normalize("NFC", str(name))


def is_integer(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def sorted_class_names(names: set[str]) -> list[str]:
    """Sort the names that are numbers by value, so that "10" follows "9", and put the others after them."""
    return sorted(names, key=lambda name: (False, float(name), name) if is_integer(name) else (True, 0, name))


def read_class_names(path: Path) -> list[str]:
    """Read the class names of a model, in the order of its outputs, from a CSV, JSON or one-name-a-line file."""
    if path.suffix.lower() == ".json":
        return _names_in_json(path)
    lines = [line.strip() for line in files.read_text(path).splitlines() if line.strip()]
    if len(lines) > 1 and path.suffix.lower() not in SUFFIXES:
        return list(map(normalised_name, lines))
    rows = [row.cells for row in read_rows(path, spaces=len(lines) == 1)]
    if len(rows) == 1:
        return [normalised_name(label_text(cell)) for cell in rows[0]]
    return _names_in_columns(path, rows)


def _names_in_json(path: Path) -> list[str]:
    """Read a list of names, or an object that maps numbers to names or names to numbers."""
    try:
        content = json.loads(files.read_text(path))
        if not isinstance(content, dict):
            return [normalised_name(name) for name in content]
        if all(isinstance(value, str) for value in content.values()):
            by_number = {int(number): name for number, name in content.items()}
        else:
            by_number = {int(number): name for name, number in content.items()}
        return [normalised_name(by_number[number]) for number in sorted(by_number)]
    except (ValueError, TypeError) as error:
        raise EcocError(f"Can't read {path} ({first_line(error)}). {_REMEDY}") from error


def _names_in_columns(path: Path, rows: list[list[str]]) -> list[str]:
    """Return the column of names in a table. If another column holds the class numbers, that gives their order."""
    header: list[str] = []
    for position, cells in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        if any(map(_is_title_of_names, cells)):
            header, rows = cells, rows[position + 1 :]
            break
    columns = [[normalised_name(label_text(cell)) for cell in column] for column in zip_longest(*rows, fillvalue="")]
    all_numbers = set(map(str, range(len(rows))))
    numberings = [column for column in columns if set(column) == all_numbers] if len(columns) > 1 else []
    titled = [column for column, title in zip(columns, header, strict=False) if _is_title_of_names(title)]
    candidates = [column for column in titled if column not in numberings]
    candidates = candidates or [column for column in columns if column not in numberings]
    if len(candidates) != 1:
        raise EcocError(f"Can't tell which column of {path} has the names. {_REMEDY}")
    names_column_is_empty = not titled and any(map(_is_title_of_names, header))
    if names_column_is_empty or "" in candidates[0]:
        raise EcocError(f"{path} has a row without a class name. Fill it in, or remove the row.")
    if numberings:
        return [name for _, name in sorted(zip(map(int, numberings[0]), candidates[0], strict=True))]
    return candidates[0]


def _is_title_of_names(cell: str) -> bool:
    # The title "y" doesn't count here, because it may well be the name of a class.
    return len(cell) > 1 and (is_label_title(cell) or cell.lower() in ("name", "names"))


def match_classes(data: Dataset, given: Sequence[str] | None, outputs: int) -> tuple[list[str], list[str]]:
    """Decide which class of the data belongs to each output of a model that was trained elsewhere.

    Args:
        given: The model's class names in the order of its outputs, if the user gave them.
        outputs: The number of classes that the model has.

    Returns:
        Two lists with a name for each output: what the data calls that class, and what to call it in reports.
    """
    data_names, numbers = data.class_names, list(map(str, range(outputs)))
    model_names = numbers if given is None else list(map(normalised_name, given))
    if len(model_names) != outputs or len(set(model_names)) != outputs:
        raise EcocError(
            f"The model has {outputs} classes; got {len(model_names)} class names: {listed(model_names)}. "
            "Name each class once."
        )
    if given is not None and set(data_names) <= set(model_names):
        return model_names, model_names

    # Keras sorts folders as text ("10" before "9") and people sort them by value. If the two orders differ, and the
    # data doesn't number its classes itself, we can't know which one the model was trained with.
    order_is_clear = data.ordered or data_names == sorted(data_names)
    if model_names != numbers:
        data_has_only_numbers = all(map(is_integer, data_names)) and not set(data_names) & set(model_names)
        if data_has_only_numbers and len(data_names) == outputs and order_is_clear:
            return data_names, model_names
        missing = [name for name in data_names if name not in model_names]
        raise EcocError(
            f"{data.name} has classes that the model's names lack: {listed(missing)}. "
            f"The model's are {listed(model_names)}. Give the names as the data spells them."
        )
    if len(data_names) != outputs:
        # Data that is only tested on (the kind "all") may lack some classes, if it calls the others by their numbers.
        if data.split["kind"] == "all" and set(data_names) <= set(numbers) and (data.ordered or outputs <= 10):
            return numbers, numbers
        raise EcocError(
            f"The model has {outputs} classes, but {data.name} has {len(data_names)}: {listed(data_names)}. {_REMEDY}"
        )
    if not order_is_clear:
        raise EcocError(
            f"The classes of {data.name} are {listed(data_names, 4)} by value, but {listed(sorted(data_names), 4)} "
            f"as text, which is how Keras orders folders. {_REMEDY}"
        )
    return data_names, data_names

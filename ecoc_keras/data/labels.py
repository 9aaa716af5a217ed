"""Labels in the forms that people save them, as indices into class names."""

import json
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.csv_files import SUFFIXES, is_label_title, label_text, read_rows
from ecoc_keras.data.dataset import Dataset
from ecoc_keras.errors import EcocError, first_line, listed


def composed(name: object) -> str:
    """macOS stores accents decomposed; other systems compose them."""
    return unicodedata.normalize("NFC", str(name))


def is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers by value, so that class "10" follows "9"; then the rest by text."""
    return not is_number(name), float(name) if is_number(name) else 0, name


def flat_labels(source: str, labels: np.ndarray) -> np.ndarray:
    """One integer or string for each example."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        wrong = ~(np.isin(labels, (0, 1)).all(axis=1) & ((labels == 1).sum(axis=1) == 1))
        if wrong.any():
            raise EcocError(f"{source}: label row {wrong.argmax()} is not one-hot. Give each image exactly one class.")
        return labels.argmax(axis=1)
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "buifSU":
        raise EcocError(f"{source}: labels have shape {labels.shape} and type {labels.dtype}. Give one per image.")
    labels = labels.reshape(-1)
    if labels.dtype.kind in "SU":
        return np.strings.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
    wrong = ~np.isfinite(labels) | (labels != np.floor(labels))
    if wrong.any():
        raise EcocError(f"{source}: label {wrong.argmax()} is {labels[wrong][0]}. Use whole numbers or strings.")
    return labels.astype(np.int64)


def encode_labels(
    source: str, splits: Sequence[np.ndarray], class_names: np.ndarray | None = None, *, by_name: bool = False
) -> tuple[list[np.ndarray], list[str]]:
    """Each split's labels as indices into the class names.

    Integers from 0 are places in `class_names`, even if the names are numbers too, unless `by_name`.
    """
    flat = [flat_labels(source, labels) for labels in splits]
    texts = [list(map(composed, labels.tolist())) for labels in flat]
    values = sorted({text for split in texts for text in split}, key=class_order)
    if splits[0].ndim == 2 and splits[0].shape[1] > 1:
        values = sorted({*values, *map(str, range(splits[0].shape[1]))}, key=class_order)
    names = values
    if class_names is not None:
        names = list(map(composed, flat_labels(source, class_names).tolist()))
        from_zero, from_one = ([str(first + index) for index in range(len(names))] for first in (0, 1))
        orders = (names, from_zero, from_one) if by_name or flat[0].dtype.kind == "U" else (from_zero, names, from_one)
        matching = next((order for order in orders if set(values) <= set(order)), None)
        if matching is None or len(set(names)) < len(names):
            raise EcocError(
                f"{source}: the labels don't match its {len(names)} class_names. Name each class once, in label order."
            )
        values = matching
    index = {value: position for position, value in enumerate(values)}
    return [np.array([index[text] for text in split], np.int64) for split in texts], names


def class_indices(labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """A caller's labels, which are a model's class numbers or its class names, as class numbers."""
    labels = flat_labels("labels", labels)
    known = np.array(names) if labels.dtype.kind == "U" else np.arange(len(names))
    for label in labels[~np.isin(labels, known)]:
        raise EcocError(f"Label {label} is not one of the model's classes. Use 0 to {len(names) - 1}, or class names.")
    order = np.argsort(known)
    return order[np.searchsorted(known, labels, sorter=order)]


# Which of a model's outputs belongs to which of a data set's classes.


_ASK = "Pass --class-names with a file of the model's class names, one on each line, in the order of its outputs."


def read_class_names(path: Path) -> list[str]:
    """From a name on each line, a CSV of one row or one column, or JSON: a list, or names with their numbers."""
    if path.suffix.lower() == ".json":
        return _from_json(path)
    lines = [line.strip() for line in files.read_text(path).splitlines() if line.strip()]
    if len(lines) > 1 and path.suffix.lower() not in SUFFIXES:
        return list(map(composed, lines))
    rows = [row.cells for row in read_rows(path, spaces=len(lines) == 1)]
    if len(rows) == 1:
        return [composed(label_text(cell)) for cell in rows[0]]
    start = next((place for place, cells in enumerate(rows[:4]) if any(map(_is_title, cells))), -1)
    header, rows = rows[start] if start >= 0 else [], rows[start + 1 :]
    columns = [[composed(label_text(cell)) for cell in column] for column in zip_longest(*rows, fillvalue="")]
    counting = [c for c in columns if len(columns) > 1 and set(c) == set(map(str, range(len(c))))]
    titled = [
        column for column, title in zip(columns, header, strict=False) if _is_title(title) and column not in counting
    ]
    names = titled or [column for column in columns if column not in counting]
    if len(names) != 1:
        raise EcocError(f"Can't tell which column of {path} has the names. {_ASK}")
    return [name for _, name in sorted(zip(map(int, counting[0]), names[0], strict=True))] if counting else names[0]


def _is_title(cell: str) -> bool:
    return len(cell) > 1 and (is_label_title(cell) or cell.lower() in ("name", "names"))


def _from_json(path: Path) -> list[str]:
    try:
        names = json.loads(files.read_text(path))
        if isinstance(names, dict):
            by_number = all(isinstance(name, str) for name in names.values())
            numbered = {int(key if by_number else value): value if by_number else key for key, value in names.items()}
            names = [numbered[number] for number in sorted(numbered)]
        return [composed(name) for name in names]
    except (ValueError, TypeError) as error:
        raise EcocError(f"Can't read {path} ({first_line(error)}). {_ASK}") from error


def match_classes(data: Dataset, given: Sequence[str] | None, outputs: int) -> tuple[list[str], list[str]]:
    """The data's names in the order of the model's outputs, and the names to show."""
    ours, counting = data.class_names, list(map(str, range(outputs)))
    names = counting if given is None else list(map(composed, given))
    if len(names) != outputs or len(set(names)) != outputs:
        raise EcocError(
            f"The model has {outputs} classes; got {len(names)} class names: {listed(names)}. Name each once."
        )
    if given is not None and set(ours) <= set(names):
        return names, names
    # Tools sort names as text, and people by value, so without numbers in the data neither order can be assumed.
    one_order = data.ordered or ours == sorted(ours)
    if names != counting:
        if len(ours) == outputs and one_order and all(map(is_number, ours)) and not set(ours) & set(names):
            return ours, names
        raise EcocError(
            f"{data.name} has classes that the model's names lack: {listed(n for n in ours if n not in names)}. "
            f"The model's are {listed(names)}. Give the names as the data spells them."
        )
    if len(ours) != outputs:
        if data.split["kind"] == "all" and set(ours) <= set(counting) and (data.ordered or outputs <= 10):
            return counting, counting
        raise EcocError(f"The model has {outputs} classes, but {data.name} has {len(ours)}: {listed(ours)}. {_ASK}")
    if not one_order:
        raise EcocError(
            f"The classes of {data.name} are {listed(ours, 4)} by value, but {listed(sorted(ours), 4)} as text, "
            f"which is how Keras orders folders. {_ASK}"
        )
    return ours, ours

"""Turning arrays of labels, which may hold numbers, names or one-hot rows, into class numbers."""

from collections.abc import Sequence

import numpy as np

from ecoc_keras.data.class_names import normalised_name, sorted_class_names
from ecoc_keras.errors import EcocError


def flat_labels(source: str, labels: np.ndarray) -> np.ndarray:
    """Return one integer or one string for each image. `source` names the labels in error messages."""
    if _is_one_hot_shaped(labels):
        is_one_hot = np.isin(labels, (0, 1)).all(axis=1) & ((labels == 1).sum(axis=1) == 1)
        if not is_one_hot.all():
            raise EcocError(
                f"{source}: label row {is_one_hot.argmin()} is not one-hot. Give each image exactly one class."
            )
        return labels.argmax(axis=1)
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "buifSU":
        raise EcocError(f"{source}: labels have shape {labels.shape} and type {labels.dtype}. Give one per image.")
    labels = labels.reshape(-1)
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "backslashreplace")
    if labels.dtype.kind == "U":
        return labels
    wrong = ~np.isfinite(labels) | (labels != np.floor(labels))
    if wrong.any():
        raise EcocError(f"{source}: label {wrong.argmax()} is {labels[wrong][0]}. Use whole numbers or strings.")
    return labels.astype(np.int64)


def _is_one_hot_shaped(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1


def encode_labels(
    source: str, splits: Sequence[np.ndarray], class_names: np.ndarray | None = None, *, by_name: bool = False
) -> tuple[list[np.ndarray], list[str]]:
    """Number the classes of a data set, given the labels of each of its `splits`.

    Args:
        source: What to call the data in error messages.
        class_names: The data's own list of names, if it has one. The labels may then be those names, or positions in
            the list that count from 0 or from 1.
        by_name: Integer labels could be either if the names are numbers too. They are taken for positions, unless
            this is true.

    Returns:
        The class numbers of each split, and the name of each class.
    """
    flat = [flat_labels(source, labels) for labels in splits]
    texts = [list(map(normalised_name, labels.tolist())) for labels in flat]
    found = {text for split in texts for text in split}
    if _is_one_hot_shaped(splits[0]):  # Every column is a class, even if no image belongs to it.
        found |= set(map(str, range(splits[0].shape[1])))
    if class_names is None:
        names = label_of_class = sorted_class_names(found)
    else:
        names = list(map(normalised_name, flat_labels(source, class_names).tolist()))
        label_of_class = _label_of_each_class(source, found, names, by_name or flat[0].dtype.kind == "U")
    class_of_label = {label: position for position, label in enumerate(label_of_class)}
    return [np.array([class_of_label[text] for text in split], np.int64) for split in texts], names


def _label_of_each_class(source: str, labels: set[str], names: list[str], prefer_names: bool) -> list[str]:
    """Return the label that stands for each class name: the name itself, or its position from 0 or from 1.

    The first of those schemes that covers all of the data's `labels` is used.
    """
    from_zero = [str(position) for position in range(len(names))]
    from_one = [str(position + 1) for position in range(len(names))]
    if len(set(names)) == len(names):
        for candidate in (names, from_zero, from_one) if prefer_names else (from_zero, names, from_one):
            if labels <= set(candidate):
                return candidate
    raise EcocError(
        f"{source}: the labels don't match its {len(names)} class_names. Name each class once, in label order."
    )


def class_indices(labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return a caller's labels as class numbers. The labels are numbers or names of a model with these classes."""
    labels = flat_labels("labels", labels)
    known = np.array(names) if labels.dtype.kind == "U" else np.arange(len(names))
    strangers = labels[~np.isin(labels, known)]
    if len(strangers):
        raise EcocError(
            f"Label {strangers[0]} is not one of the model's classes. Use 0 to {len(names) - 1}, or class names."
        )
    order = np.argsort(known)
    return order[np.searchsorted(known, labels, sorter=order)]

"""Which images a model may be calibrated on: those that it hasn't used, provided that they show enough classes."""

from dataclasses import replace

import numpy as np

from ecoc_keras.data.dataset import RawData, Side, Split
from ecoc_keras.data.groups import find_groups
from ecoc_keras.data.seen_images import FITTED, SeenImages, Use
from ecoc_keras.data.splitting import say_what_was_grouped
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

ASK_FOR_NEW_IMAGES = "Name a DATASET of labelled images that it has never seen; a few hundred are enough."
# The images must show at least this share of the classes that as many images drawn at random would show.
_MIN_CLASS_COVERAGE = 0.7


def unused_images(
    given: Split,
    class_names: list[str],
    seen: SeenImages,
    *,
    barred: Use,
    groups: str | None,
    source: str,
    offered: np.ndarray | bool = True,
    purpose: str = "calibrate",
) -> Split:
    """Return the images that the model hasn't used, with their groups, and tell the user how many were left out.

    An image that is related to a used one, such as a near-copy of it, counts as used too.

    Args:
        given: The images that the user gave.
        class_names: The names that their labels stand for.
        seen: The images that the model has used.
        barred: The uses that rule an image out.
        groups: How to tell which images are related, as for `load_dataset`.
        source: What to call the images in messages.
        offered: Whether each image may be returned. The others only help to find which images are related.
        purpose: The verb for what the images are to do to the model, for messages.
    """
    grouping = find_groups(RawData(given, np.full(len(given), Side.TRAIN, np.uint8), class_names), groups, seen)
    say_what_was_grouped(grouping, source)
    uses = grouping.earlier_uses & barred
    trained = offered & (uses & FITTED > 0)
    tested = offered & (uses == Use.TESTED)
    unused = offered & (uses == 0)
    if not unused.any():
        kind = "the run's test images" if tested.any() and not trained.any() else "images that the model has used"
        raise EcocError(f"These are {kind}, or are related to them, and so can't {purpose} it. {ASK_FOR_NEW_IMAGES}")
    if trained.any() or tested.any():
        also = f", and {tested.sum():,} of its test images" if barred & Use.TESTED else ""
        say(f"Left out {trained.sum():,} images that the model learnt from{also}, counting those related to them.")
    return replace(given, groups=grouping.groups).take(np.flatnonzero(unused))


def covers_the_classes(labels: np.ndarray, class_counts: np.ndarray) -> bool:
    """Return whether images with these labels show enough classes to calibrate on.

    A fit on a few easy classes would make the model as sure of all the others. `class_counts` says how common each
    class is, so that a small sample isn't expected to hold every class, nor any sample the rarest.
    """
    chance_to_appear = 1 - (1 - class_counts / class_counts.sum()) ** len(labels)
    return bool(len(np.unique(labels)) >= _MIN_CLASS_COVERAGE * chance_to_appear.sum())


def require_enough_classes(held_out: Split, class_names: list[str], class_counts: np.ndarray | None = None) -> None:
    """Refuse images that show too few classes to calibrate on. By default all classes count as equally common."""
    if not covers_the_classes(held_out.labels, np.ones(len(class_names)) if class_counts is None else class_counts):
        missing = [name for label, name in enumerate(class_names) if label not in held_out.labels]
        raise EcocError(
            f"The {len(held_out):,} images to calibrate on show only {len(class_names) - len(missing)} of the model's "
            f"{len(class_names)} classes, so its probabilities would be wrong for the rest. "
            f"Add images that it has never seen of {listed(missing)}."
        )


def calibration_record(held_out: Split, class_names: list[str]) -> SeenImages:
    """Return the record that these images have calibrated a model, which keeps them out of its later test sets."""
    uses = np.full(len(held_out), Use.CALIBRATED, np.uint8)
    return SeenImages(held_out.digests, uses, np.array(class_names)[held_out.labels], held_out.thumbnails)

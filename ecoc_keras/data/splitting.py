"""Which images are for training, for validation and for testing.

Related images stay on one side, and an image that the model or an ancestor was fitted to is never a test image.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data.dataset import Dataset, RawData, Side, digests_of, is_named
from ecoc_keras.data.groups import Grouping, find_groups
from ecoc_keras.data.reading import Reading
from ecoc_keras.data.seen_images import FITTED, SeenImages, Use
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

TEST_SHARE = 0.2


def choose_sides(
    raw: RawData, source: str, reading: Reading, seen: SeenImages | None
) -> tuple[np.ndarray, Grouping, dict[str, Any]]:
    """Return each image's `Side`, the groups, and a description of the split that a run can store."""
    if reading.all_test and Side.TEST in raw.sides:
        raise EcocError(f"{source} has a test split of its own. Drop --all-test, or give only the test images.")
    if not reading.all_test:
        _require_training_images(raw, source)
    if is_named(source) and reading.groups not in (None, "none"):
        raise EcocError(f"{source} keeps its official split, so --groups has no use. Drop it.")
    grouping = find_groups(raw, "none" if is_named(source) else reading.groups, seen)
    say_what_was_grouped(grouping, source)

    split: dict[str, Any] = {"kind": "all" if reading.all_test else "given"}
    sides = np.full_like(raw.sides, Side.TEST) if reading.all_test else raw.sides.copy()
    if Side.TEST in sides:
        split |= _leave_out_known_images(sides, grouping, source)
    if Side.TEST not in sides and Side.TRAIN in sides:
        if Side.LEFT_OUT in sides:
            say(f"No test image of {source} is left, so about a fifth of its training images is the test set instead.")
        _hold_out_test_images(sides, raw, grouping, source, reading.split_seed)
        split |= {"kind": "stratified", "test_share": TEST_SHARE, "seed": reading.split_seed}
    if Side.TEST not in sides:
        raise EcocError(
            f"The model has already learnt from every image in {source}, or from one that is related to it, so none "
            "is left to test on. Add images that it has never seen, or change --groups."
        )
    described = {
        "validation": "given" if Side.VALIDATION in sides else None,
        "one_scene_classes": grouping.one_scene_classes if split["kind"] == "stratified" else None,
    }
    return sides, grouping, split | {name: value for name, value in described.items() if value}


def _require_training_images(raw: RawData, source: str) -> None:
    limits.check_classes(len(raw.class_names))
    counts = np.bincount(raw.examples.labels[raw.sides == Side.TRAIN], minlength=len(raw.class_names))
    if not counts.all():
        label = int(counts.argmin())
        elsewhere = raw.sides[raw.examples.labels == label]
        where = f"is in the {Side(elsewhere.max())} split but " if len(elsewhere) else ""
        raise EcocError(
            f"{source}: class {raw.class_names[label]!r} {where}has no training images. Add some, or remove the class."
        )


def say_what_was_grouped(grouping: Grouping, source: str) -> None:
    if grouping.reasons:
        sizes = np.unique(grouping.groups, return_counts=True)[1]
        say(
            f"{sizes[sizes > 1].sum():,} of the {sizes.sum():,} images in {source} are in {(sizes > 1).sum():,} groups "
            f"of related images ({' and '.join(grouping.reasons)}). Each group stays on one side of a split, and "
            "intervals count groups. --groups changes this."
        )


def _leave_out_known_images(sides: np.ndarray, grouping: Grouping, source: str) -> dict[str, int]:
    """Take out of a source's own test and validation splits the images that the model will know. Return the counts."""
    groups, tested = grouping.groups, sides == Side.TEST
    is_copy = np.isin(groups, groups[np.isin(sides, (Side.TRAIN, Side.VALIDATION))])
    # The official splits of public data sets have a few copies, and are kept as they are so that figures compare.
    copies = tested & is_copy & (not is_named(source))
    seen = tested & ~is_copy & (grouping.earlier_uses & FITTED > 0)
    of_all = f"of the {tested.sum():,} test images in {source}"
    if copies.any():
        say(f"{copies.sum():,} {of_all} are copies of training images or related to them, and are left out.")
    if seen.any():
        say(f"{seen.sum():,} {of_all} are left out, since the model has been trained or calibrated on them.")
    validation_copies = (sides == Side.VALIDATION) & np.isin(groups, groups[sides == Side.TRAIN])
    if validation_copies.any():
        say(f"{validation_copies.sum():,} validation images are related to training images, and are left out.")
    sides[copies | seen | validation_copies] = Side.LEFT_OUT
    return {name: int(rows.sum()) for name, rows in (("training_copies", copies), ("seen", seen)) if rows.any()}


def _hold_out_test_images(sides: np.ndarray, raw: RawData, grouping: Grouping, source: str, seed: int) -> None:
    """Move about a fifth of the training images to the test side.

    A group's own hash decides its side, so adding images to a folder moves none of the others. The exception is a class
    so small that this would give it no test image, or test on more than half of it.
    """
    rows = np.flatnonzero(sides == Side.TRAIN)
    numbers, first, group_of_row = np.unique(grouping.groups[rows], return_index=True, return_inverse=True)
    uses = grouping.earlier_uses[rows[first]]
    lots = digests_of(np.array([number, seed % 2**64], "<u8") for number in numbers.tolist()) / 2.0**64
    is_free, was_tested = uses == 0, uses == Use.TESTED
    chosen = was_tested | (is_free & (lots < TEST_SHARE))
    classes = [np.unique(group_of_row[raw.examples.labels[rows] == label]) for label in range(len(raw.class_names))]
    classes = [own[np.argsort(lots[own])] for own in classes]
    sizes = np.bincount(group_of_row)
    for own in classes:
        drawn, room = own[chosen[own] & is_free[own]], sizes[own].sum() / 2 - sizes[own[was_tested[own]]].sum()
        chosen[drawn[np.cumsum(sizes[drawn]) > room]] = False
    for own in classes:
        if not chosen[own].any():
            chosen[own[is_free[own]][:1]] = True
    if too_small := [repr(name) for name, own in zip(raw.class_names, classes, strict=True) if chosen[own].all()]:
        raise EcocError(
            f"{source}: class {listed(too_small)} needs two or more images that aren't related, to train on one and "
            "test on another. Add images, give a test split, or change --groups."
        )
    sides[rows[chosen[group_of_row]]] = Side.TEST


def with_validation(data: Dataset, share: float, seed: int, *, may_be_known: bool = False) -> Dataset:
    """Hold out that share of each class's training groups, in place of any validation images that the data has.

    Groups that an ancestor was calibrated on come first, so that a run holds out the same images as its parent. Groups
    that an ancestor trained on can't calibrate. With `may_be_known`, they are taken if there is nothing else.
    """
    sides = np.where(data.sides == Side.VALIDATION, Side.LEFT_OUT, data.sides).astype(np.uint8)
    split = {name: value for name, value in data.split.items() if name != "validation"}
    assert data.examples.groups is not None
    rows = np.flatnonzero(sides == Side.TRAIN)
    _, first, group_of_row = np.unique(data.examples.groups[rows], return_index=True, return_inverse=True)
    uses = data.earlier_uses[rows[first]]
    is_allowed = uses & Use.TRAINED == 0
    is_allowed |= may_be_known and not is_allowed.any()
    rng, chosen = np.random.default_rng(seed), np.zeros(len(first), bool)
    labels = data.examples.labels[rows]
    classes = [rng.permutation(np.unique(group_of_row[labels == label])) for label in np.unique(labels)]
    for own in classes if share else ():
        # A group can span classes, and so may have been chosen for another class already. In a public data set, that
        # is only a stray copy, which doesn't count so that each class draws the same images whatever the others hold.
        is_taken = chosen[own] & (not data.is_named)
        wanted = min(len(own) - 1, max(1, round(share * len(own)))) - is_taken.sum()
        offered = own[is_allowed[own] & ~is_taken]
        chosen[offered[np.argsort(uses[offered] & Use.CALIBRATED == 0, kind="stable")][: max(0, wanted)]] = True
    for own in classes:
        if chosen[own].all():
            chosen[own[0]] = False
    sides[rows[chosen[group_of_row]]] = Side.VALIDATION
    return replace(data, sides=sides, split=split)

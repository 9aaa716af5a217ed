"""Which images are for training, for validation and for testing.

Related images stay on one side, and an image that the model or an ancestor was fitted to is never a test image.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.data.dataset import Dataset, RawData, Side, digests_of, is_named
from ecoc_keras.data.groups import Grouping, find_groups
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.seen_images import FITTED, SeenImages, Use
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.progress import say

TEST_SHARE = 0.2


def choose_sides(
    raw: RawData, source: str, options: ReadOptions, seen: SeenImages | None
) -> tuple[np.ndarray, Grouping, dict[str, Any]]:
    """Decide whether each image is for training, validation or testing, or is left out. That is its `Side`.

    The source's own splits are kept, and test images are held out only if it has none. An image in `seen`, which the
    model or one that it was made from has used, is not tested on if a model was fitted to it.

    Returns:
        The `Side` of each image, the groups of related images, and a description of the split that a run can store.
    """
    if options.all_test and Side.TEST in raw.sides:
        raise EcocError(f"{source} has a test split of its own. Drop --all-test, or give only the test images.")
    if not options.all_test:
        _require_training_images(raw, source)
    if is_named(source) and options.groups not in (None, "none"):
        raise EcocError(f"{source} keeps its official split, so --groups has no use. Drop it.")
    grouping = find_groups(raw, "none" if is_named(source) else options.groups, seen)
    say_what_was_grouped(grouping, source)

    split: dict[str, Any] = {"kind": "all" if options.all_test else "given"}
    sides = np.full_like(raw.sides, Side.TEST) if options.all_test else raw.sides.copy()
    if Side.TEST in sides:
        split |= _leave_out_known_images(sides, grouping, source)
    if Side.TEST not in sides and Side.TRAIN in sides:
        if Side.LEFT_OUT in sides:
            say(f"No test image of {source} is left, so about a fifth of its training images is the test set instead.")
        _hold_out_test_images(sides, raw, grouping, source, options.split_seed)
        split |= {"kind": "stratified", "test_share": TEST_SHARE, "seed": options.split_seed}
    if Side.TEST not in sides:
        raise EcocError(
            f"The model has already learnt from every image in {source}, or from one that is related to it, so none "
            "is left to test on. Add images that it has never seen, or change --groups."
        )
    if Side.VALIDATION in sides:
        split["validation"] = "given"
    if grouping.one_scene_classes and split["kind"] == "stratified":
        split["one_scene_classes"] = grouping.one_scene_classes
    return sides, grouping, split


def _require_training_images(raw: RawData, source: str) -> None:
    """Refuse data that has too few or too many classes, or a class without training images."""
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
    """Tell the user how many images were found to be related, and why. Exact copies alone need no notice."""
    if grouping.reasons:
        sizes = np.unique(grouping.groups, return_counts=True)[1]
        say(
            f"{sizes[sizes > 1].sum():,} of the {sizes.sum():,} images in {source} are in {(sizes > 1).sum():,} groups "
            f"of related images ({' and '.join(grouping.reasons)}). Each group stays on one side of a split, and "
            "intervals count groups. --groups changes this."
        )


def _leave_out_known_images(sides: np.ndarray, grouping: Grouping, source: str) -> dict[str, int]:
    """Take the images that the model will know out of a source's own test and validation splits.

    Those are images related to training images, and images that an earlier model was fitted to. This changes `sides`,
    which holds each image's split, in place, and returns how many test images were left out for each reason.
    """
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
    """Move about a fifth of the training images to the test split, by changing `sides` (each image's split) in place.

    Related images move as a group. A group's own hash decides its split, so adding images to a folder moves none of the
    others. The exception is a class so small that this would give it no test image, or test on more than half of it.
    A group that an earlier model used is for testing only if that model did nothing but test on it.
    """
    rows = np.flatnonzero(sides == Side.TRAIN)
    numbers, first, group_of_row = np.unique(grouping.groups[rows], return_index=True, return_inverse=True)
    # Each of these arrays has one entry for each group.
    sizes, uses = np.bincount(group_of_row), grouping.earlier_uses[rows[first]]
    is_unused, was_only_tested = uses == 0, uses == Use.TESTED
    uniform_hash = digests_of(np.array([number, seed % 2**64], "<u8") for number in numbers.tolist()) / 2.0**64
    chosen = was_only_tested | (is_unused & (uniform_hash < TEST_SHARE))

    labels = raw.examples.labels[rows]
    groups_by_class = [np.unique(group_of_row[labels == label]) for label in range(len(raw.class_names))]
    groups_by_class = [groups[np.argsort(uniform_hash[groups])] for groups in groups_by_class]
    for groups in groups_by_class:  # Test on at most half of a class.
        room = sizes[groups].sum() / 2 - sizes[groups[was_only_tested[groups]]].sum()
        newly_chosen = groups[chosen[groups] & is_unused[groups]]
        chosen[newly_chosen[np.cumsum(sizes[newly_chosen]) > room]] = False
    for groups in groups_by_class:  # Test on at least one group of a class.
        if not chosen[groups].any():
            chosen[groups[is_unused[groups]][:1]] = True
    too_small = [name for name, groups in zip(raw.class_names, groups_by_class, strict=True) if chosen[groups].all()]
    if too_small:
        raise EcocError(
            f"{source}: class {listed(map(repr, too_small))} needs two or more images that aren't related, to train "
            "on one and test on another. Add images, give a test split, or change --groups."
        )
    sides[rows[chosen[group_of_row]]] = Side.TEST


def with_validation(data: Dataset, share: float, seed: int, *, may_be_known: bool = False) -> Dataset:
    """Hold out some training images for validation. Earlier validation images are left out, not trained on.

    Related images move as a group. An ancestor is a model that this one was made from. Groups that an ancestor was
    calibrated on are taken first, so that a run holds out the same images as its parent. Groups that an ancestor
    trained on are not taken, because they can't calibrate the model.

    Args:
        share: The share of each class's training groups to hold out. With 0, the data has no validation images.
        may_be_known: Whether to take groups that an ancestor trained on after all, if there are no others.
    """
    sides = np.where(data.sides == Side.VALIDATION, Side.LEFT_OUT, data.sides).astype(np.uint8)
    split = {name: value for name, value in data.split.items() if name != "validation"}
    if not share:
        return replace(data, sides=sides, split=split)
    assert data.examples.groups is not None
    rows = np.flatnonzero(sides == Side.TRAIN)
    _, first, group_of_row = np.unique(data.examples.groups[rows], return_index=True, return_inverse=True)
    # Each of these arrays has one entry for each group.
    uses, chosen = data.earlier_uses[rows[first]], np.zeros(len(first), bool)
    is_allowed = uses & Use.TRAINED == 0
    if may_be_known and not is_allowed.any():
        is_allowed[:] = True

    rng, labels = np.random.default_rng(seed), data.examples.labels[rows]
    groups_by_class = [rng.permutation(np.unique(group_of_row[labels == label])) for label in np.unique(labels)]
    for groups in groups_by_class:
        # A group can span classes, and so may have been chosen for another class already. In a public data set, that
        # is only a stray copy. It isn't counted, so that each class draws the same images whatever the others hold.
        is_taken = chosen[groups] & (not data.is_named)
        wanted = min(len(groups) - 1, max(1, round(share * len(groups)))) - is_taken.sum()
        candidates = groups[is_allowed[groups] & ~is_taken]
        calibrated_first = candidates[np.argsort(uses[candidates] & Use.CALIBRATED == 0, kind="stable")]
        chosen[calibrated_first[: max(0, wanted)]] = True
    for groups in groups_by_class:  # Every class keeps a group to train on.
        if chosen[groups].all():
            chosen[groups[0]] = False
    sides[rows[chosen[group_of_row]]] = Side.VALIDATION
    return replace(data, sides=sides, split=split)

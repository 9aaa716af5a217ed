"""Finding the images of a run of format 1 or 2.

Those runs stored no list of their images, only seeds and a fingerprint. So we split the data again by the rules of
their release, and check the result against the fingerprint.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ecoc_keras.data.dataset import RawData, Side, Split, is_named
from ecoc_keras.data.seen_images import Use
from ecoc_keras.progress import say
from ecoc_keras.store.migrations.run_records import SEEDS, predates_image_lists
from ecoc_keras.store.records import RunRecord


def repeat_original_split(
    record: RunRecord, raw: RawData, by_age: np.ndarray
) -> tuple[Split, np.ndarray, np.ndarray] | None:
    """Split the data as the release that made the run did, or return None if that doesn't give the run's images.

    Args:
        record: An old run, which stored only the seeds that chose its images and a fingerprint of them.
        raw: Its data, which may have gained images since.
        by_age: The rows of `raw` from the oldest to the newest. The run's images are taken to be the oldest.

    Returns:
        The images sorted by content, the split (`Side`) of each, and the `Use` that earlier models made of each.
    """
    data, seeds = record.data, record.data.split[SEEDS]
    for rows, given_sides in _possible_rows(record, raw, by_age):
        examples = raw.examples.take(rows)
        examples, sides = examples.in_canonical_order(), given_sides[examples.canonical_order()]
        if data.split["kind"] == "stratified":
            sides[_held_out(examples, sides, data.split["test_share"], data.split["seed"])] = Side.TEST
        # Format 2 left out a user's test images if they were copies of training images. Format 1 tested on them.
        copies = (sides == Side.TEST) & np.isin(examples.digests, examples.digests[sides == Side.TRAIN])
        copies &= not is_named(data.source)
        if not seeds["is_format_1"]:
            sides[copies] = Side.LEFT_OUT
        if _original_fingerprint(record, raw, examples, sides) != data.fingerprint:
            continue
        if seeds["is_format_1"] and copies.any():
            say(
                f"{copies.sum():,} test images of {data.name} are copies of training images. This run's figures count "
                "them, and are too high. Train a new run to leave them out."
            )
        if record.settings.validation:
            sides[_held_out(examples, sides, record.settings.validation, seeds["validation_seed"])] = Side.VALIDATION
        was_trained_on = (sides == Side.VALIDATION) & seeds["trained_on_validation"]
        return replace(examples, groups=None), sides, (was_trained_on * Use.TRAINED).astype(np.uint8)
    return None


def count_ignored_images(record: RunRecord, raw: RawData) -> int:
    """Return how many of the data's images the run lacks only because its release didn't read validation splits."""
    ignored_validation = predates_image_lists(record) and record.data.split["kind"] == "given"
    return int((raw.sides == Side.VALIDATION).sum()) if ignored_validation else 0


def _possible_rows(record: RunRecord, raw: RawData, by_age: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each choice of rows of `raw` that an old run may have been made with, and the split of each row.

    The data may have grown since, so the oldest rows are taken, which `by_age` lists first. The kind of the run's split
    is "given" if the source had its own test images, and "all" if every image was for testing.
    """
    data, sides = record.data, raw.sides[by_age]
    count = data.train_examples + data.test_examples
    if data.split["kind"] == "given":
        rows = by_age[sides != Side.VALIDATION][: count + data.split.get("training_copies", 0)]
        yield rows, raw.sides[rows]
        return
    # The earlier release found no test split. If we find one, it either ignored those images or trained on them.
    for rows in (by_age[sides == Side.TRAIN][:count], by_age[:count]):
        yield rows, np.full(len(rows), Side.TEST if data.split["kind"] == "all" else Side.TRAIN, np.uint8)


def _held_out(examples: Split, sides: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return which training images the earlier releases held out: that share of each class's distinct images."""
    rng, held = np.random.default_rng(seed), []
    for label in np.unique(examples.labels[sides == Side.TRAIN]):
        distinct = np.unique(examples.digests[(sides == Side.TRAIN) & (examples.labels == label)])
        count = min(len(distinct) - 1, max(1, round(share * len(distinct))))
        held.append(rng.permutation(distinct)[:count])
    return (sides == Side.TRAIN) & np.isin(examples.digests, np.concatenate(held))


def _original_fingerprint(record: RunRecord, raw: RawData, examples: Split, sides: np.ndarray) -> str | None:
    """Return the hash of the training and test images as earlier releases took it, or None if a class is new.

    They hashed the images with the model's own labels and channels. `sides` holds the split of each of `examples`.
    """
    names = record.data_class_names
    if not {raw.class_names[label] for label in np.unique(examples.labels)} <= set(names):
        return None
    model_labels = np.array([names.index(name) if name in names else -1 for name in raw.class_names])
    examples = replace(examples, labels=model_labels[examples.labels])
    if examples.images.shape[-1] != record.data.image_shape[2]:
        known = None if raw.examples.known_digests is None else examples.digests
        examples = replace(examples.with_channels(record.data.image_shape[2]), known_digests=known)
    return f"{examples.fingerprint(sides == Side.TRAIN)}-{examples.fingerprint(sides == Side.TEST)}"

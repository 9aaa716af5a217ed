"""Turning what earlier releases stored into today's form. No other code knows that there were earlier formats.

Nothing here writes: an old run is converted each time that it is read, and its files stay as they are.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.dataset import RawData, Side, Split, is_named
from ecoc_keras.data.named.catalog import is_the_papers
from ecoc_keras.data.reading import Reading
from ecoc_keras.data.seen_images import Use
from ecoc_keras.models.architectures.supplement import SIZES
from ecoc_keras.progress import say
from ecoc_keras.store.records import RUN_FORMAT, UNKNOWN_HISTORY, RunRecord

Document = dict[str, Any]
# Formats 1 and 2 stored no list of a run's images, only the seeds that chose them. This entry of `split` keeps those.
_SEEDS = "chosen_by_seeds"
_READING_OF_FORMAT_1 = {"plain_decoding": True, "unchecked_pixels": True, "labels_by_name": True, "one_white": False}
# These revisions of each method could prove something false, but only for layers or decoders that a user brought:
# a ReLU with a threshold, for one, or an operation that mixes the examples of a batch.
_UNSOUND_ON_OTHER_LAYERS = {"interval": 2, "linear": 1, "branch": 1, "auto": 1, "smoothing": 1}
# These were built in at the time, and have none of those layers.
_SOUND_ARCHITECTURES = (
    "compact",
    "deep-ramp",
    "deep-steps",
    "madry",
    "ramp",
    "released",
    "resnet18",
    "steps",
    "supplement",
)
_SOUND_DECODERS = ("identity", "sigmoid", "softmax", "tanh")


def upgraded_run(record: Document, folder: Path) -> Document:
    """Return the contents of the `run.json` in `folder`, of any released format, in today's format."""
    if record["format"] == 1:
        record = _from_format_1(record)
    if record["format"] == 2:
        record = _from_format_2(record, folder)
    return record


def _from_format_1(record: Document) -> Document:
    data, settings = record["data"], dict(record["settings"])
    if "architecture" in settings:
        name, sizes = settings["architecture"], "cifar10" if settings.pop("deep") else "mnist"
        is_papers_network = name in ("standard", "ensemble")
        settings |= {
            "architecture": "supplement" if is_papers_network else name,
            "architecture_settings": SIZES[sizes, name == "ensemble"] if is_papers_network else {},
            "schedule": "cosine" if settings.pop("cosine") else "constant",
            "optimizer": "adam",
            "weight_decay": 0.0,
            "validation": 0.0 if settings["objective"] == "plain" else min(0.1, 1000 / data["train_examples"]),
            "decoder": "paper" if settings["recipe"] == "paper" and is_the_papers(data["source"]) else None,
        }
    reading = {"image_size": data["image_shape"][:2], "split_seed": data["split"].get("seed", 0), "first_format": True}
    return record | {"format": 2, "settings": settings, "data": data | {"reading": reading}}


def _from_format_2(record: Document, folder: Path) -> Document:
    data, settings = record["data"], dict(record["settings"])
    reading = dict(data["reading"])
    is_format_1 = reading.pop("first_format", False)
    reading |= _READING_OF_FORMAT_1 if is_format_1 else {"one_white": True}
    validation_seed = settings.pop("validation_seed", None)
    is_known, trained_on_validation = _ancestry(record, folder)
    seeds = {
        "validation_seed": record["seed"] if validation_seed is None else validation_seed,
        "trained_on_validation": trained_on_validation,
        "is_format_1": is_format_1,
    }
    split = data["split"] | {_SEEDS: seeds} | ({} if is_known else {UNKNOWN_HISTORY: True})
    # Any path was read as if --layout had not been given, unless it was a folder.
    if not data.get("file_name") or Path(data["file_name"]).suffix.lower() in (".npz", ".csv", ".tsv"):
        reading["layout"] = "auto"
    return record | {"format": RUN_FORMAT, "settings": settings, "data": data | {"split": split, "reading": reading}}


def _ancestry(record: Document, folder: Path) -> tuple[bool, bool]:
    """Return whether all that an old run's model has seen is known, and whether it trained on its validation images.

    The record names a parent but not the parent's data, so the parent is looked for beside the run.
    """
    settings, parent = record["settings"], record.get("started_from") or record.get("extended_from")
    if parent is None:
        backbone = settings.get("architecture_settings", {}).get("source", "")
        return settings["recipe"] != "external" and backbone != "model" and not backbone.endswith(".keras"), False
    trained_on_validation = "started_from" in record and settings.get("validation_seed") is None
    with suppress(*files.UNREADABLE, TypeError, RecursionError):
        parents_folder = folder.absolute().parent / parent["run"]
        theirs = json.loads((parents_folder / "run.json").read_text(encoding="utf-8-sig"))
        if theirs["data"]["fingerprint"] == record["data"]["fingerprint"]:
            is_known, inherited = _ancestry(theirs, parents_folder)
            return is_known, trained_on_validation or inherited
    # `extend` always took its parent's data, and so did a run that had to hold out other images than its parent.
    return "extended_from" in record or trained_on_validation, trained_on_validation


def upgraded_result(record: Document) -> Document:
    """Return a stored result in today's form. One from before revisions counts as made by the first revision."""
    if "revision" in record:
        return record
    kind = record["kind"]
    implied = {"certify": {"method": "interval"}, "adaptive": {"effort": "thorough"}}.get(kind, {})
    evidence = "proofs" if kind == "certify" else "mistakes" if kind in ("pgd", "cw", "adaptive", "confident") else None
    return record | {"revision": 1, "evidence": evidence, "settings": implied | record["settings"]}


def upgraded_certificate(record: dict[str, Any], run: RunRecord | None) -> dict[str, Any]:
    """Count an earlier certificate as made by the next revision if the run has nothing that the earlier one misread.

    Any other certificate keeps its revision, and so is marked as outdated and is measured again.
    """
    if run is None or record["kind"] != "certify":
        return record
    is_affected = record["revision"] == _UNSOUND_ON_OTHER_LAYERS.get(record["settings"]["method"])
    architecture = getattr(run.settings, "architecture", None)  # An adopted model has none.
    is_sound = architecture in _SOUND_ARCHITECTURES and run.code.activation in _SOUND_DECODERS
    return record | {"revision": record["revision"] + 1} if is_affected and is_sound else record


def predates_image_lists(record: RunRecord) -> bool:
    """Return whether an earlier release split this run's data, so that splitting it today gives other sides."""
    return _SEEDS in record.data.split


def _is_format_1(record: RunRecord) -> bool:
    return record.data.split.get(_SEEDS, {}).get("is_format_1", False)


def passed_over(record: RunRecord, raw: RawData) -> int:
    """Return how many of the data's images the run lacks only because its release didn't read validation splits."""
    was_ignored = predates_image_lists(record) and record.data.split["kind"] == "given"
    return int((raw.sides == Side.VALIDATION).sum()) if was_ignored else 0


def without_seeds(split: Document) -> Document:
    """Return the description of a split for a new run, which lists its images even if it has them from an old one."""
    return {name: value for name, value in split.items() if name != _SEEDS}


def options_then(record: RunRecord) -> dict[str, Any]:
    """Return the options of `train` whose defaults have changed since the run was begun, with their values then.

    A setting that the run doesn't have is given as None.
    """
    if not _is_format_1(record):
        return {}
    settings = record.settings.to_json()
    names = ["validation", "batch_size"]
    if settings.get("objective") == "adversarial":  # Its defaults did not yet depend on the kind of images.
        names += ["epochs", "learning_rate", "optimizer", "schedule", "training_eps", "eps_ramp", "attack_steps"]
        names += ["loss", "loss_settings"]
    return {name: settings.get(name) for name in names} | {"balance": False}


def reading_then(record: RunRecord, source: Path, reading: Reading) -> Reading:
    """Return the reading with the switches that the run's own has, and a layout that finds the run's classes."""
    reading = reading.but(**{name: getattr(record.data.reading, name) for name in _READING_OF_FORMAT_1})
    # Format 1 took subfolders for classes where we now ask.
    takes_subfolders = _is_format_1(record) and all((source / name).is_dir() for name in record.class_names)
    return reading.but(layout="classes") if takes_subfolders and source.is_absolute() else reading


def split_then(record: RunRecord, raw: RawData, by_age: np.ndarray) -> tuple[Split, np.ndarray, np.ndarray] | None:
    """Split the data as the release that made the run did, or return None if that doesn't give the run's images.

    Args:
        record: A run for which `predates_image_lists` is true.
        raw: Its data as it is today.
        by_age: The rows of `raw` from the oldest to the newest. Images that were added since are left out by this.

    Returns:
        The images in canonical order, the `Side` of each, and the `Use` that the run's ancestors made of each.
    """
    data, seeds = record.data, record.data.split[_SEEDS]
    for rows, given in _images_then(record, raw, by_age):
        examples = raw.examples.take(rows)
        examples, order = examples.in_canonical_order(), examples.canonical_order()
        sides = given[order]
        if data.split["kind"] == "stratified":
            sides[_held_out(examples, sides, data.split["test_share"], data.split["seed"])] = Side.TEST
        copies = (sides == Side.TEST) & np.isin(examples.digests, examples.digests[sides == Side.TRAIN])
        if not is_named(data.source) and not seeds["is_format_1"]:
            sides[copies] = Side.LEFT_OUT
        if _fingerprint(record, raw, examples, sides) != data.fingerprint:
            continue
        if not is_named(data.source) and seeds["is_format_1"] and copies.any():
            say(
                f"{copies.sum():,} test images of {data.name} are copies of training images. This run's figures count "
                "them, and are too high. Train a new run to leave them out."
            )
        if record.settings.validation:
            sides[_held_out(examples, sides, record.settings.validation, seeds["validation_seed"])] = Side.VALIDATION
        is_known = (sides == Side.VALIDATION) & seeds["trained_on_validation"]
        return replace(examples, groups=None), sides, (is_known * Use.TRAINED).astype(np.uint8)
    return None


def _images_then(record: RunRecord, raw: RawData, by_age: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each choice of rows that the earlier release may have read, with the sides that the source gave them."""
    data, sides = record.data, raw.sides[by_age]
    count = data.train_examples + data.test_examples
    if data.split["kind"] == "given":
        rows = by_age[sides != Side.VALIDATION][: count + data.split.get("training_copies", 0)]
        yield rows, raw.sides[rows]
        return
    # A split that is recognised today was then either passed over, or taken for more training images.
    for rows in (by_age[sides == Side.TRAIN][:count], by_age[:count]):
        yield rows, np.full(len(rows), Side.TEST if data.split["kind"] == "all" else Side.TRAIN, np.uint8)


def _held_out(examples: Split, sides: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return the training images that the earlier releases held out: that share of each class's different images."""
    rng, held = np.random.default_rng(seed), []
    for label in np.unique(examples.labels[sides == Side.TRAIN]):
        different = np.unique(examples.digests[(sides == Side.TRAIN) & (examples.labels == label)])
        held.append(rng.permutation(different)[: min(len(different) - 1, max(1, round(share * len(different))))])
    return (sides == Side.TRAIN) & np.isin(examples.digests, np.concatenate(held))


def _fingerprint(record: RunRecord, raw: RawData, examples: Split, sides: np.ndarray) -> str | None:
    """Return the fingerprint as the earlier releases took it: of the labels and channels that the model gets."""
    names = record.data_class_names
    if not {raw.class_names[label] for label in np.unique(examples.labels)} <= set(names):
        return None
    places = np.array([names.index(name) if name in names else -1 for name in raw.class_names])
    examples = replace(examples, labels=places[examples.labels])
    if examples.images.shape[-1] != record.data.image_shape[2]:
        known = None if raw.examples.known_digests is None else examples.digests
        examples = replace(examples.with_channels(record.data.image_shape[2]), known_digests=known)
    return f"{examples.fingerprint(sides == Side.TRAIN)}-{examples.fingerprint(sides == Side.TEST)}"

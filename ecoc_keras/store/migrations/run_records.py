"""Converting a `run.json` of format 1 or 2, and the defaults with which those runs were read and trained."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ecoc_keras import files
from ecoc_keras.data.named.catalog import is_paper_dataset
from ecoc_keras.data.profiles import Augmentation, find_profile
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.models.architectures.supplement import SIZES
from ecoc_keras.store.records import RUN_FORMAT, UNKNOWN_HISTORY, RunRecord

type Document = dict[str, Any]
# Formats 1 and 2 stored no list of a run's images, only the seeds that chose them. This entry of `split` keeps those.
SEEDS = "chosen_by_seeds"
# A run recognises its data by its pixels and labels, so those must be read exactly as its release read them.
_READING_OF_FORMAT_1 = {"plain_decoding": True, "unchecked_pixels": True, "labels_by_name": True, "one_white": False}


def upgraded_run(record: Document, folder: Path) -> Document:
    """Return the contents of the `run.json` in `folder`, which may have any released format, in the current one."""
    if record["format"] == 1:
        record = _from_format_1(record)
    if record["format"] == 2:
        record = _from_format_2(record, folder)
    return record


def _from_format_1(record: Document) -> Document:
    """Convert a `run.json` to format 2, by writing out the settings that the first release had no options for."""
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
            "decoder": "paper" if settings["recipe"] == "paper" and is_paper_dataset(data["source"]) else None,
        }
    reading = {"image_size": data["image_shape"][:2], "split_seed": data["split"].get("seed", 0), "first_format": True}
    return record | {"format": 2, "settings": settings, "data": data | {"reading": reading}}


def _from_format_2(record: Document, folder: Path) -> Document:
    """Convert a `run.json` to the current format, by noting in its `split` the seeds that chose its images."""
    data, settings = record["data"], dict(record["settings"])
    reading = dict(data["reading"])
    is_format_1 = reading.pop("first_format", False)
    # Keep reading the data as the run's release did. Format 2 gave all splits of an array file one value for white.
    reading |= _READING_OF_FORMAT_1 if is_format_1 else {"one_white": True}
    validation_seed = settings.pop("validation_seed", None)
    history_is_known, trained_on_validation = _ancestry(record, folder)
    seeds = {
        "validation_seed": record["seed"] if validation_seed is None else validation_seed,
        "trained_on_validation": trained_on_validation,
        "is_format_1": is_format_1,
    }
    split = data["split"] | {SEEDS: seeds} | ({} if history_is_known else {UNKNOWN_HISTORY: True})
    # Format 2 ignored --layout for data that isn't a folder. We refuse it there, so it is dropped from the record.
    if not data.get("file_name") or Path(data["file_name"]).suffix.lower() in (".npz", ".csv", ".tsv"):
        reading["layout"] = "auto"
    return record | {"format": RUN_FORMAT, "settings": settings, "data": data | {"split": split, "reading": reading}}


def _ancestry(record: Document, folder: Path) -> tuple[bool, bool]:
    """Return whether we know all images that an old run's model saw, and whether it trained on validation images.

    A run's parent is the run whose weights it started from. The record names the parent but not the parent's data, so
    the parent is looked for beside the run.
    """
    settings, parent = record["settings"], record.get("started_from") or record.get("extended_from")
    if parent is None:
        # A model that was trained elsewhere, or was built on the user's own model, may have seen any images.
        backbone = settings.get("architecture_settings", {}).get("source", "")
        return settings["recipe"] != "external" and backbone != "model" and not backbone.endswith(".keras"), False
    trained_on_validation = "started_from" in record and settings.get("validation_seed") is None
    with suppress(*files.UNREADABLE, TypeError, RecursionError):
        parents_folder = folder.absolute().parent / parent["run"]
        theirs = json.loads((parents_folder / "run.json").read_text(encoding="utf-8-sig"))
        if theirs["data"]["fingerprint"] == record["data"]["fingerprint"]:
            history_is_known, inherited = _ancestry(theirs, parents_folder)
            return history_is_known, trained_on_validation or inherited
    # The parent isn't there, or had other data. Two kinds of run are known to have had their parent's data anyway:
    # an extended one, and one that held out other validation images than its parent.
    return "extended_from" in record or trained_on_validation, trained_on_validation


def predates_image_lists(record: RunRecord) -> bool:
    """Return whether an earlier release split this run's data, so that the current rules would split it differently."""
    return SEEDS in record.data.split


def _is_format_1(record: RunRecord) -> bool:
    return record.data.split.get(SEEDS, {}).get("is_format_1", False)


def without_seeds(split: Document) -> Document:
    """Return the description of a split without an old run's seeds, for a new run that will list its images."""
    return {name: value for name, value in split.items() if name != SEEDS}


def original_defaults(record: RunRecord) -> dict[str, Any]:
    """Return the settings of training whose defaults have changed since the run was begun, with their values then.

    A setting that the run doesn't have is given as None.
    """
    if predates_image_lists(record) and record.settings.recipe in ("transfer", "fine-tune"):
        usual = find_profile(record.settings.profile).augmentation
        # These fields of a recipe didn't exist yet, and switching them off gives the earlier behaviour.
        switched_off = dict.fromkeys(("earlier_stages", "frozen_share", "frozen_statistics", "keeps_the_better"), False)
        if record.settings.recipe == "transfer":
            return switched_off | {"augmentation": Augmentation(flip=usual.flip)}
        augmentation = Augmentation(shift=usual.shift / 2, flip=usual.flip)
        return switched_off | {"augmentation": augmentation, "epochs": 5, "learning_rate": 5e-4}
    if not _is_format_1(record):
        return {}
    settings = record.settings.to_json()
    names = ["validation", "batch_size"]
    if settings.get("objective") == "adversarial":  # In format 1, this had the same defaults for all kinds of image.
        names += ["epochs", "learning_rate", "optimizer", "schedule", "training_eps", "eps_ramp", "attack_steps"]
        names += ["loss", "loss_settings"]
    return {name: settings.get(name) for name in names} | {"balance": False}


def original_read_options(record: RunRecord, source: Path, options: ReadOptions) -> ReadOptions:
    """Return `options`, changed so that they read the data at `source` as the release that made the run did."""
    options = options.but(**{name: getattr(record.data.reading, name) for name in _READING_OF_FORMAT_1})
    # Format 1 always took a folder's subfolders for its classes, even where they could be splits.
    classes_are_subfolders = _is_format_1(record) and all((source / name).is_dir() for name in record.class_names)
    return options.but(layout="classes") if classes_are_subfolders and source.is_absolute() else options

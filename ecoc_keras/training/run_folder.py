"""Which folder a run goes into, and whether the run that is there already is resumed, kept or replaced."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ecoc_keras import files
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.dataset import Dataset, is_named
from ecoc_keras.data.profiles import Augmentation
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store import migrations
from ecoc_keras.store.image_records import write_images
from ecoc_keras.store.records import CodeRecord, RunRecord
from ecoc_keras.store.run_data import describe_data
from ecoc_keras.store.runs import RUNS, Run, check_destination, read_run, run_folders
from ecoc_keras.store.writing import clear_run, locked, staging_folder
from ecoc_keras.training.config import TrainingConfig

# Messages name these differences between two runs in these words.
_USER_CODE, _FINGERPRINT, _CLASS_NAMES = "the code of your own parts", "data fingerprint", "class names"

# A folder's name shows each of these options that was given. Runs are found again by name, so the order must stay.
ALWAYS_IN_NAME = (
    *("architecture", "width", "weights", "pixel_scale", "start_from", "activation", "decoder"),
    *("learning_rate", "batch_size", "optimizer", "weight_decay", "schedule", "loss"),
    *("augment", "noise", "smoothing", "blend", "rotate", "shift", "flip", "erase", "balance", "precision"),
    *("validation", "training_eps", "eps_ramp", "attack_steps", "clean_weight", "weight_averaging"),
    *("weight_clipping", "crop", "brightness", "colour", "views", "joint_bound"),
)
# Users' scripts rely on names without these options, so they are added only if that name belongs to another run.
IN_NAME_IF_TAKEN = ("members", "code", "profile", "image_size", "groups", "eps", "epochs")
# In a name, these options are abbreviated, or shown by their value alone.
_PREFIXES = {"learning_rate": "lr", "batch_size": "batch", "start_from": "from-", "image_size": "size"}
_PREFIXES |= dict.fromkeys(("architecture", "activation", "optimizer", "schedule", "loss", "profile"), "")
_HASH_LENGTH = 6


# Telling runs apart.


def new_record(
    config: TrainingConfig, data: Dataset, folder: Path, data_dir: PathLike | None, started_from: Run | None = None
) -> RunRecord:
    """Return the `run.json` of a run that is about to be trained in this folder."""
    return RunRecord(
        settings=config.stored_settings(),  # type: ignore[arg-type]
        seed=config.seed,
        code=CodeRecord(**config.code.get_config()),
        class_names=data.class_names,
        data=describe_data(data, folder, data_dir),
        started_from=started_from.as_parent() if started_from else None,
        user_code=config.user_code(),
    )


def differences(stored: RunRecord, wanted: RunRecord) -> dict[str, str]:
    """Return a phrase such as "epochs 2, not 3" for each setting that differs. If none does, they are the same run."""
    old, new = _identity(stored), _identity(wanted)
    if stored.user_code is None:  # The run has no record of the code, so nothing shows that it has changed.
        old[_USER_CODE] = new[_USER_CODE]
    return {
        name: name if isinstance(new.get(name), list | dict) else f"{name} {old.get(name)}, not {new.get(name)}"
        for name in new | old
        if old.get(name) != new.get(name)
    }


def _identity(record: RunRecord) -> dict[str, Any]:
    """Return everything in a record that decides the run's weights."""
    settings = record.settings.to_json()
    if "augmentation" in settings:  # This fills in the kinds of augmentation that the record doesn't mention.
        settings["augmentation"] = Augmentation(**settings["augmentation"]).to_json()
    code = record.code.to_json()
    if "code_kind" in settings:  # The kind, its settings, the seed and the data decide the matrix.
        del code["matrix"]
    return settings | {
        "seed": record.seed,
        "image shape": record.data.image_shape,
        "groups": record.data.reading.groups,
        _FINGERPRINT: record.data.fingerprint,
        _CLASS_NAMES: record.class_names,
        "code": code,
        "parent": [parent.weights for parent in (record.extended_from, record.started_from) if parent],
        _USER_CODE: record.user_code,
    }


def kept_code(wanted: Run, *, overwrite: bool) -> Code | None:
    """Return the code of the stored run that training would resume or keep, or None if it would begin a new one."""
    for folder in (wanted.path, staging_folder(wanted.path)):
        if _differences_at(folder, wanted.facts) == {}:
            stored = read_run(folder)
            if not (overwrite and stored.facts.finished):
                return stored.code
    return None


def _has_work(folder: Path) -> bool:
    """Return whether replacing the run in this folder would lose a model or a checkpoint."""
    return (folder / "model.keras").exists() or any(folder.glob("checkpoints/member-*.npz"))


# Choosing the folder.


def provisional_folder(data_name: str, source: str, model: str, recipe: str, options: Mapping[str, Any]) -> Path:
    """Check and return `--out`, or without it the shortest default folder. This needs neither data nor config."""
    out = options.get("out")
    folder = RUNS / _short_name(data_name, model, recipe) if out is None else Path(out).expanduser()
    check_destination(folder)
    if not is_named(source) and folder.resolve().is_relative_to(Path(source).resolve()):
        raise EcocError(f"{folder} is inside the data, where it would be read as a class. Pass an --out elsewhere.")
    return folder


def default_folder(model: str, options: Mapping[str, Any], record: RunRecord) -> Path:
    """Return the folder under `runs` that holds this run already, or else the first one that holds no other run."""
    usual, full = _folder_names(model, options, record)
    # Two files or objects can differ and have the same name, so the last resort is a hash of the settings.
    candidates = [RUNS / usual, RUNS / full, RUNS / f"{full}-{_short_hash(_identity(record))}"]
    changes = {folder: _differences_at(folder, record) for folder in candidates}
    for folder, changed in changes.items():
        if changed == {}:
            return folder
    for folder, changed in changes.items():
        if changed is None or options.get("overwrite") or not _has_work(folder):
            return folder
        # If the data itself has changed, a second folder would hide that. In this one, the user is told and asked.
        if changed.keys() & {_FINGERPRINT, _CLASS_NAMES} and not changed.keys() & {"image shape", "groups"}:
            return folder
    return candidates[-1]


def begun_runs(model: str, recipe: str, options: Mapping[str, Any]) -> Iterator[Run]:
    """Yield the stored runs that these arguments may have begun, and whose split a new run might not repeat.

    These are the unfinished runs, and the finished ones that have no list of their images.
    """
    out = options.get("out")
    for folder in run_folders() if out is None else [Path(out).expanduser()]:
        try:
            run = read_run(folder)
        except EcocError:
            continue
        record = run.facts
        if record.finished and (options.get("overwrite") or not migrations.predates_image_lists(record)):
            continue
        is_alike = record.seed == (options.get("seed") or 0) and record.settings.recipe == recipe
        if is_alike and (out is not None or _is_a_default_folder(folder, model, options, record)):
            yield run


def option_in_name(name: str, value: Any) -> str:
    """Return an option as a part of a folder's name.

    >>> option_in_name("learning_rate", 0.002), option_in_name("flip", False)
    ('lr0.002', 'no-flip')
    """
    if isinstance(value, bool):
        return name if value else f"no-{name}"
    if isinstance(value, tuple):
        value = "x".join(map(str, value))
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return re.sub(r"[^\w.-]+", "-", f"{_PREFIXES.get(name, name.replace('_', '-'))}{text}")[:60]


def _short_name(data_name: str, model: str, recipe: str) -> str:
    return f"{data_name}-{model.lower()}{'' if recipe == 'paper' else f'-{recipe}'}"


def _short_hash(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:_HASH_LENGTH]


def _folder_names(model: str, options: Mapping[str, Any], record: RunRecord) -> tuple[str, str]:
    """Return the usual name of a run's folder, and a longer one that shows every option and the seed."""
    settings = record.settings.to_json()
    architecture, kind = settings["architecture_settings"], settings.get("code_kind")
    # These options may be objects or paths, so the name shows what the record has for them.
    shown = dict(options) | {
        "optimizer": settings.get("optimizer"),
        "loss": settings.get("loss"),
        "architecture": Path(architecture.get("source", settings["architecture"])).stem,
        "weights": architecture.get("digest", "")[:_HASH_LENGTH],
        "activation": record.code.activation,
        "code": _short_hash(settings.get("code_settings") if kind else record.code.matrix),
        "start_from": record.started_from and record.started_from.run,
    }

    def given_options(names: tuple[str, ...]) -> list[str]:
        return [option_in_name(name, shown[name]) for name in names if options.get(name) is not None]

    short = _short_name(record.data.name, model, record.settings.recipe)
    usual = "-".join([short, *([kind] if kind else []), *given_options(ALWAYS_IN_NAME)])
    return usual, "-".join([usual, *given_options(IN_NAME_IF_TAKEN), option_in_name("seed", record.seed)])


def _is_a_default_folder(folder: Path, model: str, options: Mapping[str, Any], record: RunRecord) -> bool:
    """Return whether `default_folder` could have chosen this folder for these options."""
    usual, full = _folder_names(model, options, record)
    return folder.name in (usual, full) or folder.name[:-_HASH_LENGTH] == f"{full}-"


def _differences_at(folder: Path, wanted: RunRecord) -> dict[str, str] | None:
    """Return how the run in this folder differs from the wanted one, or None if the folder has no readable run."""
    try:
        return differences(read_run(folder).facts, wanted)
    except EcocError:
        return None


# Working in the folder.


@contextmanager
def opened(wanted: Run, data: Dataset, overwrite: bool) -> Iterator[Run]:
    """Lock the wanted run's folder, and yield the run to work on.

    That is the run in the folder, if it has the same settings, and otherwise a new one. A new run that is to overwrite
    another is trained in a subfolder, so that the old one stays whole until the new one is finished.
    """
    check_destination(wanted.path)
    with locked(wanted.path):
        run = _resume_or_begin(wanted, data, overwrite)
        try:
            yield run
        except Exception:
            # A run that failed before its first checkpoint would only be in the way of the next attempt.
            if not run.facts.finished and not _has_work(run.path):
                clear_run(run.path)
                files.remove(run.path / "run.json" if run.path == wanted.path else run.path)
            raise


def _resume_or_begin(wanted: Run, data: Dataset, overwrite: bool) -> Run:
    """Return the run in the wanted folder if it has the same settings, or else write the start of a new one.

    Another run's work is replaced only with `overwrite`, and the new run then starts in a staging subfolder.
    """
    if (wanted.path / "run.json").exists():
        existing = read_run(wanted.path)
        changed = differences(existing.facts, wanted.facts)
        # A command with --overwrite, repeated after an interruption, resumes like any other.
        if not changed and not (overwrite and existing.facts.finished):
            return existing
        if existing.facts.finished or _has_work(existing.path):
            if not overwrite:
                state = "a finished" if existing.facts.finished else "an unfinished"
                raise EcocError(
                    f"{existing.path} holds {state} run with different settings "
                    f"({'; '.join([*changed.values()][:3])}). "
                    "Repeat its settings, choose another --out, or pass --overwrite to replace it."
                )
            wanted = Run(staging_folder(wanted.path), wanted.facts)
            if (wanted.path / "run.json").exists() and not differences(read_run(wanted.path).facts, wanted.facts):
                return wanted
    # Old checkpoints are deleted before the new record is written, or they could be resumed as the new run's own.
    clear_run(wanted.path)
    write_images(wanted.path, data)
    wanted.save()
    return wanted

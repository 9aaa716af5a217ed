"""Which folder a run goes into, and whether the run that is there is the same one."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecoc_keras.errors import EcocError
from ecoc_keras.store.records import RunRecord
from ecoc_keras.store.runs import RUNS, read_run
from ecoc_keras.training.options import ModelOptions
from ecoc_keras.training.plan import Plan

_USER_CODE = "the code of your own parts"
_DATA = ("data fingerprint", "class names")
# Scripts rely on the short name with these options, so they lengthen it only where it is taken.
_WHEN_TAKEN = ("members", "code", "profile", "image_size", "groups", "eps", "epochs")
_SHORT = {"learning_rate": "lr", "batch_size": "batch", "start_from": "from-", "image_size": "size"}
_SHORT |= dict.fromkeys(("architecture", "activation", "optimizer", "schedule", "loss", "profile"), "")


def _identity(facts: RunRecord) -> dict[str, Any]:
    settings = facts.settings.to_json()
    return {
        # Through the plan, which fills in the defaults of settings that are newer than the run.
        **(Plan(**settings).to_json() if "architecture" in settings else settings),
        "seed": facts.seed,
        "image shape": facts.data.image_shape,
        "groups": facts.data.reading.groups,
        _DATA[0]: facts.data.fingerprint,
        _DATA[1]: facts.class_names,
        "code": facts.code.to_json(),
        "parent": [parent.weights for parent in (facts.extended_from, facts.started_from) if parent],
        _USER_CODE: facts.user_code,
    }


def differences(stored: RunRecord, wanted: RunRecord) -> dict[str, str]:
    """By setting, in words."""
    old, new = _identity(stored), _identity(wanted)
    if stored.user_code is None:  # The run has no record of the code, so nothing shows that it has changed.
        old[_USER_CODE] = new[_USER_CODE]
    return {
        name: name if isinstance(new.get(name), list | dict) else f"{name} {old.get(name)}, not {new.get(name)}"
        for name in new | old
        if old.get(name) != new.get(name)
    }


def tag(name: str, value: Any) -> str:
    """An option as part of a folder's name."""
    if isinstance(value, bool):
        return name if value else f"no-{name}"
    if isinstance(value, tuple):
        value = "x".join(map(str, value))
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return re.sub(r"[^\w.-]+", "-", f"{_SHORT.get(name, name.replace('_', '-'))}{text}")[:60]


def _tags(names: list[str], options: Mapping[str, Any], facts: RunRecord) -> list[str]:
    settings = facts.settings.to_json()
    shown = {name: settings.get(name) for name in ("optimizer", "loss")} | {
        "architecture": Path(settings["architecture_settings"].get("source", settings["architecture"])).stem,
        "weights": settings["architecture_settings"].get("digest", "")[:6],
        "activation": facts.code.activation,
        "code": hashlib.sha256(str(facts.code.matrix).encode()).hexdigest()[:6],
        "start_from": facts.started_from and facts.started_from.run,
    }
    return [tag(name, shown.get(name, options[name])) for name in names if options.get(name) is not None]


def short_name(data_name: str, model: str, recipe: str) -> str:
    return f"{data_name}-{model.lower()}{'' if recipe == 'paper' else f'-{recipe}'}"


def folder_names(model: str, options: Mapping[str, Any], facts: RunRecord) -> tuple[str, str]:
    """The usual name, and one that tells every option."""
    others = [name for name in ModelOptions.__annotations__ if name not in (*_WHEN_TAKEN, "recipe", "seed")]
    usual = "-".join([short_name(facts.data.name, model, facts.settings.recipe), *_tags(others, options, facts)])
    return usual, "-".join([usual, *_tags(list(_WHEN_TAKEN), options, facts), tag("seed", facts.seed)])


def is_named_for(folder: Path, model: str, options: Mapping[str, Any], stored: RunRecord) -> bool:
    """Return whether `default_folder` could have chosen this folder for these options."""
    usual, full = folder_names(model, options, stored)
    return folder.name in (usual, full) or folder.name[:-6] == f"{full}-"


def default_folder(model: str, options: Mapping[str, Any], facts: RunRecord) -> Path:
    """The folder that holds this run already, or else the first that holds no other."""
    usual, full = folder_names(model, options, facts)
    # Two files or objects can have one name, and differ.
    digest = hashlib.sha256(str(_identity(facts)).encode()).hexdigest()[:6]
    taken = {
        folder: _differences_at(folder, facts) for folder in (RUNS / usual, RUNS / full, RUNS / f"{full}-{digest}")
    }
    for folder in (folder for folder, changed in taken.items() if changed == {}):
        return folder
    for folder, changed in taken.items():
        # Data that has changed under the same name is a question for the user, not a new experiment.
        new_data = changed and set(changed) & set(_DATA) and not {"image shape", "groups"} & set(changed)
        if not changed or new_data or options.get("overwrite") or not has_work(folder):
            break
    return folder


def _differences_at(folder: Path, wanted: RunRecord) -> dict[str, str] | None:
    try:
        return differences(read_run(folder).facts, wanted)
    except EcocError:
        return None


def has_work(folder: Path) -> bool:
    """Whether replacing the run there would lose anything."""
    return (folder / "model.keras").exists() or any(folder.glob("checkpoints/member-*.npz"))

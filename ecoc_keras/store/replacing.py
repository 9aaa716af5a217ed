"""Replacing a run: the new one is trained beside the old, which stays whole until the new one is finished."""

import json
import re
from pathlib import Path

from ecoc_keras import files
from ecoc_keras.store.locks import locked

_RESULT = re.compile(r".+-[0-9a-f]{12}\.(json|npz|images\.npz|shown\.npz|partial)")
_SNAPSHOTS = "snapshots/epoch-[0-9]*"


def staging_folder(folder: Path) -> Path:
    return folder / ".replacement"


def complete_replacement(folder: Path) -> None:
    """If a finished run waits to take this one's place, let it. This can be interrupted and repeated."""
    staged = staging_folder(folder)
    try:
        waiting = json.loads((staged / "run.json").read_text(encoding="utf-8"))["finished"]
    except (*files.UNREADABLE, TypeError):
        return
    if waiting:
        _move_in(staged, folder)


def _move_in(staged: Path, folder: Path) -> None:
    with locked(folder):
        if (staged / "model.keras").exists():
            clear_run(folder)
            (staged / "model.keras").replace(folder / "model.keras")
        if (staged / "architecture").exists():
            (staged / "architecture").replace(folder / "architecture")
        for snapshot in list(staged.glob(_SNAPSHOTS)):
            (folder / "snapshots").mkdir(exist_ok=True)
            snapshot.replace(folder / "snapshots" / snapshot.name)
        (staged / "run.json").replace(folder / "run.json")
        files.remove(staged)


def clear_run(folder: Path) -> None:
    """Delete what belongs to the run's weights, and nothing that the user put there."""
    for path in (folder / "checkpoints", folder / "architecture", *folder.glob(_SNAPSHOTS)):
        files.remove(path)
    for path in folder.glob("results/*"):
        if _RESULT.fullmatch(path.name):
            files.remove(path)

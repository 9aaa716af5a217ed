"""Writing to a run folder safely: one process at a time, and an old run stays whole until it is replaced."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ecoc_keras import files
from ecoc_keras.errors import EcocError

_OUR_FOLDERS = ("checkpoints", "architecture", "results", "evaluations")
# These are the paths in a run's folder that belong to its weights, apart from the model and its record. Any other file
# there is the user's, and is never deleted.
_CHECKPOINT = r"checkpoints/(member|snapshot|validation)-[\d-]+\.npz"
_RESULT = r"results/[^/]+-[0-9a-f]{12}\.(json|npz|images\.npz|shown\.npz|partial/\d+\.npz)"
_OUR_FILES = (
    rf"{_CHECKPOINT}|{_RESULT}|architecture/(\d+\.keras|pretrained\.npz)|split\.npz|seen-images\.npz"
    rf"|snapshots/epoch-\d+/({_RESULT}|model\.keras|run\.json|\.lock)"
    r"|evaluations/[^/]+/(mistakes\.csv|mistakes\.png|evaluation\.json)"
)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from working on a run's folder, or raise an error if one is already doing so.

    One process may take the lock again while it holds it. The system frees the lock however the process ends.
    """
    lock = filelock.FileLock(folder.absolute() / ".lock", timeout=0, is_singleton=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise EcocError(f"Another process is working on {folder}. Wait for it to finish, or stop it.") from error
    except OSError as error:
        raise EcocError(f"Can't write in {folder}: {error.strerror}. Use a folder that you can write to.") from error
    try:
        if lock.lock_counter == 1:
            _clear_leftovers(folder)
        yield
    finally:
        lock.release()


def _clear_leftovers(folder: Path) -> None:
    """Delete the files that a killed process left half written, since they may hold copies of private images."""
    temporary = f"{files.TEMPORARY_PREFIX}*"
    for pattern in (temporary, *(f"{name}/**/{temporary}" for name in _OUR_FOLDERS)):
        for path in list(folder.glob(pattern)):
            files.remove(path)
    for partial in folder.glob("results/*.partial"):  # These batches served only to resume a measurement.
        if partial.with_suffix(".json").exists() and partial.with_suffix(".images.npz").exists():
            files.remove(partial)


def staging_folder(folder: Path) -> Path:
    """Return the folder in which a run's replacement is trained, so that the run stays whole until that is finished."""
    return folder / ".replacement"


def complete_replacement(folder: Path) -> None:
    """If a run that is to replace the one in `folder` has finished training, move it in. This is safe to repeat."""
    staged = staging_folder(folder)
    try:
        is_waiting = json.loads((staged / "run.json").read_text(encoding="utf-8"))["finished"]
    except (*files.UNREADABLE, TypeError):
        return
    if not is_waiting:
        return
    with locked(folder):
        # The model moves first and the record last, so a repeat can tell how far an interrupted move came.
        if (staged / "model.keras").exists():
            clear_run(folder)
            (staged / "model.keras").replace(folder / "model.keras")
        for path in _matching_files(staged, _OUR_FILES):
            destination = folder / path.relative_to(staged)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)
        (staged / "run.json").replace(folder / "run.json")
        files.remove(staged)


def clear_run(folder: Path) -> None:
    """Delete the files that belong to the run's weights, apart from the model and its record."""
    _delete(folder, _OUR_FILES)


def clear_checkpoints(folder: Path) -> None:
    _delete(folder, _CHECKPOINT)


def _matching_files(folder: Path, pattern: str) -> list[Path]:
    """Return the files whose path inside a run's folder matches a regular expression."""
    places = ("*", "*/*", "results/*/*", "evaluations/*/*", "snapshots/**/*")
    paths = {path for inner in places for path in folder.glob(inner)}
    return sorted(
        path for path in paths if re.fullmatch(pattern, path.relative_to(folder).as_posix()) and path.is_file()
    )


def _delete(folder: Path, pattern: str) -> None:
    """Delete the matching files, and any folders that this leaves empty."""
    for path in _matching_files(folder, pattern):
        path.unlink()
        with suppress(OSError):  # A folder that still holds something stays.
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()

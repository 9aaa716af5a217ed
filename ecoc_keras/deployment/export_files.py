"""Where an export goes: its format and its name, and replacing an earlier export without harming any other file."""

import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ecoc_keras import files
from ecoc_keras.backend import exporting
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store.runs import Run

Format = Literal["savedmodel", "tflite", "onnx"]
_FORMAT_BY_ENDING: dict[str, Format] = {
    ".savedmodel": "savedmodel",
    ".tflite": "tflite",
    ".lite": "tflite",
    ".onnx": "onnx",
}
# Every export has this file, which describes the model. It is also how an earlier export is recognised.
DESCRIPTION = "ecoc-keras.json"
# The number of these files can differ between exports. Every other file of a SavedModel has a fixed name.
_WEIGHT_FILES = "variables/variables.data-?????-of-?????"
# A name with one of these endings promises a kind of file that `export` doesn't write.
_OTHER_ENDINGS = {".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".ckpt", ".pt", ".pth", ".pte", ".safetensors", ".gguf"}
_OTHER_ENDINGS |= {".ort", ".mlmodel", ".mlpackage", ".engine", ".trt", ".xml", ".json", ".js", ".npz", ".pkl"}
_OTHER_ENDINGS |= {".zip", ".tar", ".gz", ".tgz"}


def destination(
    run: Run | None, format: Format | None, out: PathLike | None, *, is_quantised: bool, overwrite: bool
) -> tuple[Format, Path]:
    """Return the format and the path that the user asks for, and refuse a path that isn't free."""
    format = _chosen_format(format, Path(out or "")) or ("tflite" if is_quantised else "savedmodel")
    if is_quantised and format != "tflite":
        raise EcocError(f"Only a TFLite file can be quantised, and this is {format}. Give --out a .tflite name.")
    if out:
        path = Path(out).expanduser()
    elif run:
        name = f"{run.name}-int8" if is_quantised else run.name
        path = Path("exports", name if format == "savedmodel" else f"{name}.{format}")
    else:
        raise EcocError("A model in memory has no name to give its export. Pass `out`.")
    _require_free(path, format, overwrite)
    return format, path


def _chosen_format(format: Format | None, out: Path) -> Format | None:
    """Return the format that was asked for, by name or by the ending of `out`. The two must not contradict."""
    ending = out.suffix.lower()
    if ending in _OTHER_ENDINGS:
        remedy = "The run's folder already has a model.keras." if ending in (".keras", ".h5", ".hdf5") else ""
        raise EcocError(
            f"`export` doesn't write {ending} files, which is what the name {out.name} asks for. Give --out a name "
            f"that ends in .tflite or .onnx, or the name of a folder for a SavedModel. {remedy}".strip()
        )
    named = _FORMAT_BY_ENDING.get(ending)
    if format and named and format != named:
        raise EcocError(f"--format is {format}, but the name {out.name} stands for {named}. Change one of the two.")
    return format or named


def put_in_place(staging: Path, path: Path) -> None:
    """Move a finished export to its path. An existing folder is updated file by file, so the user's files stay."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
        staging.rename(path)
        return
    # The old weights go first, so that an interrupted update can't load as a mixture of two models.
    for earlier in list(path.glob(_WEIGHT_FILES)):
        earlier.unlink()
    for new in sorted(staging.rglob("*")):
        target = path / new.relative_to(staging)
        if new.is_dir():
            target.mkdir(exist_ok=True)
        else:
            target.unlink(missing_ok=True)
            shutil.move(new, target)


def _require_free(path: Path, format: Format, overwrite: bool) -> None:
    """Refuse a path that holds anything, unless that is an earlier export and `overwrite` is set."""
    if format != "savedmodel" and path.is_dir():
        raise EcocError(f"{path} is a folder, and this export is one file. Pass --out {path / f'model.{format}'}.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not _is_an_export(path):
        raise EcocError(f"{path} exists and is not an export, so it is never replaced. Choose another --out.")
    if not overwrite:
        raise EcocError(f"{path} holds an earlier export. Choose another --out, or pass --overwrite.")


def _is_an_export(path: Path) -> bool:
    """Return whether a file or folder has the description that every export of ours has."""
    import onnx
    from google.protobuf.message import DecodeError

    if path.is_dir():
        return (path / exporting.ASSETS / DESCRIPTION).is_file()
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:
        return DESCRIPTION in archive.namelist()
    with suppress(*files.UNREADABLE, DecodeError):
        return any(each.key == DESCRIPTION for each in onnx.load(path, "protobuf", False).metadata_props)
    return False

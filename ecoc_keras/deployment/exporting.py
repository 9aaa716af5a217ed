"""A run as a model that needs neither this package nor Keras."""

import json
import shutil
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ecoc_keras import backend, files, limits
from ecoc_keras.backend import exporting
from ecoc_keras.data.dataset import draw
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.progress import printable
from ecoc_keras.settings import PathLike, checked
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, RunLike, open_run

Format = Literal["savedmodel", "tflite"]
_DESCRIPTION = "ecoc-keras.json"
_ASSETS = "assets.extra"  # where a SavedModel keeps files that it doesn't read itself
# The number of these files can differ between exports. Every other file of ours has a fixed name.
_WEIGHT_FILES = "variables/variables.data-?????-of-?????"
# A name with one of these endings promises a kind of file that `export` doesn't write.
_OTHER_ENDINGS = {".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".ckpt", ".pt", ".pth", ".pte", ".safetensors", ".gguf"}
_OTHER_ENDINGS |= {".onnx", ".ort", ".mlmodel", ".mlpackage", ".engine", ".trt", ".xml", ".json", ".js", ".npz", ".pkl"}
_OTHER_ENDINGS |= {".zip", ".tar", ".gz", ".tgz"}
_PROBES = 32
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Export:
    """Its `path` and `description`, and how far its probabilities were from the run's on so many `examples`."""

    path: Path
    format: str
    description: dict[str, Any]
    examples: int
    largest_difference: float


@checked
def export(
    run: RunLike, format: Format | None = None, out: PathLike | None = None, *, overwrite: bool = False
) -> Export:
    """Write a run's model with its decoder and class names. It is kept only if it gives the run's probabilities.

    Args:
        run: A finished run.
        format: By default "tflite" if `out` ends in .tflite or .lite, else "savedmodel".
        out: A new file or folder. By default under `exports/`.
        overwrite: Replace an earlier export. Files of your own in its folder are kept.

    >>> export("mnist-tanh16-quick", out="digits.tflite").description["class_names"][:3]  # doctest: +SKIP
    ['0', '1', '2']
    """
    opened = open_run(run)
    lite = _chosen_format(format, Path(out or "")) == "tflite"
    path = Path(out or Path("exports", opened.name + ".tflite" * lite)).expanduser()
    _require_free(path, lite, overwrite)
    backend.require_tensorflow("Export")
    classifier, description, images = load(opened), _describe(opened), _probes(opened)
    notes = {
        _DESCRIPTION: json.dumps(description, indent=1),
        "labels.txt": "".join(f"{printable(name)}\n" for name in opened.class_names),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=path.parent) as folder:
        staging = Path(folder, "export")
        theirs = _written_and_run(classifier.model, opened.class_names, notes, staging, images, lite)
        difference = float(np.abs(theirs - classifier.forward(images).probabilities).max())
        if not difference <= _TOLERANCE:
            raise EcocError(
                f"The export's probabilities differ from the run's by up to {difference:.2g}, so it is not kept. "
                f"A layer may be random, or may not survive conversion. Use {opened.model_path} with Keras."
            )
        _put_in_place(staging, path)
    return Export(path, "tflite" if lite else "savedmodel", description, len(images), difference)


def _chosen_format(format: Format | None, out: Path) -> Format:
    """The format that was asked for, by name or by the ending of `out`. The two must not contradict each other."""
    ending = out.suffix.lower()
    if ending in _OTHER_ENDINGS:
        kind = "ONNX" if ending == ".onnx" else ending
        remedy = "The run's folder already has a model.keras." if ending in (".keras", ".h5", ".hdf5") else ""
        raise EcocError(
            f"`export` doesn't write {kind} files, which is what the name {out.name} asks for. Give --out a name that "
            f"ends in .tflite, or the name of a folder for a SavedModel. {remedy}".strip()
        )
    named = {".tflite": "tflite", ".lite": "tflite", ".savedmodel": "savedmodel"}.get(ending)
    if format and named and format != named:
        raise EcocError(f"--format is {format}, but the name {out.name} stands for {named}. Change one of the two.")
    return "tflite" if (format or named) == "tflite" else "savedmodel"


def _put_in_place(staging: Path, path: Path) -> None:
    """An existing folder is updated file by file, so that whatever else its owner keeps there stays."""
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


def _require_free(path: Path, lite: bool, overwrite: bool) -> None:
    if lite and path.is_dir():
        raise EcocError(f"{path} is a folder, and a TFLite export is one file. Pass --out {path / 'model.tflite'}.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    ours = (path / _ASSETS / _DESCRIPTION).is_file()
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:
        ours = _DESCRIPTION in archive.namelist()
    if not ours:
        raise EcocError(f"{path} exists and is not an export, so it is never replaced. Choose another --out.")
    if not overwrite:
        raise EcocError(f"{path} holds an earlier export. Choose another --out, or pass --overwrite.")


def _written_and_run(
    model: backend.Model, names: list[str], notes: dict[str, str], path: Path, images: np.ndarray, lite: bool
) -> np.ndarray:
    try:
        (exporting.write_tflite if lite else exporting.write_saved_model)(model, names, path)
    except OSError:
        raise
    except Exception as error:  # the converter's own, for any layer that it doesn't know
        remedy = "Try --format savedmodel." if lite else "Use the run's model.keras with Keras."
        raise EcocError(f"TensorFlow can't convert this model ({first_line(error)}). {remedy}") from error
    if lite:
        with zipfile.ZipFile(path, "a") as archive:  # appended, as TFLite's own tools attach label files
            for name, text in notes.items():
                archive.writestr(name, text)
        return exporting.run_tflite(path, images)
    (path / _ASSETS).mkdir()
    for name, text in notes.items():
        (path / _ASSETS / name).write_text(text, encoding="utf-8")
    return exporting.run_saved_model(path, images)


def _describe(run: Run) -> dict[str, Any]:
    height, width, channels = shape = run.facts.data.image_shape
    return {
        "class_names": run.class_names,
        "image_shape": list(shape),
        "input": f"float32 {'RGB' if channels == 3 else 'grey'} images in [0, 1], upright, "
        f"resized to a height of {height} and a width of {width} (bilinear with antialiasing, not cropped).",
        "output": "A probability for each class.",
        "decoder": (run.decoder or "paper").partition("-")[0],
    }


def _probes(run: Run) -> np.ndarray:
    """Made-up images of every grain, and test images where the data is a file or folder that is at hand."""
    shape, rng = run.facts.data.image_shape, np.random.default_rng(0)
    count = limits.fit_batch(_PROBES, run.facts.working_size or shape)
    coarse = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in range(2, 2 + count))
    images = np.stack([with_channels(prepare_pixels(each, shape[:2]), shape[2]) for each in coarse])
    if run.facts.data.file_name:
        with suppress(EcocError):
            test = run.load_data().test
            images = np.concatenate([images, test.images[draw(len(test), count, 0)]])
    return as_floats(images)

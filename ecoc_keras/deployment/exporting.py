"""Exporting a run as a SavedModel or a TFLite file, which need neither this package nor Keras."""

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
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.progress import printable
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, RunLike, open_run

Format = Literal["savedmodel", "tflite"]
# Every export has this file, which describes the model. It is also how an earlier export is recognised.
_DESCRIPTION = "ecoc-keras.json"
# A SavedModel keeps the files that it doesn't read itself in this folder.
_ASSETS = "assets.extra"
# The number of these files can differ between exports. Every other file of a SavedModel has a fixed name.
_WEIGHT_FILES = "variables/variables.data-?????-of-?????"
# A name with one of these endings promises a kind of file that `export` doesn't write.
_OTHER_ENDINGS = {".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".ckpt", ".pt", ".pth", ".pte", ".safetensors", ".gguf"}
_OTHER_ENDINGS |= {".onnx", ".ort", ".mlmodel", ".mlpackage", ".engine", ".trt", ".xml", ".json", ".js", ".npz", ".pkl"}
_OTHER_ENDINGS |= {".zip", ".tar", ".gz", ".tgz"}
# An export is checked on this many made-up images, and as many test images.
_CHECKED_IMAGES = 32
# It is kept only if none of its probabilities differs from the run's by more than this.
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Export:
    """An export that has been written and checked.

    Attributes:
        path: The file or folder.
        format: "savedmodel" or "tflite".
        description: The class names, and what the model takes and returns. The export holds this as JSON too.
        examples: The number of images on which the export was compared with the run.
        largest_difference: The largest difference between their probabilities on those images.
    """

    path: Path
    format: str
    description: dict[str, Any]
    examples: int
    largest_difference: float


@check_arguments
def export(
    run: RunLike, format: Format | None = None, out: PathLike | None = None, *, overwrite: bool = False
) -> Export:
    """Write a run's model, with its decoder and class names, as a SavedModel or a TFLite file.

    The export is run on some images, and is kept only if it gives the same probabilities as the run.

    Args:
        run: A finished run.
        format: "savedmodel" or "tflite". By default it is "tflite" only if `out` ends in .tflite or .lite.
        out: The file or folder to write. By default it is under `exports/`, and named after the run.
        overwrite: Whether to replace an earlier export. Files of your own in its folder are kept.

    >>> export("mnist-tanh16-quick", out="digits.tflite").description["class_names"][:3]  # doctest: +SKIP
    ['0', '1', '2']
    """
    opened = open_run(run)
    format = _chosen_format(format, Path(out or ""))
    default_name = f"{opened.name}.tflite" if format == "tflite" else opened.name
    path = Path(out or Path("exports", default_name)).expanduser()
    _require_free(path, format, overwrite)
    backend.require_tensorflow("Export")

    classifier, description, images = load(opened), _describe(opened), _images_to_check(opened)
    attachments = {
        _DESCRIPTION: json.dumps(description, indent=1),
        "labels.txt": "".join(f"{printable(name)}\n" for name in opened.class_names),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=path.parent) as folder:
        staging = Path(folder, "export")
        _convert(classifier.model, opened.class_names, format, staging)
        _attach_text_files(attachments, format, staging)
        run_export = exporting.run_tflite if format == "tflite" else exporting.run_saved_model
        difference = float(np.abs(run_export(staging, images) - classifier.forward(images).probabilities).max())
        if not difference <= _TOLERANCE:  # Unlike `>`, this also refuses NaN.
            raise EcocError(
                f"The export's probabilities differ from the run's by up to {difference:.2g}, so it is not kept. "
                f"A layer may be random, or may not survive conversion. Use {opened.model_path} with Keras."
            )
        _put_in_place(staging, path)
    return Export(path, format, description, len(images), difference)


def _chosen_format(format: Format | None, out: Path) -> Format:
    """Return the format that was asked for, by name or by the ending of `out`. The two must not contradict."""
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
    if format == "tflite" and path.is_dir():
        raise EcocError(f"{path} is a folder, and a TFLite export is one file. Pass --out {path / 'model.tflite'}.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    is_an_export = (path / _ASSETS / _DESCRIPTION).is_file()
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:
        is_an_export = _DESCRIPTION in archive.namelist()
    if not is_an_export:
        raise EcocError(f"{path} exists and is not an export, so it is never replaced. Choose another --out.")
    if not overwrite:
        raise EcocError(f"{path} holds an earlier export. Choose another --out, or pass --overwrite.")


def _convert(model: backend.Model, class_names: list[str], format: Format, path: Path) -> None:
    """Write the model to `path` in this format, and turn TensorFlow's failure to convert it into advice."""
    write = exporting.write_tflite if format == "tflite" else exporting.write_saved_model
    try:
        write(model, class_names, path)
    except OSError:
        raise
    except Exception as error:  # TensorFlow raises errors of many types for a layer that it can't convert.
        remedy = "Try --format savedmodel." if format == "tflite" else "Use the run's model.keras with Keras."
        raise EcocError(f"TensorFlow can't convert this model ({first_line(error)}). {remedy}") from error


def _attach_text_files(texts_by_name: dict[str, str], format: Format, path: Path) -> None:
    if format == "tflite":
        # TFLite's own tools also attach label files as a zip archive at the end of the model.
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in texts_by_name.items():
                archive.writestr(name, text)
    else:
        (path / _ASSETS).mkdir()
        for name, text in texts_by_name.items():
            (path / _ASSETS / name).write_text(text, encoding="utf-8")


def _describe(run: Run) -> dict[str, Any]:
    """Return what someone must know to use the export without this package."""
    height, width, channels = shape = run.facts.data.image_shape
    return {
        "class_names": run.class_names,
        "image_shape": list(shape),
        "input": f"float32 {'RGB' if channels == 3 else 'grey'} images in [0, 1], upright, "
        f"resized to a height of {height} and a width of {width} (bilinear with antialiasing, not cropped).",
        "output": "A probability for each class.",
        "decoder": (run.decoder or "paper").partition("-")[0],
    }


def _images_to_check(run: Run) -> np.ndarray:
    """Return the images on which an export is compared with its run.

    They are random patterns from coarse to fine, and also test images if the run's data is a file or folder that can
    still be read.
    """
    shape, rng = run.facts.data.image_shape, np.random.default_rng(0)
    count = limits.fit_batch(_CHECKED_IMAGES, run.facts.working_size or shape)
    coarse = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in range(2, 2 + count))
    images = np.stack([with_channels(prepare_pixels(each, shape[:2]), shape[2]) for each in coarse])
    if run.facts.data.file_name:
        with suppress(EcocError):
            test = run.load_data().test
            images = np.concatenate([images, test.images[sample_indices(len(test), count, 0)]])
    return as_floats(images)

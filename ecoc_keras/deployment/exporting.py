"""Exporting a model as a SavedModel, a TFLite file or an ONNX file, which need neither this package nor Keras."""

import json
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ecoc_keras import backend, files, limits
from ecoc_keras.backend import Tensor, exporting, ops
from ecoc_keras.coding.probabilities import class_probabilities
from ecoc_keras.data.dataset import Split, sample_indices
from ecoc_keras.data.named.reading import is_available_offline
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.measurement.statistics import share
from ecoc_keras.measurement.subject import Target
from ecoc_keras.models.abstention import Abstention, Rate, WantedAccuracy
from ecoc_keras.progress import Progress, printable
from ecoc_keras.settings import PathLike, check_arguments, described
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

Format = Literal["savedmodel", "tflite", "onnx"]
_FORMAT_BY_ENDING: dict[str, Format] = {
    ".savedmodel": "savedmodel",
    ".tflite": "tflite",
    ".lite": "tflite",
    ".onnx": "onnx",
}
# Every export has this file, which describes the model. It is also how an earlier export is recognised.
_DESCRIPTION = "ecoc-keras.json"
# The number of these files can differ between exports. Every other file of a SavedModel has a fixed name.
_WEIGHT_FILES = "variables/variables.data-?????-of-?????"
# A name with one of these endings promises a kind of file that `export` doesn't write.
_OTHER_ENDINGS = {".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".ckpt", ".pt", ".pth", ".pte", ".safetensors", ".gguf"}
_OTHER_ENDINGS |= {".ort", ".mlmodel", ".mlpackage", ".engine", ".trt", ".xml", ".json", ".js", ".npz", ".pkl"}
_OTHER_ENDINGS |= {".zip", ".tar", ".gz", ".tgz"}
# An export is checked on this many made-up images, and on at most this many test images.
_MADE_UP_IMAGES, _TEST_IMAGES = 32, 200
# It is kept only if none of its probabilities differs from the model's by more than this.
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Export:
    """An export that has been written and checked. All of its figures come from running the export itself.

    Attributes:
        path: The file or folder.
        format: "savedmodel", "tflite" or "onnx".
        description: The class names, and what the model takes and returns. The export holds this as JSON too.
        examples: The number of images on which the export was compared with the model.
        largest_difference: The largest difference between their probabilities on those images, in float32.
        agreement: The share of those images that both give the same class, or both decline.
        test: The export's `accuracy` on the test images among them, with its `interval` and the number of `examples`.
            Declined images count by their likeliest class. It is None if there were no test images.
        size: The export's size in bytes.
        seconds_per_image: The median time that it took for one image, on this machine.
    """

    path: Path
    format: str
    description: dict[str, Any]
    examples: int
    largest_difference: float
    agreement: float
    test: dict[str, Any] | None
    size: int
    seconds_per_image: float


@check_arguments
def export(
    run: Target,
    format: Format | None = None,
    out: PathLike | None = None,
    *,
    abstain: Rate | None = None,
    accuracy: WantedAccuracy | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model, with its decoder and class names, as a SavedModel, a TFLite file or an ONNX file.

    The export computes in float32. It is run on some images, and is kept only if it decides as the model does.

    Args:
        run: A finished run, or a `Classifier`.
        format: "savedmodel", "tflite" or "onnx". By default it follows from the ending of `out`, or is "savedmodel".
        out: The file or folder to write. For a run, the default is under `exports/`, and named after the run.
        abstain: As for `predict`, the share of ordinary images to decline as unfamiliar. With this or `accuracy`, the
            export has the two outputs `probabilities` and `declined`.
        accuracy: As for `predict`, the share of the answers that should be right.
        overwrite: Whether to replace an earlier export. Files of your own in its folder are kept.

    >>> export("mnist-tanh16-quick", out="digits.tflite").description["class_names"][:3]  # doctest: +SKIP
    ['0', '1', '2']
    """
    opened = open_run(run) if isinstance(run, str | os.PathLike | Run) else None
    format = _chosen_format(format, Path(out or ""))
    if out:
        path = Path(out).expanduser()
    elif opened:
        path = Path("exports", opened.name if format == "savedmodel" else f"{opened.name}.{format}")
    else:
        raise EcocError("A model in memory has no name to give its export. Pass `out`.")
    _require_free(path, format, overwrite)
    backend.require_tensorflow("Export")

    classifier = load(opened) if opened else _as_classifier(run)
    abstention = Abstention.of(classifier, abstain, accuracy, opened.command("calibrate") if opened else "calibrate")
    description = _describe(classifier, abstention, accuracy)
    test, made_up = _test_images(opened) if opened else None, _made_up_images(classifier)
    images = as_floats(made_up if test is None else np.concatenate([test.images[:], made_up]))
    decisions, should_decline = (abstention or Abstention()).decide(classifier, images)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        _in_float32(classifier) as exact,
        tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=path.parent) as folder,
    ):
        staging = Path(folder, "export")
        runner = _convert(_program(exact, abstention, description), format, staging)
        probabilities, declined, seconds = _run_one_by_one(runner, images)
        difference = _require_same(probabilities, declined, exact, abstention or Abstention(), images)
        size = sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())
        _put_in_place(staging, path)
    predicted = probabilities.argmax(axis=1)
    agreement = np.mean(np.where(declined, -1, predicted) == np.where(should_decline, -1, decisions.predicted))
    on_test = None if test is None else share(predicted[: len(test)] == test.labels, test.groups)
    return Export(path, format, description, len(images), difference, float(agreement), on_test, size, seconds)


def _as_classifier(given: object) -> Classifier:
    from ecoc_keras.models.classifier import Classifier

    if isinstance(given, backend.keras.Model):
        return Classifier(given)
    if not isinstance(given, Classifier):
        raise EcocError(f"export takes a run or a Classifier; got {described(given)}.")
    return given


def _chosen_format(format: Format | None, out: Path) -> Format:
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
    return format or named or "savedmodel"


@contextmanager
def _in_float32(classifier: Classifier) -> Iterator[Classifier]:
    """Make the classifier's layers of mixed precision compute in float32 until the block ends.

    Its compiled functions would keep the old precision, so a copy without them is yielded if any layer is changed.
    """
    from ecoc_keras.graphs.graph import all_layers

    mixed = [
        (each, each.dtype_policy) for each in all_layers(classifier.model) if each.compute_dtype.endswith("float16")
    ]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield classifier.recompiled() if mixed else classifier
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def _program(classifier: Classifier, abstention: Abstention | None, description: dict[str, Any]) -> exporting.Program:
    """Return what the export is to compute: the probabilities and, with a rule of abstention, what it declines."""
    from ecoc_keras.graphs.features import with_features

    logits_and_features, code = with_features(classifier.network), classifier.code

    def serve(images: Tensor) -> Tensor | dict[str, Tensor]:
        if abstention is None:
            return classifier.model(images, training=False)
        logits, features = logits_and_features(images)
        probabilities = class_probabilities(logits, code, classifier.calibration)
        declined = abstention.declined(probabilities, code.decoding.evidence(logits, code), features, ops)
        return {"probabilities": probabilities, "declined": declined}

    labels = "".join(f"{printable(name)}\n" for name in classifier.class_names)
    texts = {_DESCRIPTION: json.dumps(description, indent=1), "labels.txt": labels}
    return exporting.Program(classifier.model, serve, classifier.class_names, texts)


def _convert(program: exporting.Program, format: Format, path: Path) -> exporting.Runner:
    """Write the export to `path`, and return a function that runs it. A failure to convert it is turned into advice."""
    write, open_export = {
        "savedmodel": (exporting.write_saved_model, exporting.open_saved_model),
        "tflite": (exporting.write_tflite, exporting.open_tflite),
        "onnx": (exporting.write_onnx, exporting.open_onnx),
    }[format]
    try:
        write(program, path)
        return open_export(path)
    except OSError:
        raise
    except Exception as error:  # The converters raise errors of many types for a layer that they can't convert.
        remedy = "Use the model with Keras." if format == "savedmodel" else "Try --format savedmodel."
        raise EcocError(f"This model can't be converted to {format} ({first_line(error)}). {remedy}") from error


def _run_one_by_one(runner: exporting.Runner, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return an export's probabilities, whether it declines each image, and the median seconds that an image took."""
    outputs, seconds = [], []
    with Progress("Checking the export", len(images)) as progress:
        for image in progress.counting(images):
            started = time.perf_counter()
            outputs.append(runner(image[None]))
            seconds.append(time.perf_counter() - started)
    probabilities = np.concatenate([each["probabilities"] for each in outputs])
    return probabilities, np.concatenate([each.get("declined", [False]) for each in outputs]), float(np.median(seconds))


def _require_same(
    probabilities: np.ndarray, declined: np.ndarray, classifier: Classifier, abstention: Abstention, images: np.ndarray
) -> float:
    """Refuse an export whose outputs differ from the model's by more than rounding. Return the largest difference."""
    decisions, _ = abstention.decide(classifier, images)
    difference = float(np.abs(probabilities - decisions.probabilities).max())
    # An image that lies on a threshold may fall to either side.
    must_decline, may_decline = (
        abstention.declined(decisions.probabilities, decisions.evidence, decisions.features, np, slack)
        for slack in (_TOLERANCE, -_TOLERANCE)
    )
    if not difference <= _TOLERANCE:  # Unlike `>`, this also refuses NaN.
        fault = f"The export's probabilities differ from the run's by up to {difference:.2g}"
    elif (must_decline & ~declined).any() or (declined & ~may_decline).any():
        fault = "The export declines other images than the model does"
    else:
        return difference
    raise EcocError(
        f"{fault}, so it is not kept. A layer may be random, or may not survive conversion. Use the model with Keras."
    )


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
        return (path / exporting.ASSETS / _DESCRIPTION).is_file()
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:
        return _DESCRIPTION in archive.namelist()
    with suppress(*files.UNREADABLE, DecodeError):
        return any(each.key == _DESCRIPTION for each in onnx.load(path, "protobuf", False).metadata_props)
    return False


def _describe(classifier: Classifier, abstention: Abstention | None, accuracy: float | None) -> dict[str, Any]:
    """Return what someone must know to use the export without this package."""
    height, width, channels = classifier.image_shape
    description = {
        "class_names": classifier.class_names,
        "image_shape": [height, width, channels],
        "input": f"float32 {'RGB' if channels == 3 else 'grey'} images in [0, 1], upright, "
        f"resized to a height of {height} and a width of {width} (bilinear with antialiasing, not cropped).",
        "output": "A probability for each class.",
        "decoder": (classifier.decoder or "paper").partition("-")[0],
    }
    if abstention is None:
        return description
    output = "`probabilities` has one for each class, and `declined` is true where the model gives no answer."
    return description | {
        "output": f"{output} {abstention.describe()}".strip(),
        "abstain": abstention.rate,
        "accuracy": accuracy,
    }


def _made_up_images(classifier: Classifier) -> np.ndarray:
    """Return random patterns from coarse to fine, as bytes."""
    (height, width, channels), rng = classifier.image_shape, np.random.default_rng(0)
    count = limits.fit_batch(_MADE_UP_IMAGES, classifier.working_size)
    coarse = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in range(2, 2 + count))
    return np.stack([with_channels(prepare_pixels(each, (height, width)), channels) for each in coarse])


def _test_images(run: Run) -> Split | None:
    """Return a sample of the run's test images, or None if its data isn't on this machine."""
    data = run.facts.data
    with suppress(EcocError):
        if data.file_name or is_available_offline(data.source, data.data_dir):
            test = run.load_data().test
            return test.take(sample_indices(len(test), _TEST_IMAGES, 0))
    return None

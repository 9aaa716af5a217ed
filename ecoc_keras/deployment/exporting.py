"""Exporting a model as a SavedModel, a TFLite file or an ONNX file, which need neither this package nor Keras."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ecoc_keras import backend, files, limits
from ecoc_keras.backend import Tensor, exporting, ops
from ecoc_keras.coding.probabilities import class_probabilities
from ecoc_keras.data.dataset import Dataset, Split, sample_indices
from ecoc_keras.data.named.reading import is_available_offline
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.deployment.export_files import DESCRIPTION, Format, destination, put_in_place
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.measurement.statistics import share
from ecoc_keras.measurement.subject import Target
from ecoc_keras.models.abstention import Abstention, Rate, WantedAccuracy
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.progress import Progress, printable, say
from ecoc_keras.settings import PathLike, check_arguments, described
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

# An export is checked on this many made-up images, and on at most this many test images.
_MADE_UP_IMAGES, _TEST_IMAGES = 32, 200
# It is kept only if none of its probabilities differs from the model's by more than this.
_TOLERANCE = 2e-3
# The rounding of a quantised export is fitted to this many images.
_QUANTISING_IMAGES = 128
# Such an export changes a few answers, so it is measured on this many test images, to count those more exactly.
_QUANTISED_TEST_IMAGES = 1000
# It computes in 8 bits only if, on average, that moves at most this much of an image's probability to other classes.
_MOST_MOVED_PROBABILITY = 0.01
# It is kept only if it gives the model's answer for this share of the images.
_LEAST_AGREEMENT = 0.9
# A sample of large images is cut down to this many values, so that it fits in memory.
_MOST_VALUES = 2**27


@dataclass(frozen=True)
class Export:
    """An export that has been written and checked. All of its figures come from running the export itself.

    Attributes:
        path: The file or folder.
        format: "savedmodel", "tflite" or "onnx".
        description: The class names, and what the model takes and returns. The export holds this as JSON too.
        examples: The number of images on which the export was compared with the model. They are test images, if the
            run's data is at hand.
        largest_difference: The largest difference between their probabilities on those images.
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
    quantize: Literal["int8"] | None = None,
    images: Any = None,
    data_dir: PathLike | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model, with its decoder and class names, as a SavedModel, a TFLite file or an ONNX file.

    The export is run on some images, and is kept only if it decides as the model does. A quantised one must do
    so for nine tenths of them.

    Args:
        run: A finished run, or a `Classifier`.
        format: "savedmodel", "tflite" or "onnx". By default it follows from the ending of `out`. Otherwise it is
            "savedmodel", or "tflite" with `quantize`.
        out: The file or folder to write. For a run, the default is under `exports/`, and named after the run.
        abstain: As for `predict`, the share of ordinary images to decline as unfamiliar. With this or `accuracy`, the
            export has the two outputs `probabilities` and `declined`.
        accuracy: As for `predict`, the share of the answers that should be right.
        quantize: With "int8", a TFLite file stores its large kernels in 8 bits, and so has under a third of the size.
        images: Some typical images to fit the quantisation to, of shape (count, height, width, channels). By default
            they are the run's training images.
        data_dir: Where the run's data is, if it has moved.
        overwrite: Whether to replace an earlier export. Files of your own in its folder are kept.

    >>> export("mnist-tanh16-quick", out="digits.tflite").description["class_names"][:3]  # doctest: +SKIP
    ['0', '1', '2']
    """
    opened = open_run(run) if isinstance(run, str | os.PathLike | Run) else None
    format, path = destination(opened, format, out, is_quantised=bool(quantize), overwrite=overwrite)
    backend.require_tensorflow("Export")
    classifier = load(opened) if opened else _as_classifier(run)
    abstention = Abstention.of(classifier, abstain, accuracy, opened.command("calibrate") if opened else "calibrate")
    description = _describe(classifier, abstention, accuracy)

    if images is not None and not quantize:
        raise EcocError("`images` only serves to quantise. Drop it, or add quantize='int8'.")
    data = _data(opened, data_dir, is_needed=bool(quantize) and images is None) if opened else None
    samples = _samples_to_quantise_on(classifier, data, images) if quantize else None
    test = _sample(data.test, _QUANTISED_TEST_IMAGES if quantize else _TEST_IMAGES) if data else None
    made_up = as_floats(_made_up_images(classifier))
    # The export's figures come from the most realistic images at hand.
    without_test_images = samples[1] if samples else made_up
    compared = as_floats(test.images[:]) if test else without_test_images

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        _in_float32(classifier) as exact,
        tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=path.parent) as folder,
    ):
        staging, program = Path(folder, "export"), _program(exact, abstention, description)
        runner, rule = _convert(program, format, staging), abstention or Abstention()
        checked = _run_one_by_one(runner, made_up)
        decisions, should_decline = _require_same(checked, exact, rule, made_up)
        if samples:
            runner = _quantise(staging, program, *samples)
            # Few test images are declined, so only the made-up ones would show that a file has stopped declining.
            declines_alike = _run_one_by_one(runner, made_up).declined == should_decline
            checked, (decisions, should_decline) = _run_one_by_one(runner, compared), rule.decide(exact, compared)
            _require_agreement(checked.agrees_with(decisions, should_decline))
            _require_agreement(declines_alike)
        elif test:
            checked = _run_one_by_one(runner, compared)
            decisions, should_decline = _require_same(checked, exact, rule, compared)
        size = sum(each.stat().st_size for each in Path(folder).rglob("*") if each.is_file())
        put_in_place(staging, path)
    return Export(
        path=path,
        format=format,
        description=description,
        examples=len(compared),
        largest_difference=float(np.abs(checked.probabilities - decisions.probabilities).max()),
        agreement=float(checked.agrees_with(decisions, should_decline).mean()),
        test=share(checked.probabilities.argmax(axis=1) == test.labels, test.groups) if test else None,
        size=size,
        seconds_per_image=checked.seconds,
    )


def _as_classifier(given: object) -> Classifier:
    from ecoc_keras.models.classifier import Classifier

    if isinstance(given, backend.keras.Model):
        return Classifier(given)
    if not isinstance(given, Classifier):
        raise EcocError(f"export takes a run or a Classifier; got {described(given)}.")
    return given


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
    texts = {DESCRIPTION: json.dumps(description, indent=1), "labels.txt": labels}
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


def _quantise(path: Path, program: exporting.Program, fitted_to: np.ndarray, judged_on: np.ndarray) -> exporting.Runner:
    """Replace a float32 TFLite file by one with 8-bit kernels, and return a function that runs that.

    It also computes in 8 bits, unless that moves the probabilities of the images `judged_on` too far.
    """
    from ecoc_keras.backend.quantising import Quantiser

    exact = _run_one_by_one(exporting.open_tflite(path), judged_on).probabilities
    quantiser = Quantiser(path.read_bytes(), fitted_to)
    path.write_bytes(quantiser.model(computes_in_8_bits=True))
    rounded = _run_one_by_one(exporting.open_tflite(path), judged_on).probabilities
    if not np.abs(rounded - exact).sum(axis=1).mean() / 2 <= _MOST_MOVED_PROBABILITY:
        say("Computing in 8 bits would change too many answers, so the file only stores its kernels in 8 bits.")
        path.write_bytes(quantiser.model(computes_in_8_bits=False))
    exporting.attach_texts(path, program.texts)
    return exporting.open_tflite(path)


def _require_agreement(agrees: np.ndarray) -> None:
    """Refuse a quantised file that often disagrees with the model. `agrees` says for each image whether they agree."""
    if agrees.mean() < _LEAST_AGREEMENT:
        raise EcocError(
            f"The 8-bit file gives the model's answer for only {agrees.mean():.0%} of {len(agrees)} images, so it "
            "is not kept. Drop --quantize."
        )


class _Outputs(NamedTuple):
    """An export's probabilities for some images, whether it declines each, and the median seconds that one took."""

    probabilities: np.ndarray
    declined: np.ndarray
    seconds: float

    def agrees_with(self, decisions: Decisions, declined: np.ndarray) -> np.ndarray:
        """Return for each image whether the export and the model both give the same class, or both decline it."""
        answers = np.where(self.declined, -1, self.probabilities.argmax(axis=1))
        return answers == np.where(declined, -1, decisions.predicted)


def _run_one_by_one(runner: exporting.Runner, images: np.ndarray) -> _Outputs:
    outputs, seconds = [], []
    with Progress("Checking the export", len(images)) as progress:
        for image in progress.counting(images):
            started = time.perf_counter()
            outputs.append(runner(image[None]))
            seconds.append(time.perf_counter() - started)
    probabilities = np.concatenate([each["probabilities"] for each in outputs])
    declined = np.concatenate([each.get("declined", [False]) for each in outputs])
    return _Outputs(probabilities, declined, float(np.median(seconds)))


def _require_same(
    outputs: _Outputs, classifier: Classifier, abstention: Abstention, images: np.ndarray
) -> tuple[Decisions, np.ndarray]:
    """Refuse an export whose outputs differ from the model's by more than rounding.

    Returns:
        The model's own decisions on the images, and whether it declines each.
    """
    decisions, should_decline = abstention.decide(classifier, images)
    difference = float(np.abs(outputs.probabilities - decisions.probabilities).max())
    # An image that lies on a threshold may fall to either side.
    must_decline, may_decline = (
        abstention.declined(decisions.probabilities, decisions.evidence, decisions.features, np, slack)
        for slack in (_TOLERANCE, -_TOLERANCE)
    )
    if not difference <= _TOLERANCE:  # Unlike `>`, this also refuses NaN.
        fault = f"The export's probabilities differ from the run's by up to {difference:.2g}"
    elif (must_decline & ~outputs.declined).any() or (outputs.declined & ~may_decline).any():
        fault = "The export declines other images than the model does"
    else:
        return decisions, should_decline
    raise EcocError(
        f"{fault}, so it is not kept. A layer may be random, or may not survive conversion. Use the model with Keras."
    )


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


def _data(run: Run, data_dir: PathLike | None, *, is_needed: bool) -> Dataset | None:
    """Return the run's data. Unless it is needed or the user says where it is, None stands for data that isn't here."""
    if is_needed or data_dir:
        return run.load_data(data_dir)
    record = run.facts.data
    with suppress(EcocError):
        if record.file_name or is_available_offline(record.source, record.data_dir):
            return run.load_data()
    return None


def _sample(images: Split, count: int) -> Split:
    return images.take(sample_indices(len(images), min(count, _MOST_VALUES // images.images[0].size), 0))


def _samples_to_quantise_on(classifier: Classifier, data: Dataset | None, given: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 images to fit the quantisation to, and others to judge it on. None of them is a test image."""
    if given is not None:
        images = classifier.checked_images(given)
        rows = sample_indices(len(images), 2 * _QUANTISING_IMAGES, 0)
        return as_floats(images[rows[::2]]), as_floats(images[rows[1::2] if len(rows) > 1 else rows])
    if data is None or not len(data.train):
        raise EcocError("The model has no training images to quantise on. In Python, pass typical ones as `images`.")
    if data.validation is None:
        return _samples_to_quantise_on(classifier, None, _sample(data.train, 2 * _QUANTISING_IMAGES).images[:])
    training, held_out = (_sample(each, _QUANTISING_IMAGES) for each in (data.train, data.validation))
    return as_floats(training.images[:]), as_floats(held_out.images[:])

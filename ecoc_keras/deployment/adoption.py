"""Making a run of a model that was trained elsewhere, so that every command works on it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ecoc_keras import backend, files
from ecoc_keras.data.class_names import match_classes, read_class_names
from ecoc_keras.data.dataset import Dataset, RawData, Side, is_named, sample_indices
from ecoc_keras.data.loading import (
    DatasetLike,
    identify_source,
    labels_file,
    read_source,
    split_dataset,
    stored_dataset,
)
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.profiles import PROFILES
from ecoc_keras.data.read_options import ImageSize, Layout, ReadOptions
from ecoc_keras.data.seen_images import UNKNOWN, SeenImages, Use
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.subject import Target
from ecoc_keras.models.keras_files import PackedModel, load_model
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, PixelChange, Positive, check_arguments, described
from ecoc_keras.store.ancestry import run_of_file, seen_by_model, seen_by_run
from ecoc_keras.store.image_records import write_images
from ecoc_keras.store.records import CodeRecord, RunRecord, SettingsRecord
from ecoc_keras.store.run_data import describe_data
from ecoc_keras.store.runs import Run, check_destination
from ecoc_keras.store.writing import clear_run, locked

if TYPE_CHECKING:
    from ecoc_keras.graphs.inputs import Shape, Standardisation
    from ecoc_keras.models.classifier import Classifier

_ONNX_CHECK_EXAMPLES = 32


@check_arguments
def save_run(
    model: Target,
    dataset: DatasetLike,
    out: PathLike,
    *,
    pixel_scale: Positive | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    eps: PixelChange | None = None,
    class_names: PathLike | Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    all_test: bool = False,
    pixel_max: Positive | None = None,
    labels: PathLike | None = None,
    layout: Layout = "auto",
    groups: str | None = None,
    data_dir: PathLike | None = None,
) -> Run:
    """Store a model with the data set that it is to be tested on. This is `ecoc-keras adopt`.

    Args:
        model: A `Classifier`, a Keras classifier, a `.keras` file or an `.onnx` file.
        dataset: The data set's name, folder or file, as for `load_dataset`. Or a `tf.data.Dataset` of images and
            labels, which is read once and saved beside the run.
        out: The new run's folder.
        pixel_scale: The pixel value that the model takes for white, such as 255. By default it is 1.
        mean: What the model needs subtracted from each pixel, after `pixel_scale`: one number, or one for each of red,
            green and blue. This step becomes part of the stored model, so that budgets stay in real pixels.
        std: What the model needs each pixel divided by after that, given in the same way.
        bgr: Whether the model takes its colours in the order blue, green, red.
        eps: The run's L-inf budget for attacks and proofs. By default it is 0.3 for MNIST, and otherwise 8/255.
        class_names: The model's class names in the order of its outputs, or a text file with one on each line. The
            data's classes are matched to them by name.
        image_size: The size that images are resized to. By default it is the size that the model takes.
        all_test: Whether all images are test images, because the model was trained on none of them.
        pixel_max: The pixel value that means white in the data.
        labels: A table that gives each image file's class, as for `load_dataset`.
        layout: How the data's folders are arranged, as for `load_dataset`.
        groups: Which images belong together and must stay on one side of the split, as for `load_dataset`.
        data_dir: The folder in which a named data set is kept.

    Returns:
        The new run.

    >>> import ecoc_keras
    >>> save_run(ecoc_keras.load("mnist-adversarial"), "mnist-sample", "runs/mine").settings["recipe"]
    'external'
    """
    folder = Path(out).expanduser()
    _require_free(folder)
    if isinstance(class_names, str | os.PathLike):
        class_names = read_class_names(Path(class_names).expanduser())
    backend.start()
    from ecoc_keras.graphs.inputs import Standardisation
    from ecoc_keras.models import checks

    given = _GivenModel(model, pixel_scale, Standardisation.of(pixel_scale, mean, std, bgr))
    origin = given.origin

    # Read the images at the size that the model takes.
    dataset = stored_dataset(dataset, beside=folder.parent)
    name, source = identify_source(dataset)
    table = None if labels is None else labels_file(labels, dataset)
    reading = ReadOptions(pixel_max=pixel_max, labels=table, layout=layout, groups=groups, all_test=all_test)
    reading = reading.but(image_size=image_size)
    if origin and groups is None and origin.facts.data.name == name:
        reading = reading.but(groups=origin.facts.data.reading.groups)
    raw, channels = _read_to_fit(given.input_shape, source, data_dir, reading)

    # Split them so that no test image is one that the model is known to have seen.
    seen = given.seen_images(data_dir, None if is_named(source) else source)
    data = split_dataset(name, source, raw, reading, seen)
    data = _with_channels(_with_earlier_validation(data), channels)

    # Number the data's classes as the model does, and check that the model and the data go together.
    classifier = given.classifier_for(data)
    if class_names is None and classifier.is_named:
        class_names = classifier.class_names
    order, names = match_classes(data, class_names, classifier.code.classes)
    _check_guessed_split(data)
    data = data.renumbered(order)
    checks.require_faithful(classifier, data.test.images)
    examples = data.train if len(data.train) else data.test
    if not given.standardisation:
        checks.require_pixel_scale(classifier, examples)
    checks.warn_if_near_chance(classifier, examples)
    return _save(classifier.named(names), _record(classifier, data, names, folder, data_dir, eps), data, folder)


def _read_to_fit(
    input_shape: Shape | None, source: str, data_dir: PathLike | None, reading: ReadOptions
) -> tuple[RawData, int | None]:
    """Read the images at the size that a model takes. Also return how many channels it needs, if that is known."""
    from ecoc_keras.graphs.inputs import implied_shape, required_size

    size = reading.image_size or required_size(input_shape)
    raw = read_source(source, data_dir, reading.but(image_size=size))
    height, width, channels = implied_shape(input_shape)
    # A model with a flat input, such as (784,), gets the images as they are if they have that many values. Otherwise
    # they are read again, in the shape that the number of values suggests.
    if not size and input_shape and len(input_shape) == 1:
        if input_shape[0] == raw.examples.images[0].size:
            return raw, None
        if height and width:
            raw = read_source(source, data_dir, reading.but(image_size=(height, width)))
    return raw, channels


class _GivenModel:
    """The model that is being adopted, in any of the forms that `save_run` takes.

    Attributes:
        input_shape: The shape in which it takes one image, or None if it doesn't say.
        origin: The run whose model file this is, if any. It knows how its data was grouped and which images it saw.
    """

    def __init__(self, model: Any, pixel_scale: float | None, standardisation: Standardisation | None) -> None:
        from ecoc_keras.graphs.inputs import declared_shape
        from ecoc_keras.models.classifier import Classifier

        self.pixel_scale, self.standardisation = pixel_scale, standardisation
        self.model, self.is_onnx = model, False
        self.origin: Run | None = None
        self.input_shape: Shape | None
        if isinstance(model, Classifier):
            if standardisation:
                raise EcocError(
                    "A Classifier takes pixels in [0, 1] as they are. Pass its Keras model, or drop mean, std and bgr."
                )
            self.input_shape = model.image_shape
        elif isinstance(model, backend.keras.Model):
            self.input_shape = declared_shape(model)
        elif not isinstance(model, str | os.PathLike):
            raise EcocError(
                f"save_run takes a Classifier, a Keras model, or a .keras or .onnx file; got {described(model)}."
            )
        elif (path := Path(model).expanduser()).suffix.lower() == ".onnx":
            from ecoc_keras.graphs.from_onnx.conversion import OnnxModel

            self.model, self.is_onnx = OnnxModel(path), True
            self.input_shape = self.model.input_shape
        else:
            self.origin, self.model = run_of_file(path), load_model(path)
            self.input_shape = declared_shape(self.model)

    def seen_images(self, *places_to_look: PathLike | None) -> SeenImages:
        """Return the images that the model is known to have been trained or calibrated on."""
        if self.origin:
            return seen_by_run(self.origin, *places_to_look)
        if self.is_onnx:
            return UNKNOWN
        keras_model = self.model if isinstance(self.model, backend.keras.Model) else self.model.model
        return seen_by_model(keras_model, *places_to_look)

    def classifier_for(self, data: Dataset) -> Classifier:
        """Return a `Classifier` that takes this data's images. An ONNX file is checked against ONNX Runtime on them."""
        from ecoc_keras.graphs.inputs import InputAdapter
        from ecoc_keras.models.classifier import Classifier

        shape = data.image_shape
        if isinstance(self.model, Classifier):
            if self.model.image_shape != shape:
                raise EcocError(f"The model takes {self.model.image_shape} images, but {data.name} is read as {shape}.")
            if self.pixel_scale not in (None, self.model.input_adapter.pixel_scale):
                raise EcocError(
                    "This Classifier has its pixel scale already. Pass pixel_scale when you make it, or to `load`."
                )
            return self.model

        network, standardise = self.model.to_keras(shape) if self.is_onnx else self.model, self.standardisation
        if standardise:
            classifier = Classifier(standardise.in_front_of(network, shape), pixel_scale=1)
        else:
            classifier = Classifier(network, image_shape=shape, pixel_scale=self.pixel_scale)
        if self.is_onnx:
            images = as_floats(data.test.images[sample_indices(len(data.test), _ONNX_CHECK_EXAMPLES, 0)])
            if standardise:
                inputs = InputAdapter.of(network, shape, 1)(standardise(images))
            else:
                inputs = classifier.input_adapter(images)
            self.model.require_same_outputs(network, np.asarray(inputs))
        return classifier


def _require_free(folder: Path) -> None:
    check_destination(folder)
    if (folder / "run.json").exists():
        raise EcocError(f"{folder} already holds a run. Choose another folder.")


def _with_channels(data: Dataset, channels: int | None) -> Dataset:
    """Turn the images grey or colour, if the model takes the other kind."""
    if channels not in (1, 3) or channels == data.image_shape[2]:
        return data
    if channels == 1:
        say(f"The model takes grey images, so those of {data.name} are reduced to their luminance.")
    return data.with_channels(channels)


def _with_earlier_validation(data: Dataset) -> Dataset:
    """Keep apart the images that the model was only calibrated on, so that it can be calibrated on them again."""
    was_held_out = (data.sides == Side.TRAIN) & (data.earlier_uses == Use.CALIBRATED)
    return replace(data, sides=np.where(was_held_out, Side.VALIDATION, data.sides).astype(np.uint8))


def _check_guessed_split(data: Dataset) -> None:
    """Warn if we had to pick the test images ourselves, without knowing which images the model was trained on.

    Refuse the data if it came with test images, but they were left out as copies of training images.
    """
    if data.split["kind"] != "stratified" or (data.seen and data.seen.is_complete):
        return
    if "training_copies" in data.split:
        raise EcocError(
            f"All test images of {data.name} are training images too. Give images that the model never saw."
        )
    say(
        f"{data.name} has no test split, so about a fifth of it is the test set. The figures hold only if the model "
        "was trained on no more of it than load_dataset(...).train. If it saw none of these images, pass --all-test."
    )


def _record(
    classifier: Classifier, data: Dataset, names: list[str], folder: Path, data_dir: PathLike | None, eps: float | None
) -> RunRecord:
    """Return the contents of the new run's `run.json`."""
    code = classifier.code
    settings = SettingsRecord(
        model=f"Own{code.activation.title()}{code.bits}",
        recipe="external",
        profile=data.profile,
        eps=PROFILES[data.profile].eps if eps is None else eps,
        member_bits=(code.bits,),
    )
    return RunRecord(
        finished=True,
        settings=settings,
        seed=0,
        code=CodeRecord(**code.get_config()),
        class_names=names,
        data=describe_data(data, folder, data_dir).but(class_order=data.class_names),
        versions=backend.environment(),
        **classifier.sizes(),
    )


def _save(classifier: Classifier, facts: RunRecord, data: Dataset, folder: Path) -> Run:
    """Write the run's files, and leave none of them behind if that fails."""
    from ecoc_keras.models.checks import require_same_logits
    from ecoc_keras.models.classifier import Classifier

    # Some models can't be loaded again, or compute something else once loaded. Find that out before writing anything.
    packed = PackedModel.of(classifier.model, "The saved model")
    require_same_logits(Classifier(packed.unpack()), classifier)
    run = Run(folder, facts)
    with locked(folder):
        _require_free(folder)  # Another process may have taken the folder since the first check.
        with files.replacing(run.model_path) as temporary:
            temporary.write_bytes(packed.content)
        try:
            write_images(folder, data)
            run.save()
        except BaseException:
            run.model_path.unlink()
            clear_run(folder)
            raise
    return run

"""The subject of a measurement is a model together with its test images. It comes from a run, or from memory."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import backend
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.probabilities import DecoderChoice
from ecoc_keras.data.arrays.streams import is_stream, read_stream
from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.dataset import Dataset, Split
from ecoc_keras.data.labels import class_indices, flat_labels
from ecoc_keras.data.pixels import as_array, checked_pixels
from ecoc_keras.data.profiles import PROFILES, Profile, guess_profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.keras_files import PackedModel
from ecoc_keras.parallel.tasks import Shared
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, described
from ecoc_keras.store.results import ResultStore
from ecoc_keras.store.run_data import ADDED_SINCE, locate
from ecoc_keras.store.runs import Run, RunLike, open_run
from ecoc_keras.store.writing import locked

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

    type Target = RunLike | Classifier | backend.Model
    type Examples = ArrayLike
else:
    # Checking the real types at run time would start Keras, which a stored result doesn't need. `as_subject` checks.
    Target = Examples = Any


class SharedModel(Shared):
    """A classifier that is opened on first use, in whichever process needs it.

    `packed` returns the model as the bytes of a file, and is called only when they are needed.
    """

    def __init__(
        self, packed: Callable[[], PackedModel], class_names: Sequence[str], calibration: DecoderChoice
    ) -> None:
        super().__init__()
        self.packed = packed
        self.class_names = class_names
        self.calibration = calibration

    @classmethod
    def of_run(cls, run: Run) -> SharedModel:
        return cls(lambda: PackedModel.read(run.model_path), run.class_names, run.calibration)

    def holding(self, classifier: Classifier) -> SharedModel:
        """Use this open classifier in the present process, in place of unpacking the model. Return this object."""
        self.cache["classifier"] = classifier
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A worker may be unable to reach the model's file, so the bytes travel with this object.
        packed = self.packed()
        return super().__getstate__() | {"packed": lambda: packed}

    @property
    def classifier(self) -> Classifier:
        if "classifier" not in self.cache:
            backend.start()
            from ecoc_keras.models.classifier import classifier_from_run

            self.holding(classifier_from_run(self.packed().unpack(), self.class_names, self.calibration))
        return self.cache["classifier"]


@dataclass(frozen=True)
class Subject:
    """A model to measure, its test images, and the store of its results. Make one with `as_subject`.

    The model and the images are loaded on first use, so finding a stored result loads neither.

    Attributes:
        store: Where the results are kept. For a model in memory, that is a temporary folder.
        profile: The defaults for this kind of data, such as the number of PGD steps.
        eps: The default L-inf budget of attacks and proofs.
        image_shape: The (height, width, channels) of the test images.
        model: The model. `model.classifier` opens it.
        test: A function that returns the test images and their labels.
        decoder: The name of the model's decoder, or None for the paper's.
        working_size: The image size that the network computes at, which limits how many images fit in a batch.
        train: A function that returns the training images, or None if there are none, as for a model in memory.
        run: The run that the model belongs to, or None for a model in memory.
    """

    store: ResultStore
    profile: Profile
    eps: float
    image_shape: tuple[int, ...]
    test_examples: int
    model: SharedModel
    test: Callable[[], Split]
    decoder: str | None
    working_size: tuple[int, ...]
    train: Callable[[], Split] | None = None
    run: Run | None = None

    @property
    def class_names(self) -> Sequence[str]:
        return self.model.class_names

    @property
    def code(self) -> Code:
        return self.run.code if self.run else self.model.classifier.code

    def budget(self, norm: str) -> float:
        """Return the default eps for the norm "linf" or "l2"."""
        return self.eps if norm == "linf" else self.profile.l2_eps

    def locked(self) -> AbstractContextManager[None]:
        """Return a context in which no other command can write to the run."""
        return nullcontext() if self.run is None else locked(self.run.workspace)


def as_subject(target: Any, images: Any = None, labels: Any = None, data_dir: PathLike | None = None) -> Subject:
    """Return the model and test images that the arguments of a function such as `attack` or `evaluate` stand for.

    Args:
        target: A run, its name or its path; a `Classifier` or a Keras model; or a `Subject`, which is returned as is.
        images: The test images of a model in memory, as an array or a `tf.data.Dataset`.
        labels: Their class numbers or names, unless `images` is a `tf.data.Dataset`.
        data_dir: The folder that holds a run's data, if it has moved.
    """
    if isinstance(target, Subject):
        return target
    if not isinstance(target, str | os.PathLike | Run):
        if data_dir is not None:
            raise EcocError("A model in memory is measured on the images that you pass. Drop data_dir.")
        return _of_model_in_memory(target, images, labels)
    if images is not None or labels is not None:
        raise EcocError("A run is evaluated on its own test images. For others, pass ecoc_keras.load(run).")
    return _of_run(open_run(target), data_dir)


def _of_run(run: Run, data_dir: PathLike | None) -> Subject:
    """Return a stored run's model and test images for measuring. Both are normally loaded only on first use."""

    @cache
    def images() -> Dataset:
        loaded = run.load_data(data_dir)
        if added := loaded.split.get(ADDED_SINCE):
            say(
                f"{loaded.source} has {added:,} images that {run.name} doesn't use. "
                "It is measured on its own test images."
            )
        return loaded

    data = run.facts.data
    if data_dir is not None:
        # Check the path at once. Otherwise a stored result could be taken for one on whatever data the path holds.
        locate(run.facts, run.path, data_dir)
        if data.file_name:
            images()
    return Subject(
        store=ResultStore.of(run),
        profile=run.profile,
        eps=run.facts.settings.eps,
        image_shape=data.image_shape,
        test_examples=data.test_examples,
        model=SharedModel.of_run(run),
        test=lambda: images().test,
        train=(lambda: images().train) if data.train_examples else None,
        decoder=run.decoder,
        working_size=run.facts.working_size or data.image_shape,
        run=run,
    )


def _of_model_in_memory(target: Any, images: Any, labels: Any) -> Subject:
    """Check a model in memory and its test data, and return them for measuring, with a temporary store of results."""
    keras = backend.start()
    from ecoc_keras.models import checks
    from ecoc_keras.models.classifier import Classifier

    if not isinstance(target, Classifier | keras.Model):
        raise EcocError(f"The target is a run, a Classifier or a Keras model; got {described(target)}.")
    stream_classes = getattr(images, "class_names", None)
    if is_stream(images):
        if labels is not None:
            raise EcocError("A tf.data.Dataset has its own labels. Leave `labels` out.")
        images, labels = read_stream(images)
    if images is None or labels is None:
        raise EcocError("A model in memory needs test data: pass images and labels, or a tf.data.Dataset.")

    pixels = checked_pixels(images)
    classifier = target if isinstance(target, Classifier) else Classifier(target, image_shape=pixels.shape[1:])
    if pixels.shape[1:] != classifier.image_shape:
        raise EcocError(f"The model takes images of shape {classifier.image_shape}; got {pixels.shape[1:]}.")
    if (
        stream_classes
        and classifier.is_named
        and set(map(normalised_name, stream_classes)) <= set(classifier.class_names)
    ):
        # Keras numbers a folder's classes in the order of their names as text, which may not be the model's order.
        labels = np.array(list(map(normalised_name, stream_classes)))[flat_labels("labels", labels)]
    test = Split(pixels, class_indices(as_array("labels", labels), classifier.class_names))
    if len(test.images) != len(test.labels):
        raise EcocError(f"There are {len(test.images)} images but {len(test.labels)} labels. Give one each.")
    checks.require_faithful(classifier, test.images)
    if classifier.scale_is_assumed:
        checks.require_pixel_scale(classifier, test)

    folder = tempfile.TemporaryDirectory(prefix="ecoc-keras-")
    profile = PROFILES[guess_profile(classifier.image_shape)]
    model = SharedModel(
        lambda: PackedModel.of(classifier.model, "The model"), classifier.class_names, classifier.calibration
    )
    return Subject(
        store=ResultStore([Path(folder.name)], "in memory", test.fingerprint(), folder),
        profile=profile,
        eps=profile.eps,
        image_shape=classifier.image_shape,
        test_examples=len(test),
        model=model.holding(classifier),
        test=lambda: test,
        decoder=classifier.decoder,
        working_size=classifier.working_size,
    )

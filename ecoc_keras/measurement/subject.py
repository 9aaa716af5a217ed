"""What is measured: a run, or a model in memory with its test images."""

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
from ecoc_keras.coding.calibration import Choice
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.arrays.streams import is_stream, read_stream
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.labels import class_indices, composed, flat_labels
from ecoc_keras.data.pixels import as_array, checked_pixels
from ecoc_keras.data.profiles import PROFILES, Profile, guess_profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.keras_files import PackedModel
from ecoc_keras.parallel.tasks import Shared
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, described
from ecoc_keras.store.results import Store
from ecoc_keras.store.run_data import ADDED_SINCE, locate
from ecoc_keras.store.runs import Run, RunLike, open_run
from ecoc_keras.store.writing import locked

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

    type Target = RunLike | Classifier | backend.Model
    type Examples = ArrayLike
else:
    Target = Examples = Any  # checked by `as_subject`, which needn't start Keras for a run


class SharedModel(Shared):
    """A classifier that is opened on first use, in whichever process needs it."""

    def __init__(self, packed: Callable[[], PackedModel], class_names: Sequence[str], calibration: Choice) -> None:
        super().__init__()
        self.packed, self.class_names, self.calibration = packed, class_names, calibration

    @classmethod
    def of_run(cls, run: Run) -> SharedModel:
        return cls(lambda: PackedModel.read(run.model_path), run.class_names, run.calibration)

    def holding(self, classifier: Classifier) -> SharedModel:
        self.cache["classifier"] = classifier
        return self

    def __getstate__(self) -> dict[str, Any]:
        packed = self.packed()
        return super().__getstate__() | {"packed": lambda: packed}

    @property
    def classifier(self) -> Classifier:
        if "classifier" not in self.cache:
            backend.start()
            from ecoc_keras.models.classifier import of_run

            self.holding(of_run(self.packed().unpack(), self.class_names, self.calibration))
        return self.cache["classifier"]


@dataclass(frozen=True)
class Subject:
    """The model and the data are loaded on first use, so a stored result costs neither."""

    store: Store
    profile: Profile
    eps: float
    image_shape: tuple[int, ...]
    test_examples: int
    model: SharedModel
    test: Callable[[], Split]
    decoder: str | None  # the name of the model's own, unless that is the paper's
    working_size: tuple[int, ...]
    run: Run | None = None

    @property
    def class_names(self) -> Sequence[str]:
        return self.model.class_names

    @property
    def code(self) -> Code:
        return self.run.code if self.run else self.model.classifier.code

    def budget(self, norm: str) -> float:
        return self.eps if norm == "linf" else self.profile.l2_eps

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext() if self.run is None else locked(self.run.workspace)


def as_subject(target: Any, images: Any = None, labels: Any = None, data_dir: PathLike | None = None) -> Subject:
    if isinstance(target, Subject):
        return target
    if not isinstance(target, str | os.PathLike | Run):
        if data_dir is not None:
            raise EcocError("A model in memory is measured on the images that you pass. Drop data_dir.")
        return _in_memory(target, images, labels)
    if images is not None or labels is not None:
        raise EcocError("A run is evaluated on its own test images. For others, pass ecoc_keras.load(run).")
    run = open_run(target)
    data, test = run.facts.data, cache(lambda: _test_images(run, data_dir))
    if data_dir is not None:  # A stored result must not pass for one on whatever that path holds.
        locate(run.facts, run.path, data_dir)
        if data.file_name:
            test()
    eps, model = run.facts.settings.eps, SharedModel.of_run(run)
    shape, size = data.image_shape, run.facts.working_size or data.image_shape
    return Subject(Store.of(run), run.profile, eps, shape, data.test_examples, model, test, run.decoder, size, run)


def _test_images(run: Run, data_dir: PathLike | None) -> Split:
    data = run.load_data(data_dir)
    if added := data.split.get(ADDED_SINCE):
        say(f"{data.source} has {added:,} images that {run.name} doesn't use. It is measured on its own test images.")
    return data.test


def _in_memory(target: Any, images: Any, labels: Any) -> Subject:
    keras = backend.start()
    from ecoc_keras.models import checks
    from ecoc_keras.models.classifier import Classifier

    if not isinstance(target, Classifier | keras.Model):
        raise EcocError(f"The target is a run, a Classifier or a Keras model; got {described(target)}.")
    names = getattr(images, "class_names", None)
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
    if names and classifier.is_named and set(map(composed, names)) <= set(classifier.class_names):
        # Keras numbers a folder's classes in the order of their names as text, which may not be the model's.
        labels = np.array(list(map(composed, names)))[flat_labels("labels", labels)]
    test = Split(pixels, class_indices(as_array("labels", labels), classifier.class_names))
    if len(test.images) != len(test.labels):
        raise EcocError(f"There are {len(test.images)} images but {len(test.labels)} labels. Give one each.")
    checks.require_faithful(classifier, test.images)
    if classifier.scale_is_assumed:
        checks.require_pixel_scale(classifier, test)
    folder = tempfile.TemporaryDirectory(prefix="ecoc-keras-")
    profile = PROFILES[guess_profile(classifier.image_shape)]
    store = Store([Path(folder.name)], "in memory", test.fingerprint(), folder)
    model = SharedModel(
        lambda: PackedModel.of(classifier.model, "The model"), classifier.class_names, classifier.calibration
    ).holding(classifier)
    shape, size = classifier.image_shape, classifier.working_size
    return Subject(store, profile, profile.eps, shape, len(test), model, lambda: test, classifier.decoder, size)

"""`calibrate`: finding the images to calibrate a trained model on, and storing the result with its run."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ecoc_keras.calibration.fitting import calibrate_classifier
from ecoc_keras.calibration.held_out import (
    ASK_FOR_NEW_IMAGES,
    calibration_record,
    require_enough_classes,
    unused_images,
)
from ecoc_keras.data.dataset import Dataset, Side, Split, digests_of
from ecoc_keras.data.seen_images import Use
from ecoc_keras.deployment.sharing import share
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.subject import Examples, Subject, as_subject
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store.ancestry import remember, seen_by_model
from ecoc_keras.store.image_records import add_seen, images_used, read_seen, write_seen
from ecoc_keras.store.loading import load
from ecoc_keras.store.model_file import with_new_decoder
from ecoc_keras.store.new_images import read_new_images
from ecoc_keras.store.runs import RUNS, Run, open_run
from ecoc_keras.store.writing import locked

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


@overload
def calibrate(
    target: Run | PathLike,
    dataset: PathLike | None = None,
    labels: PathLike | None = None,
    *,
    groups: str | None = None,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Run: ...
@overload
def calibrate(
    target: Classifier, dataset: Examples, labels: Examples | None = None, *, groups: Literal["none"] | None = None
) -> Classifier: ...
@check_arguments
def calibrate(
    target: Any,
    dataset: Any = None,
    labels: Any = None,
    *,
    groups: str | None = None,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Any:
    """Fit a model's probabilities, and its test for unfamiliar images, on images that it hasn't learnt from.

    Afterwards, about 90% of the predictions that have a probability of 0.9 are right, and the model can decline images
    that are unlike its training images. No predicted class changes.

    Args:
        target: A run, which is changed in place and keeps its results. Or a `Classifier` or Keras model, which stays
            as it is.
        dataset: The images to calibrate on. For a run, this is a folder, a file or a data set's name, as for `train`;
            the default is the images that the run held out. For a model in memory, it is an array of images or a
            `tf.data.Dataset`.
        labels: For a run, a CSV file with the file names and labels of `dataset`. For an array, the array of labels.
        groups: How to tell which images of `dataset` are related, as for `load_dataset`. The default is the setting
            that the run was trained with.
        out: A new folder in which to calibrate a copy of the run. A shipped model is always copied, by default to a
            folder under `runs/`.
        data_dir: Where the run's own data is, if it has moved.

    Returns:
        The calibrated `Run`, or a new `Classifier` if `target` is a model in memory.

    >>> import ecoc_keras
    >>> held = ecoc_keras.load_dataset("mnist-sample").test
    >>> classifier = calibrate(ecoc_keras.load("mnist-tanh16-quick"), held.images[:200], held.labels[:200])
    >>> classifier.calibration.examples
    200
    """
    if not isinstance(target, str | os.PathLike | Run):
        if out is not None or data_dir is not None:
            raise EcocError(
                "A model in memory has no folder and no data, so drop `out` and `data_dir`. "
                "To store it, pass what `calibrate` returns to save_run."
            )
        return _calibrate_in_memory(as_subject(target, dataset, labels), groups)
    if not isinstance(dataset, str | os.PathLike | None) or (labels is not None and dataset is None):
        raise EcocError("A run is calibrated on a folder, a file or a named data set. For arrays, pass load(run).")
    if dataset is None and groups is not None:
        raise EcocError("--groups describes DATASET, and the run's own images already have their groups. Drop it.")

    run = open_run(target)
    own_data = _load_own_data(run, data_dir, required=dataset is None or data_dir is not None)
    if dataset is None:
        held_out = own_data.calibration if own_data else None
    else:
        held_out = _read_new_images(run, own_data, dataset, labels, groups, data_dir)
    if held_out is None:
        raise EcocError(f"{run.path} held out no images that it has never learnt from. {ASK_FOR_NEW_IMAGES}")
    training = own_data.train if own_data and len(own_data.train) else None
    require_enough_classes(held_out, run.class_names, own_data.class_counts if own_data and training else None)

    classifier = calibrate_classifier(load(run), held_out, training)
    destination = _destination(run, out)
    if dataset is not None:
        with locked(destination.path):
            add_seen(destination.images_folder, calibration_record(held_out, run.facts.data_class_names))
    return with_new_decoder(destination, classifier)


def _calibrate_in_memory(model_and_images: Subject, groups: str | None) -> Classifier:
    """Return a calibrated copy of a model that has no run, using those of the images that it hasn't learnt from."""
    classifier, given = model_and_images.model.classifier, model_and_images.test()
    # Images are recognised by their bytes, in whatever form they were passed.
    as_bytes = given.images if given.images.dtype == np.uint8 else np.rint(given.images * 255).astype(np.uint8)
    given = replace(given, known_digests=digests_of(as_bytes))
    seen = seen_by_model(classifier.model)
    names = classifier.class_names
    held_out = unused_images(given, names, seen, barred=Use.TRAINED, groups=groups, source="the images")
    require_enough_classes(held_out, names)

    calibrated = calibrate_classifier(classifier, held_out, None)
    record = calibration_record(held_out, names)
    # Only the new decoder has seen these images. The network is shared with the original model, which has not.
    remember(calibrated.model.layers[-1], lambda *_: record)
    return calibrated


def _load_own_data(run: Run, data_dir: PathLike | None, *, required: bool) -> Dataset | None:
    """Return the data that the run was trained on, or None if that can't be read and isn't `required`."""
    try:
        return run.load_data(data_dir)
    except EcocError as error:
        if required:
            raise
        _, own_rows = read_seen(run.images_folder)
        if not own_rows:  # The run has no record of its own images to check against either.
            say(f"{error} Without it, nothing checks that DATASET is free of the run's training and test images.")
        return None


def _read_new_images(
    run: Run,
    own_data: Dataset | None,
    dataset: PathLike,
    labels: PathLike | None,
    groups: str | None,
    data_dir: PathLike | None,
) -> Split:
    """Read `dataset` as the run's images were read, and return those that the run has neither learnt nor tested on."""
    new = read_new_images(run, dataset, labels, groups, data_dir)
    held_out = unused_images(
        new.examples,
        run.facts.data_class_names,
        images_used(own_data) if own_data else read_seen(run.images_folder)[0],
        barred=Use.TRAINED | Use.TESTED,
        groups=new.groups,
        source=new.source,
        offered=new.sides != Side.TEST,  # If `dataset` has a test set, that stays free for testing.
    )
    return held_out.with_channels(run.facts.data.image_shape[2]).in_canonical_order()


def _destination(run: Run, out: PathLike | None) -> Run:
    """Return the run to store the calibration in: `run` itself, or a copy if it is shipped or `out` asks for one."""
    if out is None and not run.shipped:
        return run
    folder = RUNS / f"{run.name}-calibrated" if out is None else Path(out).expanduser()
    with suppress(EcocError):
        earlier_copy = open_run(folder)
        if earlier_copy.weights_hash == run.weights_hash and not earlier_copy.shipped:
            return earlier_copy
    copy = share(run, folder).but(data=run.facts.data)
    seen, own_rows = read_seen(run.images_folder)
    if len(seen.digests):
        # `share` leaves out the private record of images. This copy stays with its owner, so it gets the record back.
        write_seen(folder, seen, own_rows)
    copy.save()
    return copy

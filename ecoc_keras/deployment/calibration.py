"""Calibrating a model that is trained already."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ecoc_keras.calibration.fitting import calibrated, covers_the_classes
from ecoc_keras.data.dataset import Dataset, RawData, Side, Split, digests_of, is_named
from ecoc_keras.data.groups import find_groups
from ecoc_keras.data.labels import composed
from ecoc_keras.data.loading import identify, labels_file, read_source
from ecoc_keras.data.seen_images import SeenImages, Use
from ecoc_keras.data.splitting import say_what_was_grouped
from ecoc_keras.deployment.sharing import share
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.measurement.subject import Examples, Subject, as_subject
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, checked
from ecoc_keras.store.ancestry import remember, seen_by_model
from ecoc_keras.store.loading import load
from ecoc_keras.store.model_file import with_new_decoder
from ecoc_keras.store.run_data import add_seen, images_used, read_seen, write_seen
from ecoc_keras.store.runs import RUNS, Run, open_run
from ecoc_keras.store.writing import locked

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_GIVE = "Name a DATASET of labelled images that it has never seen; a few hundred do."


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
@checked
def calibrate(
    target: Any,
    dataset: Any = None,
    labels: Any = None,
    *,
    groups: str | None = None,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Any:
    """Fit a model's probabilities, and its sense of unfamiliar images. No predicted class changes.

    Args:
        target: A run, which keeps its results; or a `Classifier` or Keras model, which stays as it is.
        dataset: Images that the model hasn't learnt from. For a run, as for `train`, and by default those that it held
            out. For a model in memory, an array with its `labels`, or a `tf.data.Dataset`.
        labels: For a run's `dataset`, a CSV of file names and labels.
        groups: Which images of `dataset` are related, as for `load_dataset`. By default as the run was told.
        out: Calibrate a copy in this new folder. A shipped model's goes under `runs/`.
        data_dir: Where the run's own data is now.

    Returns:
        The run, or a new `Classifier`.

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
        return _in_memory(as_subject(target, dataset, labels), groups)
    if not isinstance(dataset, str | os.PathLike | None) or (labels is not None and dataset is None):
        raise EcocError("A run is calibrated on a folder, a file or a named data set. For arrays, pass load(run).")
    if dataset is None and groups is not None:
        raise EcocError("--groups describes DATASET, and the run's own images have their groups. Drop it.")
    run = open_run(target)
    own = _own_data(run, data_dir, needed=dataset is None or data_dir is not None)
    held = own.calibration if own else None
    if dataset is not None:
        held = _new_images(run, own, dataset, labels, groups, data_dir)
    if held is None:
        raise EcocError(f"{run.path} held out no images that it has never learnt from. {_GIVE}")
    learnt = own.train if own and len(own.train) else None
    _require_the_classes(held, run.class_names, own.class_counts if own and learnt else None)
    classifier = calibrated(load(run), held, learnt)
    destination = _destination(run, out)
    if dataset is not None:
        with locked(destination.path):
            add_seen(destination.images_folder, _as_calibrated(held, run.facts.data_class_names))
    return with_new_decoder(destination, classifier)


def _in_memory(subject: Subject, groups: str | None) -> Classifier:
    classifier, given = subject.model.classifier, subject.test()
    # Images are recognised by their bytes, in whatever form they were passed.
    as_bytes = given.images if given.images.dtype == np.uint8 else np.rint(given.images * 255).astype(np.uint8)
    given = replace(given, known_digests=digests_of(as_bytes))
    held = _unused(given, classifier.class_names, seen_by_model(classifier.model), Use.TRAINED, groups, "the images")
    _require_the_classes(held, classifier.class_names, None)
    result, record = calibrated(classifier, held, None), _as_calibrated(held, classifier.class_names)
    remember(result.model.layers[-1], lambda *_: record)  # Only the new decoder has seen them.
    return result


def _own_data(run: Run, data_dir: PathLike | None, *, needed: bool) -> Dataset | None:
    try:
        return run.load_data(data_dir)
    except EcocError as error:
        if needed:
            raise
        if not read_seen(run.images_folder)[1]:
            say(f"{error} Without it, nothing checks that DATASET is free of the run's training and test images.")
        return None


def _new_images(
    run: Run,
    own: Dataset | None,
    dataset: PathLike,
    labels: PathLike | None,
    groups: str | None,
    data_dir: PathLike | None,
) -> Split:
    """Read DATASET as the run's images were read, and return those that the run has neither learnt nor tested on."""
    name, source = identify(dataset)
    data = run.facts.data
    groups = groups or ("none" if is_named(source) else data.reading.groups)
    reading = data.reading.but(
        labels=labels and labels_file(labels, dataset), all_test=True, layout="auto", groups=groups
    )
    raw = read_source(source, data_dir or data.data_dir, reading)
    examples = replace(raw.examples, labels=_class_places(run, name, raw)[raw.examples.labels])
    examples = replace(examples, known_digests=examples.digests)
    seen = images_used(own) if own else read_seen(run.images_folder)[0]
    offered = raw.sides != Side.TEST
    held = _unused(examples, run.facts.data_class_names, seen, Use.TRAINED | Use.TESTED, groups, source, offered)
    return held.with_channels(data.image_shape[2]).in_canonical_order()


def _class_places(run: Run, data_name: str, raw: RawData) -> np.ndarray:
    """Return the model's number for each class of the data."""
    names = list(map(composed, raw.class_names))
    is_numbered = raw.ordered and not set(names) & set(run.class_names)
    numbers = list(map(str, range(len(run.class_names)))) if is_numbered else []
    for order in (run.class_names, run.facts.data_class_names, numbers):
        if set(names) <= set(order):
            return np.array([order.index(each) for each in names])
    strange = listed(each for each in names if each not in run.class_names)
    raise EcocError(f"{data_name} has classes that {run.path} lacks: {strange}. Its own are {listed(run.class_names)}.")


def _unused(
    given: Split,
    class_names: list[str],
    seen: SeenImages,
    barred: Use,
    groups: str | None,
    source: str,
    offered: np.ndarray | bool = True,
) -> Split:
    """Return the `offered` images with their groups, less any that is related to one with a `barred` use."""
    grouping = find_groups(RawData(given, np.full(len(given), Side.TRAIN, np.uint8), class_names), groups, seen)
    say_what_was_grouped(grouping, source)
    uses = grouping.earlier_uses & barred
    trained, tested = offered & (uses & Use.TRAINED > 0), offered & (uses == Use.TESTED)
    is_free = offered & (uses == 0)
    if not is_free.any():
        kind = "the run's test images" if tested.any() and not trained.any() else "images that the model has used"
        raise EcocError(f"These are {kind}, or are related to them, and so can't calibrate it. {_GIVE}")
    if trained.any() or tested.any():
        say(
            f"Left out {trained.sum():,} images that the model learnt from, and {tested.sum():,} of its test images, "
            "counting those that are related to them."
        )
    return replace(given, groups=grouping.groups).take(np.flatnonzero(is_free))


def _require_the_classes(held: Split, class_names: list[str], class_counts: np.ndarray | None) -> None:
    if not covers_the_classes(held.labels, np.ones(len(class_names)) if class_counts is None else class_counts):
        missing = [name for label, name in enumerate(class_names) if label not in held.labels]
        raise EcocError(
            f"The {len(held):,} images to calibrate on show only {len(class_names) - len(missing)} of the model's "
            f"{len(class_names)} classes, so its probabilities would be wrong for the rest. "
            f"Add images that it has never seen of {listed(missing)}."
        )


def _as_calibrated(held: Split, class_names: list[str]) -> SeenImages:
    uses = np.full(len(held), Use.CALIBRATED, np.uint8)
    return SeenImages(held.digests, uses, np.array(class_names)[held.labels], held.thumbnails)


def _destination(run: Run, out: PathLike | None) -> Run:
    if out is None and not run.shipped:
        return run
    folder = RUNS / f"{run.name}-calibrated" if out is None else Path(out).expanduser()
    with suppress(EcocError):
        if (earlier := open_run(folder)).weights_hash == run.weights_hash and not earlier.shipped:
            return earlier
    copy = share(run, folder).but(data=run.facts.data)
    seen, own_rows = read_seen(run.images_folder)
    if len(seen.digests):  # This copy stays with its owner, so it keeps the private record.
        write_seen(folder, seen, own_rows)
    copy.save()
    return copy

"""Calibrating a model that is trained already."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ecoc_keras.data.dataset import Dataset, Split
from ecoc_keras.data.labels import composed
from ecoc_keras.data.sources import identify, labels_file, read_source
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.measures.subject import Examples, as_subject
from ecoc_keras.models.calibrating import calibrated, has_memorised
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, checked
from ecoc_keras.store.loading import load
from ecoc_keras.store.redecoding import with_new_decoder
from ecoc_keras.store.runs import RUNS, Run, open_run
from ecoc_keras.store.sharing import share

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_STAND_IN_SHARE = 0.1
_GIVE = "Name a DATASET of labelled images that it has never seen; a few hundred do."


@overload
def calibrate(
    target: Run | PathLike,
    dataset: PathLike | None = None,
    labels: PathLike | None = None,
    *,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Run: ...
@overload
def calibrate(target: "Classifier", dataset: Examples, labels: Examples | None = None) -> "Classifier": ...
@checked
def calibrate(
    target: Any,
    dataset: Any = None,
    labels: Any = None,
    *,
    out: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Any:
    """Fit a model's probabilities, and its sense of unfamiliar images. No predicted class changes.

    Args:
        target: A run, which keeps its results; or a `Classifier` or Keras model, which stays as it is.
        dataset: Images that the model hasn't learnt from. For a run, as for `train`, and by default those that it held
            out. For a model in memory, an array with its `labels`, or a `tf.data.Dataset`.
        labels: For a run's `dataset`, a CSV of file names and labels.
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
        if out is not None:
            raise EcocError("A model in memory has no folder. Pass what `calibrate` returns to save_run.")
        subject = as_subject(target, dataset, labels)
        return calibrated(subject.model.classifier, subject.test(), None)
    if not isinstance(dataset, str | os.PathLike | None) or (labels is not None and dataset is None):
        raise EcocError("A run is calibrated on a folder, a file or a named data set. For arrays, pass load(run).")
    run = open_run(target)
    own = _own_data(run, data_dir, needed=dataset is None)
    learnt, held = run.facts.parted(own.train) if own else (None, None)
    if own and run.facts.parent_saw_the_held_out:
        learnt, held = own.train, None
    if dataset is not None:
        held = _unseen(_read(run, dataset, labels, data_dir), own, learnt)
    classifier = load(run)
    if held is None:
        assert own and learnt is not None
        learnt, held = _standing_in(classifier, run, learnt, own.test)
    classifier = calibrated(classifier, held, learnt if learnt is not None and len(learnt) else None)
    return with_new_decoder(_destination(run, out), classifier)


def _own_data(run: Run, data_dir: PathLike | None, *, needed: bool) -> Dataset | None:
    try:
        return run.load_data(data_dir)
    except EcocError as error:
        if needed:
            raise
        say(f"{error} Without it, nothing checks that DATASET is free of the run's training and test images.")
        return None


def _read(run: Run, dataset: PathLike, labels: PathLike | None, data_dir: PathLike | None) -> Split:
    """Prepared like the run's own images, and numbered like its classes. A test split is never touched."""
    name, source = identify(dataset)
    data = run.facts.data
    reading = data.reading.but(labels=labels and labels_file(labels, dataset), all_test=True, layout="auto")
    raw = read_source(source, data_dir or data.data_dir, reading)
    names = list(map(composed, raw.class_names))
    numbers = (
        list(map(str, range(len(run.class_names)))) if raw.ordered and not set(names) & set(run.class_names) else []
    )
    order = next((each for each in (run.class_names, data.class_order or [], numbers) if set(names) <= set(each)), None)
    if order is None:
        strange = listed(each for each in names if each not in run.class_names)
        raise EcocError(f"{name} has classes that {run.path} lacks: {strange}. Its own are {listed(run.class_names)}.")
    places = np.array([order.index(each) for each in names])
    examples = Split(raw.train.images, places[raw.train.labels], raw.train.identities)
    return examples.with_channels(data.image_shape[2]).in_canonical_order()


def _unseen(given: Split, own: Dataset | None, learnt: Split | None) -> Split | None:
    """None if all are training images, apart from any test images."""
    if own is None or learnt is None:
        return given
    tested, seen = np.isin(given.digests, own.test.digests), np.isin(given.digests, learnt.digests)
    if tested.all():
        raise EcocError(f"These are the run's test images, which its figures are measured on. {_GIVE}")
    if (tested | seen).all():
        return None
    if (tested | seen).any():
        say(f"Left out {seen.sum():,} images that the run learnt from, and {tested.sum():,} of its test images.")
    return given.take(np.flatnonzero(~tested & ~seen))


def _standing_in(classifier: "Classifier", run: Run, train: Split, test: Split) -> tuple[Split, Split]:
    """Training images in place of held-out ones, for a model that treats both alike."""
    rest, some = train.hold_out(_STAND_IN_SHARE, 0) if len(train) else (train, train)
    if not len(some):
        raise EcocError(f"{run.path} has no images to calibrate on but its test images. {_GIVE}")
    if has_memorised(classifier, some, test):
        raise EcocError(
            f"{run.path} held no images out, and knows its training images too well for them to stand in. {_GIVE}"
        )
    say(f"{run.path} held no images out. It does as well on new ones as on its training images, so those stand in.")
    return rest, some


def _destination(run: Run, out: PathLike | None) -> Run:
    if out is None and not run.shipped:
        return run
    folder = RUNS / f"{run.name}-calibrated" if out is None else Path(out).expanduser()
    with suppress(EcocError):
        if (earlier := open_run(folder)).weights_hash == run.weights_hash and not earlier.shipped:
            return earlier
    copy = share(run, folder).but(data=run.facts.data)
    copy.save()
    return copy

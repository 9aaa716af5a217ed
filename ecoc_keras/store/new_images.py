"""Reading further labelled images for a run, in the way that its own images were read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ecoc_keras.data.class_names import normalised_name
from ecoc_keras.data.dataset import RawData, Split, is_named
from ecoc_keras.data.loading import identify_source, labels_file, read_source
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.settings import PathLike
from ecoc_keras.store.runs import Run


class NewImages(NamedTuple):
    """Images at the run's size, whose labels are the model's class numbers. The model may have seen some of them."""

    name: str
    source: str
    examples: Split
    sides: np.ndarray  # This is the `Side` that the source itself gives each image.
    groups: str | None  # This says how to tell which images are related, as for `load_dataset`.


def read_new_images(
    run: Run, dataset: PathLike, labels: PathLike | None, groups: str | None, data_dir: PathLike | None
) -> NewImages:
    """Read a folder, a file or a named data set. `labels` and `groups` are as for `load_dataset`."""
    name, source = identify_source(dataset)
    run_data = run.facts.data  # This is the record of how the run's own images were read.
    groups = groups or ("none" if is_named(source) else run_data.reading.groups)
    reading = run_data.reading.but(
        labels=labels and labels_file(labels, dataset), all_test=True, layout="auto", groups=groups
    )
    raw = read_source(source, data_dir or run_data.data_dir, reading)
    examples = replace(raw.examples, labels=_model_labels(run, name, raw)[raw.examples.labels])
    examples = replace(examples, known_digests=examples.digests)  # Hash the pixels now, before their channels change.
    return NewImages(name, source, examples, raw.sides, groups)


def _model_labels(run: Run, data_name: str, raw: RawData) -> np.ndarray:
    """Return the model's number for each class of the data. Classes are matched by name, or else by their numbers."""
    names = list(map(normalised_name, raw.class_names))
    is_numbered = raw.ordered and not set(names) & set(run.class_names)
    numbers = list(map(str, range(len(run.class_names)))) if is_numbered else []
    for order in (run.class_names, run.facts.data_class_names, numbers):
        if set(names) <= set(order):
            return np.array([order.index(each) for each in names])
    unknown = listed(each for each in names if each not in run.class_names)
    raise EcocError(f"{data_name} has classes that {run.path} lacks: {unknown}. Its own are {listed(run.class_names)}.")

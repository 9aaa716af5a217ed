"""Recording where a run's data is, and finding its images there again, even if the data has moved or grown."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ecoc_keras.data.dataset import Dataset, RawData, Side, is_named
from ecoc_keras.data.loading import identify_source, read_source
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.data.named.reading import could_be_data_dir
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store import migrations
from ecoc_keras.store.image_records import RecordedSplit, has_complete_record, read_seen
from ecoc_keras.store.records import UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS, DataRecord, RunRecord

ADDED_SINCE = "added_since"  # In a loaded data set's `split`, this counts the images that the run doesn't have.


def describe_data(dataset: Dataset, folder: Path, data_dir: PathLike | None) -> DataRecord:
    """Return the `data` entry of `run.json`, for a run that is kept in `folder`."""
    source, labels = Path(dataset.source), dataset.reading.labels
    # These entries describe the run that the data was loaded from, and don't hold for a new one.
    stale = (ADDED_SINCE, UNKNOWN_TO_DESCENDANTS)
    split = migrations.without_seeds({name: value for name, value in dataset.split.items() if name not in stale})
    if dataset.seen is not None and not dataset.seen.is_complete:
        split[UNKNOWN_HISTORY] = True
    record = DataRecord(
        name=dataset.name,
        source=dataset.source,
        fingerprint=dataset.fingerprint,
        image_shape=dataset.image_shape,  # type: ignore[arg-type]
        train_examples=int(np.isin(dataset.sides, (Side.TRAIN, Side.VALIDATION)).sum()),
        test_examples=int((dataset.sides == Side.TEST).sum()),
        split=split,
        reading=dataset.reading.but(labels=labels and _relative(Path(labels), source)),
    )
    if dataset.is_named:
        return record.but(data_dir=data_dir and os.path.abspath(os.path.expanduser(data_dir)))
    return record.but(file_name=source.name, relative_path=_relative(source, folder))


def _relative(path: Path, folder: Path) -> str:
    """Return the way from a folder to a path. On Windows there is none between drives, and the path stays absolute."""
    return Path(os.path.relpath(path, folder) if path.drive == folder.absolute().drive else path).as_posix()


def without_paths(data: DataRecord) -> DataRecord:
    """Return a `data` entry that can be shared. It keeps only the names of the files, for --data-dir to find."""
    labels = data.reading.labels
    if labels and (labels.startswith("..") or Path(labels).is_absolute()):
        labels = Path(labels).name
    data = data.but(data_dir=None, reading=data.reading.but(labels=labels))
    return data.but(source=data.file_name, relative_path=data.file_name) if data.file_name else data


def load_data(record: RunRecord, folder: Path, images_folder: Path, data_dir: PathLike | None) -> Dataset:
    """Return a run's own images, split as the run recorded. Images that were added since are not among them."""
    source, options = locate(record, folder, data_dir)
    if not data_dir and record.data.data_dir and Path(record.data.data_dir).exists():
        data_dir = record.data.data_dir
    return own_images(record, folder, images_folder, source, read_source(source, data_dir, options), options)


def locate(record: RunRecord, folder: Path, data_dir: PathLike | None) -> tuple[str, ReadOptions]:
    """Return the source of the data of the run in `folder`, and the options to read it with.

    A user's own data is looked for at `data_dir` if that is given. Otherwise it is looked for relative to the run, so
    that the two can be moved together, and then at the path that it had.
    """
    data, options = record.data, record.data.reading
    given = Path(data_dir).expanduser() if data_dir else None
    if not (data.file_name and data.relative_path):  # The data is a public data set.
        if identify_source(data.source)[1] != data.source:
            raise EcocError(f"A local {data.source} hides the data set of that name. Work in another folder.")
        if given and not could_be_data_dir(given):
            raise EcocError(
                f"{folder} is measured on {data.name}, and {given} holds neither a data set's archives nor a "
                "tensorflow-datasets store. Check --data-dir. To test the model on other images, `adopt` it with them."
            )
        return data.source, options
    places = [given / data.file_name, given] if given else [folder / data.relative_path, Path(data.source)]
    source = next((Path(os.path.abspath(place)) for place in places if place.exists()), None)
    if source is None:
        raise EcocError(f"{folder}'s data is not at {places[-1]}. Pass --data-dir with the path of {data.file_name}.")
    if options.labels:
        options = options.but(labels=_locate_labels(source, options.labels))
    return str(source), migrations.original_read_options(record, source, options)


def _locate_labels(source: Path, recorded: str) -> str:
    """Return the path of a run's CSV file of labels: where it was recorded, or else in or beside the data's folder."""
    name = Path(recorded).name
    for path in (source / recorded, source / name, source.parent / name):
        if path.is_file():
            return os.path.abspath(path)
    raise EcocError(f"The run's labels are not at {source / recorded}. Put {name} into {source}, or beside it.")


def own_images(
    record: RunRecord, folder: Path, images_folder: Path, source: str, raw: RawData, options: ReadOptions
) -> Dataset:
    """Pick a run's images out of data that has been read, or raise an error if any is missing.

    Args:
        images_folder: The folder with the record of the run's images. It is the run's `folder`, except for a snapshot.
        raw: The data as it was read from `source` with `options`. It may have gained images since the run was trained.
    """
    data, names = record.data, record.data_class_names
    seen, own_rows = read_seen(images_folder)
    if raw.examples.images.shape[1:3] != data.image_shape[:2]:
        found = None
    elif migrations.predates_image_lists(record):
        found = migrations.repeat_original_split(record, raw, _rows_by_age(raw, source))
    elif own_rows:  # The run has a hash of each of its images. A shared copy of a run lacks those.
        found = RecordedSplit.read(images_folder).find_each(raw, seen.take(slice(own_rows)), data.image_shape[2])
    else:
        found = RecordedSplit.read(images_folder).find_oldest(raw, _rows_by_age(raw, source))
    if found is None or not {raw.class_names[label] for label in np.unique(found[0].labels)} <= set(names):
        raise EcocError(
            f"{source} has changed since {folder} was trained: some of the run's images are missing, edited or in "
            "another class. Pass --data-dir with the original data, or train a new run."
        )
    examples, sides, earlier_uses = found
    # The data may have gained classes, or have them in another order than the model.
    model_labels = np.array([names.index(name) if name in names else -1 for name in raw.class_names])
    added = len(raw.examples) - len(examples) - migrations.count_ignored_images(record, raw)
    return Dataset(
        name=data.name,
        source=source,
        examples=replace(examples, labels=model_labels[examples.labels]).with_channels(data.image_shape[2]),
        sides=sides,
        class_names=names,
        profile=DATASETS[source].profile if source in DATASETS else record.settings.profile,
        split=data.split | ({ADDED_SINCE: added} if added > 0 else {}),
        reading=options.but(image_size=data.image_shape[:2], longest_side=None, pixel_max=data.reading.pixel_max),
        ordered=raw.ordered,
        earlier_uses=earlier_uses,
        seen=replace(seen, is_complete=has_complete_record(record)),
    )


def _rows_by_age(raw: RawData, source: str) -> np.ndarray:
    """Return the data's rows from the oldest to the newest: files by their time, and arrays by their order."""
    if raw.examples.file_names is None or is_named(source):
        return np.arange(len(raw.examples))
    paths = raw.examples.file_names.tolist()
    return np.argsort([Path(source, path).stat().st_mtime_ns for path in paths], kind="stable")

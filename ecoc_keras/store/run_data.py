"""A run's record of its images, and finding those images again.

`split.npz` has the side and the group of each image, in canonical order. It says nothing without the whole data set,
and so can be shared. `seen-images.npz` identifies each image that the model or an ancestor has used, and is private.
Its first rows are the run's own images, in the order of `split.npz`.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ecoc_keras import files
from ecoc_keras.data.dataset import Dataset, RawData, Side, Split, digests_of, is_named
from ecoc_keras.data.loading import holds_named_data, identify, read_source
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.data.reading import Reading
from ecoc_keras.data.resizing import THUMBNAIL_SHAPE
from ecoc_keras.data.seen_images import SeenImages, Use
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store import migrations
from ecoc_keras.store.records import UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS, DataRecord, RunRecord

SPLIT_FILE, SEEN_FILE = "split.npz", "seen-images.npz"
ADDED_SINCE = "added_since"  # In a loaded data set's `split`, this counts the images that the run doesn't have.
_USE_OF_SIDE = np.array([0, Use.TRAINED, Use.CALIBRATED, Use.TESTED], np.uint8)
_REMEDY = "Restore it from a copy, or train again in a new folder."


def describe_data(dataset: Dataset, folder: Path, data_dir: PathLike | None) -> DataRecord:
    """Return the `data` entry of a run that is kept in `folder`."""
    source, labels = Path(dataset.source), dataset.reading.labels
    kept = {name: value for name, value in dataset.split.items() if name not in (ADDED_SINCE, UNKNOWN_TO_DESCENDANTS)}
    split = migrations.without_seeds(kept)
    is_unknown = dataset.seen is not None and not dataset.seen.is_complete
    record = DataRecord(
        name=dataset.name,
        source=dataset.source,
        fingerprint=dataset.fingerprint,
        image_shape=dataset.image_shape,  # type: ignore[arg-type]
        train_examples=int(np.isin(dataset.sides, (Side.TRAIN, Side.VALIDATION)).sum()),
        test_examples=int((dataset.sides == Side.TEST).sum()),
        split=split | ({UNKNOWN_HISTORY: True} if is_unknown else {}),
        reading=dataset.reading.but(labels=labels and _relative(Path(labels), source)),
    )
    if dataset.is_named:
        return record.but(data_dir=data_dir and os.path.abspath(os.path.expanduser(data_dir)))
    return record.but(file_name=source.name, relative_path=_relative(source, folder))


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder) if path.drive == folder.absolute().drive else path).as_posix()


def without_paths(data: DataRecord) -> DataRecord:
    """Return the entry with only the names of the data's files, which --data-dir then finds."""
    labels = data.reading.labels
    outside = labels and (labels.startswith("..") or Path(labels).is_absolute())
    data = data.but(data_dir=None, reading=data.reading.but(labels=Path(labels or "").name if outside else labels))
    return data.but(source=data.file_name, relative_path=data.file_name) if data.file_name else data


def images_used(dataset: Dataset) -> SeenImages:
    """Return what a model has seen once it is trained on this data: its own images first, and then its ancestors'."""
    examples = dataset.examples
    # A public data set is recognised by its digests. Thumbnails of it would be many times the size of the model.
    thumbnails = np.zeros((len(examples), *THUMBNAIL_SHAPE), np.uint8) if dataset.is_named else examples.thumbnails
    uses = _USE_OF_SIDE[dataset.sides] | dataset.earlier_uses
    own = SeenImages(examples.digests, uses, np.array(dataset.class_names)[examples.labels], thumbnails)
    return own + (dataset.seen or SeenImages())


def write_images(folder: Path, dataset: Dataset) -> None:
    """Record a new run's images in its folder."""
    examples = dataset.examples
    # Groups are renumbered, since their own numbers are digests of images. Equal images get the same number.
    _, first, groups = np.unique(examples.digests if examples.groups is None else examples.groups, True, True)
    split = {"sides": dataset.sides, "earlier_uses": dataset.earlier_uses, "content": _content(examples)}
    related = {"groups": first[groups].astype(np.int32)} if len(first) < len(groups) else {}
    write_seen(folder, images_used(dataset), len(examples))
    files.write_arrays(folder / SPLIT_FILE, split | related)


def write_seen(folder: Path, seen: SeenImages, own_rows: int) -> None:
    """Store the private record. `own_rows` counts the leading rows that are the run's own images."""
    files.write_arrays(folder / SEEN_FILE, seen.arrays | {"own_rows": own_rows}, compress=not seen.thumbnails.any())


def add_seen(folder: Path, further: SeenImages) -> None:
    """Add images to a run's private record, as when it is calibrated on them."""
    seen, own_rows = read_seen(folder)
    write_seen(folder, seen + further, own_rows)


def read_seen(folder: Path) -> tuple[SeenImages, int]:
    """Return what `write_seen` stored. A shared run, and one of an earlier release, have no rows."""
    if not (folder / SEEN_FILE).exists():
        return SeenImages(), 0
    try:
        arrays = files.read_arrays(folder / SEEN_FILE)
        own_rows = int(arrays.pop("own_rows"))
        return SeenImages(**arrays), own_rows  # type: ignore[arg-type]
    except (*files.UNREADABLE, TypeError) as error:
        raise files.damaged(folder / SEEN_FILE, error, _REMEDY) from error


def load_data(record: RunRecord, folder: Path, images_folder: Path, data_dir: PathLike | None) -> Dataset:
    """Return the run's own images, each on its recorded side. Images that were added since are not among them."""
    data = record.data
    source, reading = locate(record, folder, data_dir)
    remembered = data.data_dir if data.data_dir and Path(data.data_dir).exists() else None
    raw = read_source(source, data_dir or remembered, reading)
    return own_images(record, folder, images_folder, source, raw, reading)


def own_images(
    record: RunRecord, folder: Path, images_folder: Path, source: str, raw: RawData, reading: Reading
) -> Dataset:
    """Pick a run's images out of data that has been read, or raise an error if any is missing."""
    data = record.data
    seen, own_rows = read_seen(images_folder)
    if raw.examples.images.shape[1:3] != data.image_shape[:2]:
        found = None
    elif migrations.predates_image_lists(record):
        found = migrations.split_then(record, raw, _by_age(raw, source))
    else:
        found = _recorded_split(raw, source, images_folder, seen.take(slice(own_rows)), data.image_shape[2])
    names = record.data_class_names
    if found is None or not {raw.class_names[label] for label in np.unique(found[0].labels)} <= set(names):
        raise EcocError(
            f"{source} has changed since {folder} was trained: some of the run's images are missing, edited or in "
            "another class. Pass --data-dir with the original data, or train a new run."
        )
    examples, sides, earlier_uses = found
    places = np.array([names.index(name) if name in names else -1 for name in raw.class_names])
    examples = replace(examples, labels=places[examples.labels]).with_channels(data.image_shape[2])
    profile = DATASETS[source].profile if source in DATASETS else record.settings.profile
    seen = replace(seen, is_complete=has_complete_record(record))
    added = len(raw.examples) - len(examples) - migrations.passed_over(record, raw)
    split = data.split | ({ADDED_SINCE: added} if added > 0 else {})
    reading = reading.but(image_size=data.image_shape[:2], longest_side=None, pixel_max=data.reading.pixel_max)
    return Dataset(data.name, source, examples, sides, names, profile, split, reading, raw.ordered, earlier_uses, seen)


def has_complete_record(record: RunRecord) -> bool:
    """Return whether every image that the run's model has been fitted to can be identified."""
    return not {UNKNOWN_HISTORY, UNKNOWN_TO_DESCENDANTS} & set(record.data.split)


def locate(record: RunRecord, folder: Path, data_dir: PathLike | None) -> tuple[str, Reading]:
    """Return where a run's data is now, and how to read it there."""
    data, reading = record.data, record.data.reading
    given = Path(data_dir).expanduser() if data_dir else None
    if not (data.file_name and data.relative_path):
        if identify(data.source)[1] != data.source:
            raise EcocError(f"A local {data.source} hides the data set of that name. Work in another folder.")
        if given and not holds_named_data(given):
            raise EcocError(
                f"{folder} is measured on {data.name}, and {given} holds neither a data set's archives nor a "
                "tensorflow-datasets store. Check --data-dir. To test the model on other images, `adopt` it with them."
            )
        return data.source, reading
    places = [given / data.file_name, given] if given else [folder / data.relative_path, Path(data.source)]
    source = next((Path(os.path.abspath(place)) for place in places if place.exists()), None)
    if source is None:
        raise EcocError(f"{folder}'s data is not at {places[-1]}. Pass --data-dir with the path of {data.file_name}.")
    if reading.labels:
        name = Path(reading.labels).name
        tables = (source / reading.labels, source / name, source.parent / name)
        if (table := next(filter(Path.is_file, tables), None)) is None:
            raise EcocError(f"The run's labels are not at {tables[0]}. Put {name} into {source}, or beside it.")
        reading = reading.but(labels=os.path.abspath(table))
    return str(source), migrations.reading_then(record, source, reading)


def _recorded_split(
    raw: RawData, source: str, folder: Path, own: SeenImages, channels: int
) -> tuple[Split, np.ndarray, np.ndarray] | None:
    """Return the run's images, their sides and their earlier uses, or None if the data lacks any that the run used."""
    try:
        split = files.read_arrays(folder / SPLIT_FILE)
        sides, earlier_uses, content = split["sides"], split["earlier_uses"], str(split["content"])
    except files.UNREADABLE as error:
        raise files.damaged(folder / SPLIT_FILE, error, _REMEDY) from error
    groups = split.get("groups", np.arange(len(sides)))
    if not len(own.digests):  # A shared run can recognise its images only as a whole.
        examples = raw.examples.take(_by_age(raw, source)[: len(sides)]).in_canonical_order()
        return (replace(examples, groups=groups), sides, earlier_uses) if _content(examples) == content else None
    rows = _rows_of(own, raw, channels)
    if (rows[sides != Side.LEFT_OUT] < 0).any():
        return None
    found = rows >= 0
    examples = replace(raw.examples.take(rows[found]), known_digests=own.digests[found], groups=groups[found])
    return examples, sides[found], earlier_uses[found]


def _rows_of(wanted: SeenImages, raw: RawData, channels: int) -> np.ndarray:
    """Return the row of the data that holds each wanted image under its recorded class, or -1 if none does."""
    examples, digests = raw.examples, raw.examples.digests
    if channels < examples.images.shape[-1]:
        # A grey folder that gains one colour picture is read in colour, which gives its images other digests.
        digests = np.where(np.isin(digests, wanted.digests), digests, digests_of(examples.with_channels(1).images))
    names = np.array(raw.class_names)[examples.labels]
    rows = {key: row for row, key in enumerate(zip(digests.tolist(), names.tolist(), strict=True))}
    return np.array(
        [rows.get(key, -1) for key in zip(wanted.digests.tolist(), wanted.class_names.tolist(), strict=True)]
    )


def _content(examples: Split) -> str:
    """Return one hash of all images, and of which of them share a class. The classes' numbers don't matter."""
    _, first, classes = np.unique(examples.labels, return_index=True, return_inverse=True)
    return f"{digests_of([np.concatenate([examples.digests, first[classes].astype('<u8')])])[0]:016x}"


def _by_age(raw: RawData, source: str) -> np.ndarray:
    """Return the data's rows from the oldest to the newest: files by their time, and arrays by their order."""
    if raw.examples.file_names is None or is_named(source):
        return np.arange(len(raw.examples))
    paths = raw.examples.file_names.tolist()
    return np.argsort([Path(source, path).stat().st_mtime_ns for path in paths], kind="stable")

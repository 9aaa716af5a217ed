"""Which images a model has seen, whether it comes as a run, as a `.keras` file or as a model in memory."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ecoc_keras.backend import Model
from ecoc_keras.data.named.reading import is_available_offline
from ecoc_keras.data.seen_images import UNKNOWN, SeenImages
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store.image_records import has_complete_record, images_used, read_seen
from ecoc_keras.store.runs import Run, open_run

# For each layer that came from a run, this holds a checksum of its weights at that time, and a function that reads
# what it has seen. The keys are layers, not models, because a model that is cut, wrapped or extended shares its layers.
_origins: WeakKeyDictionary[Any, tuple[int, Callable[..., SeenImages]]] = WeakKeyDictionary()


def seen_by_run(run: Run, *other_places: PathLike | None) -> SeenImages:
    """Return the images that a run's model has been trained, calibrated or tested on.

    A run lists them in a private file. A shared run lacks that, so its images are found in its data, which may be at
    one of `other_places`. If the data isn't on this machine either, the answer is marked as incomplete.
    """
    seen, has_private_list = read_seen(run.images_folder)
    if has_private_list:
        return replace(seen, is_complete=has_complete_record(run.facts))
    data = run.facts.data
    for place in (None, *filter(None, other_places)):
        with suppress(EcocError):
            if data.file_name or is_available_offline(data.source, place or data.data_dir):
                return images_used(run.load_data(place))
    return seen + UNKNOWN


def run_of_file(path: Path) -> Run | None:
    """Return the run whose `model.keras` this path is, or None if the file belongs to no run."""
    path = path.resolve()
    with suppress(EcocError):
        if path.name == "model.keras" and (path.parent / "run.json").exists():
            return open_run(path.parent)
    return None


def remember(layer_or_model: Any, read: Callable[..., SeenImages]) -> None:
    """Note that the weights in a layer or a model were fitted to the images that `read` returns.

    `read` is called with the places where a run's data may be found.
    """
    for layer in _layers_with_weights(layer_or_model):
        _origins[layer] = _checksum(layer), read


def remember_run(model: Model, run: Run) -> None:
    """Note that a model was just loaded from a run, so that the images it has used can be looked up later.

    They count as unknown if the run has been replaced or removed by then.
    """
    folder = run.path.absolute()

    def read(*other_places: PathLike | None) -> SeenImages:
        with suppress(EcocError):
            current = open_run(folder)
            was_replaced = current.facts.data != run.facts.data or current.facts.history != run.facts.history
            if not was_replaced:
                return seen_by_run(current, *other_places)
        return UNKNOWN

    remember(model, read)


def seen_by_model(model: Model, *other_places: PathLike | None) -> SeenImages:
    """Return the images that a model in memory has used, according to the runs that its layers were loaded from.

    The answer is marked as incomplete if any layer was trained outside this package. `other_places` are further paths
    at which to look for those runs' data.
    """
    layers = list(_layers_with_weights(model))
    origins = {layer: _origins[layer] for layer in layers if layer in _origins}
    foreign = [layer for layer in layers if layer not in origins and layer.trainable_weights]
    has_changed = any(checksum != _checksum(layer) for layer, (checksum, _) in origins.items())
    seen = UNKNOWN if has_changed or _may_be_trained(foreign) else SeenImages()
    for read in dict.fromkeys(read for _, read in origins.values()):
        seen += read(*other_places)
    return seen


def _layers_with_weights(layer: Any) -> Iterator[Any]:
    """Yield the innermost layers that have weights, looking inside models and inside wrappers of one layer."""
    wrapped = getattr(layer, "layer", None)
    inner = getattr(layer, "layers", None) or ([] if wrapped is None else [wrapped])
    for each in inner:
        yield from _layers_with_weights(each)
    if not inner and layer.weights:
        yield layer


def _checksum(layer: Any) -> int:
    return zlib.crc32(b"".join(weight.numpy().tobytes() for weight in layer.weights))


def _may_be_trained(layers: list[Any]) -> bool:
    """Return whether the layers may have been trained. Biases and scales start as constants, which training moves."""
    vectors = [weight.numpy() for layer in layers for weight in layer.weights if len(weight.shape) == 1]
    return bool(layers) and (not vectors or any(np.ptp(vector) > 0 for vector in vectors))

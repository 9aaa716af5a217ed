"""Which images a model has seen, whether it comes as a run, as a `.keras` file or as a model in memory."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ecoc_keras.backend import Model
from ecoc_keras.data.loading import is_at_hand
from ecoc_keras.data.seen_images import UNKNOWN, SeenImages
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import PathLike
from ecoc_keras.store import run_data
from ecoc_keras.store.runs import Run, open_run

# For each layer that came from a run, a checksum of its weights then, and the function that reads what it has seen.
# Layers are the key because a model that is cut, wrapped or extended in memory still shares them.
_origins: WeakKeyDictionary[Any, tuple[int, Callable[..., SeenImages]]] = WeakKeyDictionary()


def seen_by_run(run: Run, *other_places: PathLike | None) -> SeenImages:
    """Return what a run's model has seen.

    A shared run has no private record, so this then takes its data, which may be at one of `other_places`. If the data
    isn't on this machine either, the answer is marked as incomplete.
    """
    seen, own_rows = run_data.read_seen(run.images_folder)
    if own_rows:
        return replace(seen, is_complete=run_data.has_complete_record(run.facts))
    data = run.facts.data
    for place in (None, *filter(None, other_places)):
        with suppress(EcocError):
            if data.file_name or is_at_hand(data.source, place or data.data_dir):
                return run_data.images_used(run.load_data(place))
    return seen + UNKNOWN


def run_of_file(path: Path) -> Run | None:
    """Return the run whose `model.keras` this is, if it is one's."""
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
    """Note that a model was just loaded from a run. Its record is read only if someone asks for it."""
    folder = run.path.absolute()

    def read(*other_places: PathLike | None) -> SeenImages:
        with suppress(EcocError):
            now = open_run(folder)
            if (now.facts.data, now.facts.history) == (run.facts.data, run.facts.history):  # It wasn't replaced since.
                return seen_by_run(now, *other_places)
        return UNKNOWN

    remember(model, read)


def seen_by_model(model: Model, *other_places: PathLike | None) -> SeenImages:
    """Return what a model in memory has seen. That is incomplete if any of it was trained outside this package."""
    layers = list(_layers_with_weights(model))
    origins = {layer: _origins[layer] for layer in layers if layer in _origins}
    foreign = [layer for layer in layers if layer not in origins and layer.trainable_weights]
    has_changed = any(checksum != _checksum(layer) for layer, (checksum, _) in origins.items())
    records = [read(*other_places) for read in dict.fromkeys(read for _, read in origins.values())]
    return reduce(add, records, UNKNOWN if has_changed or _is_trained(foreign) else SeenImages())


def _layers_with_weights(layer: Any) -> Iterator[Any]:
    inner = getattr(layer, "layers", None) or [each for each in [getattr(layer, "layer", None)] if each is not None]
    for each in inner:
        yield from _layers_with_weights(each)
    if not inner and layer.weights:
        yield layer


def _checksum(layer: Any) -> int:
    return zlib.crc32(b"".join(weight.numpy().tobytes() for weight in layer.weights))


def _is_trained(layers: list[Any]) -> bool:
    """Return whether the layers may have been trained. Biases and scales start as constants, which training moves."""
    vectors = [weight.numpy() for layer in layers for weight in layer.weights if len(weight.shape) == 1]
    return bool(layers) and (not vectors or any(np.ptp(vector) > 0 for vector in vectors))

"""`.keras` files, opened without running anything that they contain."""

import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from ecoc_keras import backend, files
from ecoc_keras.errors import EcocError

# Layers that hold code, or that open other files when they are made.
_UNSAFE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_UNSAFE |= {"StringLookup", "IntegerLookup", "TextVectorization"}
_SAFE_PACKAGES: tuple[str, ...] = (
    "layers",
    "activations",
    "initializers",
    "regularizers",
    "constraints",
    "ops",
    "models",
    "random",
)
_SAFE_PACKAGES += ("dtype_policies", "src.models", "src.ops", "src.layers", "src.activations")
_REMEDY = "Restore it from a copy, or train again."


def save_model(model: keras.Model, path: Path) -> None:
    backend.prepare_for_model_files()
    with files.replacing(path) as temporary:
        model.save(temporary)


def load_model(path: Path) -> keras.Model:
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            config = json.loads(archive.read("config.json"))
            archive.read("model.weights.h5")  # checks the CRC, and rules out the .npz form, which may hold pickles
    except files.UNREADABLE as error:
        raise files.damaged(path, error, _REMEDY) from error
    for name in _unsafe_objects(config):
        raise EcocError(f"{path} contains {name}, which could run code on loading. Replace it by a registered layer.")
    backend.prepare_for_model_files()
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (*files.UNREADABLE, TypeError) as error:
        raise files.damaged(
            path, error, f"If it has layers of your own, import them first. Otherwise: {_REMEDY}"
        ) from error


def _unsafe_objects(config: Any) -> Iterator[str]:
    if isinstance(config, list):
        for item in config:
            yield from _unsafe_objects(item)
    elif isinstance(config, dict):
        name, module = str(config.get("class_name")), str(config.get("module"))
        if name in _UNSAFE or (module.startswith("keras.") and not module[6:].startswith(_SAFE_PACKAGES)):
            yield name if name in _UNSAFE else f"{module}.{name}"
        yield from _unsafe_objects([value for key, value in config.items() if key != "compile_config"])

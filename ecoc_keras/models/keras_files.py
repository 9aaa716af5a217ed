"""`.keras` files, opened without running anything that they contain."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ecoc_keras import backend, files
from ecoc_keras.backend import Model, keras
from ecoc_keras.coding.calibration import Choice, as_choice
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.user_code import is_ours

# Layers that hold code, or that open other files when they are made.
_UNSAFE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_UNSAFE |= {"StringLookup", "IntegerLookup", "TextVectorization"}
_SAFE_PACKAGES: tuple[str, ...] = ("layers", "activations", "initializers", "regularizers", "constraints", "ops")
_SAFE_PACKAGES += ("models", "random", "dtype_policies", "quantizers")
_SAFE_PACKAGES += ("src.models", "src.ops", "src.layers", "src.activations")
# Its functions download files. Its layers, such as ConvNeXt's, only compute.
_APPLICATIONS = "keras.src.applications."
_HDF5 = b"\x89HDF"
_REMEDY = "Restore it from a copy, or train again."


def save_model(model: Model, path: Path) -> None:
    backend.prepare_for_model_files()
    with files.replacing(path) as temporary:
        try:
            model.save(temporary)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise EcocError(
                f"The model can't be saved ({first_line(error)}). Give its own layers a get_config method."
            ) from error


def load_model(path: Path, own_layers: dict[str, Any] | None = None, *, called: str | None = None) -> Model:
    """`called` is the model's name in messages, where its file is only a temporary one."""
    name = called or path
    try:
        content = path.read_bytes()
        if content.startswith(_HDF5):
            raise EcocError(
                f"{name} is in Keras's old HDF5 format, which can run code on loading. If you trust it, convert it "
                "in Python: keras.saving.load_model('old.h5', compile=False).save('new.keras')"
            )
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            config = json.loads(archive.read("config.json"))
            archive.read("model.weights.h5")  # checks the CRC, and rules out the .npz form, which may hold pickles
    except EcocError:
        raise
    except files.UNREADABLE as error:
        raise files.damaged(name, error, _REMEDY) from error
    if path.suffix != ".keras":
        raise EcocError(f"Keras opens only files whose names end in .keras. Rename {name}.")
    backend.prepare_for_model_files()
    known = dict(own_layers or {})
    for kind, module in _objects(config):
        if layer := _application_layer(kind, module):
            known[kind] = layer
        elif kind in _UNSAFE or (module.startswith("keras.") and not module[6:].startswith(_SAFE_PACKAGES)):
            raise EcocError(
                f"{name} contains {kind if kind in _UNSAFE else f'{module}.{kind}'}, which could run code on loading. "
                "Replace it by a registered layer."
            )
    try:
        return keras.saving.load_model(path, custom_objects=known, compile=False, safe_mode=True)
    except (*files.UNREADABLE, TypeError) as error:
        cause: BaseException = error
        while not isinstance(cause, EcocError) and (earlier := cause.__cause__ or cause.__context__):
            cause = earlier
        raise EcocError(
            f"{name} can't be opened ({first_line(cause)}). If it has layers of your own, register them with "
            f"keras.saving.register_keras_serializable and import them, or use --plugin. "
            f"Otherwise it is damaged. {_REMEDY}"
        ) from error


def stored_calibration(path: Path) -> Choice:
    """That of a run's model, read without starting Keras."""
    try:
        with zipfile.ZipFile(path) as archive:
            last = json.loads(archive.read("config.json"))["config"].get("layers", [{}])[-1]
        return as_choice(last.get("config", {}).get("calibration"))
    except (*files.UNREADABLE, TypeError, AttributeError) as error:
        raise files.damaged(path, error, _REMEDY) from error


def users_parts(path: Path) -> dict[str, Any]:
    """Return the registered layers, functions and decoders that a model file names, by those names."""
    # A user can have registered layers only if Keras is running.
    registered = keras.saving.get_custom_objects() if backend.is_started() else {}
    parts = {name: part for name, part in registered.items() if not is_ours(part)}
    parts |= {decoding.name: decoding for decoding in Decoding.users_own()}
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:  # Opening the model will name any damage.
        config = archive.read("config.json").decode() if parts else ""
        return {name: part for name, part in parts.items() if json.dumps(name) in config}
    return {}


def _objects(config: Any) -> Iterator[tuple[str, str]]:
    """The class and the module of everything that loading would make."""
    if isinstance(config, list):
        for item in config:
            yield from _objects(item)
    elif isinstance(config, dict):
        yield str(config.get("class_name")), str(config.get("module"))
        yield from _objects([value for key, value in config.items() if key != "compile_config"])


def _application_layer(kind: str, module: str) -> type | None:
    if module.startswith(_APPLICATIONS) and kind not in _UNSAFE:
        with suppress(ImportError):
            found = getattr(import_module(module), kind, None)
            if isinstance(found, type) and issubclass(found, keras.Layer) and found.__module__ == module:
                return found
    return None


@dataclass(frozen=True, eq=False)
class PackedModel:
    """A model file in memory, for workers that share no disk with us."""

    content: bytes
    name: str
    own_layers: dict[str, Any]
    own_decodings: tuple[type[Decoding], ...] = ()

    @classmethod
    def read(cls, path: Path) -> PackedModel:
        parts = users_parts(path)
        decodings = {
            name: part for name, part in parts.items() if isinstance(part, type) and issubclass(part, Decoding)
        }
        own_layers = {name: part for name, part in parts.items() if name not in decodings}
        return cls(path.read_bytes(), str(path), own_layers, tuple(decodings.values()))

    @classmethod
    def of(cls, model: Model, name: str) -> PackedModel:
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, Path(folder, "model.keras"))
            packed = cls.read(Path(folder, "model.keras"))
        return replace(packed, name=name)

    def unpack(self) -> Model:
        for decoding in self.own_decodings:
            decoding.register()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.keras").write_bytes(self.content)
            return load_model(Path(folder, "model.keras"), self.own_layers, called=self.name)

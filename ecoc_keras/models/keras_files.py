"""Saving `.keras` files, and opening them without running any code that they contain.

A model file may come from a stranger. Keras's safe mode still lets a file name any function in Keras, including those
that read or download other files. So we read the file's config first, and refuse whatever isn't known to be harmless.
"""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ecoc_keras import backend, files
from ecoc_keras.backend import Model, keras
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.coding.probabilities import DecoderChoice, as_decoder_choice
from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.user_code import is_ours

# These layers hold code, or open other files when they are made.
_UNSAFE_CLASSES = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_UNSAFE_CLASSES |= {"StringLookup", "IntegerLookup", "TextVectorization"}
# A file may name these packages of Keras. The "src" ones are the names that Keras writes for some of its classes.
_SAFE_PACKAGES: tuple[str, ...] = ("layers", "activations", "initializers", "regularizers", "constraints", "ops")
_SAFE_PACKAGES += ("models", "random", "dtype_policies", "quantizers")
_SAFE_PACKAGES += ("src.models", "src.ops", "src.layers", "src.activations")
# The functions of keras.applications download files, but its layers, such as ConvNeXt's, only compute.
_APPLICATIONS = "keras.src.applications."
_HDF5_SIGNATURE = b"\x89HDF"
_PYTORCH = (
    "a PyTorch file, which we never open, since loading one can run code. Export the model to ONNX in PyTorch, and "
    'adopt that: torch.onnx.export(model.eval(), (example_images,), "model.onnx")'
)
_OTHER_FORMATS = dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt"), _PYTORCH) | {
    ".tflite": "a TensorFlow Lite file, which has no gradients to attack. Adopt the .keras file that it was made "
    "from, or convert it to ONNX if it isn't quantised: python -m tf2onnx.convert --tflite IN --output model.onnx",
    ".safetensors": "a file of weights without a network. Load it into its network, and export that to ONNX or Keras.",
    ".onnx": "an ONNX file. Make a run of it first, with `ecoc-keras adopt` or `save_run`, and use that run here.",
}
_REMEDY = "Restore it from a copy, or train again."


def save_model(model: Model, path: Path) -> None:
    """Save a model as a `.keras` file. An interruption leaves any earlier file at that path as it was."""
    backend.prepare_for_model_files()
    with files.replacing(path) as temporary:
        try:
            model.save(temporary)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise EcocError(
                f"The model can't be saved ({first_line(error)}). Give its own layers a get_config method."
            ) from error


def load_model(path: Path, own_layers: dict[str, Any] | None = None, *, called: str | None = None) -> Model:
    """Open a `.keras` file, and refuse one that could run code.

    Args:
        path: The file.
        own_layers: The classes of any user's layers that aren't registered in this process, by their registered names.
        called: What to call the model in messages, if `path` is only a temporary file.
    """
    name = called or path
    if advice := _OTHER_FORMATS.get(path.suffix.lower()):
        raise EcocError(f"{name} is {advice}")
    config = _read_config(path, name)
    if path.suffix != ".keras":
        raise EcocError(f"Keras opens only files whose names end in .keras. Rename {name}.")
    backend.prepare_for_model_files()
    custom_objects = dict(own_layers or {})
    for class_name, module in _named_objects(config):
        if class_name in _UNSAFE_CLASSES:
            raise _could_run_code(name, class_name)
        if layer := _application_layer(class_name, module):
            custom_objects[class_name] = layer
        elif module.startswith("keras.") and not module.removeprefix("keras.").startswith(_SAFE_PACKAGES):
            raise _could_run_code(name, f"{module}.{class_name}")
    try:
        return keras.saving.load_model(path, custom_objects=custom_objects, compile=False, safe_mode=True)
    except (*files.UNREADABLE, TypeError) as error:
        raise EcocError(
            f"{name} can't be opened ({first_line(_root_cause(error))}). If it has layers of your own, register them "
            "with keras.saving.register_keras_serializable and import them, or use --plugin. "
            f"Otherwise it is damaged. {_REMEDY}"
        ) from error


def _read_config(path: Path, name: str | Path) -> Any:
    """Return the config in a model file, after checking that the file is whole and in a safe format."""
    try:
        content = path.read_bytes()
        if content.startswith(_HDF5_SIGNATURE):
            raise EcocError(
                f"{name} is in Keras's old HDF5 format, which can run code on loading. If you trust it, convert it "
                "in Python: keras.saving.load_model('old.h5', compile=False).save('new.keras')"
            )
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            config = json.loads(archive.read("config.json"))
            # Reading the weights checks their CRC, and rules out weights in an .npz file, which may hold pickles.
            archive.read("model.weights.h5")
    except EcocError:
        raise
    except files.UNREADABLE as error:
        raise files.damaged(name, error, _REMEDY) from error
    return config


def _named_objects(config: Any) -> Iterator[tuple[str, str]]:
    """Yield the class name and the module of everything that loading would make. Models are loaded uncompiled."""
    if isinstance(config, list):
        for item in config:
            yield from _named_objects(item)
    elif isinstance(config, dict):
        yield str(config.get("class_name")), str(config.get("module"))
        yield from _named_objects([value for key, value in config.items() if key != "compile_config"])


def _application_layer(class_name: str, module: str) -> type | None:
    """Return the layer class that a model from keras.applications defines under this name, if there is one.

    We look among the classes that Keras has already defined, so that no name from a file is ever imported.
    """
    waiting = [keras.Layer] if module.startswith(_APPLICATIONS) else []
    while waiting:
        cls = waiting.pop()
        if cls.__module__ == module and cls.__name__ == class_name:
            return cls
        waiting += cls.__subclasses__()
    return None


def _could_run_code(name: str | Path, culprit: str) -> EcocError:
    return EcocError(f"{name} contains {culprit}, which could run code on loading. Replace it by a registered layer.")


def _root_cause(error: BaseException) -> BaseException:
    """Return the error that Keras has wrapped in its own: the first one that is ours, or else the earliest."""
    while not isinstance(error, EcocError) and (earlier := error.__cause__ or error.__context__):
        error = earlier
    return error


def stored_calibration(path: Path) -> DecoderChoice:
    """Return the calibration of the `Decoder` that a run's model file ends in, without starting Keras."""
    try:
        with zipfile.ZipFile(path) as archive:
            last_layer = json.loads(archive.read("config.json"))["config"].get("layers", [{}])[-1]
        return as_decoder_choice(last_layer.get("config", {}).get("calibration"))
    except (*files.UNREADABLE, TypeError, AttributeError) as error:
        raise files.damaged(path, error, _REMEDY) from error


def users_parts(path: Path) -> dict[str, Any]:
    """Return the user's own registered layers, functions and decodings that a model file names, by those names."""
    # A user can have registered layers only if Keras is running.
    registered = keras.saving.get_custom_objects() if backend.is_started() else {}
    users_own = {name: each for name, each in registered.items() if not is_ours(each)}
    users_own |= {decoding.name: decoding for decoding in Decoding.users_own()}
    # A damaged file is passed over here, since opening the model will report the damage.
    with suppress(*files.UNREADABLE), zipfile.ZipFile(path) as archive:
        config = archive.read("config.json").decode() if users_own else ""
        return {name: each for name, each in users_own.items() if json.dumps(name) in config}
    return {}


@dataclass(frozen=True, eq=False)
class PackedModel:
    """A model file in memory, with all that it takes to open it in a worker that shares no disk with us.

    Attributes:
        content: The bytes of the `.keras` file.
        name: What to call the model in messages.
        own_layers: The user's own layers and functions that the file names, by their registered names.
        own_decodings: The user's own `Decoding` classes that the file names.
    """

    content: bytes
    name: str
    own_layers: dict[str, Any]
    own_decodings: tuple[type[Decoding], ...] = ()

    @classmethod
    def read(cls, path: Path) -> PackedModel:
        """Read a model file into memory, together with the user's own layers and decodings that it names."""
        own = users_parts(path)
        decodings = {name: each for name, each in own.items() if isinstance(each, type) and issubclass(each, Decoding)}
        own_layers = {name: each for name, each in own.items() if name not in decodings}
        return cls(path.read_bytes(), str(path), own_layers, tuple(decodings.values()))

    @classmethod
    def of(cls, model: Model, name: str) -> PackedModel:
        """Return a model as the bytes of its `.keras` file, with what it takes to open those elsewhere."""
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, Path(folder, "model.keras"))
            packed = cls.read(Path(folder, "model.keras"))
        return replace(packed, name=name)

    def unpack(self) -> Model:
        """Return a new copy of the model."""
        for decoding in self.own_decodings:
            decoding.register()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.keras").write_bytes(self.content)
            return load_model(Path(folder, "model.keras"), self.own_layers, called=self.name)

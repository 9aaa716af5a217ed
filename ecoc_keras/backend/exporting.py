"""Writing a model as a TensorFlow SavedModel, a TFLite file or an ONNX file, and running what was written."""

import contextlib
import io
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras.backend.starting import Arrays, Model, Tensor, keras, tensorflow, without_messages

# A SavedModel keeps the files that it doesn't read itself in this folder.
ASSETS = "assets.extra"
_ONNX_OPSET = 17
# A runner takes float32 images, and returns "probabilities" and any other outputs.
type Runner = Callable[[np.ndarray], Arrays]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide what the converters and runtimes print and warn of within the block."""
    with without_messages(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


@dataclass(frozen=True)
class Program:
    """What is to be exported.

    Attributes:
        model: The Keras model that holds the weights, and says what shape the images have.
        serve: A function of float32 images in [0, 1]. It returns the probabilities, or a dictionary of named outputs.
        class_names: The name of each class.
        texts: Text files to put inside the export, by their names.
    """

    model: Model
    serve: Callable[[Tensor], Tensor | dict[str, Tensor]]
    class_names: Sequence[str]
    texts: dict[str, str]

    def input_spec(self) -> Any:
        return tensorflow().TensorSpec((None, *self.model.input_shape[1:]), name="images")


def _by_name(outputs: Any) -> Arrays:
    """Return an export's outputs as arrays by name. A single output is the probabilities, whatever it is called."""
    named = outputs if isinstance(outputs, dict) else {"": outputs}
    return {name if len(named) > 1 else "probabilities": np.asarray(each) for name, each in named.items()}


def write_saved_model(program: Program, folder: Path) -> None:
    """Write a SavedModel with three endpoints.

    - `serve` takes float32 images of the model's own shape, in [0, 1].
    - `photos` takes RGB bytes of any size, and prepares them itself.
    - `class_names` takes nothing, and returns the names.
    """
    tf = tensorflow()
    height, width, channels = program.model.input_shape[1:]

    def photos(images: Tensor) -> Any:
        # The pixels are rounded after each step, since the training images were bytes after each step too.
        resized = tf.round(tf.image.resize(images, (height, width), antialias=True))
        return program.serve((tf.round(tf.image.rgb_to_grayscale(resized)) if channels == 1 else resized) / 255)

    names = tf.function(lambda: tf.constant(program.class_names), input_signature=[])
    with quietly():
        archive = keras.export.ExportArchive()
        archive.track(program.model)
        archive.add_endpoint("serve", program.serve, [program.input_spec()])
        archive.add_endpoint("photos", photos, [tf.TensorSpec((None, None, None, 3), tf.uint8, "images")])
        archive.add_endpoint("class_names", names, [])
        archive.write_out(str(folder), verbose=False)
    (folder / ASSETS).mkdir()
    for name, text in program.texts.items():
        (folder / ASSETS / name).write_text(text, encoding="utf-8")


def open_saved_model(folder: Path) -> Runner:
    """Return a function that runs a SavedModel's `serve` endpoint."""
    with quietly():
        loaded = tensorflow().saved_model.load(str(folder))
    return lambda images: _by_name(loaded.serve(images))


def write_tflite(program: Program, path: Path) -> None:
    """Write a TFLite file that computes in float32, and uses only operations that every TFLite runtime has."""
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(program, Path(folder))
        with quietly():
            path.write_bytes(tensorflow().lite.TFLiteConverter.from_saved_model(folder, ["serving_default"]).convert())
    attach_texts(path, program.texts)


def attach_texts(path: Path, texts: dict[str, str]) -> None:
    """Put text files into a zip archive at the end of a TFLite file, as TFLite's own tools do with label files."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)


def open_tflite(path: Path) -> Runner:
    """Return a function that runs a TFLite file."""
    with quietly():
        interpreter = tensorflow().lite.Interpreter(model_content=path.read_bytes())
        interpreter.allocate_tensors()  # The first call would do this too, but would print a notice.
        run = interpreter.get_signature_runner()
    return lambda images: _by_name(run(images=images))


def write_onnx(program: Program, path: Path) -> None:
    """Write an ONNX file, whose outputs have their names. The texts go into its metadata."""
    import onnx

    def serve(images: Tensor) -> dict[str, Tensor]:
        outputs = program.serve(images)
        return outputs if isinstance(outputs, dict) else {"probabilities": outputs}

    with quietly():
        from tf2onnx.convert import from_function

        function = tensorflow().function(serve, autograph=False)
        converted, _ = from_function(function, [program.input_spec()], opset=_ONNX_OPSET)
    onnx.helper.set_model_props(converted, program.texts)
    onnx.save(converted, path, format="protobuf")


def open_onnx(path: Path) -> Runner:
    """Return a function that runs an ONNX file with ONNX Runtime."""
    import onnxruntime

    with quietly():
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: _by_name(dict(zip(names, session.run(names, {"images": images}), strict=True)))

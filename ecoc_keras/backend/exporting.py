"""Writing a model as a TensorFlow SavedModel or a TFLite file, and running those to check what was written."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ecoc_keras.backend.starting import Model, Tensor, keras, tensorflow, without_messages


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with without_messages(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


def write_saved_model(model: Model, class_names: Sequence[str], folder: Path) -> None:
    """Write a SavedModel with three endpoints.

    - `serve` takes float32 images of the model's own shape, in [0, 1].
    - `photos` takes RGB bytes of any size, and prepares them itself.
    - `class_names` takes nothing, and returns the names.
    """
    tf = tensorflow()
    height, width, channels = model.input_shape[1:]

    def serve(images: Tensor) -> Tensor:
        return model(images, training=False)

    def photos(images: Tensor) -> Tensor:
        # The pixels are rounded after each step, since the training images were bytes after each step too.
        resized = tf.round(tf.image.resize(images, (height, width), antialias=True))
        return serve((tf.round(tf.image.rgb_to_grayscale(resized)) if channels == 1 else resized) / 255)

    with _quietly():
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", serve, [tf.TensorSpec((None, height, width, channels), name="images")])
        archive.add_endpoint("photos", photos, [tf.TensorSpec((None, None, None, 3), tf.uint8, "images")])
        archive.add_endpoint("class_names", tf.function(lambda: tf.constant(class_names), input_signature=[]), [])
        archive.write_out(str(folder), verbose=False)


def run_saved_model(folder: Path, images: np.ndarray) -> np.ndarray:
    """Return the outputs of a SavedModel's `serve` endpoint for float32 images."""
    with _quietly():
        # The loaded object needs a variable: its weights are freed as soon as nothing refers to it.
        loaded = tensorflow().saved_model.load(str(folder))
        return loaded.serve(images).numpy()


def write_tflite(model: Model, class_names: Sequence[str], path: Path) -> None:
    """Write a TFLite file that computes in float32, and uses only operations that every TFLite runtime has."""
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, class_names, Path(folder))
        with _quietly():
            path.write_bytes(tensorflow().lite.TFLiteConverter.from_saved_model(folder, ["serving_default"]).convert())


def run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    """Return the outputs of a TFLite file for float32 images, which it runs one at a time."""
    with _quietly():
        run = tensorflow().lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return np.concatenate([next(iter(run(images=image[None]).values())) for image in images])

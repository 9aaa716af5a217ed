"""TensorFlow's formats for serving a model. Each writer has a reader, to check what it wrote."""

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
    tf, (height, width, channels) = tensorflow(), model.input_shape[1:]

    def serve(images: Tensor) -> Tensor:
        return model(images, training=False)

    def photos(images: Tensor) -> Tensor:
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
    with _quietly():
        loaded = tensorflow().saved_model.load(str(folder))  # its weights live only as long as it has a name
        return loaded.serve(images).numpy()


def write_tflite(model: Model, class_names: Sequence[str], path: Path) -> None:
    """In float32, and only with the operations that every TFLite runtime has."""
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, class_names, Path(folder))
        with _quietly():
            path.write_bytes(tensorflow().lite.TFLiteConverter.from_saved_model(folder, ["serving_default"]).convert())


def run_tflite(path: Path, images: np.ndarray) -> np.ndarray:
    with _quietly():
        run = tensorflow().lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return np.concatenate([next(iter(run(images=image[None]).values())) for image in images])

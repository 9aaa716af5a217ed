"""Small data, small models and processes, for all tests."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ecoc_keras

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "ecoc_keras"]
# The `reference_run` fixture is trained with these settings, given here for Python and for the command.
REFERENCE = {"recipe": "quick", "epochs": 2, "members": 2, "architecture": "shallow"}
REFERENCE_OPTIONS = ["tanhens16", "--recipe", "quick", "--epochs", "2", "--members", "2", "--architecture", "shallow"]
needs_tensorflow = pytest.mark.skipif(os.environ.get("KERAS_BACKEND") == "jax", reason="needs TensorFlow")


def bar_images(count, seed=0, channels=1):
    """Three classes of 8x8 images: a bright row, column or diagonal on dark noise."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = rng.integers(0, 50, (count, 8, 8, channels)).astype(np.uint8)
    line = np.arange(8)
    for image, label in zip(images, labels, strict=True):
        image[[(3, line), (line, 3), (line, line)][label]] = rng.integers(205, 256, (8, channels))
    return images, labels


def save_bars(path, channels=1, **extra):
    """Save 120 bar images to train on and 30 to test on as an .npz file, with any `extra` arrays."""
    (x_train, y_train), (x_test, y_test) = bar_images(120, 0, channels), bar_images(30, 1, channels)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, **extra)
    return path


def save_folder(root, images, labels, names=("a", "b", "c"), save=None):
    """Write the images into a subfolder for each class, as PNG files or by calling `save(picture, path_stem)`."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = root / names[label]
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
        save(picture, folder / str(index)) if save else picture.save(folder / f"{index}.png")
    return root


def weights_of(run):
    """All of a run's weights, as one flat array."""
    return np.concatenate([weight.ravel() for weight in ecoc_keras.load(run).network.get_weights()])


def linear_classifier(kernel, bias, code, shape=(4, 4, 1)):
    """A classifier that is one dense layer with these weights, so that its robustness can be worked out exactly."""
    import keras

    network = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(kernel.shape[1])])
    network.set_weights([kernel, bias])
    return ecoc_keras.Classifier(network, code)


def config_for(model="tanhens4", recipe="quick", profile="grey", examples=5000, image_shape=(8, 8, 1), **options):
    """The config of a three-class model with one member, as if its data had this many examples of this shape."""
    from ecoc_keras.data.profiles import PROFILES
    from ecoc_keras.models.catalog import find_model
    from ecoc_keras.training.config import resolve_config

    named = find_model(model)
    code = named.code(3)
    return resolve_config(
        {"epochs": 3} | options,
        ecoc_keras.Recipe.of(recipe),
        PROFILES[profile],
        model=named,
        code=code,
        member_bits=[code.bits],
        architecture=ecoc_keras.Architecture.of(options.get("architecture", named.architecture)),
        class_counts=np.array([examples]),
        image_shape=image_shape,
    )


def inputs_for(config):
    """What a worker needs to train this config on 200 bar images."""
    from ecoc_keras.data.dataset import Split
    from ecoc_keras.training.inputs import TrainingInputs

    return TrainingInputs(config, Split(*bar_images(200)))


def after_each_checkpoint(monkeypatch, action):
    """Make training call `action` whenever it has written a checkpoint."""
    from ecoc_keras.training.members import MemberInTraining

    save = MemberInTraining.save

    def save_and_act(member):
        save(member)
        action()

    monkeypatch.setattr(MemberInTraining, "save", save_and_act)


def python(code, *arguments, **environment):
    """Run code in a new Python process, require that it succeeds, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def interrupt():
    raise KeyboardInterrupt


def wait_for(condition, seconds=180):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def noise_images(count, seed=0, classes=3):
    """Images that say nothing about their labels, so that only a leak can give accuracy above chance."""
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8, 1), np.uint8), np.arange(count) % classes


def add_images(root, images, labels, prefix):
    """Add files to a folder that `save_folder` made."""
    return save_folder(root, images, labels, save=lambda picture, stem: picture.save(f"{stem}-{prefix}.png"))


def pixels_of(*splits):
    """The images as a set, to compare splits without the package's own digests."""
    return {image.tobytes() for split in splits if split is not None for image in split.images}

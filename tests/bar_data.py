"""One small data set that the tests of readers save in many forms, and the fingerprint that each must give."""

from pathlib import Path

import numpy as np
from PIL import Image

from ecoc_keras import load_dataset
from support import bar_images

TRAIN, TEST = bar_images(12), bar_images(6, 1)


def reference(test=True):
    """Return the fingerprint that TRAIN, with or without TEST, has when it is read from plain arrays."""
    extra = {"x_test": TEST[0], "y_test": TEST[1]} if test else {}
    np.savez("reference.npz", x_train=TRAIN[0], y_train=TRAIN[1], **extra)
    return load_dataset("reference.npz").fingerprint


def save_loose(folder, images, prefix=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(f"{folder}/{prefix}{index:03}.png")

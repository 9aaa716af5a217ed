"""The accuracy when images suffer everyday damage, such as blur or compression, that no attacker has chosen.

The kinds of damage are common ones, but their strengths are our own, so the figures aren't those of CIFAR-10-C.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from ecoc_keras.data.resizing import as_image
from ecoc_keras.measurement.base import Batch, Measurement, Summary
from ecoc_keras.measurement.statistics import share
from ecoc_keras.store.results import Arrays

type Corruption = Callable[[Image.Image, float, np.random.Generator], Image.Image]


def _noise(image: Image.Image, deviation: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray(np.clip(np.rint(rng.normal(pixels, 255 * deviation)), 0, 255).astype(np.uint8))


def _blur(image: Image.Image, share_of_side: float, _rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share_of_side * min(image.size)))


def _jpeg(image: Image.Image, quality: float, _rng: np.random.Generator) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(quality))
    return Image.open(file)


def _contrast(image: Image.Image, factor: float, _rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(factor)


def _brightness(image: Image.Image, added: float, _rng: np.random.Generator) -> Image.Image:
    return image.point(lambda value: min(255, round(value + 255 * added)))


def _pixelation(image: Image.Image, factor: float, _rng: np.random.Generator) -> Image.Image:
    coarse = image.resize([max(1, round(factor * side)) for side in image.size], Image.Resampling.BOX)
    return coarse.resize(image.size, Image.Resampling.NEAREST)


# Each kind of damage, with its five strengths from the mildest to the worst.
CORRUPTIONS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "noise": (_noise, (0.02, 0.04, 0.08, 0.12, 0.18)),
    "blur": (_blur, (0.01, 0.02, 0.03, 0.04, 0.06)),
    "jpeg": (_jpeg, (80, 50, 30, 15, 7)),
    "contrast": (_contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "brightness": (_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelation": (_pixelation, (0.8, 0.65, 0.5, 0.35, 0.25)),
}


class Corruptions(Measurement):
    """The mean accuracy over six kinds of damage at five strengths each. Its summary also has each of the thirty."""

    name = "corruptions"
    description = "accuracy under noise, blur, JPEG, low contrast, brightness and pixelation, at five strengths"
    default_examples = 1000
    batch_size = 250

    @property
    def passes(self) -> int:
        return 30

    def run(self, batch: Batch) -> Arrays:
        pixels = np.rint(255 * batch.images).astype(np.uint8)
        images = [as_image(each) for each in pixels]

        def correct(corrupt: Corruption, strength: float) -> np.ndarray:
            damaged = np.stack([np.asarray(corrupt(image, strength, batch.rng)) for image in images])
            return batch.classifier.forward(damaged.reshape(pixels.shape)).correct(batch.labels)

        return {
            name: np.stack([correct(corrupt, strength) for strength in strengths], axis=1)
            for name, (corrupt, strengths) in CORRUPTIONS.items()
        }

    def summarise(self, outcomes: Arrays) -> Summary:
        correct = np.hstack([outcomes[name] for name in CORRUPTIONS])
        # The thirty versions of an image are not independent, so the interval counts each image or group once.
        groups = outcomes.get("groups", np.arange(len(correct)))
        overall = share(correct.ravel(), groups.repeat(correct.shape[1]))
        return {
            "accuracy": overall["accuracy"],
            "interval": overall["interval"],
            "examples": len(correct),
            "by_kind": {name: outcomes[name].mean(axis=0).tolist() for name in CORRUPTIONS},
        }

    @classmethod
    def note(cls, record: Summary) -> str:
        kinds = (f"{name} {' '.join(f'{100 * each:.0f}' for each in row)}" for name, row in record["by_kind"].items())
        return f"Accuracy in per cent at five rising strengths of damage: {'; '.join(kinds)}."

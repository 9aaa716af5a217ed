"""From our images, channels last in [0, 1], to whatever a user's model takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

from ecoc_keras.backend import Tensor
from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.errors import EcocError, require_whole
from ecoc_keras.graphs.graph import all_layers, flat_graph
from ecoc_keras.progress import say

Shape = tuple[int | None, ...]
_SCALING = {"Rescaling", "Normalization", "ops.Multiply", "ops.Divide", "ops.TrueDivide", "ops.Subtract", "ops.Add"}
# At inference, the steps whose names start with one of these only move pixels about, or leave them as they are.
_MOVING: tuple[str, ...] = ("Rand", "Resizing", "CenterCrop", "Cropping", "Flatten", "Reshape", "Permute", "Identity")
_MOVING += ("ZeroPadding", "Gaussian", "Dropout", "AugMix", "CutMix", "MixUp", "Solarization")
_MOVING += ("ops.Cast", "ops.Flip", "ops.Reshape", "ops.Transpose", "ops.ExpandDims")
# These are standard deviations of a logit over made-up images. In trials, models that had learnt from bytes gave up to
# 0.02 on [0, 1] and up to 8 on bytes. Those that had learnt well from [0, 1] gave at least 0.25 and 44.
_FAINT_RESPONSE, _WILD_RESPONSE = 0.2, 30


def declared_shape(model: keras.Model) -> Shape | None:
    """Without the batch axis. None for a model that doesn't say."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise EcocError(f"The model has {len(inputs)} inputs. Pass one that takes images alone.")
    return tuple(inputs[0].shape[1:]) if inputs else None


def _channels_first(declared: Shape) -> bool:
    return len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 3)


def implied_shape(declared: Shape | None) -> Shape:
    """The height, width and channels that an input shape stands for, with None for each that it leaves open."""
    if declared is None or declared == (None,):
        return None, None, None
    if len(declared) == 1 and declared[0]:
        sides = {channels: math.isqrt(declared[0] // channels) for channels in (1, 3)}
        squares = ((side, side, each) for each, side in sides.items() if side * side * each == declared[0])
        return next(squares, (None, None, None))
    return (*declared[1:], declared[0]) if _channels_first(declared) else (*declared, 1)[:3]


def fitting_size(declared: Shape | None) -> tuple[int, int] | None:
    """The size to read images at. A flat input says how many pixels there are, but not how they lie."""
    height, width, _ = implied_shape(declared)
    return (height, width) if height and width and declared and len(declared) > 1 else None


@dataclass(frozen=True)
class Inlet:
    image_shape: tuple[int, ...]
    input_shape: tuple[int, ...]
    pixel_scale: float

    @classmethod
    def of(cls, model: keras.Model, image_shape: Sequence[int] | None, pixel_scale: float) -> Inlet:
        declared = declared_shape(model)
        implied = implied_shape(declared)
        if image_shape is None and None in implied:
            raise EcocError(
                f"The model's input shape is {declared or 'unknown'}. Pass image_shape=(height, width, channels)."
            )
        given = implied if image_shape is None else image_shape
        if not isinstance(given, Sequence) or len(given) != 3:
            raise EcocError(f"image_shape is (height, width, channels); got {given!r}.")
        for side in given:
            require_whole("Each part of image_shape", side)
        shape = tuple(int(side or 0) for side in given)
        if declared is None:
            return cls(shape, shape, pixel_scale)
        arranged = {1: (math.prod(shape),), 2: shape[:2] if shape[2] == 1 else shape}.get(len(declared), shape)
        arranged = (shape[2], *shape[:2]) if _channels_first(declared) else arranged
        if len(arranged) != len(declared) or any(d not in (None, a) for d, a in zip(declared, arranged, strict=True)):
            raise EcocError(f"The model takes inputs of shape {declared}, which images of {shape} don't fit.")
        return cls(shape, arranged, pixel_scale)

    @property
    def changes_nothing(self) -> bool:
        return self.pixel_scale == 1 and self.input_shape == self.image_shape

    def __call__(self, images: Tensor) -> Tensor:
        """Of symbolic images, or of real ones."""
        if self.pixel_scale != 1:
            images = layers.Rescaling(self.pixel_scale, dtype="float32")(images)
        if self.input_shape == self.image_shape:
            return images
        if len(self.input_shape) == 3:
            return layers.Permute((3, 1, 2), dtype="float32")(images)
        return layers.Reshape(self.input_shape, dtype="float32")(images)


def divides_bytes(model: keras.Model) -> bool:
    """Whether the model's first steps shrink pixels as only one that expects 0 to 255 would."""
    return 0 < _first_slope(model) < 0.05


def _first_slope(model: keras.Model) -> float:
    """The factor by which the model's first steps multiply a pixel."""
    graph = flat_graph(model)
    if graph is None:
        return _rescaling_inside(model)
    value, slope = graph.input, 1.0
    for step in graph.steps:
        if step.sources != [value]:
            break
        if step.kind in _SCALING or (step.kind == "Lambda" and step.outputs[0].shape == value.shape):
            shape = (1, *(side or 1 for side in value.shape[1:]))
            ends = [step.filled(lambda _, v=v, s=shape: keras.ops.full(s, v, "float32")) for v in (0, 1)]  # type: ignore[misc]
            black, white = (np.asarray(step.operation(*args, **kwargs), np.float32) for args, kwargs in ends)
            slope *= float(np.abs(white - black).max())
        elif step.kind in (None, "Pipeline"):
            slope *= _rescaling_inside(step.layer)
            if getattr(step.layer, "trainable_weights", None):
                break
        elif not (step.kind or "").startswith(_MOVING):
            break
        value = step.outputs[0]
    return slope


def _rescaling_inside(layer: keras.Layer) -> float:
    """The product of the factors of the `Rescaling` layers in a layer whose wiring can't be read."""
    return math.prod(float(np.abs(each.scale).max()) for each in all_layers(layer) if type(each) is layers.Rescaling)


def likely_pixel_scale(logits: Callable[[np.ndarray], np.ndarray], image_shape: tuple[int, ...]) -> float:
    """The value of white, 255 or 1, for a model that divides its pixels by about 255.

    Such a model usually learnt from bytes, and then all images in [0, 1] look black to it. But it may have learnt from
    [0, 1] in spite of its first layer, and then bytes drive its logits far out of their range.
    """
    height, width, channels = image_shape
    rng = np.random.default_rng(0)
    coarse = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in (2, 3, 4, 6, 8, 12, 16, 32))
    images = np.stack(
        [with_channels(prepare_pixels(each, (height, width)), 1 if channels != 3 else 3) for each in coarse]
    )
    images = np.broadcast_to(images, (len(images), *image_shape)).astype(np.float32)
    on_fractions, on_bytes = (logits(images / white).std(axis=0).mean() for white in (255, 1))
    if on_fractions < _FAINT_RESPONSE and on_bytes < _WILD_RESPONSE:
        say("The model scales its input down itself, so it gets pixels from 0 to 255. A pixel scale overrides this.")
        return 255
    if on_fractions >= _FAINT_RESPONSE and on_bytes >= _WILD_RESPONSE:
        say("The model scales its input down, but seems to have learnt from [0, 1]. A pixel scale overrides this.")
        return 1
    raise EcocError(
        "The model divides its pixels by about 255, but its answers don't show which range it learnt from. If that "
        "was 0 to 255, pass pixel_scale=255 to `Classifier` or `load`, or --pixel-scale 255 to `adopt`. If it was 0 "
        "to 1, pass 1."
    )


# The pixel values that a network behind a `PixelRamp` can tell apart.


Ramp = tuple[float, float]
WHOLE_RANGE = (0.0, 1.0)


def pixel_ramps(network: keras.Model) -> list[Ramp]:
    """A path with no `PixelRamp` sees all of [0, 1]."""
    graph = flat_graph(network)
    readers = [step for step in graph.steps if graph.input in step.sources] if graph else []
    ramps = {ramp for step in readers for ramp in (step.layer.ramps if step.kind == "PixelRamp" else [WHOLE_RANGE])}
    return sorted(ramps) or [WHOLE_RANGE]


def live_range(ramps: Sequence[Ramp]) -> Ramp:
    return min(low for low, _ in ramps), max(high for _, high in ramps)

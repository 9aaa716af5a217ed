"""What a model's first layers say about pixel values: which scale it expects, and which values it can tell apart."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np

from ecoc_keras.data.resizing import prepare_pixels, with_channels
from ecoc_keras.errors import EcocError
from ecoc_keras.graphs.graph import GraphStep, all_layers, flat_graph
from ecoc_keras.progress import say

# The lowest and the highest of a range of pixel values.
type PixelRange = tuple[float, float]
_WHOLE_RANGE = (0.0, 1.0)

_SCALING = {"Rescaling", "Normalization", "ops.Multiply", "ops.Divide", "ops.TrueDivide", "ops.Subtract", "ops.Add"}
# At inference, the steps whose names start with one of these only move pixels about, or leave them as they are.
_MOVING: tuple[str, ...] = ("Rand", "Resizing", "CenterCrop", "Cropping", "Flatten", "Reshape", "Permute", "Identity")
_MOVING += ("ZeroPadding", "Gaussian", "Dropout", "AugMix", "CutMix", "MixUp", "Solarization")
_MOVING += ("ops.Cast", "ops.Flip", "ops.Reshape", "ops.Transpose", "ops.ExpandDims")
# First layers that multiply the pixels by less than this were written for pixels from 0 to 255.
_BYTE_SLOPE = 0.05
# These are standard deviations of a logit over made-up images. In trials, models that had learnt from bytes gave up to
# 0.02 on [0, 1] and up to 8 on bytes. Those that had learnt well from [0, 1] gave at least 0.25 and 44.
_FAINT_RESPONSE, _WILD_RESPONSE = 0.2, 30


def divides_bytes(model: keras.Model) -> bool:
    """Return whether the model's first steps shrink pixels as only a model that expects 0 to 255 would."""
    return 0 < _first_slope(model) < _BYTE_SLOPE


def _first_slope(model: keras.Model) -> float:
    """Return the factor by which the model's first steps multiply a pixel."""
    graph = flat_graph(model)
    if graph is None:
        return _rescaling_inside(model)
    value, slope = graph.input, 1.0
    for step in graph.steps:
        if step.sources != [value]:
            break
        if step.kind in _SCALING or (step.kind == "Lambda" and step.outputs[0].shape == value.shape):
            slope *= float(np.abs(_output_for_uniform_image(step, 1) - _output_for_uniform_image(step, 0)).max())
        elif step.kind is None or step.kind == "Pipeline":  # A user's own layer has no kind.
            slope *= _rescaling_inside(step.layer)
            if getattr(step.layer, "trainable_weights", None):
                break
        elif not step.kind.startswith(_MOVING):  # A step that only moves pixels about keeps their scale.
            break
        value = step.outputs[0]
    return slope


def _output_for_uniform_image(step: GraphStep, pixel: float) -> np.ndarray:
    shape = (1, *(length or 1 for length in step.sources[0].shape[1:]))
    args, kwargs = step.filled(lambda _: keras.ops.full(shape, pixel, "float32"))
    return np.asarray(step.operation(*args, **kwargs), np.float32)


def _rescaling_inside(layer: keras.Layer) -> float:
    """Return the product of the factors of the `Rescaling` layers in a layer whose graph can't be read."""
    rescalings = [each for each in all_layers(layer) if type(each) is keras.layers.Rescaling]
    return math.prod(float(np.abs(each.scale).max()) for each in rescalings)


def likely_pixel_scale(logits: Callable[[np.ndarray], np.ndarray], image_shape: tuple[int, ...]) -> float:
    """Return the value of white, 255 or 1, for a model that divides its pixels by about 255.

    Such a model usually learnt from bytes, and then all images in [0, 1] look black to it. But it may have learnt from
    [0, 1] in spite of its first layer, and then bytes drive its logits far out of their range.

    Args:
        logits: A function from a batch of images to the model's logits.
        image_shape: The height, width and channels of an image.
    """
    images = _made_up_images(image_shape)
    on_fractions, on_bytes = (logits(images / white).std(axis=0).mean() for white in (255, 1))
    if on_fractions < _FAINT_RESPONSE and on_bytes < _WILD_RESPONSE:
        say(
            "The model scales its input down itself, so it gets pixels from 0 to 255. "
            "To override this, pass pixel_scale or --pixel-scale."
        )
        return 255
    if on_fractions >= _FAINT_RESPONSE and on_bytes >= _WILD_RESPONSE:
        say(
            "The model scales its input down, but seems to have learnt from [0, 1], so it gets pixels in that range. "
            "To override this, pass pixel_scale or --pixel-scale."
        )
        return 1
    raise EcocError(
        "The model divides its pixels by about 255, but its answers don't show which range it learnt from. If that "
        "was 0 to 255, pass pixel_scale=255 to `Classifier` or `load`, or --pixel-scale 255 to `adopt`. If it was 0 "
        "to 1, pass 1."
    )


def _made_up_images(image_shape: tuple[int, ...]) -> np.ndarray:
    """Return random patterns that range from coarse to fine, with pixels from 0 to 255."""
    height, width, channels = image_shape
    rng = np.random.default_rng(0)
    patterns = [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (2, 3, 4, 6, 8, 12, 16, 32)]
    images = [with_channels(prepare_pixels(each, (height, width)), 3 if channels == 3 else 1) for each in patterns]
    return np.broadcast_to(np.stack(images), (len(images), *image_shape)).astype(np.float32)


def pixel_ramps(network: keras.Model) -> list[PixelRange]:
    """Return the ranges of pixel values within which the network notices a change.

    These are the ramps of the `PixelRamp` layers that read its input. Any other layer that reads it sees all of [0, 1].
    """
    graph = flat_graph(network)
    if graph is None:
        return [_WHOLE_RANGE]
    ramps: set[PixelRange] = set()
    for step in graph.steps:
        if graph.input in step.sources:
            ramps.update(step.layer.ramps if step.kind == "PixelRamp" else [_WHOLE_RANGE])
    return sorted(ramps) or [_WHOLE_RANGE]


def live_range(ramps: Sequence[PixelRange]) -> PixelRange:
    """Return the span of the pixel ranges that a network notices. Moving a pixel beyond it changes nothing."""
    return min(low for low, _ in ramps), max(high for _, high in ramps)

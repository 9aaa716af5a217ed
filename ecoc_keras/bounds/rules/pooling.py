"""Rules for operations that reduce several values of one tensor to their mean, their sum or their largest."""

import math
from typing import ClassVar

import numpy as np

from ecoc_keras.bounds.affine import Affine, matrix_of, size_objection
from ecoc_keras.bounds.curves import ClippedCurve
from ecoc_keras.bounds.interval_arithmetic import Interval
from ecoc_keras.bounds.rules.base import Activate, LayerRule

_WINDOW_ARGUMENTS = "pool_size strides padding data_format"
_GLOBAL_ARGUMENTS = "data_format keepdims"


class AveragingRule(LayerRule):
    """A sum with fixed, positive weights. Both bounds run the operation itself, so it reads its own arguments."""

    arguments: ClassVar[dict[str, str]] = {
        "AveragePooling2D": _WINDOW_ARGUMENTS,
        "GlobalAveragePooling2D": _GLOBAL_ARGUMENTS,
        "ops.Mean": "axis keepdims",
        "ops.Sum": "axis keepdims",
    }

    def interval(self, box: Interval) -> Interval:
        """Bound the operation as a sum with positive weights. Its rounding error grows with the number of terms."""
        summed = self.input_shape
        if self.is_layer:
            summed = summed[1:] if self.layer.data_format == "channels_first" else summed[:-1]
        return self.arithmetic.affine(box, lambda x, _: self.layer(x), 1.0, 0.0, math.prod(summed))

    def linear_objection(self) -> str | None:
        return size_objection(self.input_shape, self.output_shape)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        return inputs.mapped(matrix_of(self.layer, self.input_shape, self.output_shape), self.output_shape)


class MaxPoolingRule(LayerRule):
    """The maximum over each window. Linear bounds build it from ReLUs."""

    arguments: ClassVar[dict[str, str]] = {"MaxPooling2D": _WINDOW_ARGUMENTS, "GlobalMaxPooling2D": _GLOBAL_ARGUMENTS}

    def interval(self, box: Interval) -> list[Interval]:
        return self.at_both_ends(box)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        """Gather the flat indices of each pooling window, and express the maximum over them by ReLUs."""
        places = np.arange(len(inputs)).reshape(inputs.shape)
        if self.layer.data_format == "channels_first":
            windows = np.moveaxis(self._windows(np.moveaxis(places, 0, -1)), -1, 1)
        else:
            windows = self._windows(places)
        return largest(activate, inputs, windows.reshape(-1, *self.output_shape))

    def _windows(self, places: np.ndarray) -> np.ndarray:
        """Gather an array of (height, width, channels) into one of (window size, rows, columns, channels)."""
        if self.kind == "GlobalMaxPooling2D":
            return places.reshape(-1, 1, 1, places.shape[-1])
        layer, indices = self.layer, []
        for length, size, stride in zip(places.shape[:2], layer.pool_size, layer.strides, strict=True):
            count = math.ceil((length if layer.padding == "same" else length - size + 1) / stride)
            padding = max((count - 1) * stride + size - length, 0) // 2
            # Where a window overhangs the image, repeating the value at the edge leaves its maximum as it is.
            indices.append(np.clip(np.arange(size)[:, None] + stride * np.arange(count) - padding, 0, length - 1))
        windows = places[indices[0][:, None, :, None], indices[1][None, :, None, :]]
        return windows.reshape(-1, *windows.shape[2:])


class MaxReductionRule(LayerRule):
    arguments: ClassVar[dict[str, str]] = {"ops.Max": "axis keepdims initial", "ops.Min": "axis keepdims initial"}

    def interval(self, box: Interval) -> list[Interval]:
        return self.at_both_ends(box)

    def linear_objection(self) -> str | None:
        return "only interval bounds have a rule for it"


def largest(activate: Activate, values: Affine, windows: np.ndarray) -> Affine:
    """Express maxima by ReLUs, in rounds of max(a, b) = a + relu(b - a).

    `windows` holds flat indices into `values`. The maximum is taken along the first axis of `windows`.
    """
    shape = windows.shape[1:]
    while len(windows) > 1:
        half = (len(windows) + 1) // 2
        first, second = values.picked(windows[:half]), values.picked(windows[-half:])
        values = first + activate(second + first.scaled(-1), ClippedCurve())
        windows = np.arange(len(values)).reshape(half, *shape)
    return values.picked(windows[0])

"""Rules for the ONNX operators that slide a window over an image: convolution and pooling."""

import math
from dataclasses import dataclass

import numpy as np
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.from_onnx.nodes import CHANNELS_LAST, Features, Node, Unsupported, with_weights

# The padding before and after the rows, and then before and after the columns.
type Padding = list[tuple[int, int]]
_NO_PADDING = [(0, 0), (0, 0)]


@dataclass(frozen=True)
class Window:
    """How a node's window moves over its input. Each field has one entry for the rows and one for the columns."""

    sides: tuple[int, ...]
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @classmethod
    def of(cls, node: Node, size: tuple[int, ...]) -> Window:
        if len(size) != 2:
            raise Unsupported("its window is not two-dimensional")
        strides, dilations = (tuple(node.attributes.get(name, (1, 1))) for name in ("strides", "dilations"))
        return cls(node.features.shape[1:], size, strides, dilations)

    def same_padding(self) -> Padding:
        """Return what Keras adds for `padding="same"`, which puts an odd pixel at the end."""
        padding = []
        for side, size, stride, dilation in zip(self.sides, self.size, self.strides, self.dilations, strict=True):
            total = max(0, (math.ceil(side / stride) - 1) * stride + (size - 1) * dilation + 1 - side)
            padding.append((total // 2, total - total // 2))
        return padding

    def declared_padding(self, node: Node) -> Padding:
        """Return the padding that the node asks for."""
        automatic = node.attributes.get("auto_pad", b"NOTSET")
        if automatic == b"SAME_UPPER":
            return self.same_padding()
        if automatic == b"SAME_LOWER":
            return [(after, before) for before, after in self.same_padding()]
        top, left, bottom, right = node.attributes.get("pads", (0, 0, 0, 0))
        return [(top, bottom), (left, right)]

    def pooling_padding(self, node: Node) -> Padding:
        """Return the declared padding, and with `ceil_mode` also as much as lets a last, partial window fit."""
        if self.dilations != (1, 1):
            raise Unsupported("it pools with a dilated window")
        declared = self.declared_padding(node)
        if not node.attributes.get("ceil_mode"):
            return declared
        padding = []
        for side, size, stride, (before, after) in zip(self.sides, self.size, self.strides, declared, strict=True):
            last_start = math.ceil((before + side + after - size) / stride) * stride
            # ONNX drops a window that would start beyond the image.
            if last_start >= before + side:
                last_start -= stride
            padding.append((before, max(0, last_start + size - before - side)))
        return padding


def _zero_padded(images: Tensor, padding: Padding) -> Tensor:
    return images if padding == _NO_PADDING else layers.ZeroPadding2D(tuple(padding))(images)


def convolution(node: Node) -> Features:
    """ONNX's kernel has the shape (filters, input channels in a group, height, width)."""
    kernel, bias = node.constant(1), node.constant(2)
    window, groups = Window.of(node, kernel.shape[2:]), node.attributes.get("group", 1)
    if window.strides != (1, 1) and window.dilations != (1, 1):
        raise Unsupported("it has both strides and dilations")
    images, padding = node.features.in_order(CHANNELS_LAST), window.declared_padding(node)
    is_same = padding == window.same_padding()
    if not is_same:
        images = _zero_padded(images, padding)
    settings = {
        "kernel_size": window.size,
        "strides": window.strides,
        "dilation_rate": window.dilations,
        "padding": "same" if is_same else "valid",
        "use_bias": bias is not None,
    }
    kernel, channels = kernel.transpose(2, 3, 1, 0), images.shape[-1]
    filters = kernel.shape[-1]
    # TensorFlow's depthwise convolution is far faster than a grouped one, but needs equal strides.
    if 1 < groups == channels and len(set(window.strides)) == 1:
        layer = layers.DepthwiseConv2D(depth_multiplier=filters // channels, depthwise_initializer="zeros", **settings)
        kernel = kernel.reshape(*window.size, channels, -1)
    else:
        layer = layers.Conv2D(filters, groups=groups, kernel_initializer="zeros", **settings)
    return Features(with_weights(layer, images, kernel, bias), CHANNELS_LAST)


def max_pooling(node: Node) -> Features:
    window = Window.of(node, tuple(node.attributes["kernel_shape"]))
    images, padding = node.features.in_order(CHANNELS_LAST), window.pooling_padding(node)
    if padding == window.same_padding():
        return Features(layers.MaxPooling2D(window.size, window.strides, "same")(images), CHANNELS_LAST)
    # Padding with zeros would raise a negative maximum. Repeating the image's edge leaves every maximum as it is.
    (top, bottom), (left, right) = padding
    if top or bottom:
        images = layers.Concatenate(1)([images[:, :1]] * top + [images] + [images[:, -1:]] * bottom)
    if left or right:
        images = layers.Concatenate(2)([images[:, :, :1]] * left + [images] + [images[:, :, -1:]] * right)
    return Features(layers.MaxPooling2D(window.size, window.strides)(images), CHANNELS_LAST)


def average_pooling(node: Node) -> Features:
    """Average over whole windows, and then correct those in which ONNX leaves some of the padding out of the count."""
    window = Window.of(node, tuple(node.attributes["kernel_shape"]))
    padding = window.pooling_padding(node)
    counted_padding = window.declared_padding(node) if node.attributes.get("count_include_pad") else _NO_PADDING
    shares = []
    for axis, ((before, after), counted) in enumerate(zip(padding, counted_padding, strict=True)):
        places = np.arange(-before, window.sides[axis] + after)
        is_counted = (places >= -counted[0]) & (places < window.sides[axis] + counted[1])
        shares.append(sliding_window_view(is_counted, window.size[axis])[:: window.strides[axis]].mean(axis=1))
    correction = 1 / np.outer(*shares).astype(np.float32)[..., None]
    images = _zero_padded(node.features.in_order(CHANNELS_LAST), padding)
    means = layers.AveragePooling2D(window.size, window.strides)(images)
    return Features(means if (correction == 1).all() else means * correction, CHANNELS_LAST)


def global_average_pooling(node: Node) -> Features:
    return Features(layers.GlobalAveragePooling2D(keepdims=True)(node.features.in_order(CHANNELS_LAST)), CHANNELS_LAST)


def global_max_pooling(node: Node) -> Features:
    return Features(layers.GlobalMaxPooling2D(keepdims=True)(node.features.in_order(CHANNELS_LAST)), CHANNELS_LAST)


def zero_padding(node: Node) -> Features:
    """`pads` gives the padding before each axis, and then that after each axis."""
    features, pads = node.features, node.numbers(1, "pads") or []
    if node.attributes.get("mode", b"constant") != b"constant" or np.any(node.constant(2, "value", 0)):
        raise Unsupported("it pads with something other than zeros")
    axes = [axis % features.rank for axis in node.numbers(3, "axes") or range(features.rank)]
    padding = {axis: (pads[index], pads[index + len(axes)]) for index, axis in enumerate(axes)}
    padded_axes = [axis for axis in axes if any(padding[axis])]
    if features.rank != 4 or 0 in padded_axes or len(padded_axes) > 2 or min(pads) < 0:
        raise Unsupported("it crops, or pads more than two axes of a feature map")
    # Keras pads the two middle axes, so those to be padded must be put there.
    order = features.order
    if order[-1] in padded_axes:
        other = next(axis for axis in order[1:] if axis not in padded_axes)
        order = (*(axis for axis in order if axis != other), other)
    return Features(_zero_padded(features.in_order(order), [padding.get(axis, (0, 0)) for axis in order[1:3]]), order)

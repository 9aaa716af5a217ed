"""One rule for each ONNX operator that we can convert. To support another, write its rule and add it to `RULES`.

The rules use the layers and operations that the provers know, wherever there is a choice.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from keras import layers, ops

from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.from_onnx import windows
from ecoc_keras.graphs.from_onnx.nodes import Features, Node, Unsupported, with_weights


def _dense(features: Features, kernel: np.ndarray, bias: np.ndarray | None = None) -> Features:
    if kernel.ndim != 2:
        raise Unsupported("its weights are not one matrix")
    layer = layers.Dense(kernel.shape[1], use_bias=bias is not None, kernel_initializer="zeros")
    return Features.of(with_weights(layer, features.in_order(), kernel, bias))


def _gemm(node: Node) -> Features:
    """Compute alpha * inputs @ kernel + beta * bias."""
    if node.attributes.get("transA"):
        raise Unsupported("it works across the images of a batch")
    kernel, bias = node.constant(1), node.constant(2)
    if node.attributes.get("transB"):
        kernel = kernel.T
    if bias is not None:
        bias = node.attributes.get("beta", 1) * np.broadcast_to(bias, (1, kernel.shape[1]))[0]
    return _dense(node.features, node.attributes.get("alpha", 1) * kernel, bias)


def _batch_normalization(node: Node) -> Features:
    if node.attributes.get("training_mode"):
        raise Unsupported("it was exported in training mode. In PyTorch, call model.eval() before the export")
    layer = layers.BatchNormalization(axis=node.features.keras_axis(1), epsilon=node.attributes.get("epsilon", 1e-5))
    return node.features.map(lambda inputs: with_weights(layer, inputs, *map(node.constant, (1, 2, 3, 4))))


def _layer_normalization(node: Node) -> Features:
    if node.attributes.get("axis", -1) not in (-1, node.features.rank - 1):
        raise Unsupported("it normalises over more than the last axis")
    scale, offset = node.constant(1), node.constant(2)
    layer = layers.LayerNormalization(epsilon=node.attributes.get("epsilon", 1e-5), center=offset is not None)
    return Features.of(with_weights(layer, node.features.in_order(), scale, offset))


def _arithmetic(operation: Callable[[Any, Any], Tensor], node: Node) -> Features:
    """Combine tensors and constants value by value, with broadcasting, in the axis order of the largest tensor."""
    tensors = [each for each in node.inputs if isinstance(each, Features)]
    order = max(tensors, key=lambda each: math.prod(each.shape)).order

    def operand(value: Features | np.ndarray) -> Any:
        if isinstance(value, Features):
            return value.in_order(order)
        if value.ndim > len(order) or (value.ndim == len(order) and len(value) > 1):
            raise Unsupported("its constant has more axes than the tensor, or differs from image to image")
        if value.size == 1:
            return float(value.item())
        return value.reshape((1,) * (len(order) - value.ndim) + value.shape).transpose(order)[0].astype(np.float32)

    return Features(reduce(operation, map(operand, node.inputs)), order)


def _activation(name: str, node: Node) -> Features:
    return node.features.map(layers.Activation(name))


def _softmax(name: str, node: Node) -> Features:
    # For any other shape, the versions of ONNX disagree about the axes that this operator covers.
    if node.features.rank != 2 or node.attributes.get("axis", -1) not in (1, -1):
        raise Unsupported("its input is not one row of scores for each image")
    return _activation(name, node)


def _clip(node: Node) -> Features:
    largest = float(np.finfo(np.float32).max)
    low, high = (
        np.asarray(end).item() for end in (node.constant(1, "min", -largest), node.constant(2, "max", largest))
    )
    if low == 0 and high >= 0:
        return node.features.map(layers.ReLU(max_value=high if high < largest else None))
    return node.features.map(lambda inputs: ops.clip(inputs, low, high))


def _hard_sigmoid(node: Node) -> Features:
    line = layers.Rescaling(node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5))
    return node.features.map(line).map(layers.ReLU(max_value=1.0))


def _hard_swish(node: Node) -> Features:
    return node.features.map(lambda x: x * layers.ReLU(max_value=1.0)(layers.Rescaling(1 / 6, 0.5)(x)))


def _swish(node: Node) -> Features:
    return node.features.map(lambda x: x * ops.sigmoid(node.attributes.get("alpha", 1.0) * x))


def _parametric_relu(inputs: Tensor, slopes: Any) -> Tensor:
    return ops.relu(inputs) - ops.relu(-inputs) * slopes


def _reduction(operation: Callable[..., Tensor], node: Node) -> Features:
    features, axes = node.features, node.numbers(1, "axes")
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return features
    keras_axes = [features.keras_axis(axis) for axis in axes or range(features.rank)]
    if node.attributes.get("keepdims", 1):
        return features.map(lambda inputs: operation(inputs, keras_axes, keepdims=True))
    kept = [axis for place, axis in enumerate(features.order) if place not in keras_axes]
    return Features(operation(features.tensor, keras_axes), tuple(sorted(kept).index(axis) for axis in kept))


def _reshaped(node: Node, reshape: Callable[[np.ndarray], np.ndarray]) -> Features:
    """Find the new shape by letting NumPy reshape an array that has the tensor's shape."""
    features = node.features
    shape = reshape(np.empty((node.batch_size, *features.shape), bool)).shape
    if len(shape) < 2 or shape[0] != node.batch_size:
        raise Unsupported("it moves or removes the batch axis")
    if shape[1:] == features.shape:
        return features
    # Axes of length one hold no values, so their places don't matter. This saves a transpose after global pooling.
    long_axes = [axis for axis in features.order[1:] if features.shape[axis - 1] > 1]
    inputs = features.tensor if long_axes == sorted(long_axes) else features.in_order()
    return Features.of(layers.Reshape(shape[1:])(inputs))


def _reshape(node: Node) -> Features:
    """In the shape that ONNX gives, a zero stands for the length that the axis has already."""
    wanted = node.numbers(1, "shape") or []
    return _reshaped(node, lambda x: x.reshape([length or x.shape[axis] for axis, length in enumerate(wanted)]))


def _flatten(node: Node) -> Features:
    return _reshaped(node, lambda x: x.reshape(math.prod(x.shape[: node.attributes.get("axis", 1)]), -1))


def _squeeze(node: Node) -> Features:
    # Without axes, ONNX would also drop a batch axis of length one, which the model's author can't have meant.
    axes = node.numbers(1, "axes") or [axis for axis, length in enumerate(node.features.shape, 1) if length == 1]
    return _reshaped(node, lambda x: x.squeeze(tuple(axes)))


def _unsqueeze(node: Node) -> Features:
    axes: Any = node.numbers(1, "axes")
    return _reshaped(node, lambda x: np.expand_dims(x, axes))


def _transpose(node: Node) -> Features:
    features = node.features
    permutation = list(node.attributes.get("perm", reversed(range(features.rank))))
    if permutation[0] != 0:
        raise Unsupported("it moves the batch axis")
    return Features(features.tensor, tuple(permutation.index(axis) for axis in features.order))


def _concatenate(node: Node) -> Features:
    if not all(isinstance(each, Features) for each in node.inputs):
        raise Unsupported("it joins a constant to the batch")
    first = node.features
    tensors = [each.in_order(first.order) for each in node.inputs]
    return Features(ops.concatenate(tensors, first.keras_axis(node.attributes["axis"])), first.order)


def _sliced(features: Features, slices: dict[int, slice]) -> Features:
    """Return the part of a tensor that these slices, by ONNX axis, pick out."""
    index = [slice(None)] * features.rank
    for axis, part in slices.items():
        place = features.keras_axis(axis)
        # ONNX marks an open end by a huge number, which would overflow in TensorFlow.
        start, stop, step = part.indices(features.tensor.shape[place])
        index[place] = slice(start, stop if stop >= 0 else None, step)
    return features.map(lambda inputs: inputs[tuple(index)])


def _slice(node: Node) -> Features:
    starts, ends = node.numbers(1, "starts") or [], node.numbers(2, "ends") or []
    axes, steps = node.numbers(3, "axes") or range(len(starts)), node.numbers(4, "steps") or [1] * len(starts)
    slices = dict(zip(axes, map(slice, starts, ends, steps, strict=True), strict=True))
    # Exporters often name the batch axis too, and take all of it.
    if 0 in slices and slices[0].indices(node.batch_size) == (0, node.batch_size, 1):
        del slices[0]
    return _sliced(node.features, slices)


def _split(node: Node) -> list[Features]:
    features, axis = node.features, node.attributes.get("axis", 0)
    even_length = math.ceil(features.tensor.shape[features.keras_axis(axis)] / node.output_count)
    lengths = node.numbers(1, "split") or [even_length] * node.output_count
    ends = np.cumsum(lengths).tolist()
    return [_sliced(features, {axis: slice(end - length, end)}) for end, length in zip(ends, lengths, strict=True)]


def _cast(node: Node) -> Features:
    if node.attributes["to"] != onnx.TensorProto.FLOAT:
        raise Unsupported("it converts values to a type other than float32")
    return node.features


def _dropout(node: Node) -> Features:
    if node.constant(2, default=False):
        raise Unsupported("it was exported in training mode. In PyTorch, call model.eval() before the export")
    return node.features


def _shape(node: Node) -> np.ndarray:
    """Return the shape as a constant, so that any arithmetic on it is done during the conversion."""
    shape = np.array([node.batch_size, *node.features.shape], np.int64)
    return shape[node.attributes.get("start") : node.attributes.get("end")]


RULES: dict[str, Callable[[Node], Features | list[Features] | np.ndarray]] = {
    "Conv": windows.convolution,
    "MaxPool": windows.max_pooling,
    "AveragePool": windows.average_pooling,
    "GlobalAveragePool": windows.global_average_pooling,
    "GlobalMaxPool": windows.global_max_pooling,
    "Pad": windows.zero_padding,
    "Gemm": _gemm,
    "MatMul": lambda node: _dense(node.features, node.constant(1)),
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "Add": partial(_arithmetic, ops.add),
    "Sum": partial(_arithmetic, ops.add),
    "Sub": partial(_arithmetic, ops.subtract),
    "Mul": partial(_arithmetic, ops.multiply),
    "Div": partial(_arithmetic, ops.divide),
    "Pow": partial(_arithmetic, ops.power),
    "Max": partial(_arithmetic, ops.maximum),
    "Min": partial(_arithmetic, ops.minimum),
    "PRelu": partial(_arithmetic, _parametric_relu),
    "Neg": lambda node: node.features.map(ops.negative),
    "Sqrt": lambda node: node.features.map(ops.sqrt),
    "Reciprocal": lambda node: node.features.map(ops.reciprocal),
    "Erf": lambda node: node.features.map(ops.erf),
    "Relu": partial(_activation, "relu"),
    "Sigmoid": partial(_activation, "sigmoid"),
    "Tanh": partial(_activation, "tanh"),
    "Softplus": partial(_activation, "softplus"),
    "LeakyRelu": lambda node: node.features.map(layers.LeakyReLU(node.attributes.get("alpha", 0.01))),
    "Elu": lambda node: node.features.map(layers.ELU(node.attributes.get("alpha", 1.0))),
    "Gelu": lambda node: node.features.map(lambda x: ops.gelu(x, node.attributes.get("approximate") == b"tanh")),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "Swish": _swish,
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "ReduceMean": partial(_reduction, ops.mean),
    "ReduceSum": partial(_reduction, ops.sum),
    "ReduceMax": partial(_reduction, ops.max),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Concat": _concatenate,
    "Slice": _slice,
    "Split": _split,
    "Shape": _shape,
    "Cast": _cast,
    "Dropout": _dropout,
    "Identity": lambda node: node.features,
}

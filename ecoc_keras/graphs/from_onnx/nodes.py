"""What the rule for an ONNX operator works with: the node to convert, and the tensors that flow into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import layers

from ecoc_keras.backend import Tensor

# ONNX's convolutions take (batch, channels, height, width), and Keras's take those axes in this order.
CHANNELS_LAST = (0, 2, 3, 1)


class Unsupported(Exception):
    """A node does something that its rule can't express. The message says what, and completes "because ..."."""


@dataclass(frozen=True)
class Features:
    """A Keras tensor that stands for an ONNX tensor, but may hold its axes in another order.

    Keeping track of the order lets a whole network run with its channels last, and makes ONNX's transposes free.

    Attributes:
        tensor: The Keras tensor. Its first axis is always the batch.
        order: For each of the Keras tensor's axes, the number that this axis has in the ONNX tensor.
    """

    tensor: Tensor
    order: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> Features:
        """Wrap a tensor whose axes are in ONNX's order."""
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        """The ONNX tensor's shape, without the batch axis."""
        return tuple(self.tensor.shape[self.order.index(axis)] for axis in range(1, self.rank))

    def keras_axis(self, onnx_axis: int) -> int:
        """Return the Keras tensor's axis that stands for an axis of the ONNX tensor, which must not be the batch."""
        if onnx_axis % self.rank == 0:
            raise Unsupported("it works across the images of a batch")
        return self.order.index(onnx_axis % self.rank)

    def in_order(self, order: Sequence[int] | None = None) -> Tensor:
        """Return a Keras tensor with the axes in this order, which by default is ONNX's own."""
        order = tuple(order or range(self.rank))
        if len(order) != self.rank:
            raise Unsupported(f"it gets a tensor with {self.rank} axes, where its rule needs {len(order)}")
        if order == self.order:
            return self.tensor
        return layers.Permute([self.order.index(axis) for axis in order[1:]])(self.tensor)

    def map(self, function: Callable[[Tensor], Tensor]) -> Features:
        """Apply a function that leaves every axis in its place."""
        return Features(function(self.tensor), self.order)


@dataclass(frozen=True)
class Node:
    """One operation of an ONNX graph.

    Attributes:
        inputs: `Features` for each input that depends on the image, an array for a constant, and None for one left out.
        attributes: The node's attributes by name.
        output_count: How many outputs the node has.
        batch_size: The batch size that the graph's shape arithmetic is worked out for.
    """

    inputs: Sequence[Any]
    attributes: dict[str, Any]
    output_count: int
    batch_size: int

    @property
    def features(self) -> Features:
        """The first input, which most operators transform."""
        if not isinstance(self.inputs[0], Features):
            raise Unsupported("its first input is a constant, and a later one depends on the image")
        return self.inputs[0]

    def constant(self, position: int, attribute: str | None = None, default: Any = None) -> Any:
        """Return a constant input, or the attribute that earlier versions of ONNX use in its place."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Features):
            raise Unsupported(f"its input number {position + 1} depends on the image, and must be a constant")
        return self.attributes.get(attribute or "", default) if value is None else value

    def numbers(self, position: int, attribute: str) -> list[int] | None:
        """Return a list of whole numbers, such as axes, that is given as a constant input or as an attribute."""
        values = self.constant(position, attribute)
        return None if values is None else np.ravel(values).tolist()


def with_weights(layer: layers.Layer, inputs: Tensor, *weights: np.ndarray | None) -> Tensor:
    """Call a new layer on its inputs and give it these weights, in Keras's order. Any that are None are left out."""
    outputs = layer(inputs)
    layer.set_weights([weight for weight in weights if weight is not None])
    return outputs

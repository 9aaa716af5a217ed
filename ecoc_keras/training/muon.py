"""Muon (Jordan et al., 2024) for hidden convolutions. Keras's own leaves every convolution to Adam."""

import math
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.graph import Graph, Step, flat_graph

# The quintic that its authors fitted to push every singular value towards one in few steps.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
_IMAGE_CHANNELS = 4


def orthogonalised(kernel: Tensor) -> Tensor:
    """Roughly the nearest kernel whose filters are orthogonal and of length one."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    wide = matrix.shape[0] < matrix.shape[1]
    x = ops.transpose(matrix) if wide else matrix
    x = x * ops.rsqrt(ops.sum(x * x) + 1e-30)
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(x), x)
        x = _A * x + ops.matmul(x, _B * gram + _C * ops.matmul(gram, gram))
    return ops.reshape(ops.transpose(x) if wide else x, kernel.shape)


def _only_direction_matters(graph: Graph, step: Step) -> bool:
    """Whether a batch normalisation undoes any change to the length of this layer's kernel."""
    readers = [each for each in graph.steps if step.outputs[0] in each.sources]
    if step.activation != "linear" or len(readers) != 1:
        return False
    if readers[0].kind in ("MaxPooling2D", "AveragePooling2D"):
        return _only_direction_matters(graph, readers[0])
    return readers[0].kind == "BatchNormalization" and readers[0].layer.trainable


class Muon(keras.optimizers.Adam):
    """Adam, except on hidden convolutions. Those before a batch normalisation keep their length, and move faster."""

    def __init__(
        self, member: keras.Model, ratio: float, normalised_ratio: float, momentum: float, **adam: Any
    ) -> None:
        super().__init__(**adam)
        graph = flat_graph(member)
        convolutions = [step for step in graph.steps if step.kind == "Conv2D"] if graph else []
        self.normalised = {
            id(step.layer.kernel): _only_direction_matters(graph, step)
            for step in convolutions
            if graph and step.layer.kernel.shape[2] > _IMAGE_CHANNELS
        }
        self.ratios, self.momentum = (ratio, normalised_ratio), momentum

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        hidden = [variable for variable in variables if id(variable) in self.normalised]
        self.places = {self._get_variable_index(v): (place, self.normalised[id(v)]) for place, v in enumerate(hidden)}
        self.running = [self.add_variable_from_reference(variable, "running") for variable in hidden]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        if (found := self.places.get(self._get_variable_index(variable))) is None:
            return super().update_step(gradient, variable, learning_rate)
        (place, normalised), kernel = found, ops.convert_to_tensor(variable)
        running = self.momentum * self.running[place] + gradient
        self.assign(self.running[place], running)
        if normalised:
            kernel = kernel * (math.sqrt(kernel.shape[-1]) * ops.rsqrt(ops.sum(kernel * kernel) + 1e-30))
        step = learning_rate * self.ratios[normalised] * orthogonalised(gradient + self.momentum * running)
        return self.assign(variable, kernel - step)

"""Muon (Jordan et al., 2024) for hidden convolutions. The Muon that comes with Keras leaves all convolutions to Adam.

This is a file of its own because importing it starts Keras.
"""

import math
from typing import Any

import keras
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.graphs.graph import Graph, GraphStep, flat_graph

# Muon's authors fitted the polynomial a s + b s^3 + c s^5 to push every singular value s towards one in few iterations.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
# A convolution with at most this many input channels is taken to read the image, and so isn't a hidden one.
_IMAGE_CHANNELS = 4


class ConvolutionMuon(keras.optimizers.Adam):
    """A Keras optimiser that moves hidden convolutions by Muon, and all other weights by Adam.

    A kernel that is followed by batch normalisation is scaled back to a fixed length at each step.

    Args:
        network: The network whose convolutions are to be found.
        ratio: Muon's learning rate, as a multiple of Adam's.
        normalised_ratio: The same, for the kernels that are followed by batch normalisation.
        momentum: Muon's Nesterov momentum.
        **adam: The arguments of `keras.optimizers.Adam`.
    """

    def __init__(
        self, network: keras.Model, ratio: float, normalised_ratio: float, momentum: float, **adam: Any
    ) -> None:
        super().__init__(**adam)
        self.ratio, self.normalised_ratio, self.momentum = ratio, normalised_ratio, momentum
        self.is_normalised = _hidden_kernels(network)

    def build(self, variables: list[keras.Variable]) -> None:
        """Create Adam's variables, and a velocity for each hidden convolution's kernel, which Muon updates."""
        if self.built:
            return
        super().build(variables)
        # `is_normalised` has an entry for every hidden kernel, which says whether batch normalisation follows it.
        kernels = [variable for variable in variables if id(variable) in self.is_normalised]
        self.velocities = [self.add_variable_from_reference(kernel, "running") for kernel in kernels]
        # On JAX, `update_step` is given the Keras variable. On TensorFlow it is given the backend's variable inside.
        # So the position of a kernel's velocity is stored under the `id` of each.
        self.slots = {
            id(handle): (place, self.is_normalised[id(kernel)])
            for place, kernel in enumerate(kernels)
            for handle in (kernel, kernel.value)
        }

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        """Move a hidden convolution's kernel along its orthogonalised momentum (Muon), and other weights by Adam."""
        if id(variable) not in self.slots:
            super().update_step(gradient, variable, learning_rate)
            return
        place, is_normalised = self.slots[id(variable)]
        kernel = ops.convert_to_tensor(variable)
        velocity = self.momentum * self.velocities[place] + gradient
        self.assign(self.velocities[place], velocity)
        if is_normalised:  # Batch normalisation follows and undoes any scale, so the kernel is kept at a fixed length.
            kernel = kernel * (math.sqrt(kernel.shape[-1]) * ops.rsqrt(ops.sum(kernel * kernel) + 1e-30))
        rate = learning_rate * (self.normalised_ratio if is_normalised else self.ratio)
        self.assign(variable, kernel - rate * orthogonalised(gradient + self.momentum * velocity))


def orthogonalised(kernel: Tensor) -> Tensor:
    """Return roughly the nearest kernel whose filters are orthogonal and of length one, by Newton-Schulz iteration."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    x = ops.transpose(matrix) if is_wide else matrix
    x = x * ops.rsqrt(ops.sum(x * x) + 1e-30)
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(x), x)
        x = _A * x + ops.matmul(x, _B * gram + _C * ops.matmul(gram, gram))
    return ops.reshape(ops.transpose(x) if is_wide else x, kernel.shape)


def _hidden_kernels(network: keras.Model) -> dict[int, bool]:
    """Return, by the `id` of each hidden convolution's kernel, whether it is followed by batch normalisation."""
    graph = flat_graph(network)
    if graph is None:
        return {}
    return {
        id(step.layer.kernel): _is_normalised(graph, step)
        for step in graph.steps
        if step.kind == "Conv2D" and step.layer.kernel.shape[2] > _IMAGE_CHANNELS
    }


def _is_normalised(graph: Graph, step: GraphStep) -> bool:
    """Return whether a batch normalisation undoes any scaling of this layer's output, with at most pooling between."""
    readers = [each for each in graph.steps if step.outputs[0] in each.sources]
    if step.activation != "linear" or len(readers) != 1:
        return False
    if readers[0].kind in ("MaxPooling2D", "AveragePooling2D"):
        return _is_normalised(graph, readers[0])
    return readers[0].kind == "BatchNormalization" and readers[0].layer.trainable

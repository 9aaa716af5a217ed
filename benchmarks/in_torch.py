"""A classifier as native PyTorch operations, so that AutoAttack runs it at full speed. It covers only our layers."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ecoc_keras
from ecoc_keras.graphs.graph import GraphStep, flat_graph

_ACTIVATIONS: dict[str, Any] = {"linear": lambda x: x, "relu": torch.relu, "elu": functional.elu}
_DECODERS: dict[str, Any] = {"tanh": torch.tanh, "sigmoid": lambda x: x, "softmax": lambda x: x}


def _tensor(values: Any) -> torch.Tensor:
    return torch.tensor(np.array(values, np.float32))


def _convolution(layer: Any, shape: tuple[Any, ...]) -> Callable[[Any], Any]:
    kernel, bias = (
        _tensor(layer.kernel).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last),
        _tensor(layer.bias) if layer.use_bias else None,
    )
    sides = zip(shape[1:3], layer.kernel_size, layer.strides, strict=True)
    down, across = (max((math.ceil(n / s) - 1) * s + k - n, 0) * (layer.padding == "same") for n, k, s in sides)

    def convolve(x: Any) -> Any:
        x = x.permute(0, 3, 1, 2)
        x = functional.pad(x, (0, across % 2, 0, down % 2)) if down % 2 or across % 2 else x
        return functional.conv2d(x, kernel, bias, layer.strides, (down // 2, across // 2)).permute(0, 2, 3, 1)

    return convolve


def _operation(step: GraphStep) -> Callable[[Any], Any]:
    layer, kind = step.layer, step.kind
    if kind == "Conv2D":
        return _convolution(layer, step.sources[0].shape)
    if kind in ("Dense", "EinsumDense"):
        kernel, bias = _tensor(layer.kernel), _tensor(layer.bias)
        return lambda x: (x @ kernel if kind == "Dense" else torch.einsum(layer.equation, x, kernel)) + bias
    if kind == "BatchNormalization":
        scale = (_tensor(layer.gamma) if layer.scale else 1) * torch.rsqrt(
            _tensor(layer.moving_variance) + layer.epsilon
        )
        shift = _tensor(layer.beta) - _tensor(layer.moving_mean) * scale
        return lambda x: x * scale + shift
    if kind == "PixelRamp":

        def ramp(x: Any) -> Any:
            lines = torch.cat([(x - low) / (high - low) for low, high in layer.ramps], -1)
            return lines + (lines.clamp(0, 1) - lines).detach()

        return ramp
    simple: dict[str | None, Callable[[Any], Any]] = {
        "Rescaling": lambda x: x * layer.scale + layer.offset,
        "MaxPooling2D": lambda x: functional.max_pool2d(
            x.permute(0, 3, 1, 2), 2, ceil_mode=layer.padding == "same"
        ).permute(0, 2, 3, 1),
        "GlobalMaxPooling2D": lambda x: x.amax((1, 2)),
        "ZeroPadding2D": lambda x: functional.pad(x, (0, 0, *layer.padding[1], *layer.padding[0])),
        "Concatenate": lambda parts: torch.cat(parts, -1),
        "Activation": lambda x: x,
        "ReLU": torch.relu,
        "Permute": lambda x: x.permute(0, *layer.dims),
    }
    return simple[kind] if kind not in ("Flatten", "Reshape") else lambda x: x.reshape(-1, *step.outputs[0].shape[1:])


class Scores(torch.nn.Module):
    """Maps channels-first images to a score for each class. The scores rank classes as the real decoder does.

    `passes` counts the images that have gone forward and backward through it.
    """

    def __init__(self, classifier: ecoc_keras.Classifier) -> None:
        super().__init__()
        graph = flat_graph(classifier.network)
        assert graph is not None
        self.graph, self.matrix = graph, _tensor(classifier.code.matrix.T)
        self.steps = [(step, _operation(step), _ACTIVATIONS[step.activation or ""]) for step in graph.steps]
        self.passes: Counter[str] = Counter()
        self.decode = _DECODERS[classifier.code.activation]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = {self.graph.input.number: images.permute(0, 2, 3, 1)}
        for step, operation, activation in self.steps:
            first = step.args[0]
            inputs = [values[each.number] for each in first] if isinstance(first, list) else values[first.number]
            values[step.outputs[0].number] = activation(operation(inputs))
        scores = self.decode(values[self.graph.output.number]) @ self.matrix
        self.passes.update(forward=len(images))
        if scores.requires_grad:
            scores.register_hook(lambda gradient: self.passes.update(backward=len(gradient)))
        return scores

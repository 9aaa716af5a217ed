"""Rules for layers that multiply by weights and add a bias: dense layers, convolutions and normalisations."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from ecoc_keras.backend import Tensor
from ecoc_keras.bounds.affine import Affine, matrix_of, size_objection
from ecoc_keras.bounds.interval_arithmetic import Interval, sum_error
from ecoc_keras.bounds.rules.activations import NamedActivationRule
from ecoc_keras.bounds.rules.base import MIXES_EXAMPLES, Activate, LayerRule


def _training_arguments(*weights: str) -> str:
    """Name the arguments that only say how these weights start and are trained."""
    return " ".join(f"{weight}_{role}" for weight in weights for role in ("initializer", "regularizer", "constraint"))


# A layer's `kernel` already includes its LoRA update, and a layer that has been quantised is refused.
_KERNEL_ARGUMENTS = f"activation lora_rank lora_alpha quantization_config {_training_arguments('kernel', 'bias')}"
_WINDOW_ARGUMENTS = "kernel_size strides padding data_format dilation_rate use_bias"


class _KernelRule(NamedActivationRule):
    """A layer that computes activation(apply(inputs, kernel) + bias)."""

    def apply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def terms(self) -> int:
        """The largest number of products that one output sums."""
        return math.prod(self.layer.kernel.shape[:-1])

    @property
    def bias(self) -> Tensor:
        """The bias, in a shape that can be added to the output."""
        return ops.convert_to_tensor(0.0 if self.layer.bias is None else self.layer.bias)

    def interval(self, box: Interval) -> Interval:
        return super().interval(self.arithmetic.affine(box, self.apply, self.layer.kernel, self.bias, self.terms))

    def linear_objection(self) -> str | None:
        return size_objection(self.input_shape, self.output_shape)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        kernel = ops.convert_to_tensor(self.layer.kernel)
        matrix = matrix_of(lambda x: self.apply(x, kernel), self.input_shape, self.output_shape)
        return super().linear(activate, inputs.mapped(matrix, self.output_shape).shifted(np.asarray(self.bias)))


class DenseRule(_KernelRule):
    arguments: ClassVar[dict[str, str]] = {"Dense": f"units use_bias training {_KERNEL_ARGUMENTS}"}

    def apply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return ops.matmul(inputs, kernel)


class EinsumDenseRule(_KernelRule):
    """A dense layer that is given by an equation, which must keep the batch as its first axis."""

    arguments: ClassVar[dict[str, str]] = {
        "EinsumDense": f"equation output_shape bias_axes training {_KERNEL_ARGUMENTS}"
    }

    def objection(self) -> str | None:
        """Object unless the equation keeps the batch as its first axis, and never sums over it."""
        # Keras reports the batch axis as the first whatever the equation does, so the shapes can't be relied on.
        inputs, kernel, outputs = self.layer.equation.replace("->", ",").split(",")
        if inputs.startswith("..."):
            keeps_batch = outputs.startswith("...") and len(inputs.strip(".")) <= len(self.input_shape)
        else:
            keeps_batch = inputs[0] == outputs[0] and inputs[0] not in kernel + inputs[1:]
        return super().objection() if keeps_batch else MIXES_EXAMPLES

    def apply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return ops.einsum(self.layer.equation, inputs, kernel)

    @property
    def terms(self) -> int:
        return math.prod(self.input_shape)


class ConvolutionRule(_KernelRule):
    """Like the layers, this rule lets Keras infer the groups and the depth multiplier from the kernel's shape."""

    arguments: ClassVar[dict[str, str]] = {
        "Conv2D": f"filters groups {_WINDOW_ARGUMENTS} {_KERNEL_ARGUMENTS}",
        "DepthwiseConv2D": (
            f"depth_multiplier activation {_WINDOW_ARGUMENTS} {_training_arguments('depthwise', 'bias')}"
        ),
    }

    def apply(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        layer, convolve = self.layer, ops.conv if self.kind == "Conv2D" else ops.depthwise_conv
        return convolve(inputs, kernel, layer.strides, layer.padding, layer.data_format, layer.dilation_rate)

    @property
    def bias(self) -> Tensor:
        bias = ops.convert_to_tensor(self.layer.bias if self.layer.use_bias else 0.0)
        return ops.reshape(bias, (-1, 1, 1)) if self.layer.data_format == "channels_first" else bias


def _broadcast_objection(shape: tuple[int, ...], *constants: Any) -> str | None:
    """Object to constants that would enlarge an example of this shape, or that differ along the batch."""
    fits = np.broadcast_shapes((1, *shape), *map(np.shape, constants)) == (1, *shape)
    return None if fits else "its constants have a larger shape than one example"


class RescalingRule(LayerRule):
    arguments: ClassVar[dict[str, str]] = {"Rescaling": "scale offset"}

    def objection(self) -> str | None:
        if keras.config.image_data_format() == "channels_first":
            return "Keras is set to channels_first, which changes the axis that it scales"
        return _broadcast_objection(self.input_shape, self.layer.scale, self.layer.offset)

    def interval(self, box: Interval) -> Interval:
        return self.arithmetic.affine(box, ops.multiply, self.layer.scale, self.layer.offset, 1)

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        return inputs.scaled(np.asarray(self.layer.scale)).shifted(np.asarray(self.layer.offset))


class _StandardisingRule(LayerRule):
    """A layer that computes (inputs - mean) * scale + shift."""

    def constants(self) -> tuple[Tensor, ...]:
        """Return the mean, the scale and the shift, in shapes that broadcast with the inputs."""
        raise NotImplementedError

    def interval(self, box: Interval) -> Interval:
        return self._standardised(box, *self.constants())

    def _standardised(self, box: Interval, mean: Tensor, scale: Tensor, shift: Tensor) -> Interval:
        box = self.arithmetic.affine(box, ops.multiply, scale, shift - mean * scale, 8)
        # The shift and the scaled mean may cancel, but their rounding errors don't.
        return self.arithmetic.padded(box, 2 * sum_error(8) * ops.abs(mean * scale))

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        mean, scale, shift = (np.asarray(constant, float) for constant in self.constants())
        return inputs.shifted(-mean).scaled(scale).shifted(shift)


class NormalizationRule(_StandardisingRule):
    """The layer's `mean` and `variance` already lie along its `axis`."""

    arguments: ClassVar[dict[str, str]] = {"Normalization": "axis mean variance invert"}

    def objection(self) -> str | None:
        return _broadcast_objection(self.input_shape, self.layer.mean, self.layer.variance)

    def constants(self) -> tuple[Tensor, ...]:
        deviation = ops.maximum(ops.sqrt(self.layer.variance), keras.config.epsilon())
        return (0.0, deviation, self.layer.mean) if self.layer.invert else (self.layer.mean, 1 / deviation, 0.0)


class BatchNormalizationRule(_StandardisingRule):
    """Batch normalisation by the moving statistics, or in certified training by those of the clean batch."""

    arguments: ClassVar[dict[str, str]] = {
        "BatchNormalization": "axis epsilon center scale training mask "
        # The remaining arguments only act in training.
        "momentum synchronized renorm renorm_clipping renorm_momentum moving_mean_initializer "
        f"moving_variance_initializer {_training_arguments('beta', 'gamma')}"
    }

    @property
    def axis(self) -> int:
        return self.layer.axis % (len(self.input_shape) + 1)

    def objection(self) -> str | None:
        return None if self.axis else MIXES_EXAMPLES

    def batch_moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance by which the layer normalises this batch in training."""
        return ops.moments(inputs, tuple(axis for axis in range(len(inputs.shape)) if axis != self.axis))

    def interval(self, box: Interval, moments: tuple[Tensor, Tensor] | None = None) -> Interval:
        return self._standardised(box, *self.constants(moments))

    def constants(self, moments: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, ...]:
        """Return the mean, the scale and the shift, in shapes that broadcast with the inputs.

        In training, `moments` are a batch's mean and variance, which replace the layer's moving ones.
        """
        layer = self.layer
        mean, variance = moments or (layer.moving_mean, layer.moving_variance)
        scale = ops.rsqrt(variance + layer.epsilon) * (layer.gamma if layer.scale else 1.0)
        shape = [-1 if axis == self.axis else 1 for axis in range(len(self.input_shape) + 1)]
        return tuple(ops.reshape(each, shape) for each in (mean, scale, layer.beta if layer.center else 0 * scale))

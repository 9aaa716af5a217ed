"""MobileNetV3-Large (Howard et al., 2019), with timm's ImageNet weights."""

from typing import NamedTuple

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architectures.pretrained import Pretrained


class _Block(NamedTuple):
    """An inverted residual block. It widens the channels, filters each by itself, and narrows them again.

    Attributes:
        name: Its place in timm's list of blocks.
        size: The side of its depthwise kernel.
        stride: That kernel's stride.
        expanded: The number of channels in the middle of the block.
        squeezed: The number of hidden units of the gate that weighs those channels, or 0 if there is no gate.
        outputs: The number of channels that it outputs.
        activation: The name of its activation in Keras.
    """

    name: str
    size: int
    stride: int
    expanded: int
    squeezed: int
    outputs: int
    activation: str = "hard_swish"


# Each stage begins by halving the feature maps.
_STAGES = (
    (_Block("1.0", 3, 2, 64, 0, 24, "relu"), _Block("1.1", 3, 1, 72, 0, 24, "relu")),
    (
        _Block("2.0", 5, 2, 72, 24, 40, "relu"),
        _Block("2.1", 5, 1, 120, 32, 40, "relu"),
        _Block("2.2", 5, 1, 120, 32, 40, "relu"),
    ),
    (
        _Block("3.0", 3, 2, 240, 0, 80),
        _Block("3.1", 3, 1, 200, 0, 80),
        _Block("3.2", 3, 1, 184, 0, 80),
        _Block("3.3", 3, 1, 184, 0, 80),
        _Block("4.0", 3, 1, 480, 120, 112),
        _Block("4.1", 3, 1, 672, 168, 112),
    ),
    (_Block("5.0", 5, 2, 672, 168, 160), _Block("5.1", 5, 1, 960, 240, 160), _Block("5.2", 5, 1, 960, 240, 160)),
)


class MobileNetV3(Pretrained):
    """A pretrained MobileNetV3-Large with a new last layer."""

    name = "mobilenetv3"
    description = "a phone-sized network pretrained on ImageNet: the best start for a few photographs"
    repository = "timm/mobilenetv3_large_100.ra_in1k"
    weight_count = 262
    earlier_grids = (5, 5)

    def stages(self, x: Tensor) -> list[Tensor]:
        x = layers.Activation("hard_swish")(self.conv_and_norm(x, "conv_stem", "bn1", 16, 3, 2))
        inner = layers.Activation("relu")(self.conv_and_norm(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", None, 3))
        x, stages = layers.Add()([x, self.conv_and_norm(inner, "blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1)]), []
        for blocks in _STAGES:
            for block in blocks:
                x = self._block(x, block)
            stages.append(x)
        widened = layers.Activation("hard_swish")(self.conv_and_norm(x, "blocks.6.0.conv", "blocks.6.0.bn1", 960, 1))
        return [*stages[:-1], widened]

    def _block(self, x: Tensor, block: _Block) -> Tensor:
        name = f"blocks.{block.name}"
        inner = self.conv_and_norm(x, f"{name}.conv_pw", f"{name}.bn1", block.expanded, 1)
        inner = layers.Activation(block.activation)(inner)
        inner = self.conv_and_norm(inner, f"{name}.conv_dw", f"{name}.bn2", None, block.size, block.stride)
        inner = layers.Activation(block.activation)(inner)
        if block.squeezed:
            means = layers.GlobalAveragePooling2D(keepdims=True)(inner)
            hidden = self._pointwise(means, f"{name}.se.conv_reduce", block.squeezed, "relu")
            gate = self._pointwise(hidden, f"{name}.se.conv_expand", block.expanded, "hard_sigmoid")
            inner = layers.Multiply()([inner, gate])
        inner = self.conv_and_norm(inner, f"{name}.conv_pwl", f"{name}.bn3", block.outputs, 1)
        return layers.Add()([x, inner]) if inner.shape == x.shape else inner

    def _pointwise(self, x: Tensor, name: str, filters: int, activation: str) -> Tensor:
        """Apply the pretrained 1x1 convolution with a bias that has this name in PyTorch."""
        convolution = layers.Conv2D(filters, 1, activation=activation, kernel_initializer="zeros")
        outputs = convolution(x)
        kernel = self.weight(f"{name}.weight", (filters, x.shape[-1], 1, 1)).transpose(2, 3, 1, 0)
        convolution.set_weights([kernel, self.weight(f"{name}.bias", (filters,))])
        return outputs

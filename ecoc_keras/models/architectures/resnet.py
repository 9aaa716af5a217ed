"""ResNet-18 (He et al., 2016), with timm's ImageNet weights (Wightman et al., 2021)."""

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architectures.pretrained import Pretrained


class ResNet18(Pretrained):
    """A pretrained ResNet-18 with a new last layer."""

    name = "resnet18"
    description = "a network pretrained on ImageNet, with plain convolutions"
    repository = "timm/resnet18.a1_in1k"
    weight_count = 100
    earlier_grids = (3, 4)

    def stages(self, x: Tensor) -> list[Tensor]:
        x = layers.Activation("relu")(self.conv_and_norm(x, "conv1", "bn1", 64, 7, 2))
        x, stages = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x)), []
        for stage, filters in enumerate((64, 128, 256, 512), 1):
            x = self._residual_block(x, f"layer{stage}.0", filters, 1 if stage == 1 else 2)
            x = self._residual_block(x, f"layer{stage}.1", filters, 1)
            stages.append(x)
        return stages

    def _residual_block(self, x: Tensor, name: str, filters: int, stride: int) -> Tensor:
        inner = layers.Activation("relu")(self.conv_and_norm(x, f"{name}.conv1", f"{name}.bn1", filters, 3, stride))
        inner = self.conv_and_norm(inner, f"{name}.conv2", f"{name}.bn2", filters, 3)
        if stride > 1:
            x = self.conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, stride)
        return layers.Activation("relu")(layers.Add()([x, inner]))

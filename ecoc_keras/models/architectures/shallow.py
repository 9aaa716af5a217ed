"""The smallest of our networks, which trains in seconds."""

from typing import Self

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers, flattened, scaled_units
from ecoc_keras.settings import Count


class Shallow(BuiltIn):
    """One 4x4 convolution of stride 2, and one hidden dense layer, both with ReLU.

    Attributes:
        filters: The number of filters in the convolution.
        units: The number of units in the dense layer.
    """

    name = "shallow"
    description = "one convolution and one hidden layer, to try out a code, a loss or an attack in seconds"

    filters: Count = 16
    units: Count = 64

    def widened(self, factor: float) -> Self:
        return self.but(filters=scaled_units(self.filters, factor), units=scaled_units(self.units, factor))

    def logits(self, images: Tensor, member: Member) -> Tensor:
        make = SeededLayers(member)
        x = make.conv(layers.Rescaling(1.0, -0.5)(images), self.filters, 4, stride=2, activation="relu")
        return make.dense(make.dense(flattened(x), self.units, "relu"), member.bits)

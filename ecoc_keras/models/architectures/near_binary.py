"""Small networks for nearly black-and-white images, such as MNIST's digits.

They start with a `PixelRamp`, a soft threshold that absorbs any small change to a black or a white pixel. An attack can
then use only the few grey pixels.
"""

from typing import ClassVar, Self

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers, flattened, scaled_units
from ecoc_keras.settings import Positive

# The filters, size and stride of each convolution.
Convolutions = tuple[tuple[int, int, int], ...]
_SHALLOW: Convolutions = ((32, 4, 2), (64, 4, 2))
_DEEP: Convolutions = ((32, 3, 1), (32, 4, 2), (64, 3, 1), (64, 4, 2))


class _BehindRamps(BuiltIn):
    """Pixel ramps, some convolutions, and one hidden dense layer. `width` multiplies the filters and the units."""

    ramps: ClassVar[tuple[tuple[float, float], ...]]
    convolutions: ClassVar[Convolutions] = _SHALLOW
    normalised: ClassVar[bool] = False

    width: Positive | None = None

    def widened(self, factor: float) -> Self:
        return self.but(width=factor)

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Apply soft thresholds to the pixels, then the convolutions, a hidden dense layer and the output layer."""
        from ecoc_keras.graphs.layers import PixelRamp

        make = SeededLayers(member, gain=0.5 if self.normalised else 1.0)
        activation = None if self.normalised else "relu"
        x = PixelRamp(self.ramps)(images)
        for filters, size, stride in self.convolutions:
            x = self._normalise(make.conv(x, scaled_units(filters, self.width), size, stride, activation))
        x = self._normalise(make.dense(flattened(x), scaled_units(256, self.width), activation))
        return make.dense(x, member.bits)

    def _normalise(self, x: Tensor) -> Tensor:
        """In a normalised network, apply batch normalisation and then the ReLU that the layer before has left out."""
        return layers.Activation("relu")(layers.BatchNormalization(momentum=0.95)(x)) if self.normalised else x


class Ramp(_BehindRamps):
    """A network for adversarial training, with one threshold at mid-grey."""

    name = "ramp"
    description = "a small network for nearly black-and-white images"
    recipe = "adversarial"
    attack_share = 0.5  # An attack has only the few grey pixels to work with, so it needs fewer steps.
    ramps = ((0.45, 0.55),)


class Steps(_BehindRamps):
    """A network for tight interval bounds: it is shallow, and normalised so that ReLUs stay alive (Shi et al., 2021).

    Three thresholds keep what is certain about a pixel ("at least grey") when the middle one is in doubt.
    """

    name = "steps"
    description = "a small network for nearly black-and-white images and proofs"
    recipe = "certified"
    ramps = ((0.31, 0.35), (0.48, 0.52), (0.65, 0.69))
    normalised = True


class DeepRamp(Ramp):
    name = "deep-ramp"
    description = "ramp with four convolutions in place of two"
    convolutions = _DEEP


class DeepSteps(Steps):
    name = "deep-steps"
    description = "steps with four convolutions in place of two"
    convolutions = _DEEP

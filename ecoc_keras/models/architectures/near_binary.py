"""Small networks behind pixel ramps, which absorb changes to black and white pixels."""

from typing import ClassVar, Self

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.models.architecture import Builder, BuiltIn, Member, flattened, scaled
from ecoc_keras.settings import Positive

# The filters, size and stride of each convolution.
Convolutions = tuple[tuple[int, int, int], ...]
_DEEP: Convolutions = ((32, 3, 1), (32, 4, 2), (64, 3, 1), (64, 4, 2))


class _BehindRamps(BuiltIn):
    ramps: ClassVar[tuple[tuple[float, float], ...]]
    convolutions: ClassVar[Convolutions] = ((32, 4, 2), (64, 4, 2))
    normalised: ClassVar[bool] = False

    width: Positive | None = None

    def widened(self, factor: float) -> Self:
        return self.but(width=factor)

    def logits(self, images: Tensor, member: Member) -> Tensor:
        from ecoc_keras.coding.layers import PixelRamp

        def activate(x: Tensor) -> Tensor:
            return layers.Activation("relu")(layers.BatchNormalization(momentum=0.95)(x)) if self.normalised else x

        make, x = Builder(member, gain=0.5 if self.normalised else 1.0), PixelRamp(self.ramps)(images)
        activation = None if self.normalised else "relu"
        for filters, size, stride in self.convolutions:
            x = activate(make.conv(x, scaled(filters, self.width), size, stride, activation))
        return make.dense(activate(make.dense(flattened(x), scaled(256, self.width), activation)), member.bits)


class Ramp(_BehindRamps):
    name = "ramp"
    description = "small, for nearly black-and-white images"
    recipe = "adversarial"
    attack_share = 0.5  # only the few grey pixels are in play
    ramps = ((0.45, 0.55),)


class Steps(_BehindRamps):
    """Made for tight interval bounds: shallow, and normalised so that ReLUs stay alive (Shi et al., 2021).

    Three thresholds keep what is certain about a pixel ("at least grey") when the middle one is in doubt.
    """

    name = "steps"
    description = "small, for nearly black-and-white images and proofs"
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

"""The networks that the paper's supplement describes, and the baseline of Madry et al. that it compares them with."""

from typing import Self

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.data.profiles import Profile
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers, flattened, stage_count
from ecoc_keras.settings import Count, Whole

# The supplement's sizes for each of its data sets, for a single network (False) and for an ensemble (True).
SIZES = {
    ("mnist", False): {"convolutions": 1, "filters": 64, "branch_filters": 0, "normalised": False},
    ("mnist", True): {"convolutions": 1, "filters": 32, "branch_filters": 4, "normalised": False},
    ("cifar10", False): {"convolutions": 2, "filters": 64, "branch_filters": 0, "normalised": True},
    ("cifar10", True): {"convolutions": 2, "filters": 64, "branch_filters": 16, "normalised": True},
}


class Supplement(BuiltIn):
    """The paper's two networks, which start with the same kind of trunk: stages of convolutions that halve the image.

    The Standard network follows the trunk by dense layers that all bits share. A member of the Ensemble network gives
    each of its bits a small branch of its own. A setting that is None gets the supplement's value for the data.

    Attributes:
        convolutions: The number of convolutions of stride 1 in each stage, which the supplement calls R2.
        filters: The number of filters in the trunk's convolutions (F1).
        branch_filters: The number of filters in each branch (F2), or 0 for the Standard network.
        normalised: Whether batch normalisation follows each of the trunk's convolutions.
    """

    name = "supplement"
    description = "the paper's networks, as its supplement describes them"
    recipe = "paper"
    is_the_papers = True

    convolutions: Count | None = None
    filters: Count | None = None
    branch_filters: Whole | None = None
    normalised: bool | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        return self.filled(**SIZES[profile.sizes, ensemble])

    @property
    def runs_best_in_pieces(self) -> bool:
        return not self.branch_filters and not self.normalised

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Apply stages of convolutions that halve the image, then shared dense layers or a branch for each bit."""
        assert self.convolutions and self.filters, "call `suited` first"
        make = SeededLayers(member)
        x = layers.Rescaling(1.0, -0.5)(images)
        for _ in range(stage_count(images)):
            for stride in [1] * self.convolutions + [2]:
                x = make.conv(x, self.filters, stride=stride)
                if self.normalised:
                    x = layers.BatchNormalization(momentum=0.9)(x)

        if not self.branch_filters:
            x = make.dense(layers.Flatten()(x), 128, "elu")
            x = make.dense(x, 64, "elu")
            return make.dense(x, member.bits)

        # The branches share no weights, but run side by side in the same layers. So a longer code adds no operations.
        x = make.conv(x, self.branch_filters, branches=member.bits)
        x = layers.Reshape((x.shape[1] * x.shape[2], member.bits, self.branch_filters))(x)
        x = make.branch_dense(x, 16, "elu")
        x = make.branch_dense(x, 8, "elu")
        return layers.Flatten()(make.branch_dense(x, 1))


class Madry(BuiltIn):
    """Two 5x5 convolutions with pooling, and a dense layer of 1,024 units. It is trained adversarially by default."""

    name = "madry"
    description = "Madry et al.'s MNIST network"
    recipe = "adversarial"

    def logits(self, images: Tensor, member: Member) -> Tensor:
        make = SeededLayers(member)
        x = layers.Rescaling(1.0, -0.5)(images)
        for filters in (32, 64):
            x = make.conv(x, filters, 5, activation="relu")
            x = layers.MaxPooling2D(2, padding="same")(x)
        x = make.dense(flattened(x), 1024, "relu")
        return make.dense(x, member.bits)

"""The networks of the paper's supplement, and its adversarially trained baseline."""

from typing import Self

from ecoc_keras.backend import Tensor, layers
from ecoc_keras.data.profiles import Profile
from ecoc_keras.models.architecture import Builder, BuiltIn, Member, flattened, halvings
from ecoc_keras.settings import Count, Whole

# The networks of the paper's supplement.


# By the paper's data set, and whether the model is an ensemble.
SIZES = {
    ("mnist", False): {"convolutions": 1, "filters": 64, "branch_filters": 0, "normalised": False},
    ("mnist", True): {"convolutions": 1, "filters": 32, "branch_filters": 4, "normalised": False},
    ("cifar10", False): {"convolutions": 2, "filters": 64, "branch_filters": 0, "normalised": True},
    ("cifar10", True): {"convolutions": 2, "filters": 64, "branch_filters": 16, "normalised": True},
}


class Supplement(BuiltIn):
    name = "supplement"
    description = "the paper's, as its supplement describes them"
    recipe = "paper"
    is_the_papers = True

    convolutions: Count | None = None  # of stride 1 in each stage
    filters: Count | None = None
    branch_filters: Whole | None = None  # 0 for the Standard network, which has no branches
    normalised: bool | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        return self.filled(**SIZES[profile.sizes, ensemble])

    @property
    def runs_best_in_pieces(self) -> bool:
        return not self.branch_filters and not self.normalised

    def logits(self, images: Tensor, member: Member) -> Tensor:
        assert self.convolutions and self.filters, "call `suited` first"
        make, x = Builder(member), layers.Rescaling(1.0, -0.5)(images)
        for stride in (*[1] * self.convolutions, 2) * halvings(images):
            x = make.conv(x, self.filters, stride=stride)
            x = layers.BatchNormalization(momentum=0.9)(x) if self.normalised else x
        if not self.branch_filters:
            return make.dense(make.dense(make.dense(layers.Flatten()(x), 128, "elu"), 64, "elu"), member.bits)
        # A branch for each bit. They share no weights, but run side by side, so the graph doesn't grow with the code.
        x = make.conv(x, self.branch_filters, branches=member.bits)
        x = layers.Reshape((x.shape[1] * x.shape[2], member.bits, self.branch_filters))(x)
        x = make.branch_dense(make.branch_dense(x, 16, "elu"), 8, "elu")
        return layers.Flatten()(make.branch_dense(x, 1))


# The paper's adversarially trained baseline.


class Madry(BuiltIn):
    name = "madry"
    description = "Madry et al.'s MNIST network"
    recipe = "adversarial"

    def logits(self, images: Tensor, member: Member) -> Tensor:
        make, x = Builder(member), layers.Rescaling(1.0, -0.5)(images)
        for filters in (32, 64):
            x = layers.MaxPooling2D(2, padding="same")(make.conv(x, filters, 5, activation="relu"))
        return make.dense(make.dense(flattened(x), 1024, "relu"), member.bits)

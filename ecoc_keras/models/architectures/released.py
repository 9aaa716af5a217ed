"""The networks that the authors' released scripts build, which are deeper than their supplement describes."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from ecoc_keras.backend import Model, Tensor, keras, layers, maps_over_weights, ops
from ecoc_keras.coding import codes
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.profiles import Profile
from ecoc_keras.data.resizing import LUMINANCE
from ecoc_keras.models.architecture import Builder, BuiltIn, Member, halvings
from ecoc_keras.settings import Count, Whole

# By the paper's data set, and whether the model is an ensemble.
_SIZES = {
    ("mnist", False): {"convolutions": 1, "filters": (64, 64, 64), "branch_filters": 0, "normalised": False},
    ("mnist", True): {"convolutions": 2, "filters": (32, 32, 32), "branch_filters": 4, "normalised": False},
    ("cifar10", False): {"convolutions": 2, "filters": (32, 64, 128), "branch_filters": 0, "normalised": True},
    ("cifar10", True): {"convolutions": 2, "filters": (32, 64, 128), "branch_filters": 16, "normalised": True},
}
_SIDE_VIEW = "side_view"


class Released(BuiltIn):
    name = "released"
    description = "the paper's, as the authors' scripts build them"
    recipe = "paper"
    is_the_papers = True

    convolutions: Count | None = None  # of stride 1 in each stage
    filters: tuple[Count, ...] | None = None  # by stage
    branch_filters: Whole | None = None  # 0 for the Standard network, which has no branches
    normalised: bool | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        return self.filled(**_SIZES[profile.sizes, ensemble])

    @property
    def runs_best_in_pieces(self) -> bool:
        return not self.branch_filters and not self.normalised

    def papers_code(self, code: Code) -> Code:
        return codes.in_place_of(code)

    def papers_defaults(self, profile: Profile) -> dict[str, Any]:
        rate = {"learning_rate": 2e-4} if profile.sizes == "cifar10" else {}
        return rate | {"augmentation": profile.augmentation.but(as_released=True)}

    def with_side_view(self, member: Model) -> Callable[..., Tensor] | None:
        if not self.branch_filters:
            return None
        view = member.get_layer(_SIDE_VIEW).output
        if not maps_over_weights() or member.output_shape[1] == 1:
            return keras.Model([member.input, view], member.output)

        # A GPU takes longer to start a branch's small operations than to do them.
        fork = next(layer for layer in member.layers if isinstance(layer, layers.Concatenate)).input[0]
        trunk = keras.Model(member.input, fork)
        branches = [keras.Model([fork, view], bit) for bit in member.layers[-1].input]
        return lambda both, training=False: side_by_side(branches, [trunk(both[0], training=training), both[1]])

    def logits(self, images: Tensor, member: Member) -> Tensor:
        make = Builder(member)
        trunk = self._trunk(make, layers.Rescaling(1.0, -0.5)(images))
        if not self.branch_filters:
            hidden = make.dense(make.dense(layers.Flatten()(trunk), 128, "elu"), 64, "elu")
            return make.dense(make.dense(hidden, 64), member.bits)
        grey = layers.Rescaling(1.0, -0.5)(layers.Identity(name=_SIDE_VIEW)(_grey(images)))
        bits = [self._branch(make, trunk, grey) for _ in range(member.bits)]
        return layers.Concatenate()(bits) if len(bits) > 1 else bits[0]

    def _trunk(self, make: Builder, x: Tensor) -> Tensor:
        assert self.convolutions and self.filters, "call `suited` first"
        for stage in range(stages := halvings(x)):
            filters = self.filters[min(stage, len(self.filters) - 1)]
            for stride in (*[1] * self.convolutions, 2):
                x = make.conv(x, filters, 5 if (stage, stride) == (0, 1) else 3, stride)
                if self.normalised and (stride == 1 or (self.branch_filters and stage < stages - 1)):
                    x = layers.BatchNormalization(momentum=0.9)(x)
        return x

    def _branch(self, make: Builder, trunk: Tensor, x: Tensor) -> Tensor:
        assert self.branch_filters
        for stage in range(halvings(x)):
            x = make.conv(x, self.branch_filters, 3 if stage else 5, 2)
        x = layers.Concatenate()([trunk, x])
        x = layers.Flatten()(make.conv(make.conv(x, self.branch_filters, 2), self.branch_filters, 2))
        for units in (16, 8, 4):
            x = make.dense(x, units, "elu")
        return make.dense(make.dense(x, 2), 1)


def _grey(images: Tensor) -> Tensor:
    if images.shape[-1] == 1:
        return images
    layer = layers.Conv2D(1, 1, use_bias=False, trainable=False)
    grey = layer(images)
    layer.set_weights([LUMINANCE.reshape(1, 1, 3, 1)])
    return grey


# Running a network's alike branches as one.


def side_by_side(branches: Sequence[keras.Model], inputs: list[Tensor]) -> Tensor:
    """The one output of each, as columns. They must differ only in their weights, all of them trainable."""
    inputs = [ops.convert_to_tensor(each) for each in inputs]
    stacked = [ops.stack(alike) for alike in zip(*(each.trainable_variables for each in branches), strict=True)]
    outputs = ops.vectorized_map(lambda weights: branches[0].stateless_call(weights, [], inputs)[0], stacked)
    return ops.transpose(outputs[..., 0])

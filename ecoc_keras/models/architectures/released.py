"""The networks and the code matrix of the authors' released scripts, which differ from those in their supplement."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ecoc_keras.backend import Model, Tensor, keras, layers, maps_over_weights, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.hadamard import sylvester_rows
from ecoc_keras.data.profiles import Profile
from ecoc_keras.data.resizing import LUMINANCE
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.models.architectures.blocks import SeededLayers, stage_count
from ecoc_keras.settings import Count, Whole

# The scripts' sizes for each of the paper's data sets, for a single network (False) and for an ensemble (True).
_SIZES = {
    ("mnist", False): {"convolutions": 1, "filters": (64, 64, 64), "branch_filters": 0, "normalised": False},
    ("mnist", True): {"convolutions": 2, "filters": (32, 32, 32), "branch_filters": 4, "normalised": False},
    ("cifar10", False): {"convolutions": 2, "filters": (32, 64, 128), "branch_filters": 0, "normalised": True},
    ("cifar10", True): {"convolutions": 2, "filters": (32, 64, 128), "branch_filters": 16, "normalised": True},
}
# The name of the layer that outputs the grey image which the side paths read.
_SIDE_VIEW = "side_view"


class Released(BuiltIn):
    """The paper's two networks as the authors' scripts build them, which is deeper than the supplement says.

    In an ensemble, each bit's branch also has a side path, which reads a grey copy of the image and bypasses the trunk.
    A setting that is None gets the scripts' value for the data.

    Attributes:
        convolutions: The number of convolutions of stride 1 in each stage of the trunk.
        filters: The number of filters in each stage.
        branch_filters: The number of filters in each branch, or 0 for the Standard network, which has no branches.
        normalised: Whether the trunk has batch normalisation.
    """

    name = "released"
    description = "the paper's networks, as the authors' scripts build them"
    recipe = "paper"
    is_the_papers = True

    convolutions: Count | None = None
    filters: tuple[Count, ...] | None = None
    branch_filters: Whole | None = None
    normalised: bool | None = None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        return self.filled(**_SIZES[profile.sizes, ensemble])

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Apply the convolutional trunk, and then either shared dense layers or a separate branch for each bit."""
        make = SeededLayers(member)
        trunk = self._trunk(make, layers.Rescaling(1.0, -0.5)(images))
        if not self.branch_filters:
            x = make.dense(layers.Flatten()(trunk), 128, "elu")
            x = make.dense(x, 64, "elu")
            x = make.dense(x, 64)
            return make.dense(x, member.bits)
        grey = layers.Rescaling(1.0, -0.5)(layers.Identity(name=_SIDE_VIEW)(_grey(images)))
        bits = [self._branch(make, trunk, grey) for _ in range(member.bits)]
        return layers.Concatenate()(bits) if len(bits) > 1 else bits[0]

    def _trunk(self, make: SeededLayers, x: Tensor) -> Tensor:
        """Apply the convolutions that all bits share, in stages that each halve the image."""
        assert self.convolutions and self.filters, "call `suited` first"
        stages = stage_count(x)
        for stage in range(stages):
            filters = self.filters[min(stage, len(self.filters) - 1)]
            for _ in range(self.convolutions):
                x = make.conv(x, filters, 5 if stage == 0 else 3)
                if self.normalised:
                    x = layers.BatchNormalization(momentum=0.9)(x)
            x = make.conv(x, filters, 3, stride=2)
            if self.normalised and self.branch_filters and stage < stages - 1:
                x = layers.BatchNormalization(momentum=0.9)(x)
        return x

    def _branch(self, make: SeededLayers, trunk: Tensor, grey: Tensor) -> Tensor:
        """Return the logit of one bit, from the shared features in `trunk` and its own convolutions of `grey`."""
        assert self.branch_filters
        bypass = grey
        for stage in range(stage_count(grey)):
            bypass = make.conv(bypass, self.branch_filters, 5 if stage == 0 else 3, stride=2)
        x = layers.Concatenate()([trunk, bypass])
        for _ in range(2):
            x = make.conv(x, self.branch_filters, 2)
        x = layers.Flatten()(x)
        for units in (16, 8, 4):
            x = make.dense(x, units, "elu")
        return make.dense(make.dense(x, 2), 1)

    @property
    def runs_best_in_pieces(self) -> bool:
        return not self.branch_filters and not self.normalised

    def papers_code(self, code: Code) -> Code:
        return _released_code(code)

    def papers_defaults(self, profile: Profile) -> dict[str, Any]:
        rate = {"learning_rate": 2e-4} if profile.sizes == "cifar10" else {}
        return rate | {"augmentation": profile.augmentation.but(as_released=True)}

    def with_side_view(self, member: Model) -> Callable[..., Tensor] | None:
        """Return a function that runs a member on `[images, grey images]`, or None if it has no branch for each bit."""
        if not self.branch_filters:
            return None
        grey = member.get_layer(_SIDE_VIEW).output
        if not maps_over_weights() or member.output_shape[1] == 1:
            return keras.Model([member.input, grey], member.output)

        # A GPU takes longer to start a branch's small operations than to do them, so all branches run as one.
        trunk_output = next(layer for layer in member.layers if isinstance(layer, layers.Concatenate)).input[0]
        trunk = keras.Model(member.input, trunk_output)
        branches = [keras.Model([trunk_output, grey], bit) for bit in member.layers[-1].input]

        def run(inputs: list[Tensor], training: bool = False) -> Tensor:
            images, grey_images = inputs
            return _run_as_one(branches, [trunk(images, training=training), grey_images])

        return run


def _grey(images: Tensor) -> Tensor:
    """Convert colour images to grey with a fixed 1x1 convolution. Grey images are returned as they are."""
    if images.shape[-1] == 1:
        return images
    layer = layers.Conv2D(1, 1, use_bias=False, trainable=False)
    grey = layer(images)
    layer.set_weights([LUMINANCE.reshape(1, 1, 3, 1)])
    return grey


def _run_as_one(branches: Sequence[Model], inputs: list[Tensor]) -> Tensor:
    """Return the one output of each branch, with the shape (batch, branches).

    The branches must differ only in their weights, and all of those must be trainable.
    """
    inputs = [ops.convert_to_tensor(each) for each in inputs]
    stacked = [ops.stack(alike) for alike in zip(*(each.trainable_variables for each in branches), strict=True)]
    outputs = ops.vectorized_map(lambda weights: branches[0].stateless_call(weights, [], inputs)[0], stacked)
    return ops.transpose(outputs[..., 0])


def released_matrix(bits: int) -> np.ndarray:
    """Return the square code matrix that the paper's authors released, for a number of bits that is a power of two.

    It is Sylvester's matrix with the first entry of every other row negated, and with its rows and columns shuffled.
    """
    matrix = sylvester_rows(np.arange(bits), bits)
    matrix[::2, 0] = -1
    rng = np.random.default_rng(0)
    return matrix[rng.permutation(bits)][:, rng.permutation(bits)]


def spare_rows(code: Code) -> np.ndarray:
    """Return the rows of the authors' released matrix that belong to no class, or none if `code` isn't from it.

    The authors' ensembles decode with these rows too, as if they were classes. Predicting one counts as a mistake.
    """
    if _has_released_matrix(code) and code.classes < code.bits and _released_code(code) == code:
        return released_matrix(code.bits)[code.classes :]
    return code.signs[:0]


def _released_code(code: Code) -> Code:
    """Return a code of the same size from the authors' released matrix, or `code` itself if they have no such one."""
    return Code(released_matrix(code.bits)[: code.classes], code.decoding) if _has_released_matrix(code) else code


def _has_released_matrix(code: Code) -> bool:
    return code.decoding.signed and code.bits.bit_count() == 1

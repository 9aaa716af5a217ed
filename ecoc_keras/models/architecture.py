"""The network under a model's code."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ecoc_keras.backend import Model, Tensor, keras, layers
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.profiles import Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.seams import Seam


@dataclass(frozen=True, eq=False)
class Member:
    """Which of a model's networks to build: its `index`, how many `bits` it outputs, and the run's `seed`."""

    image_shape: tuple[int, ...]
    bits: int
    index: int
    seed: int
    examples: np.ndarray | None = None  # some training images, as bytes, where there is data


class Architecture(Seam):
    """How to build a member. A subclass needs a `name` and `logits`, and its fields are stored with the run.

    Keras's own initialisers are seeded for it, by the run and the member.

    >>> class Perceptron(Architecture):
    ...     name = "perceptron"
    ...     width: int = 64
    ...     def logits(self, images, member):
    ...         hidden = keras.layers.Dense(self.width, "relu")(keras.layers.Flatten()(images))
    ...         return keras.layers.Dense(member.bits)(hidden)
    >>> Perceptron(width=8).build(Member((28, 28, 1), bits=4, index=0, seed=0)).output_shape
    (None, 4)
    """

    kind = "architecture"
    home = "ecoc_keras.models.architectures"
    recipe: ClassVar[str] = "quick"  # its default
    is_the_papers: ClassVar[bool] = False  # and so has published figures
    attack_share: ClassVar[float] = 1.0  # of a recipe's attack steps, where fewer find the worst case
    longest_side: ClassVar[int | None] = None  # that photographs are shrunk to by default, if not the usual one

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """From symbolic images (batch, height, width, channels) in [0, 1] to logits (batch, member.bits)."""
        raise NotImplementedError

    def prepared(self, weights: Path | None, *, size_is_given: bool) -> Self:
        """With any pretrained weights at hand. This comes before the data is read, so that it fails at once."""
        if weights:
            raise EcocError(f"{self.title()} takes no --weights. Drop it, or add --architecture resnet18.")
        return self

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        """With the settings that depend on the data and the model's name filled in."""
        return self

    def widened(self, factor: float) -> Self:
        """With so many times the filters and units. This comes after `suited`."""
        raise EcocError(f"{self.title()} has no --width. Drop it, or choose one that has, such as compact or ramp.")

    def image_size(self) -> tuple[int, int] | None:
        """The height and width to read images at, where the network needs or prefers one."""
        return None

    @property
    def members_are_alike(self) -> bool:
        """Whether members of one width differ only in their weights, and so can share a compiled step."""
        return False

    @property
    def members_share_a_start(self) -> bool:
        """Whether all members begin with the same weights, up to their last layer."""
        return False

    @property
    def runs_best_in_pieces(self) -> bool:
        """Whether parts of a batch side by side beat all cores sharing each operation."""
        return False

    def papers_code(self, code: Code) -> Code:
        """The code that the `paper` recipe takes in place of this one of ours."""
        return code

    def papers_defaults(self, profile: Profile) -> dict[str, Any]:
        """The `learning_rate` and the `augmentation` of the `paper` recipe, where they depend on the network."""
        return {}

    def with_side_view(self, member: Model) -> Callable[..., Tensor] | None:
        """The same layers with a second input, if part of the network trains on a grey view of its own."""
        return None

    def own_layers(self) -> dict[str, Any]:
        """The registered layers of a user's own that it holds as files, by their names."""
        return {}

    def keep(self, folder: Path) -> None:
        """Write into a run's folder whatever is needed besides the settings."""

    def restored(self, folder: Path) -> Self:
        """With what `keep` wrote there."""
        return self

    def build(self, member: Member) -> Model:
        images = keras.Input(member.image_shape)
        with seeded(member.seed, member.index):
            network = keras.Model(images, self.logits(images, member), name=f"member_{member.index}")
        if network.output_shape != (None, member.bits):
            raise EcocError(
                f"{self.title()} outputs {network.output_shape}. End it in keras.layers.Dense(member.bits), "
                f"which is {member.bits} here."
            )
        return network


@contextmanager
def seeded(*entropy: int) -> Iterator[None]:
    """Keras draws its layers' seeds from Python's generator, and users' code may draw from NumPy's."""
    states = random.getstate(), np.random.get_state()
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


# Layers for our own architectures, whose initial weights follow from one seed on any backend.


class Builder:
    def __init__(self, member: Member, gain: float = 1.0) -> None:
        self.rng, self.gain = np.random.default_rng((member.seed, member.index)), gain

    def _glorot(self, layer: layers.Layer, x: Tensor, fans: int) -> Tensor:
        outputs, limit = layer(x), self.gain * math.sqrt(6 / fans)
        layer.kernel.assign(self.rng.uniform(-limit, limit, layer.kernel.shape).astype(np.float32))
        return outputs

    def conv(
        self, x: Tensor, filters: int, size: int = 3, stride: int = 1, activation: str | None = "elu", branches: int = 1
    ) -> Tensor:
        layer = layers.Conv2D(
            filters * branches, size, stride, "same", activation=activation, kernel_initializer="zeros"
        )
        return self._glorot(layer, x, size * size * (x.shape[-1] + filters))

    def dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        return self._glorot(layers.Dense(units, activation, kernel_initializer="zeros"), x, x.shape[-1] + units)

    def branch_dense(self, x: Tensor, units: int, activation: str | None = None) -> Tensor:
        """A separate dense layer for each branch (the axis before the last), as one operation."""
        equation = "bpki,kpio->bko" if len(x.shape) == 4 else "bki,kio->bko"
        branches = x.shape[-2]
        layer = layers.EinsumDense(equation, (branches, units), activation, "ko", kernel_initializer="zeros")
        return self._glorot(layer, x, math.prod(x.shape[1:]) // branches + units)


class BuiltIn(Architecture):
    @property
    def members_are_alike(self) -> bool:
        return True


def scaled(units: int, factor: float | None) -> int:
    """To a multiple of four, which processors work in."""
    return 4 * max(1, round(units * (factor or 1) / 4))


def halvings(images: Tensor) -> int:
    """The paper's three, and more for images larger than its own."""
    return max(3, math.ceil(math.log2(max(images.shape[1:3]) / 4)))


def flattened(x: Tensor) -> Tensor:
    """The feature maps of large images are pooled first, so that the dense layer after them stays the same size."""
    factor = math.ceil(max(x.shape[1:3]) / 8)
    return layers.Flatten()(x if factor == 1 else layers.AveragePooling2D(factor, padding="same")(x))

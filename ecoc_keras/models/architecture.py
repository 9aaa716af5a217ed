"""`Architecture`: the base class of the networks that `train` and `build_model` can put under a code."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ecoc_keras.backend import Model, Tensor, keras
from ecoc_keras.coding.codes import Code
from ecoc_keras.data.profiles import Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.seams import Seam


@dataclass(frozen=True, eq=False)
class Member:
    """The member of an ensemble that an architecture is asked to build. A single network is the only member.

    Attributes:
        image_shape: The height, width and channels of its images.
        bits: The number of logits that it must output.
        index: Its place in the ensemble, from 0.
        seed: The run's seed, which is the same for all members.
        examples: Some training images as bytes, for layers that are initialised from data. It is None without data.
    """

    image_shape: tuple[int, ...]
    bits: int
    index: int
    seed: int
    examples: np.ndarray | None = None


class Architecture(Seam):
    """A kind of network. Subclass it to train your own, and choose that with `architecture=` or `--architecture`.

    A subclass needs only a `name` and `logits`, which is called once for each member of an ensemble. Its fields are its
    settings, and are stored with the run. Keras's initialisers are seeded for it, so that a run can be repeated and
    each member starts from different weights.

    Attributes:
        recipe: The name of the recipe that it is trained with by default.
        is_the_papers: True if it is one of the paper's networks, so that tables compare it with the published figures.
        attack_share: The share of a recipe's attack steps that it needs in adversarial training.
        longest_side: The size in pixels that photographs are shrunk to by default, or None for the usual size.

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
    recipe: ClassVar[str] = "quick"
    is_the_papers: ClassVar[bool] = False
    attack_share: ClassVar[float] = 1.0
    longest_side: ClassVar[int | None] = None

    def logits(self, images: Tensor, member: Member) -> Tensor:
        """Apply new Keras layers to the images, and return the member's logits.

        Args:
            images: A symbolic tensor of shape (batch, height, width, channels), with pixels in [0, 1].
            member: The member to build.

        Returns:
            A symbolic tensor of shape (batch, member.bits), with no activation applied.
        """
        raise NotImplementedError

    def build(self, member: Member) -> Model:
        """Return a member as a new Keras model, from images to logits."""
        images = keras.Input(member.image_shape)
        with seeded(member.seed, member.index):
            network = keras.Model(images, self.logits(images, member), name=f"member_{member.index}")
        if network.output_shape != (None, member.bits):
            raise EcocError(
                f"{self.title()} outputs {network.output_shape}. End it in keras.layers.Dense(member.bits), "
                f"which is {member.bits} here."
            )
        return network

    # Training calls these in this order, to complete the settings before it builds any member.

    def prepared(self, weights: Path | None, *, size_is_given: bool) -> Self:
        """Return a copy that holds any pretrained weights. This comes before the data is read, so that it fails early.

        Args:
            weights: The file or folder that the user gave as `--weights`.
            size_is_given: Whether the user chose the size of the images.
        """
        if weights:
            raise EcocError(f"{self.title()} takes no --weights. Drop it, or add --architecture mobilenetv3.")
        return self

    def image_size(self) -> tuple[int, int] | None:
        """Return the height and width to read images at, or None to leave that to the data."""
        return None

    def suited(self, profile: Profile, *, ensemble: bool) -> Self:
        """Return a copy with the settings filled in that depend on the kind of data, and on being an ensemble."""
        return self

    def widened(self, factor: float) -> Self:
        """Return a copy with `factor` times as many filters and units, for `--width`."""
        raise EcocError(f"{self.title()} has no --width. Drop it, or choose one that has, such as compact or ramp.")

    def with_earlier_stages(self) -> Self:
        """Return a copy whose last layer also reads earlier stages of the network, if the architecture offers that."""
        return self

    # These let training take shortcuts. The defaults are always safe.

    @property
    def members_are_alike(self) -> bool:
        """Whether members with equally many bits differ only in their weights, and so can share a compiled step."""
        return False

    @property
    def members_share_a_start(self) -> bool:
        """Whether all members begin with the same weights in all layers but the last, as pretrained ones do."""
        return False

    @property
    def runs_best_in_pieces(self) -> bool:
        """Whether a CPU trains it faster on several slices of a batch at once than by sharing out each operation."""
        return False

    # These let the `paper` recipe follow the authors' released scripts.

    def papers_code(self, code: Code) -> Code:
        """Return the code that the `paper` recipe uses in place of this default one."""
        return code

    def papers_defaults(self, profile: Profile) -> dict[str, Any]:
        """Return any `learning_rate` and `augmentation` that the `paper` recipe should use for this network."""
        return {}

    def with_side_view(self, member: Model) -> Callable[..., Tensor] | None:
        """Return a function that runs a built member on `[images, grey images]`, or None if it takes no such pair.

        The released ensembles have a side path that trains on a grey copy of each image, which is augmented separately.
        """
        return None

    # These are for an architecture that needs files as well as settings.

    def keep(self, folder: Path) -> None:
        """Write any files that the architecture needs into a run's folder, so that resuming needs no originals."""

    def restored(self, folder: Path) -> Self:
        """Return a copy that holds the files which `keep` wrote into this folder."""
        return self

    def own_layers(self) -> dict[str, Any]:
        """Return the classes of any user's own layers in the architecture's model files, by their registered names."""
        return {}


class BuiltIn(Architecture):
    """The base class of our own architectures, whose members always have the same structure."""

    @property
    def members_are_alike(self) -> bool:
        return True


@contextmanager
def seeded(*entropy: int) -> Iterator[None]:
    """Seed the global random generators from these numbers within the block, and restore their states afterwards.

    Keras draws its layers' seeds from Python's generator, and users' code may draw from NumPy's.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

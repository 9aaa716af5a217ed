"""Recipes: named defaults for the optimiser, schedule, augmentation and objective of training."""

import math
from annotationlib import Format, get_annotations
from typing import Annotated, Any, ClassVar, Literal, Self

from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.data.profiles import Augmentation, Profile
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Amount, Count, Positive, Share, Whole, within
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.optimizers import Optimizer

Schedule = Literal["cosine", "linear", "constant"]
Precision = Literal["mixed", "float32"]
_MOST_VALIDATION_EXAMPLES = 1000
# The fast recipe takes at least this many steps.
_LEAST_FAST_STEPS = 600
# Its learning rate suits runs of up to this many steps, and is lowered for longer ones.
_MOST_STEPS_AT_FULL_RATE = 2500
# From this many epochs on, it augments photographs more strongly.
_LONG_EPOCHS = 20
# If only the last layer learns, it gets this many views of each image.
_MOST_VIEWS = 6
# It gets fewer if they would come to more than this in all. Many images gain little from views, and each takes time.
_MOST_VIEWS_IN_ALL = 6500
# These defaults replace the adversarial recipe's own on colour images.
_ADVERSARIAL_IN_COLOUR = {
    "epochs": 30,
    "batch_size": 256,
    "learning_rate": 3e-3,
    "optimizer": "muon",
    "schedule": "linear",
    "loss": "decoded",
    "eps_factor": 1.0,
    "eps_ramp": 0.1,
    "attack_steps": 1,
}


class Recipe(Seam):
    """Named defaults for `train`. A subclass needs only a `name`.

    An option of `train` comes first, then a field that you set on the recipe or in your subclass, and last the
    defaults, which may depend on the data and the network. Override a method to make a default depend on the data.

    Attributes:
        epochs: The number of epochs. With None, the profile decides.
        batch_size: The number of images in a step. A small data set gets smaller batches, unless you set this.
        learning_rate: The learning rate at its peak.
        optimizer: An optimiser or its name.
        weight_decay: The decay of the weights, decoupled from the gradient as in AdamW.
        schedule: How the learning rate changes over the run.
        precision: "mixed" or "float32". With None, precision is mixed only on a GPU.
        objective: What is minimised: "plain", "adversarial" or "certified".
        loss: A loss or its name. With None, the objective chooses one that suits the code.
        frozen: Whether only the last layer learns.
        earlier_stages: Whether the last layer of a pretrained architecture also reads earlier stages of the network.
        frozen_share: The share of the layers, counted from the input, that keep their weights if they have learnt
            something already.
        frozen_statistics: Whether batch normalisation stays as it is, and so ignores the other images of a batch.
        keeps_the_better: With `start_from`, whether the parent's weights are kept if they validate better.
        eps_factor: The budget in robust training, as a multiple of the one that the model is evaluated at.
        eps_ramp: The share of training over which that budget grows from zero.
        attack_steps: The number of steps in the attack on each training image.
        clean_weight: In certified training, the final weight of the loss on the images, beside that on the bounds.
        joint_bound: In certified training, whether the bits of a tanh code are bounded together and not one by one.
        weight_averaging: If above 0, a running average of the weights is saved, of which each epoch keeps this share.
        weight_clipping: If set, each kernel is clipped after every step to this multiple of its root mean square.

    >>> class Gentle(Recipe):
    ...     name = "gentle"
    ...     learning_rate: float = 1e-4
    ...     def augmentation(self, profile, epochs):
    ...         return profile.augmentation.but(noise=0)
    """

    kind = "recipe"
    home = __name__
    # The paper's recipe takes the paper's code and defaults from the architecture, and on its data sets its decoder.
    is_the_papers: ClassVar[bool] = False

    epochs: Count | None = None
    batch_size: Count = 100
    learning_rate: Positive = 1.5e-3
    optimizer: str | Optimizer = "adam"
    weight_decay: Amount = 0.0
    schedule: Schedule = "cosine"
    precision: Precision | None = None
    objective: str | Objective = "plain"
    loss: str | Criterion | None = None
    frozen: bool = False
    earlier_stages: bool = False
    frozen_share: Annotated[float, within(0, 0.99)] = 0.0
    frozen_statistics: bool = False
    keeps_the_better: bool = False
    eps_factor: Amount = 0.0
    eps_ramp: Share = 0.0
    attack_steps: Whole = 0
    clean_weight: Share = 0.0
    joint_bound: bool = False
    weight_averaging: Share = 0.0
    weight_clipping: Positive | None = None

    def own_settings(self) -> dict[str, Any]:
        """Return the fields that the user has set, on this object or in a subclass. No default replaces these."""
        subclasses = [cls for cls in type(self).__mro__ if issubclass(cls, Recipe) and cls.__module__ != __name__]
        names = self.model_fields_set.union(*(get_annotations(cls, format=Format.FORWARDREF) for cls in subclasses))
        return {name: value for name, value in self if name in names and value is not None}

    def suited(self, profile: Profile) -> Self:
        """Return this recipe with the defaults that suit this kind of data."""
        return self

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy that has these values in the fields that the user hasn't set."""
        return self.model_construct(self.model_fields_set, **dict(self) | defaults | self.own_settings())

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        """Return the number of epochs, given how many steps each has."""
        return self.epochs or profile.quick_epochs

    def default_rate(self, steps: int) -> float:
        """Return the peak learning rate for a run of this many steps in all."""
        return self.learning_rate

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """Return the augmentation for a run of this many epochs. Options such as `--noise` are applied on top."""
        return profile.augmentation

    def default_views(self, examples: int) -> int:
        """Return how many versions of each image a `frozen` recipe learns from. The first is the image itself.

        With 1, the recipe's augmentation is dropped, apart from any flips.
        """
        return max(1, min(_MOST_VIEWS, _MOST_VIEWS_IN_ALL // examples))

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        """Return the loss, or None to let the objective choose. `whole` says whether a member has all of the bits."""
        return self.loss

    def validation(self, examples: int) -> float:
        """Return the share of the training images to hold out, for calibration and to choose a robust epoch."""
        return min(0.1, _MOST_VALIDATION_EXAMPLES / examples)


def _smoothed_if_possible(code: Code, whole: bool) -> str | None:
    """Return the name of the smoothed loss if it suits the model, which takes a member that can score each class."""
    return "smoothed" if whole and (code.decoding.signed or code.decoding.joint) else None


class Paper(Recipe):
    """The paper's training: Adam at a constant learning rate, for hundreds of epochs."""

    name = "paper"
    description = "the paper's own training, which takes hours to days on a CPU"
    is_the_papers = True

    batch_size: Count = 200
    learning_rate: Positive = 3e-4
    schedule: Schedule = "constant"

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        return self.epochs or profile.paper_epochs


class Quick(Recipe):
    """A few epochs of Adam with the paper's augmentation."""

    name = "quick"
    description = "a few epochs with warm-up and cosine decay"


class Fast(Recipe):
    """Good accuracy in very few epochs, with the Muon optimiser and little augmentation."""

    name = "fast"
    description = "the fewest epochs: Muon, linear decay, and only shifts and flips"

    batch_size: Count = 128
    learning_rate: Positive = 4e-3
    optimizer: str | Optimizer = "muon"
    schedule: Schedule = "linear"
    precision: Precision | None = "mixed"

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        """A small data set gets more epochs, so that it has enough steps."""
        return self.epochs or max(profile.fast_epochs, math.ceil(_LEAST_FAST_STEPS / epoch_steps))

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss or _smoothed_if_possible(code, whole)

    def default_rate(self, steps: int) -> float:
        """A long run gets a lower rate, since the rate that suits a short one would keep it from settling."""
        return round(self.learning_rate * min(1.0, _MOST_STEPS_AT_FULL_RATE / steps) ** (1 / 3), 6)

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """A short run gets little augmentation. It has no time to overfit, and more would only slow its learning."""
        usual = profile.augmentation
        if epochs >= _LONG_EPOCHS and usual.shift >= 1 / 16:  # Only the profiles for photographs shift so far.
            return Augmentation(shift=usual.shift, flip=usual.flip, flips_alternate=True, erase=0.25)
        return Augmentation(shift=max(usual.shift / 2, 1 / 28), flip=usual.flip, flips_alternate=True)


class Clipped(Fast):
    """The fast recipe with clipped weights. With a long code too, it takes many more flipped bits to ruin a model."""

    name = "clipped"
    description = "fast, with clipped weights that withstand flipped bits: use it with a long code, such as tanh256"

    weight_clipping: Positive | None = 1.3


class Transfer(Recipe):
    """Transfer learning: a pretrained network stays as it is, and only a new last layer learns."""

    name = "transfer"
    description = "only the last layer, on a pretrained network's features"

    epochs: Count | None = 20
    learning_rate: Positive = 5e-4
    precision: Precision | None = "float32"
    frozen: bool = True
    earlier_stages: bool = True

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss or _smoothed_if_possible(code, whole) or "cross-entropy"

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        return Augmentation(crop=0.1, brightness=1.0, colour=0.1, flip=profile.augmentation.flip)


class FineTune(Transfer):
    """Further training of a pretrained network, in a few epochs at a low learning rate.

    The early layers find edges and textures, which suit any picture, and they cost the most to train. So they stay as
    they are. So does batch normalisation: statistics from a few small batches would undo what the network has learnt.
    """

    name = "fine-tune"
    description = "the later layers of a pretrained network, at a low learning rate"

    epochs: Count | None = 3
    batch_size: Count = 32
    learning_rate: Positive = 1e-4
    precision: Precision | None = "mixed"
    frozen: bool = False
    earlier_stages: bool = False
    frozen_share: Annotated[float, within(0, 0.99)] = 0.4
    frozen_statistics: bool = True
    keeps_the_better: bool = True


class Adversarial(Recipe):
    """Adversarial training: each batch is attacked before the network learns from it."""

    name = "adversarial"
    description = "trains on images that are attacked through the model's own logits"

    epochs: Count | None = 12
    learning_rate: Positive = 2e-3
    objective: str | Objective = "adversarial"
    eps_factor: Amount = 16 / 15
    eps_ramp: Share = 0.25
    attack_steps: Whole = 6

    def suited(self, profile: Profile) -> Self:
        """Photographs take far more training steps to learn, so they get a one-step attack that keeps each cheap."""
        return self.with_defaults(**_ADVERSARIAL_IN_COLOUR) if profile.sizes == "cifar10" else self

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss if whole else None

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """The attack takes the place of noise and blending. Shifts keep the network from overfitting to it."""
        return Augmentation(shift=max(profile.augmentation.shift, 1 / 28), flip=profile.augmentation.flip)


class Certified(Recipe):
    """Certified training: the network learns to keep its interval bounds tight enough for proofs."""

    name = "certified"
    description = "trains on interval bounds, so that `certify` can prove more"

    epochs: Count | None = 22
    learning_rate: Positive = 8e-3
    objective: str | Objective = "certified"
    eps_factor: Amount = 31 / 30
    eps_ramp: Share = 0.15
    clean_weight: Share = 0.6

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """Training on bounds underfits even without augmentation, so there are only flips."""
        return Augmentation(flip=profile.augmentation.flip)

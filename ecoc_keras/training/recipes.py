"""Recipes: the optimiser, schedule, augmentation and objective of a way to train."""

import inspect
import math
from typing import Any, ClassVar, Literal, Self

from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.data.profiles import Augmentation, Profile
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Amount, Count, Positive, Share, Whole
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.optimizers import Optimizer

Schedule = Literal["cosine", "linear", "constant"]
Precision = Literal["mixed", "float32"]
_MOST_VALIDATION_EXAMPLES = 1000
_LEAST_FAST_STEPS = 600
_SPRINT_STEPS = 2500
_LONG_EPOCHS = 20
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
    defaults, which may depend on the data and the network.

    >>> class Gentle(Recipe):
    ...     name = "gentle"
    ...     learning_rate: float = 1e-4
    ...     def augmentation(self, profile, epochs):
    ...         return profile.augmentation.but(noise=0)
    """

    kind = "recipe"
    home = __name__
    is_the_papers: ClassVar[bool] = False  # and so keeps the paper's decoder, on the paper's data sets

    epochs: Count | None = None
    batch_size: Count = 100
    learning_rate: Positive = 1.5e-3
    optimizer: str | Optimizer = "adam"
    weight_decay: Amount = 0.0
    schedule: Schedule = "cosine"
    precision: Precision | None = None  # by default mixed on a GPU only
    objective: str | Objective = "plain"
    loss: str | Criterion | None = None  # by default the objective's choice for the code
    frozen: bool = False  # whether only the last layer learns
    eps_factor: Amount = 0.0  # the training budget, relative to the one that the model is judged at
    eps_ramp: Share = 0.0  # the share of training over which the budget grows
    attack_steps: Whole = 0
    clean_weight: Share = 0.0
    weight_averaging: Share = 0.0  # the share of the running average that each epoch keeps

    def own_settings(self) -> dict[str, Any]:
        """Return the fields that the user has set, on this object or in a subclass. No default replaces these."""
        subclasses = [cls for cls in type(self).__mro__ if issubclass(cls, Recipe) and cls.__module__ != __name__]
        names = self.model_fields_set.union(*map(inspect.get_annotations, subclasses))
        return {name: value for name, value in self if name in names and value is not None}

    def suited(self, profile: Profile) -> Self:
        """Return this recipe with the defaults that suit this kind of data."""
        return self

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy that has these values in the fields that the user hasn't set."""
        return self.model_construct(self.model_fields_set, **dict(self) | defaults | self.own_settings())

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        return self.epochs or profile.quick_epochs

    def default_rate(self, steps: int) -> float:
        return self.learning_rate

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        return profile.augmentation

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        """`whole` says whether one network outputs all of the bits."""
        return self.loss

    def validation(self, examples: int) -> float:
        """The share of the training images to hold out: for calibration, and for a robust recipe's best epoch."""
        return min(0.1, _MOST_VALIDATION_EXAMPLES / examples)


def _smoothed(code: Code, whole: bool) -> str | None:
    return "smoothed" if whole and (code.decoding.signed or code.decoding.joint) else None


class Paper(Recipe):
    name = "paper"
    description = "the paper's: hours to days on a CPU"
    is_the_papers = True

    batch_size: Count = 200
    learning_rate: Positive = 3e-4
    schedule: Schedule = "constant"

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        return self.epochs or profile.paper_epochs


class Quick(Recipe):
    name = "quick"
    description = "a few epochs with warm-up and cosine decay"


class Fast(Recipe):
    name = "fast"
    description = "the fewest epochs: Muon, linear decay, and only shifts and flips"

    batch_size: Count = 128
    learning_rate: Positive = 4e-3
    optimizer: str | Optimizer = "muon"
    schedule: Schedule = "linear"
    precision: Precision | None = "mixed"

    def default_epochs(self, profile: Profile, epoch_steps: int) -> int:
        """A small data set needs more epochs, to get as many steps."""
        return self.epochs or max(profile.fast_epochs, math.ceil(_LEAST_FAST_STEPS / epoch_steps))

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss or _smoothed(code, whole)

    def default_rate(self, steps: int) -> float:
        """A rate that suits a sprint keeps a long run from settling."""
        return round(self.learning_rate * min(1.0, _SPRINT_STEPS / steps) ** (1 / 3), 6)

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """A short run has no time to overfit, and more would only slow it."""
        own, long = profile.augmentation, epochs >= _LONG_EPOCHS and profile.augmentation.shift >= 1 / 16
        shift = own.shift if long else max(own.shift / 2, 1 / 28)
        return Augmentation(shift=shift, flip=own.flip, flips_alternate=True, erase=0.25 * long)


class Transfer(Recipe):
    name = "transfer"
    description = "only the last layer, on a pretrained network's features"

    epochs: Count | None = 20
    learning_rate: Positive = 5e-4
    precision: Precision | None = "float32"
    frozen: bool = True

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss or _smoothed(code, whole) or "cross-entropy"

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        return Augmentation(flip=profile.augmentation.flip)


class FineTune(Transfer):
    name = "fine-tune"
    description = "all of a pretrained network, gently"

    epochs: Count | None = 5
    batch_size: Count = 32
    learning_rate: Positive = 5e-4
    precision: Precision | None = "mixed"
    frozen: bool = False

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        return Augmentation(shift=profile.augmentation.shift / 2, flip=profile.augmentation.flip)


class Adversarial(Recipe):
    name = "adversarial"
    description = "on attacks against the model's own bit logits"

    epochs: Count | None = 12
    learning_rate: Positive = 2e-3
    objective: str | Objective = "adversarial"
    eps_factor: Amount = 16 / 15
    eps_ramp: Share = 0.25
    attack_steps: Whole = 6

    def suited(self, profile: Profile) -> Self:
        """Photographs take far more steps to learn, so each is made cheap."""
        return self.with_defaults(**_ADVERSARIAL_IN_COLOUR) if profile.sizes == "cifar10" else self

    def default_loss(self, code: Code, *, whole: bool) -> str | Criterion | None:
        return self.loss if whole else None

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """The budget takes the place of noise and blending, and shifts curb overfitting to the attack."""
        return Augmentation(shift=max(profile.augmentation.shift, 1 / 28), flip=profile.augmentation.flip)


class Certified(Recipe):
    name = "certified"
    description = "on interval bounds, for `certify`"

    epochs: Count | None = 22
    learning_rate: Positive = 8e-3
    objective: str | Objective = "certified"
    eps_factor: Amount = 31 / 30
    eps_ramp: Share = 0.15
    clean_weight: Share = 0.6

    def augmentation(self, profile: Profile, epochs: int) -> Augmentation:
        """Bounds underfit already."""
        return Augmentation(flip=profile.augmentation.flip)

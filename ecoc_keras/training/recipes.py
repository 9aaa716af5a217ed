"""Recipes, and the plan that a recipe becomes for one model and data set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ecoc_keras import limits
from ecoc_keras.data.profiles import Augmentation, Profile
from ecoc_keras.errors import unknown

# Small data sets repeat within an epoch, in smaller batches, so that they get enough steps to learn.
MIN_EPOCH_STEPS = 50
MIN_BATCH = 16
VALIDATION_SHARE = 0.1
VALIDATION_EXAMPLES = 1000


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    epochs: Callable[[Profile], int]
    batch_size: int
    learning_rate: float
    cosine: bool = True
    objective: str = "plain"
    eps_factor: float = 0.0  # the training budget, relative to the one that the model is judged at
    eps_ramp: float = 0.0  # the share of training over which the budget grows
    attack_steps: int = 0
    clean_weight: float = 0.0


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("paper", "the paper's: hours to days on a CPU", lambda data: data.paper_epochs, 200, 3e-4, cosine=False),
        Recipe("quick", "a few epochs with warm-up and cosine decay", lambda data: data.quick_epochs, 100, 1.5e-3),
        Recipe(
            "adversarial",
            "on attacks against the model's own bit logits",
            lambda _: 12,
            100,
            2e-3,
            objective="adversarial",
            eps_factor=16 / 15,
            eps_ramp=0.25,
            attack_steps=6,
        ),
        Recipe(
            "certified",
            "on interval bounds, for `certify`",
            lambda _: 22,
            100,
            8e-3,
            objective="certified",
            eps_factor=31 / 30,
            eps_ramp=0.15,
            clean_weight=0.6,
        ),
    )
}


def find_recipe(name: str) -> Recipe:
    if name.lower() not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name.lower()]


@dataclass(frozen=True)
class Plan:
    """Everything that decides a run's weights, apart from its data, code and seed. Stored as its `settings`."""

    model: str
    architecture: str
    member_bits: tuple[int, ...]
    profile: str
    deep: bool
    recipe: str
    objective: str
    epochs: int
    epoch_steps: int
    batch_size: int
    learning_rate: float
    cosine: bool
    augmentation: Augmentation
    eps: float
    training_eps: float
    eps_ramp: float
    attack_steps: int
    clean_weight: float

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    @property
    def robust(self) -> bool:
        return self.objective != "plain"

    @property
    def separable(self) -> bool:
        """Whether an example's loss is the same in any batch, which batch normalisation rules out."""
        return self.architecture != "steps" and not (self.deep and self.architecture in ("standard", "ensemble"))

    @property
    def pieces(self) -> int:
        """Parts of a batch that can run side by side with the same gradient. It pays for the wide trunk only."""
        pays = self.architecture == "standard" and not self.robust
        return 4 if pays and self.separable and self.batch_size % 4 == 0 and self.batch_size >= 100 else 1

    def eps_at(self, step: int) -> float:
        """Slow at first: a network that meets the full budget untrained settles on a constant."""
        return self.training_eps * min(1.0, step / max(1.0, self.eps_ramp * self.steps)) ** 2

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "member_bits": list(self.member_bits)}

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> "Plan":
        nested = {
            "member_bits": tuple(settings["member_bits"]),
            "augmentation": Augmentation(**settings["augmentation"]),
        }
        return cls(**{**settings, **nested})


def make_plan(
    recipe: Recipe,
    profile: Profile,
    *,
    model: str,
    architecture: str,
    member_bits: Sequence[int],
    examples: int,
    image_shape: tuple[int, ...],
    epochs: int | None,
    eps: float | None,
) -> Plan:
    batch_size = limits.fit_batch(min(recipe.batch_size, max(MIN_BATCH, examples // MIN_EPOCH_STEPS)), image_shape)
    eps = profile.eps if eps is None else float(eps)
    augmentation = profile.augmentation
    if recipe.objective != "plain":
        # The budget takes the place of noise and blending. Shifts curb overfitting to an attack; bounds underfit.
        shift = max(augmentation.shift, 1 / 28) if recipe.objective == "adversarial" else 0.0
        augmentation = Augmentation(shift=shift, flip=augmentation.flip)
    return Plan(
        model=model,
        architecture=architecture,
        member_bits=tuple(member_bits),
        profile=profile.name,
        deep=profile.deep,
        recipe=recipe.name,
        objective=recipe.objective,
        epochs=recipe.epochs(profile) if epochs is None else int(epochs),
        epoch_steps=max(MIN_EPOCH_STEPS, math.ceil(examples / batch_size)),
        batch_size=batch_size,
        learning_rate=recipe.learning_rate,
        cosine=recipe.cosine,
        augmentation=augmentation,
        eps=eps,
        training_eps=eps * recipe.eps_factor,
        eps_ramp=recipe.eps_ramp,
        # Behind a ramp only the few grey pixels are in play, and half of the steps find their worst case.
        attack_steps=recipe.attack_steps // (2 if architecture == "ramp" else 1),
        clean_weight=recipe.clean_weight,
    )

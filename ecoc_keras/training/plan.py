"""The plan that a recipe and the user's options become for one model and data set."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict

from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.data.profiles import Augmentation, Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.settings import Amount, Count, Positive, Share, Whole, without_none
from ecoc_keras.store.records import RunSettings
from ecoc_keras.store.runs import Run
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.options import ModelOptions
from ecoc_keras.training.recipes import Precision, Recipe, Schedule
from ecoc_keras.user_code import code_digests

# Small data sets repeat within an epoch, in smaller batches, so that they get enough steps to learn.
MIN_EPOCH_STEPS = 50
MIN_BATCH = 16
_UNBALANCED = 2
_FOR_SOME_OBJECTIVES = ("training_eps", "eps_ramp", "attack_steps", "clean_weight")


class Plan(RunSettings):
    """Everything that decides a run's weights, apart from its data, code and seed. Stored as its `settings`."""

    model_config = ConfigDict(extra="forbid")

    architecture: str
    architecture_settings: dict[str, Any]
    objective: str
    objective_settings: dict[str, Any] | None = None
    epochs: Count
    epoch_steps: Count
    batch_size: Count
    learning_rate: Positive
    optimizer: str
    optimizer_settings: dict[str, Any] | None = None
    weight_decay: Amount
    schedule: Schedule
    loss: str | None = None  # where it isn't the objective's own choice
    loss_settings: dict[str, Any] | None = None
    augmentation: Augmentation
    precision: Precision | None = None
    balance: Literal["sampling", "loss"] | None = None  # what makes up for rare classes
    smoothing: Positive | None = None
    frozen: Literal[True] | None = None
    validation: Share
    training_eps: Amount
    eps_ramp: Share
    attack_steps: Whole
    clean_weight: Share
    weight_averaging: Share | None = None

    @classmethod
    def of(cls, run: Run) -> Plan:
        if "architecture" not in run.settings:
            raise EcocError(
                f"{run.path} was not trained by `train`, so it has no recipe. "
                f"To train its network anew, pass --architecture {run.model_path}."
            )
        return cls(**run.settings)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    @property
    def whole(self) -> bool:
        """Whether a member outputs all of the bits."""
        return len(self.member_bits) == 1 or bool(self.averaged)

    def eps_at(self, step: int) -> float:
        """Slow at first: a network that meets the full budget untrained settles on a constant."""
        return self.training_eps * min(1.0, step / max(1.0, self.eps_ramp * self.steps)) ** 2


@dataclass(frozen=True)
class Method:
    """The objects behind a plan's names. Workers are sent these, so they needn't know a user's by name."""

    architecture: Architecture
    objective: Objective
    loss: Criterion
    optimizer: Optimizer

    @classmethod
    def of(cls, plan: Plan, code: Code, architecture: Architecture) -> Method:
        objective = Objective.of(plan.objective, **plan.objective_settings or {})
        loss = Criterion.of(plan.loss or objective.default_loss(code, whole=plan.whole), **plan.loss_settings or {})
        if loss.needs_whole_code and not plan.whole:
            raise EcocError(
                f"The {loss.name} loss needs all bits in one network. Choose another --loss, or --members 1."
            )
        if code.decoding.joint and loss.reaches_zero and objective.robust:
            raise EcocError(f"Robust training of a softmax needs the cross-entropy. Drop --loss {loss.name}.")
        return cls(architecture, objective, loss, Optimizer.of(plan.optimizer, **plan.optimizer_settings or {}))

    def user_code(self) -> dict[str, str]:
        """Return a hash of each of these parts that is a user's own."""
        parts = (self.architecture, self.objective, self.loss, self.optimizer)
        hashes = {name: digest for part in parts for name, digest in part.user_code().items()}
        return hashes | code_digests(self.architecture.own_layers())


def stored_architecture(run: Run) -> Architecture:
    plan = Plan.of(run)
    return Architecture.of(plan.architecture, **plan.architecture_settings).restored(run.path)


def make_plan(
    recipe: Recipe,
    profile: Profile,
    options: ModelOptions,
    *,
    model: str,
    code: Code,
    architecture: Architecture,
    member_bits: list[int],
    counts: np.ndarray,
    image_shape: tuple[int, ...],
    papers_data: bool = False,
) -> Plan:
    """`counts` are those of each class's training images."""

    def chosen(name: str, default: Any) -> Any:
        """An option comes first, then a field that the user set on the recipe, and then the default."""
        return (recipe.own_settings() | without_none(dict(options))).get(name, default)

    objective, optimizer = Objective.of(recipe.objective), Optimizer.of(chosen("optimizer", recipe.optimizer))
    for name in _FOR_SOME_OBJECTIVES:
        if options.get(name) is not None and name not in objective.settings_used:
            raise EcocError(f"The {recipe.name} recipe has no use for --{name.replace('_', '-')}. Drop it.")
    named = chosen("loss", recipe.default_loss(code, whole=member_bits[0] == code.bits))
    loss = Criterion.of(named) if named else None
    balance = chosen("balance", counts.max() > _UNBALANCED * counts.min())
    weighing = loss.for_classes(counts) if loss and balance else None
    loss = weighing or loss
    examples = int(counts.sum())
    papers_decoder = chosen("decoder", "paper" if recipe.is_the_papers and papers_data else "calibrated") == "paper"
    holds_out = objective.robust or (not papers_decoder and counts.max() > 1)
    fitting = min(recipe.batch_size, max(MIN_BATCH, examples // MIN_EPOCH_STEPS))
    batch_size, eps = chosen("batch_size", fitting), chosen("eps", profile.eps)
    epoch_steps = max(MIN_EPOCH_STEPS, math.ceil(examples / batch_size))
    epochs = chosen("epochs", recipe.default_epochs(profile, epoch_steps))
    defaults: dict[str, Any] = {"learning_rate": recipe.default_rate(epochs * epoch_steps)}
    defaults |= architecture.papers_defaults(profile) if recipe.is_the_papers else {}
    augmentation = defaults.get("augmentation") or recipe.augmentation(profile, epochs)
    plan = Plan(
        model=model,
        recipe=recipe.name,
        profile=profile.name,
        eps=eps,
        member_bits=tuple(member_bits),
        averaged=sum(member_bits) > code.bits or None,
        architecture=architecture.name,
        architecture_settings=architecture.to_json(),
        objective=objective.name,
        objective_settings=objective.to_json() or None,
        epochs=epochs,
        epoch_steps=epoch_steps,
        batch_size=batch_size,
        learning_rate=chosen("learning_rate", defaults["learning_rate"]),
        optimizer=optimizer.name,
        optimizer_settings=optimizer.to_json() or None,
        weight_decay=chosen("weight_decay", recipe.weight_decay or optimizer.default_decay),
        schedule=chosen("schedule", recipe.schedule),
        loss=loss.name if loss else None,
        loss_settings=(loss.to_json() or None) if loss else None,
        augmentation=_augmentation(augmentation, options, max(image_shape[:2])),
        precision=chosen("precision", recipe.precision),
        balance="loss" if weighing else "sampling" if balance else None,
        smoothing=options.get("smoothing"),
        frozen=recipe.frozen or None,
        decoder="paper" if papers_decoder else None,
        validation=chosen("validation", recipe.validation(examples) if holds_out else 0.0),
        training_eps=chosen("training_eps", eps * recipe.eps_factor),
        eps_ramp=chosen("eps_ramp", recipe.eps_ramp),
        attack_steps=chosen("attack_steps", math.ceil(recipe.attack_steps * architecture.attack_share)),
        clean_weight=chosen("clean_weight", recipe.clean_weight),
        weight_averaging=chosen("weight_averaging", recipe.weight_averaging) or None,
    )
    if objective.robust and not (plan.eps and plan.training_eps):
        raise EcocError(f"The {recipe.name} recipe needs an eps above 0. For none, use --recipe quick.")
    if objective.robust and chosen("precision", None) == "mixed":
        raise EcocError(f"The {recipe.name} recipe needs float32 for its attacks and bounds. Drop --precision mixed.")
    if objective.robust and not plan.validation:
        raise EcocError(f"The {recipe.name} recipe keeps the epoch that validates best. Give --validation above 0.")
    if options.get("decoder") == "calibrated" and not plan.validation:
        raise EcocError("A decoder is calibrated on held-out images. Give --validation above 0.")
    if plan.frozen and (objective.robust or plan.augmentation != Augmentation(flip=plan.augmentation.flip)):
        raise EcocError(
            f"The {recipe.name} recipe computes each image's features once, so it can only flip them. "
            "For other changes to the images, use --recipe fine-tune."
        )
    return plan


def _augmentation(recipes: Augmentation, options: ModelOptions, side: int) -> Augmentation:
    changes: dict[str, Any] = {name: options.get(name) for name in ("noise", "blend", "flip")}
    if sigma := options.get("smoothing"):
        if changes["noise"] is not None or changes["blend"]:
            raise EcocError("--smoothing trains on its own noise alone. Drop --noise and --blend.")
        changes |= {"noise": sigma, "blend": 0.0}
    changes["degrees"] = options.get("rotate")
    for name, pixels in (("shift", options.get("shift")), ("erase", options.get("erase"))):
        if pixels and pixels >= side:
            raise EcocError(f"--{name} {pixels} would leave nothing of an image of {side} pixels. Choose less.")
        changes[name] = pixels and pixels / side
    start = Augmentation() if options.get("augment") is False else recipes
    return start.but(**without_none(changes))

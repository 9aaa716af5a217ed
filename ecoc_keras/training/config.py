"""The training config, and the one place that decides which setting wins."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import PrivateAttr

from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.data.profiles import Augmentation, Profile
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import NamedModel
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Amount, Count, Positive, Settings, Share, Whole, without_none
from ecoc_keras.store.runs import Run
from ecoc_keras.training.code_kinds import CodeKind
from ecoc_keras.training.objectives import Objective
from ecoc_keras.training.optimizers import Optimizer
from ecoc_keras.training.options import ModelOptions
from ecoc_keras.training.recipes import Precision, Recipe, Schedule
from ecoc_keras.user_code import code_digests

# A small data set is repeated within an epoch, in smaller batches, so that it gets enough steps to be learnt.
_MIN_EPOCH_STEPS = 50
_MIN_BATCH_SIZE = 16
# Classes count as unbalanced if one has more than this many times the images of another.
_UNBALANCED_RATIO = 2
# Each objective says which of these options it reads.
_OBJECTIVE_OPTIONS = ("training_eps", "eps_ramp", "attack_steps", "clean_weight", "joint_bound")
# These options have the same name and unit as a field of `Augmentation`.
_AUGMENTATION_OPTIONS = ("noise", "blend", "flip", "crop", "brightness", "colour")


class TrainingConfig(Settings):
    """Everything that decides a run's weights, apart from its data and the weights that it starts from.

    It holds the architecture, objective, optimiser and loss as objects, so a worker needn't know a user's own by name.
    Most fields are options of `train` or fields of `Recipe`, and are explained there.

    Attributes:
        model: The model's name, such as "TanhEns16".
        member_bits: The number of bits that each member outputs.
        decoder: "paper" for the paper's decoder, or None for one that is calibrated on any held-out images.
        epoch_steps: The number of training steps in an epoch.
        loss: The loss that the user or the recipe chose. With None the objective chooses; see `loss_function`.
        balance: How rare classes are made up for: by "sampling" them more often, or in the "loss".
        frozen: Whether only the last layer learns.
        views: If it does, the number of versions of each image whose features are computed. With None, they are just
            the image and, if there are flips, its mirror image.
        code_kind: The name of the kind of code that `--code` chose, if it chose one.
        code_settings: That kind's settings, with a hash of its class if that is a user's own.
    """

    model: str
    code: Code
    seed: Whole
    recipe: str
    profile: str
    eps: Share
    member_bits: tuple[Count, ...]
    decoder: Literal["paper"] | None = None
    validation: Share
    architecture: Architecture
    objective: Objective
    epochs: Count
    epoch_steps: Count
    batch_size: Count
    learning_rate: Positive
    optimizer: Optimizer
    weight_decay: Amount
    schedule: Schedule
    loss: Criterion | None = None
    augmentation: Augmentation
    precision: Precision | None = None
    balance: Literal["sampling", "loss"] | None = None
    smoothing: Positive | None = None
    frozen: Literal[True] | None = None
    views: Count | None = None
    earlier_stages: Literal[True] | None = None
    frozen_share: Share | None = None
    frozen_statistics: Literal[True] | None = None
    keeps_the_better: Literal[True] | None = None
    training_eps: Amount
    eps_ramp: Share
    attack_steps: Whole
    clean_weight: Share
    joint_bound: Literal[True] | None = None
    weight_averaging: Share | None = None
    weight_clipping: Positive | None = None
    code_kind: str | None = None
    code_settings: dict[str, Any] | None = None

    _loss_function: Criterion = PrivateAttr()

    def model_post_init(self, _context: Any) -> None:
        """Settle which loss is trained on, and refuse one that doesn't suit the members or robust training."""
        loss = self.loss or Criterion.of(self.objective.default_loss(self.code, whole=self.members_have_all_bits))
        if loss.needs_whole_code and not self.members_have_all_bits:
            raise EcocError(
                f"The {loss.name} loss needs all bits in one network. Choose another --loss, or --members 1."
            )
        if self.code.decoding.joint and loss.reaches_zero and self.objective.robust:
            raise EcocError(f"Robust training of a softmax needs the cross-entropy. Drop --loss {loss.name}.")
        self._loss_function = loss

    @classmethod
    def of(cls, run: Run) -> TrainingConfig:
        """Return the config that a run was trained with."""
        settings: dict[str, Any] = run.settings | {"architecture": stored_architecture(run)}
        for name, seam in (("objective", Objective), ("optimizer", Optimizer), ("loss", Criterion)):
            if name in settings:
                settings[name] = seam.of(settings[name], **settings.pop(f"{name}_settings", {}))
        del settings["architecture_settings"]
        settings.pop("averaged", None)
        return cls(**settings, code=run.code, seed=run.facts.seed)

    def stored_settings(self) -> dict[str, Any]:
        """Return the `settings` of `run.json`. The code and the seed have entries of their own in that file."""
        settings: dict[str, Any] = {}
        for name, value in self:
            if isinstance(value, Seam):
                settings[name] = value.name
                if value.to_json() or name == "architecture":
                    settings[f"{name}_settings"] = value.to_json()
            elif name not in ("code", "seed"):
                settings[name] = value.to_json() if isinstance(value, Settings) else value
        return without_none(settings | {"averaged": sum(self.member_bits) > self.code.bits or None})

    def user_code(self) -> dict[str, str]:
        """Return a hash of each class that the user wrote, so that a run isn't reused once that code has changed."""
        pluggable = (self.architecture, self.objective, self.loss_function, self.optimizer)
        hashes = {name: digest for each in pluggable for name, digest in each.user_code().items()}
        return hashes | code_digests(self.architecture.own_layers()) | self.code.decoding.user_code()

    @property
    def loss_function(self) -> Criterion:
        """The loss that is trained on: `loss`, or else the objective's choice for this code."""
        return self._loss_function

    @property
    def steps(self) -> int:
        """The number of training steps for each member, over all epochs."""
        return self.epochs * self.epoch_steps

    @property
    def view_count(self) -> int:
        """If only the last layer learns, the number of versions of each image that it learns from."""
        return self.views or 1 + self.augmentation.flip

    @property
    def members_have_all_bits(self) -> bool:
        """Whether a member can name a class by itself, as a single network or one of several averaged ones can."""
        return self.member_bits[0] == self.code.bits

    def member_signs(self, member: int) -> np.ndarray:
        """Return the columns of the code that a member learns, as -1 and 1, of shape (classes, its bits)."""
        first = 0 if self.members_have_all_bits else sum(self.member_bits[:member])
        return self.code.signs[:, first : first + self.member_bits[member]]

    def eps_at(self, step: int) -> float:
        """Return the training budget at a step.

        It grows slowly at first, since an untrained network that meets the full budget settles on a constant output.
        """
        return self.training_eps * min(1.0, step / max(1.0, self.eps_ramp * self.steps)) ** 2


def stored_architecture(run: Run) -> Architecture:
    """Return the architecture that a run was trained with, including any network that the run keeps a copy of."""
    settings = run.settings
    if "architecture" not in settings:
        raise EcocError(
            f"{run.path} was not trained by `train`, so it has no recipe. "
            f"To train its network anew, pass --architecture {run.model_path}."
        )
    return Architecture.of(settings["architecture"], **settings["architecture_settings"]).restored(run.path)


def resolve_config(
    options: ModelOptions,
    recipe: Recipe,
    profile: Profile,
    *,
    model: NamedModel,
    code: Code,
    member_bits: list[int],
    architecture: Architecture,
    class_counts: np.ndarray,
    image_shape: tuple[int, ...],
    code_kind: CodeKind | None = None,
    is_papers_data: bool = False,
    defaults: dict[str, Any] | None = None,
) -> TrainingConfig:
    """Decide every setting. The user's option wins, then a field that the user set on the recipe, then the default.

    Most defaults come from the `recipe`, and those that depend on the kind of images from the `profile`. `defaults`
    replaces both, for example with the budget of a parent run. `member_bits` is the number of bits that each ensemble
    member outputs, and `class_counts` the number of training images in each class.
    """
    recipe = recipe.suited(profile)
    given = without_none(defaults or {}) | recipe.own_settings() | without_none(dict(options))

    # The model.
    architecture = architecture.suited(profile, ensemble=model.ensemble)
    if width := options.get("width"):
        architecture = architecture.widened(width)
    has_parent = options.get("start_from") is not None
    earlier_stages = given.get("earlier_stages", recipe.earlier_stages)
    if earlier_stages and not has_parent:
        architecture = architecture.with_earlier_stages()
    if recipe.is_the_papers and not has_parent and options.get("code") is None:
        code = architecture.papers_code(code)
    has_papers_decoder = given.get("decoder", "paper" if recipe.is_the_papers and is_papers_data else None) == "paper"

    # What is minimised.
    objective = Objective.of(recipe.objective)
    eps = given.get("eps", profile.eps)
    chosen_loss = given.get("loss", recipe.default_loss(code, whole=member_bits[0] == code.bits))
    loss = Criterion.of(chosen_loss) if chosen_loss else None
    balance: Literal["sampling", "loss"] | None = None
    if given.get("balance", class_counts.max() > _UNBALANCED_RATIO * class_counts.min()):
        balanced_loss = loss.for_classes(class_counts) if loss else None
        loss, balance = (balanced_loss, "loss") if balanced_loss else (loss, "sampling")

    # What is kept from before. Layers are frozen only if they have learnt something already.
    starts_trained = has_parent or architecture.members_share_a_start
    weight_clipping = given.get("weight_clipping", recipe.weight_clipping)
    # The parent's weights may replace the new ones if they are more accurate on clean images. That would be wrong for a
    # model that is trained to withstand attacks, noise or faults. A frozen recipe trains one layer, which can't be
    # exchanged for the parent's whole network.
    only_seeks_accuracy = not (objective.robust or options.get("smoothing") or weight_clipping or recipe.frozen)

    # How long and how fast.
    examples = int(class_counts.sum())
    batch_size = given.get("batch_size", min(recipe.batch_size, max(_MIN_BATCH_SIZE, examples // _MIN_EPOCH_STEPS)))
    epoch_steps = max(_MIN_EPOCH_STEPS, math.ceil(examples / batch_size))
    epochs = given.get("epochs", recipe.default_epochs(profile, epoch_steps))
    optimizer = Optimizer.of(given.get("optimizer", recipe.optimizer))
    papers = architecture.papers_defaults(profile) if recipe.is_the_papers else {}
    learning_rate = given.get("learning_rate", papers.get("learning_rate", recipe.default_rate(epochs * epoch_steps)))

    # The images. Some are held out to choose a robust recipe's best epoch, or to calibrate the decoder.
    augmentation = given.get("augmentation") or papers.get("augmentation") or recipe.augmentation(profile, epochs)
    views = options.get("views") or recipe.default_views(examples)
    if recipe.frozen and views < 2:  # A mirror image is still worth its time, unless the user asked for one view.
        augmentation = Augmentation(flip=augmentation.flip and not options.get("views"))
    augmentation = _with_options(augmentation, options, max(image_shape[:2]))
    holds_out = objective.robust or (not has_papers_decoder and class_counts.max() > 1)

    config = TrainingConfig(
        model=model.name(code),
        code=code,
        seed=options.get("seed") or 0,
        recipe=recipe.name,
        profile=profile.name,
        eps=eps,
        member_bits=tuple(member_bits),
        decoder="paper" if has_papers_decoder else None,
        validation=given.get("validation", recipe.validation(examples) if holds_out else 0.0),
        architecture=architecture,
        objective=objective,
        epochs=epochs,
        epoch_steps=epoch_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,
        weight_decay=given.get("weight_decay", recipe.weight_decay or optimizer.default_decay),
        schedule=given.get("schedule", recipe.schedule),
        loss=loss,
        augmentation=augmentation,
        precision=given.get("precision", recipe.precision),
        balance=balance,
        smoothing=options.get("smoothing"),
        frozen=recipe.frozen or None,
        views=max(2, views) if recipe.frozen and augmentation != Augmentation(flip=augmentation.flip) else None,
        earlier_stages=earlier_stages or None,
        frozen_share=(starts_trained and given.get("frozen_share", recipe.frozen_share)) or None,
        frozen_statistics=(starts_trained and given.get("frozen_statistics", recipe.frozen_statistics)) or None,
        keeps_the_better=(only_seeks_accuracy and given.get("keeps_the_better", recipe.keeps_the_better)) or None,
        training_eps=given.get("training_eps", eps * recipe.eps_factor),
        eps_ramp=given.get("eps_ramp", recipe.eps_ramp),
        attack_steps=given.get("attack_steps", math.ceil(recipe.attack_steps * architecture.attack_share)),
        clean_weight=given.get("clean_weight", recipe.clean_weight),
        joint_bound=given.get("joint_bound", recipe.joint_bound) or None,
        weight_averaging=given.get("weight_averaging", recipe.weight_averaging) or None,
        weight_clipping=weight_clipping,
        code_kind=code_kind.name if code_kind else None,
        code_settings=(code_kind.to_json() | code_kind.user_code() or None) if code_kind else None,
    )
    _refuse_conflicts(config, options, asks_for_mixed_precision=given.get("precision") == "mixed")
    return config


def _with_options(augmentation: Augmentation, options: ModelOptions, side: int) -> Augmentation:
    """Apply the user's options to a recipe's augmentation. `side` is the images' longer side, in pixels."""
    changes: dict[str, Any] = {name: options.get(name) for name in _AUGMENTATION_OPTIONS}
    changes["degrees"] = options.get("rotate")
    if sigma := options.get("smoothing"):
        if changes["noise"] is not None or changes["blend"]:
            raise EcocError("--smoothing trains on its own noise alone. Drop --noise and --blend.")
        changes |= {"noise": sigma, "blend": 0.0}
    for name, pixels in (("shift", options.get("shift")), ("erase", options.get("erase"))):
        if pixels and pixels >= side:
            raise EcocError(f"--{name} {pixels} would leave nothing of an image of {side} pixels. Choose less.")
        changes[name] = None if pixels is None else pixels / side
    if options.get("augment") is False:
        augmentation = Augmentation()
    return augmentation.but(**without_none(changes))


def _refuse_conflicts(config: TrainingConfig, options: ModelOptions, *, asks_for_mixed_precision: bool) -> None:
    """Raise an error if the user asked for something that the recipe can't do or would ignore."""
    recipe = f"The {config.recipe} recipe"
    for name in _OBJECTIVE_OPTIONS:
        if options.get(name) is not None and name not in config.objective.settings_used:
            raise EcocError(f"{recipe} has no use for --{name.replace('_', '-')}. Drop it.")
    if config.objective.robust:
        if not config.eps or not config.training_eps:
            raise EcocError(f"{recipe} needs an eps above 0. To train without attacks, use --recipe quick.")
        if asks_for_mixed_precision:
            raise EcocError(f"{recipe} needs float32 for its attacks and bounds. Drop --precision mixed.")
        if not config.validation:
            raise EcocError(f"{recipe} keeps the epoch that validates best. Give --validation above 0.")
    if options.get("decoder") == "calibrated" and not config.validation:
        raise EcocError("A decoder is calibrated on held-out images. Give --validation above 0.")
    if config.frozen and config.weight_clipping:
        raise EcocError(f"{recipe} trains only the last layer, and can't clip the others. Use --recipe fine-tune.")
    if config.frozen and (config.objective.robust or config.smoothing):
        other = "adversarial" if config.objective.robust else "fine-tune"
        raise EcocError(f"{recipe} computes features only once, which gives no robustness. Use --recipe {other}.")
    if options.get("views") and not config.frozen:
        raise EcocError(f"{recipe} augments the images anew in every step. Drop --views.")
    if (views := options.get("views")) and views != config.view_count:
        if views == 1:
            raise EcocError("With --views 1 there is no augmented view. Give more, or --no-augment in its place.")
        raise EcocError(f"This augmentation can't make {views} different views. Drop --views, or add --crop 0.1.")

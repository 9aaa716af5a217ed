"""What a member minimises: its loss on plain images, on attacked images, or on interval bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from ecoc_keras.backend import Model, Tensor, ops
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion, CrossEntropy, DecodedCrossEntropy
from ecoc_keras.errors import EcocError
from ecoc_keras.seams import Seam

if TYPE_CHECKING:
    from ecoc_keras.bounds.interval_bounds import IntervalBounds

type Tensors = dict[str, Tensor]
_VALIDATION_ATTACK_STEPS = 20


@dataclass(eq=False)
class LossContext:
    """What an objective computes a loss from: one member's network, and the settings that concern the loss.

    Attributes:
        network: The member's network, from images to the logits of its own bits.
        code: The whole model's code.
        loss: The loss function.
        attack_steps: The number of steps in the attack on each training image.
        training_eps: The full training budget, which a batch's `eps` grows to.
        clean_weight: In certified training, the final weight of the loss on the images themselves.
        joint_bound: In certified training, whether the bits are bounded together and not one by one.
        pieces: The number of pieces of a batch that run side by side.
        with_side_view: The network with a second input, if a part of it trains on a grey copy of each image that is
            augmented separately.
    """

    network: Model
    code: Code
    loss: Criterion
    attack_steps: int
    training_eps: float
    clean_weight: float
    joint_bound: bool = False
    pieces: int = 1
    with_side_view: Callable[..., Tensor] | None = None

    def logits(self, images: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.network(images, training=training), "float32")

    def batch_logits(self, batch: Tensors, training: bool) -> Tensor:
        """Return a batch's logits, from its images and their grey copies, or else from pieces that run side by side."""
        if self.with_side_view:
            return ops.cast(self.with_side_view([batch["images"], batch["side_view"]], training=training), "float32")
        return ops.concatenate([self.logits(piece, training) for piece in ops.split(batch["images"], self.pieces)])

    def losses(self, batch: Tensors, logits: Tensor) -> Tensor:
        return self.loss(batch["signs"], logits, self.code)

    def is_right(self, batch: Tensors, logits: Tensor) -> Tensor:
        """Return, for each example, whether its class has the highest score. A tie counts as wrong."""
        return _wins(batch, self.code.scores(logits))

    @cached_property
    def live_range(self) -> tuple[float, float]:
        """The range of pixel values that the network tells apart. It is (0, 1) unless its first layer clips pixels."""
        from ecoc_keras.graphs.pixel_values import live_range, pixel_ramps

        return live_range(pixel_ramps(self.network))

    @cached_property
    def bounds(self) -> IntervalBounds:
        from ecoc_keras.bounds.interval_bounds import IntervalBounds

        return IntervalBounds(self.network, rounding=False)


class Objective(Seam):
    """What training minimises. A subclass needs a `name` and `losses`, and a recipe names it.

    A batch is a dictionary of tensors with a row for each example: the `images`, their `labels`, the `signs` that the
    member's bits should have, and the budget `eps`. With attack steps it also has `start`, which is uniform noise in
    [0, 1] of the images' shape.

    Attributes:
        robust: Whether it trains against a budget. The epoch that validates best is then the one that is kept.
        settings_used: Which of `training_eps`, `eps_ramp`, `attack_steps`, `clean_weight` and `joint_bound` it reads.
        verdict: The end of the sentence "90% of validation examples ...", which is printed after each epoch.
    """

    kind = "objective"
    home = __name__
    robust: ClassVar[bool] = False
    settings_used: ClassVar[tuple[str, ...]] = ()
    verdict: ClassVar[str] = "are right"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        """Return the name of the loss to use if none is chosen. `whole` says whether a member has all of the bits."""
        return code.decoding.loss

    def prepared(self, context: LossContext, batch: Tensors) -> Tensors:
        """Return the batch to train on, such as one with attacked images. No gradient passes through this."""
        return batch

    def losses(self, context: LossContext, batch: Tensors, training: bool) -> Tensor:
        """Return the loss of each example, of shape (batch,)."""
        raise NotImplementedError

    def worst_logits(self, context: LossContext, batch: Tensors) -> Tensor:
        """Return the logits that validation judges. A robust objective gives the worst that it finds in the budget."""
        return context.logits(batch["images"])

    def validation_scores(self, context: LossContext, batch: Tensors) -> Tensor:
        """Return 1 for each example whose class is right even with the worst logits, and 0 for the others.

        A member with only some of the bits can't name a class, so its score is the share of its bits that are right.
        """
        worst = self.worst_logits(context, batch)
        if worst.shape[1] == context.code.bits:
            return ops.cast(context.is_right(batch, worst), "float32")
        return ops.mean(ops.cast(worst * batch["signs"] > 0, "float32"), axis=1)


class Plain(Objective):
    """The loss on the training images as they are."""

    name = "plain"

    def losses(self, context: LossContext, batch: Tensors, training: bool) -> Tensor:
        return context.losses(batch, context.batch_logits(batch, training))


class UnderAttack(Plain):
    """Adversarial training: the loss on images that have been attacked within the budget."""

    name = "adversarial"
    robust = True
    settings_used: ClassVar[tuple[str, ...]] = ("training_eps", "eps_ramp", "attack_steps")
    verdict = "survive a short attack"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        return "cross-entropy"

    def prepared(self, context: LossContext, batch: Tensors) -> Tensors:
        if context.attack_steps == 1 and context.live_range == (0, 1):
            return batch | {"images": _noisy_fgsm(context, batch, _attack_loss(context))}
        return batch | {"images": _pgd(context, batch, _attack_loss(context), context.attack_steps)}

    def worst_logits(self, context: LossContext, batch: Tensors) -> Tensor:
        """Return the logits under PGD, which attacks each bit's loss and, if training does so, the decoder's too."""
        against_bits = context.logits(_pgd(context, batch, CrossEntropy(), _VALIDATION_ATTACK_STEPS))
        loss = _attack_loss(context)
        if isinstance(loss, CrossEntropy):
            return against_bits
        # A network can defeat an attack through the decoder by saturating it, so an example must survive both attacks.
        against_decoder = context.logits(_pgd(context, batch, loss, _VALIDATION_ATTACK_STEPS))
        return ops.where(context.is_right(batch, against_bits)[:, None], against_decoder, against_bits)


class OnBounds(UnderAttack):
    """Certified training: a mix of the loss on the interval bounds and the loss on the images themselves.

    With attack steps, those images are attacked first, which is MTL-IBP (De Palma et al., 2024).
    """

    name = "certified"
    settings_used = ("training_eps", "eps_ramp", "attack_steps", "clean_weight", "joint_bound")
    verdict = "are proved"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        return "decoded" if whole else "cross-entropy"

    def prepared(self, context: LossContext, batch: Tensors) -> Tensors:
        if not context.attack_steps:
            return batch
        return batch | {"attacked": _pgd(context, batch, _attack_loss(context), context.attack_steps)}

    def losses(self, context: LossContext, batch: Tensors, training: bool) -> Tensor:
        """Return each example's mix of the ordinary loss and the loss on its worst logits by interval bounds."""
        # The weight of the bounds grows with the budget, up to 1 - clean_weight.
        weight = (1 - context.clean_weight) * batch["eps"][:, 0, 0, 0] / context.training_eps
        logits, moments = context.bounds.forward_in_training(batch.get("attacked", batch["images"]), training)
        if context.joint_bound:
            scores, worst = _joint_worst_case(context, batch, moments)
            on_bounds = DecodedCrossEntropy().given_scores(scores, batch["signs"], worst, context.code)
        else:
            on_bounds = context.losses(batch, self.worst_logits(context, batch, moments))
        return (1 - weight) * context.losses(batch, logits) + weight * on_bounds

    def validation_scores(self, context: LossContext, batch: Tensors) -> Tensor:
        if not context.joint_bound:
            return super().validation_scores(context, batch)
        return ops.cast(_wins(batch, _joint_worst_case(context, batch)[0]), "float32")

    def worst_logits(self, context: LossContext, batch: Tensors, moments: dict | None = None) -> Tensor:
        """Return the worse end of each logit's interval. `moments` are this batch's statistics for normalisation."""
        box = pixel_box(batch["images"], batch["eps"])
        if context.code.decoding.joint:  # Only the differences of a softmax's logits matter, so those are bounded.
            return -context.bounds.margins(box, batch["labels"], context.code, moments)[0]
        return context.bounds.logits(box, moments).worse_end(batch["signs"])


def _joint_worst_case(context: LossContext, batch: Tensors, moments: dict | None = None) -> tuple[Tensor, Tensor]:
    """Return the most by which each class may outscore the true one, and the worse end of each logit's interval."""
    if not (context.bounds.bounds_bits_jointly(context.code) and isinstance(context.loss, DecodedCrossEntropy)):
        raise EcocError(
            "--joint-bound needs the decoded loss, and one network whose last layer is dense and gives all the bits of "
            "a tanh code. Drop --joint-bound, or choose a model such as tanhsteps32."
        )
    box = pixel_box(batch["images"], batch["eps"])
    leads, logits = context.bounds.margins(box, batch["labels"], context.code, moments)
    return -leads, logits.worse_end(batch["signs"])


def _wins(batch: Tensors, scores: Tensor) -> Tensor:
    """Return, for each example, whether its own class alone has the highest of these scores."""
    own_score = ops.take_along_axis(scores, batch["labels"][:, None], axis=1)
    return ops.sum(ops.cast(scores >= own_score, "int32"), axis=1) == 1


def _attack_loss(context: LossContext) -> Criterion:
    """Return the loss that the training attack raises.

    The training loss itself may not do. A hinge has no gradient beyond its margin, and a smoothed loss also rises when
    the network becomes more certain of the right class.
    """
    return DecodedCrossEntropy() if context.loss.needs_whole_code and context.code.decoding.signed else CrossEntropy()


def _pgd(context: LossContext, batch: Tensors, loss: Criterion, steps: int) -> Tensor:
    """Return images attacked by PGD from a random start, within the budget and the network's unclipped range."""
    least, most = (ops.clip(batch["images"] + sign * batch["eps"], 0, 1) for sign in (-1, 1))
    lower, upper = (ops.minimum(ops.maximum(least, end), most) for end in context.live_range)
    step_size = (upper - lower) * max(1.5 / max(steps, 1), 0.15)

    def step(_: Tensor, images: Tensor) -> Tensor:
        return ops.clip(images + step_size * _gradient_sign(context, batch, loss, images), lower, upper)

    return ops.fori_loop(0, steps, step, lower + (upper - lower) * batch["start"])


def _noisy_fgsm(context: LossContext, batch: Tensors, loss: Criterion) -> Tensor:
    """Return images attacked by N-FGSM (de Jorge et al., 2022): one step, from noise of up to twice the budget.

    A network soon learns to defeat a single step of PGD, but not a step that starts so far away.
    """
    start = ops.clip(batch["images"] + 2 * batch["eps"] * (2 * batch["start"] - 1), 0, 1)
    return ops.clip(start + batch["eps"] * _gradient_sign(context, batch, loss, start), 0, 1)


def _gradient_sign(context: LossContext, batch: Tensors, loss: Criterion, images: Tensor) -> Tensor:
    return ops.sign(ops.grad(lambda points: loss(batch["signs"], context.logits(points), context.code))(images))

"""What a member minimises: its loss on plain images, on attacked ones, or on interval bounds."""

from typing import TYPE_CHECKING, ClassVar

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.criteria import Criterion, CrossEntropy, Decoded
from ecoc_keras.seams import Seam

if TYPE_CHECKING:
    from ecoc_keras.training.learner import Learner

Tensors = dict[str, Tensor]
VALIDATION_ATTACK_STEPS = 20


class Objective(Seam):
    """A batch has `images`, `labels`, the member's `signs`, the budget `eps`, and a uniform `start` for an attack."""

    kind = "objective"
    home = __name__
    robust: ClassVar[bool] = False  # whether it trains for a budget, and keeps the epoch that validates best
    settings_used: ClassVar[tuple[str, ...]] = ()  # of those that only some objectives read
    verdict: ClassVar[str] = "are right"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        return code.decoding.loss

    def prepared(self, learner: Learner, batch: Tensors) -> Tensors:
        """The batch to train on. No gradient passes through this."""
        return batch

    def losses(self, learner: Learner, batch: Tensors, training: bool) -> Tensor:
        """One for each example."""
        raise NotImplementedError

    def worst_logits(self, learner: Learner, batch: Tensors) -> Tensor:
        """The logits that validation judges."""
        return learner.logits(batch["images"])


class Plain(Objective):
    name = "plain"

    def losses(self, learner: Learner, batch: Tensors, training: bool) -> Tensor:
        return learner.loss_of(batch, learner.logits_in_pieces(batch, training))


class UnderAttack(Plain):
    name = "adversarial"
    robust = True
    settings_used: ClassVar[tuple[str, ...]] = ("training_eps", "eps_ramp", "attack_steps")
    verdict = "survive a short attack"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        return "cross-entropy"

    def climbed(self, learner: Learner) -> Criterion:
        """Not simply the training loss: a hinge is flat, and smoothing rewards doubt."""
        decoded = learner.job.method.loss.needs_whole_code and learner.code.decoding.signed
        return Decoded() if decoded else CrossEntropy()

    def attack(self, learner: Learner, batch: Tensors, steps: int, loss: Criterion) -> Tensor:
        """PGD from a random start, inside the part of the budget that the network can see."""
        least, most = (ops.clip(batch["images"] + sign * batch["eps"], 0, 1) for sign in (-1, 1))
        lower, upper = (ops.minimum(ops.maximum(least, end), most) for end in learner.live_range)
        stride = (upper - lower) * max(1.5 / max(steps, 1), 0.15)

        def step(_: Tensor, point: Tensor) -> Tensor:
            return ops.clip(point + stride * _uphill(learner, batch, loss, point), lower, upper)

        return ops.fori_loop(0, steps, step, lower + (upper - lower) * batch["start"])

    def noisy_step(self, learner: Learner, batch: Tensors) -> Tensor:
        """N-FGSM (de Jorge et al., 2022). A network soon learns to defeat one step of PGD, but not from this far."""
        start = ops.clip(batch["images"] + 2 * batch["eps"] * (2 * batch["start"] - 1), 0, 1)
        return ops.clip(start + batch["eps"] * _uphill(learner, batch, self.climbed(learner), start), 0, 1)

    def prepared(self, learner: Learner, batch: Tensors) -> Tensors:
        if learner.plan.attack_steps == 1 and learner.live_range == (0, 1):
            return batch | {"images": self.noisy_step(learner, batch)}
        return batch | {"images": self.attack(learner, batch, learner.plan.attack_steps, self.climbed(learner))}

    def worst_logits(self, learner: Learner, batch: Tensors) -> Tensor:
        by_bits = learner.logits(self.attack(learner, batch, VALIDATION_ATTACK_STEPS, CrossEntropy()))
        if isinstance(loss := self.climbed(learner), CrossEntropy):
            return by_bits
        # A network can defeat an attack through the decoder by saturating it, so that one isn't trusted alone.
        decoded = learner.logits(self.attack(learner, batch, VALIDATION_ATTACK_STEPS, loss))
        return ops.where(learner.is_right(batch, by_bits)[:, None], decoded, by_bits)


def _uphill(learner: Learner, batch: Tensors, loss: Criterion, images: Tensor) -> Tensor:
    return ops.sign(ops.grad(lambda points: loss(batch["signs"], learner.logits(points), learner.code))(images))


class OnBounds(UnderAttack):
    """A mix of two losses: one on the interval bounds, and one on the images themselves.

    With attack steps, those images are attacked first, which is MTL-IBP (De Palma et al., 2024).
    """

    name = "certified"
    settings_used = ("training_eps", "eps_ramp", "attack_steps", "clean_weight")
    verdict = "are proved"

    def default_loss(self, code: Code, *, whole: bool) -> str:
        return "decoded" if whole else "cross-entropy"

    def prepared(self, learner: Learner, batch: Tensors) -> Tensors:
        if not learner.plan.attack_steps:
            return batch
        return batch | {"attacked": self.attack(learner, batch, learner.plan.attack_steps, self.climbed(learner))}

    def worst_logits(self, learner: Learner, batch: Tensors, moments: dict | None = None) -> Tensor:
        from ecoc_keras.bounds.interval_arithmetic import pixel_box

        box = pixel_box(batch["images"], batch["eps"])
        if learner.code.decoding.joint:
            return -learner.bounds.margins(box, batch["labels"], learner.code, moments)[0]
        logits = learner.bounds.logits(box, moments)
        return ops.where(batch["signs"] > 0, logits.lower, logits.upper)

    def losses(self, learner: Learner, batch: Tensors, training: bool) -> Tensor:
        share = (1 - learner.plan.clean_weight) * batch["eps"][:, 0, 0, 0] / learner.plan.training_eps
        clean, moments = learner.bounds.forward_in_training(batch.get("attacked", batch["images"]), training)
        worst = self.worst_logits(learner, batch, moments)
        return (1 - share) * learner.loss_of(batch, clean) + share * learner.loss_of(batch, worst)

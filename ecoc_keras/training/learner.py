"""A member in training, as an objective sees it."""

from functools import cached_property

import keras
import numpy as np
from keras import ops

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from ecoc_keras.graphs.batch_size import training_parts
from ecoc_keras.graphs.inputs import Ramp, live_range, pixel_ramps
from ecoc_keras.graphs.logits import agree
from ecoc_keras.training.job import Job


class Learner:
    """What an objective works with. The members of an ensemble see only their own bits."""

    def __init__(self, member: keras.Model, job: Job) -> None:
        self.member, self.job, self.plan, self.code = member, job, job.plan, job.code
        self.parts = training_parts(member, job.plan.batch_size)  # of a batch, one after the other
        own_view = job.plan.augmentation.as_released and not job.method.objective.robust
        self.with_side_view = job.method.architecture.with_side_view(member) if own_view else None

    def logits(self, images: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.member(images, training=training), "float32")

    def logits_in_pieces(self, batch: dict[str, Tensor], training: bool) -> Tensor:
        if self.with_side_view:
            return ops.cast(self.with_side_view([batch["images"], batch["side_view"]], training=training), "float32")
        pieces = ops.split(batch["images"], 1 if backend.has_gpu() else self.pieces)
        return ops.concatenate([self.logits(piece, training) for piece in pieces])

    def loss_of(self, batch: dict[str, Tensor], logits: Tensor) -> Tensor:
        return self.job.method.loss(batch["signs"], logits, self.code)

    def score(self, batch: dict[str, Tensor]) -> Tensor:
        """For each example, whether it withstands the objective; for an ensemble member, the share of bits that do."""
        logits = self.job.method.objective.worst_logits(self, batch)
        if not self.plan.whole:
            return ops.mean(ops.cast(logits * batch["signs"] > 0, "float32"), axis=1)
        return ops.cast(self.is_right(batch, logits), "float32")

    def is_right(self, batch: dict[str, Tensor], logits: Tensor) -> Tensor:
        scores = self.code.scores(logits)
        own = ops.take_along_axis(scores, batch["labels"][:, None], axis=1)
        return ops.sum(ops.cast(scores >= own, "int32"), axis=1) == 1

    def read_network(self) -> None:
        """Reads what the objective will ask for now, outside any compiled step, where a refusal is plain."""
        batch = {"images": ops.zeros((2, *self.member.input_shape[1:])), "labels": ops.zeros(2, "int32")}
        batch |= {"signs": ops.ones((2, self.member.output_shape[1])), "eps": ops.zeros((2, 1, 1, 1))}
        if self.job.method.objective.robust:
            self.score(batch | {"start": batch["images"]})
        elif self.job.pieces > 1 or self.job.method.loss.reaches_zero:
            _ = self.separable

    @cached_property
    def live_range(self) -> Ramp:
        return live_range(pixel_ramps(self.member))

    @cached_property
    def bounds(self) -> IntervalBounds:
        return IntervalBounds(self.member, rounding=False)

    @property
    def pieces(self) -> int:
        return self.job.pieces if self.job.pieces > 1 and self.parts == 1 and self.separable else 1

    @cached_property
    def separable(self) -> bool:
        """Whether an example's loss is the same in any batch, which batch normalisation and dropout rule out."""
        images = np.random.default_rng(0).random((4, *self.member.input_shape[1:]), np.float32)
        state = [(variable, variable.numpy()) for variable in self.member.non_trainable_variables]
        in_training, penalised = self.logits(images, training=True), bool(self.member.losses)
        changed = [(variable, value) for variable, value in state if (variable.numpy() != value).any()]
        for variable, value in changed:
            variable.assign(value)
        return (
            not changed
            and not penalised
            and bool(agree(np.asarray(in_training[:2]), np.asarray(self.logits(images[:2])), self.member).all())
        )

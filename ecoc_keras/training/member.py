"""Training one member for a stretch of steps. The outcome depends on the arguments alone, not on where it runs."""

import math
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.graphs.activation_swaps import quick_elu
from ecoc_keras.models.checks import seed_variables
from ecoc_keras.training.augmentation import augment
from ecoc_keras.training.feeding import feed, in_parts
from ecoc_keras.training.job import Job, Stretch
from ecoc_keras.training.learner import Learner
from ecoc_keras.training.objectives import Tensors
from ecoc_keras.training.plan import Plan
from ecoc_keras.training.skipping import may_skip, unlearnt
from ecoc_keras.training.state import MemberState

_WARMUP_SHARE = 0.05
_BATCH_PARTS = ("images", "labels", "signs", "eps", "start")


def _values(variables: list[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _learning_rate(plan: Plan) -> Any:
    schedules, warmup = keras.optimizers.schedules, math.ceil(_WARMUP_SHARE * plan.steps)
    if plan.schedule == "cosine":
        return schedules.CosineDecay(0.0, plan.steps - warmup, warmup_target=plan.learning_rate, warmup_steps=warmup)
    return (
        schedules.PolynomialDecay(plan.learning_rate, plan.steps, 0.0)
        if plan.schedule == "linear"
        else plan.learning_rate
    )


class MemberTrainer:
    """One compiled loop of training steps, and a member's weights to put into it."""

    def __init__(self, job: Job, index: int) -> None:
        self.job, plan = job, job.plan
        # Bounds, and attacks of a few grey levels, need all of float32.
        precision = "float32" if job.method.objective.robust else plan.precision
        with backend.mixed_precision(on_gpu=precision != "float32", on_cpu=precision == "mixed"):
            self.member = job.new_member(index)
        self.learner = Learner(self.member, job)
        self.learner.read_network()
        self.skips = may_skip(self.learner)
        self.optimizer = self._optimizer()
        self.optimizer.build(self.member.trainable_variables)
        self.fresh_optimizer = _values(self.optimizer.variables)
        self.random = keras.random.SeedGenerator(0)
        self.unlearnt_share = keras.Variable(1.0, trainable=False)
        self.carried = [*seed_variables(self.member), self.random.state, self.unlearnt_share]
        others = [*self.member.non_trainable_weights, *self.carried]
        self.loop = backend.training_loop(
            self._batch, self._loss, self.member.trainable_variables, others, self.optimizer
        )
        self.score = backend.compile_batched(self._score, self.member)

    def _optimizer(self) -> Any:
        plan, parts = self.job.plan, self.learner.parts
        rate = _learning_rate(plan)
        # Keras would move a schedule on with each part of a batch.
        by_step = (lambda: rate(self.optimizer.iterations)) if parts > 1 and callable(rate) else rate
        optimizer = self.job.method.optimizer.make(by_step, plan.weight_decay or None, self.member)
        if parts > 1:
            optimizer.gradient_accumulation_steps = parts
        return optimizer

    def _batch(self, data: Tensors, step: Tensors) -> Tensors:
        drawing = (data["images"], step["rows"], step["turns"], self.job.plan.augmentation, self.random)
        images = augment(*drawing)
        labels = ops.take(data["labels"], step["rows"])
        batch = {"images": images, "labels": labels, "signs": ops.take(data["signs"], labels, axis=0)}
        batch |= {"eps": ops.ones((labels.shape[0], 1, 1, 1)) * step["eps"], "weight": step["weight"]}
        if self.learner.with_side_view:
            batch["side_view"] = augment(*drawing, grey=True)
        if self.job.plan.attack_steps:
            batch["start"] = keras.random.uniform(images.shape, seed=self.random)
        objective = self.job.method.objective
        if self.skips:
            return unlearnt(batch, lambda whole: objective.losses(self.learner, whole, False), self.unlearnt_share)
        return objective.prepared(self.learner, batch)

    def _loss(self, batch: Tensors) -> Tensor:
        losses = batch["weight"] * self.job.method.objective.losses(self.learner, batch, True)
        size = self.job.plan.batch_size / self.learner.parts  # the optimiser takes the mean over the parts
        self.unlearnt_share.assign(ops.sum(ops.cast(losses > 0, "float32")) / size)
        return ops.sum(losses) / size + sum(ops.sum(ops.cast(penalty, "float32")) for penalty in self.member.losses)

    def _score(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        batch = dict(zip(_BATCH_PARTS, parts, strict=True))
        return self.learner.score(batch), self.learner.logits(batch["images"])

    def run(self, stretch: Stretch) -> MemberState:
        started, plan = time.perf_counter(), self.job.plan
        state = self._restore(stretch.member, stretch.state)
        (data, steps), parts = feed(self.job, stretch), self.learner.parts
        with nullcontext() if self.job.method.objective.robust else quick_elu(self.member):
            loss = sum((self.loop(data, in_parts(steps, parts)) / parts).tolist(), state.loss)
        state = replace(
            state,
            step=stretch.until,
            weights=self.member.get_weights(),
            optimizer=_values(self.optimizer.variables),
            carried=_values(self.carried),
            loss=loss,
            seconds=state.seconds + time.perf_counter() - started,
        )
        return state if stretch.until % plan.epoch_steps else self._close_epoch(stretch.member, state)

    def _restore(self, member: int, state: MemberState) -> MemberState:
        if not state.carried:
            fresh = self.job.new_member(member)
            seed = np.random.SeedSequence([self.job.seed, member, 1, state.step]).generate_state(1)[0] >> 1
            carried = [*_values(seed_variables(fresh)), np.array([seed, 0]), np.float32(1)]
            state = replace(state, weights=state.weights or fresh.get_weights(), carried=carried)  # type: ignore[arg-type]
        self.member.set_weights(state.weights)
        for variable, value in zip(self.carried, state.carried, strict=True):
            variable.assign(np.asarray(value, variable.dtype))
        self.optimizer.set_weights(state.optimizer or self.fresh_optimizer)
        return state

    def _close_epoch(self, member: int, state: MemberState) -> MemberState:
        plan = self.job.plan
        entry = {"epoch": len(state.history) + 1, "loss": state.loss / plan.epoch_steps, "seconds": state.seconds}
        if kept := plan.weight_averaging:
            pairs = zip(state.model_weights, state.weights, strict=True)
            state = replace(state, averaged_weights=[kept * old + (1 - kept) * new for old, new in pairs])
            self.member.set_weights(state.averaged_weights)
        if self.job.validation is not None:
            entry["validation"], logits = self._validate(member, self.job.validation)
            state = replace(state, validation_logits=logits)
            best = all(entry["validation"] >= earlier["validation"] for earlier in state.history)
            if best and self.job.method.objective.robust:
                state = replace(state, best_weights=state.model_weights)
        return replace(state, history=[*state.history, entry], loss=0.0, seconds=0.0)

    def _validate(self, member: int, validation: Split) -> tuple[float, np.ndarray]:
        plan, rng, found = self.job.plan, np.random.default_rng([self.job.seed, member, 3]), []
        batches = math.ceil(len(validation) / math.ceil(plan.batch_size / self.learner.parts))
        for rows in np.array_split(np.arange(len(validation)), batches):
            images, labels = as_floats(validation.images[rows]), validation.labels[rows].astype(np.int32)
            eps = np.full((len(rows), 1, 1, 1), plan.eps, np.float32)
            found.append(
                self.score(images, labels, self.job.signs(member)[labels], eps, rng.random(images.shape, np.float32))
            )
        scores, logits = map(np.concatenate, zip(*found, strict=True))
        return float(scores.mean(dtype=np.float64)), logits

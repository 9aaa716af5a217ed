"""Training one member for a stretch of steps. The outcome depends on the arguments alone, not on where it runs."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from ecoc_keras.data.dataset import Split, as_floats
from ecoc_keras.models.architectures import build_member
from ecoc_keras.models.classifier import compile_function
from ecoc_keras.training.augmentation import augment
from ecoc_keras.training.job import Job, Stretch
from ecoc_keras.training.objectives import OBJECTIVES
from ecoc_keras.training.skipping import WORTHWHILE_SHARE, may_skip, skipping_step
from ecoc_keras.training.state import MemberState

_WARMUP_SHARE = 0.05


def new_member(job: Job, index: int) -> keras.Model:
    plan = job.plan
    shape = job.train.images.shape[1:]
    return build_member(plan.architecture, shape, plan.member_bits[index], deep=plan.deep, seed=job.seed, index=index)


def _as_given(_: Any, losses: Any) -> Any:
    return losses


class MemberTrainer:
    """One compiled training step. Members of equal width take turns with it, so it is traced once for all."""

    def __init__(self, job: Job, index: int) -> None:
        self.job, plan = job, job.plan
        self.member = new_member(job, index)
        if keras.backend.backend() == "tensorflow" and not plan.robust:
            from ecoc_keras.models.fast_elu import use_fast_elu

            use_fast_elu(self.member)
        whole_code = job.code if len(plan.member_bits) == 1 else None
        self.objective = OBJECTIVES[plan.objective](self.member, plan, job.code.activation, whole_code)
        warmup = math.ceil(_WARMUP_SHARE * plan.steps)
        cosine = keras.optimizers.schedules.CosineDecay(
            0.0, plan.steps - warmup, warmup_target=plan.learning_rate, warmup_steps=warmup
        )
        self.optimizer = keras.optimizers.Adam(cosine if plan.cosine else plan.learning_rate)
        self.optimizer.build(self.member.trainable_variables)
        self.fresh_optimizer = [variable.numpy() for variable in self.optimizer.variables]
        # XLA halves TensorFlow's speed on a CPU, and varies from run to run on a GPU.
        self.objective.compile(self.optimizer, _as_given, jit_compile=keras.backend.backend() == "jax")
        self.score = compile_function(self.objective.score)
        self.train_step = compile_function(self.objective.step)
        self.skipping_step = compile_function(partial(skipping_step, self.objective))

    def run(self, stretch: Stretch) -> MemberState:
        started = time.perf_counter()
        job, plan, state = self.job, self.job.plan, stretch.state
        self.member.set_weights(state.weights or new_member(job, stretch.member).get_weights())
        self.optimizer.set_weights(state.optimizer or self.fresh_optimizer)
        epoch = state.step // plan.epoch_steps
        order = self._epoch_order(stretch.member, epoch)
        # Tried anew in each stretch, so that the choice doesn't depend on what this process ran before.
        loss, skipping = state.loss, may_skip(self.objective, state)
        for step in range(state.step, stretch.until):
            rng = np.random.default_rng([job.seed, stretch.member, 1, step])
            chosen = job.train.take(order[step % plan.epoch_steps])
            images = augment(chosen.images, job.train.images, plan.augmentation, rng)
            batch = self._batch(Split(images, chosen.labels), stretch.member, plan.eps_at(step), rng)
            if skipping:
                batch_loss, share = self.skipping_step(batch)
                skipping = float(share) <= WORTHWHILE_SHARE
            else:
                batch_loss = self.train_step(batch)
            loss += float(batch_loss)
            if not math.isfinite(loss):
                break
        state = replace(
            state,
            step=stretch.until,
            weights=self.member.get_weights(),
            optimizer=[variable.numpy() for variable in self.optimizer.variables],
            loss=loss,
            seconds=state.seconds + time.perf_counter() - started,
        )
        return state if stretch.until % plan.epoch_steps else self._close_epoch(stretch.member, state)

    def _epoch_order(self, member: int, epoch: int) -> np.ndarray:
        """One row of indices for each step. The data repeats to fill the last row, so shapes never change."""
        plan, examples = self.job.plan, len(self.job.train)
        rng = np.random.default_rng([self.job.seed, member, 2, epoch])
        needed = plan.epoch_steps * plan.batch_size
        passes = [rng.permutation(examples) for _ in range(math.ceil(needed / examples))]
        return np.concatenate(passes)[:needed].reshape(plan.epoch_steps, plan.batch_size)

    def _batch(self, data: Split, member: int, eps: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
        images = as_floats(data.images)
        batch = {"images": images, "labels": data.labels.astype(np.int32), "signs": self.job.signs(member)[data.labels]}
        if self.job.plan.robust:
            batch["eps"] = np.full((len(data), 1, 1, 1), eps, np.float32)
        if self.job.plan.attack_steps:
            batch["start"] = rng.random(images.shape, np.float32)
        return batch

    def _close_epoch(self, member: int, state: MemberState) -> MemberState:
        plan = self.job.plan
        entry = {"epoch": len(state.history) + 1, "loss": state.loss / plan.epoch_steps, "seconds": state.seconds}
        best = state.best_weights
        if self.job.validation is not None:
            entry["validation"] = self._validate(member, self.job.validation)
            if all(entry["validation"] >= earlier["validation"] for earlier in state.history):
                best = state.weights
        return replace(state, best_weights=best, history=[*state.history, entry], loss=0.0, seconds=0.0)

    def _validate(self, member: int, validation: Split) -> float:
        plan = self.job.plan
        rng = np.random.default_rng([self.job.seed, member, 3])
        parts = np.array_split(np.arange(len(validation)), math.ceil(len(validation) / plan.batch_size))
        scores = [self.score(self._batch(validation.take(part), member, plan.eps, rng)) for part in parts]
        return float(np.concatenate(scores).mean(dtype=np.float64))

"""Training members side by side: handing their steps to workers, checking what comes back, and writing checkpoints.

Each task takes one member a few seconds further. Only this process writes files, so workers need no shared disk.
"""

import bisect
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecoc_keras import backend, files, interrupts
from ecoc_keras.errors import EcocError
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, Workload, open_executor
from ecoc_keras.parallel.tasks import Task, run_tasks
from ecoc_keras.progress import Progress, duration, say
from ecoc_keras.training.checkpoints import TrainingState, checkpoint_path, logits_path, save_checkpoint, snapshot_path
from ecoc_keras.training.config import TrainingConfig
from ecoc_keras.training.inputs import StepRange, TrainingInputs

# A task should be short enough for progress and Ctrl-C, and long compared with sending the member's state.
_TASK_SECONDS = 3.0
# The speed isn't known before a member's first task, so that one is given this many pixels.
_FIRST_TASK_PIXELS = 2**23
# With fewer pixels than this in all steps together, starting processes takes longer than it saves.
_PIXELS_WORTH_PROCESSES = 1e7
# If a run at a constant learning rate will take longer than this, the user is told about faster recipes.
_LONG_RUN_SECONDS = 2 * 3600
# A validation score counts as no better than that of a network that ignores the image if it is within this margin.
_CONSTANT_MARGIN = 0.01
# Robust training counts as collapsed after this many bad epochs in a row.
_COLLAPSE_EPOCHS = 2


def train_members(members: Sequence[MemberInTraining], placement: Placement) -> None:
    """Train each member until it has finished or collapsed. The members may belong to several runs."""

    def priority(member: MemberInTraining) -> tuple[float, int]:
        """The member that has done the smallest share of its steps goes first, so that all advance together."""
        return member.state.step / member.config.steps, members.index(member)

    waiting = deque(sorted((member for member in members if not member.is_finished()), key=priority))
    if not waiting:
        return
    deadline.stop_if_passed()
    total, done = sum(each.config.steps for each in members), sum(each.state.step for each in members)
    with open_executor(placement, _workload(waiting)) as executor, Progress("Training", total, done) as progress:
        try:
            for count, (member, future) in enumerate(run_tasks(executor, waiting, MemberInTraining.next_task), 1):
                steps_before = member.state.step
                member.accept(future.result())
                deadline.note_work()
                if not member.is_finished():
                    bisect.insort(waiting, member, key=priority)
                epochs = " ".join(f"{each.state.step / each.config.epoch_steps:.1f}" for each in members)
                detail = f"epoch by member: {epochs} of {member.config.epochs}"
                progress.advance(member.state.step - steps_before, detail)
                _estimate_time(progress, member.config, rounds=count / min(executor.capacity, len(members)))
        except deadline.OutOfTime:
            for member in waiting:
                if member.state.step:
                    member.save()
            raise


def _workload(members: Sequence[MemberInTraining]) -> Workload:
    """Return the size of the training that is left, from which the number of worker processes is chosen."""
    inputs = {member.inputs for member in members}
    pixels = sum((member.config.steps - member.state.step) * member.pixels_per_step for member in members)
    return Workload(
        tasks=len(members),
        worth_processes=pixels >= _PIXELS_WORTH_PROCESSES,
        shared_bytes=sum(each.train.images.nbytes for each in inputs if each.is_resident),
        pieces=min(each.pieces for each in inputs),
    )


def _estimate_time(progress: Progress, config: TrainingConfig, rounds: float) -> None:
    """Time the training, and point to faster recipes if it is very long. In a round, each worker returns one task."""
    if rounds == 1:  # The first round includes starting Keras and compiling, so it would spoil the estimate.
        progress.restart_clock()
    if rounds == 2 and config.schedule == "constant" and progress.seconds_left > _LONG_RUN_SECONDS:
        say(f"At this pace it takes {duration(progress.seconds_left)}. `--recipe quick` or `fast` suits a laptop.")


def take_steps(inputs: TrainingInputs, steps: StepRange) -> TrainingState:
    """Take some training steps, and return the member's new state. This is the task that workers run."""
    backend.start_deterministic()
    from ecoc_keras.training.loop import Trainer

    # Compiling takes seconds, so members that differ only in their weights take turns with one trainer.
    config = inputs.config
    key = (config.member_bits[steps.member], None if config.architecture.members_are_alike else steps.member)
    if key not in inputs.cache:
        inputs.cache[key] = Trainer(inputs, steps.member)
    return inputs.cache[key].run(steps)


@dataclass(eq=False)
class MemberInTraining:
    """One member of one run, as the process that hands out tasks sees it.

    Attributes:
        inputs: The run's config and examples.
        index: The member's place in the ensemble.
        state: How far it has come.
        folder: The run's folder.
        label: What messages call it.
        snapshots: If set, its weights are kept after every so many epochs.
        seconds_per_step: The speed of its last task.
    """

    inputs: TrainingInputs
    index: int
    state: TrainingState
    folder: Path
    label: str
    snapshots: int | None = None
    seconds_per_step: float | None = None

    @property
    def config(self) -> TrainingConfig:
        return self.inputs.config

    @property
    def pixels_per_step(self) -> int:
        return self.config.batch_size * self.inputs.sample[0].size

    def is_finished(self) -> bool:
        return self.state.step >= self.config.steps or self.collapse() is not None

    def next_task(self) -> Task:
        """Return the next steps as a task. The rest of the epoch is divided into equal tasks of a few seconds."""
        if self.seconds_per_step:
            wanted_steps = _TASK_SECONDS / self.seconds_per_step
        else:
            wanted_steps = _FIRST_TASK_PIXELS / self.pixels_per_step
        steps_left = self.config.epoch_steps - self.state.step % self.config.epoch_steps
        tasks_left = max(1, round(steps_left / max(1, wanted_steps)))
        until = self.state.step + math.ceil(steps_left / tasks_left)
        return Task(self.label, take_steps, self.inputs, self.inputs.step_range(self.index, self.state, until))

    def accept(self, state: TrainingState) -> None:
        """Take over the state that a task returned. At the end of an epoch, write the checkpoint and report it."""
        ends_epoch = state.step % self.config.epoch_steps == 0
        self._require_finite(state, loss=state.history[-1]["loss"] if ends_epoch else state.loss)
        seconds = state.history[-1]["seconds"] if ends_epoch else state.seconds
        self.seconds_per_step = max(seconds - self.state.seconds, 1e-6) / (state.step - self.state.step)
        self.state = replace(state, validation_logits=None)
        if ends_epoch:
            with interrupts.deferred():  # A Ctrl-C in the middle of a file would lose the epoch that has just ended.
                self._write_epoch(state)
            self._report_epoch()

    def _write_epoch(self, state: TrainingState) -> None:
        """Write the files of an epoch. The checkpoint comes last, so that it never exists without the others."""
        epoch = len(state.history)
        if state.validation_logits is not None:
            path = logits_path(self.folder, self.index, epoch)
            files.write_arrays(path, {"logits": state.validation_logits}, compress=False)
        if self.snapshots and epoch % self.snapshots == 0:
            snapshot = TrainingState(state.step, state.model_weights)
            save_checkpoint(snapshot_path(self.folder, self.index, epoch), snapshot)
        self.save()

    def save(self) -> None:
        save_checkpoint(checkpoint_path(self.folder, self.index), self.state)

    def _require_finite(self, state: TrainingState, loss: float) -> None:
        if math.isfinite(loss) and all(np.isfinite(weight).all() for weight in state.weights):
            return
        good_epochs = (state.step - 1) // self.config.epoch_steps
        kept = f"The checkpoint of epoch {good_epochs} is kept" if good_epochs else "No epoch had finished"
        raise EcocError(
            f"Member {self.index}'s loss became NaN or infinite in epoch {good_epochs + 1}, so training stopped. "
            f"{kept}. Try a lower --learning-rate, or another --seed or --recipe."
        )

    def _report_epoch(self) -> None:
        epoch = self.state.history[-1]
        line = f"{self.label}, epoch {epoch['epoch']}/{self.config.epochs}: loss {epoch['loss']:.4f}"
        if "validation" in epoch:
            unit = "examples" if self.config.members_have_all_bits else "bits"
            line += f", {epoch['validation']:.1%} of validation {unit} {self.config.objective.verdict}"
        say(f"{line} ({duration(epoch['seconds'])})")

    def collapse(self) -> str | None:
        """Return the reason if robust training has stopped working. Epochs before the full budget don't count."""
        if not self.config.objective.robust:
            return None
        scores = [epoch["validation"] for epoch in self.state.history]
        recent = scores[math.ceil(self.config.eps_ramp * self.config.epochs) :][-_COLLAPSE_EPOCHS:]
        if len(recent) < _COLLAPSE_EPOCHS:
            return None
        constant, best = self._constant_score(), max(scores)
        if self.beats_a_constant(best):
            if max(recent) >= (constant + best) / 2:
                return None
            return (
                f"its robust validation accuracy fell from {best:.1%} to {scores[-1]:.1%}, "
                "which usually means that it learned to defeat its own training attack"
            )
        level = f"the {constant:.1%} of a network that ignores the image"
        if all(abs(score - constant) <= _CONSTANT_MARGIN for score in recent):
            return f"its robust validation accuracy stays at {level}"
        # A network that scores less than a constant one may still be learning, so it gets all of its epochs.
        if self.state.step >= self.config.steps:
            return f"its robust validation accuracy never rose above {level}"
        return None

    def beats_a_constant(self, score: float) -> bool:
        """Return whether a validation score is clearly better than that of a network that ignores the image."""
        return score > self._constant_score() + _CONSTANT_MARGIN

    def _constant_score(self) -> float:
        """Return the best validation score of a constant output: the commonest class, or each bit's commoner sign."""
        assert self.inputs.validation is not None
        labels = self.inputs.validation.labels
        if self.config.members_have_all_bits:
            return float(np.bincount(labels).max() / len(labels))
        return float((1 + np.abs(self.config.member_signs(self.index)[labels].mean(axis=0))).mean() / 2)

"""Hands out stretches of training, checks what comes back, and checkpoints each epoch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecoc_keras import files, interrupts
from ecoc_keras.errors import EcocError
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, Workload, open_executor
from ecoc_keras.parallel.tasks import Task
from ecoc_keras.progress import Progress, duration, say
from ecoc_keras.training import snapshots
from ecoc_keras.training.collapse import collapse
from ecoc_keras.training.feeding import stretch_towards
from ecoc_keras.training.job import Job
from ecoc_keras.training.state import MemberState, checkpoint_path, logits_path, save_checkpoint
from ecoc_keras.training.stretches import run_stretch

# Often enough for progress and Ctrl-C, and long next to sending the state. The first is sized by its pixels.
_STRETCH_SECONDS = 3.0
_FIRST_STRETCH_PIXELS = 2**23
# Below this many pixels in all, starting processes takes longer than it saves.
_PIXELS_WORTH_PROCESSES = 1e7
_LONG_SECONDS = 2 * 3600


@dataclass(eq=False)
class Trainee:
    """One member of one run. Training advances its `state`."""

    job: Job
    index: int
    state: MemberState
    folder: Path
    label: str
    snapshots: int | None = None  # how many epochs apart
    step_seconds: float | None = None

    @property
    def step_pixels(self) -> int:
        return self.job.plan.batch_size * self.job.shown[0].size

    @property
    def finished(self) -> bool:
        return self.state.step >= self.job.plan.steps or collapse(self.job, self.index, self.state) is not None

    def next_task(self) -> Task:
        step, epoch_steps = self.state.step, self.job.plan.epoch_steps
        length = _STRETCH_SECONDS / self.step_seconds if self.step_seconds else _FIRST_STRETCH_PIXELS / self.step_pixels
        left = epoch_steps - step % epoch_steps
        until = step + math.ceil(left / max(1, round(left / max(1, length))))
        return Task(self.label, run_stretch, self.job, stretch_towards(self.job, self.index, self.state, until))

    def accept(self, state: MemberState) -> None:
        _require_finite(self.job, self.index, state)
        seconds = state.seconds if state.step % self.job.plan.epoch_steps else state.history[-1]["seconds"]
        self.step_seconds = max(seconds - self.state.seconds, 1e-6) / (state.step - self.state.step)
        if state.validation_logits is not None:
            path = logits_path(self.folder, self.index, len(state.history))
            files.write_arrays(path, {"logits": state.validation_logits}, compress=False)
        self.state = replace(state, validation_logits=None)
        if state.step % self.job.plan.epoch_steps == 0:
            if self.snapshots and len(state.history) % self.snapshots == 0:
                snapshots.keep(self.folder, self.index, state)
            save_checkpoint(checkpoint_path(self.folder, self.index), self.state)
            say(f"{self.label}, {_epoch_line(self.job, state)}")


def _workload(trainees: Sequence[Trainee]) -> Workload:
    jobs = {trainee.job for trainee in trainees}
    pixels = sum((each.job.plan.steps - each.state.step) * each.step_pixels for each in trainees)
    held = sum(job.train.images.nbytes for job in jobs if job.resident)
    return Workload(len(trainees), pixels >= _PIXELS_WORTH_PROCESSES, held, min(job.pieces for job in jobs))


def train_members(trainees: Sequence[Trainee], placement: Placement) -> None:
    """Advance each until it has finished or collapsed. They may belong to several runs."""
    waiting = [trainee for trainee in trainees if not trainee.finished]
    if not waiting:
        return
    deadline.stop_if_passed()
    running: dict[Task, Trainee] = {}
    total, done = sum(each.job.plan.steps for each in trainees), sum(each.state.step for each in trainees)
    returned = 0
    with open_executor(placement, _workload(waiting)) as executor, Progress("Training", total, done) as progress:
        while running or (waiting and not deadline.has_passed()):
            capacity = min(executor.capacity, len(trainees))
            while waiting and len(running) < capacity and not (running and deadline.has_passed()):
                trainee = min(waiting, key=lambda each: (each.state.step / each.job.plan.steps, trainees.index(each)))
                waiting.remove(trainee)
                running[task := trainee.next_task()] = trainee
                executor.submit(task)
            task, outcome = executor.collect()
            trainee, returned = running.pop(task), returned + 1
            trainee.accept(outcome.result())
            deadline.note_work()
            interrupts.raise_if_swallowed()
            if not trainee.finished:
                waiting.append(trainee)
            epochs = " ".join(f"{each.state.step / each.job.plan.epoch_steps:.1f}" for each in trainees)
            plan = trainee.job.plan
            progress.advance(
                trainee.state.step - task.argument.state.step, f"epoch by member: {epochs} of {plan.epochs}"
            )
            if returned == capacity:
                progress.restart_clock()
            if plan.schedule == "constant" and returned == 2 * capacity and progress.seconds_left > _LONG_SECONDS:
                left = duration(progress.seconds_left)
                say(f"At this pace it takes {left}. `--recipe quick` or `fast` suits a laptop.")
    for trainee in (trainee for trainee in waiting if trainee.state.step):
        save_checkpoint(checkpoint_path(trainee.folder, trainee.index), trainee.state)
    if waiting:
        raise deadline.OutOfTime


def _require_finite(job: Job, member: int, state: MemberState) -> None:
    loss = state.loss if state.step % job.plan.epoch_steps else state.history[-1]["loss"]
    if not math.isfinite(loss) or not all(np.isfinite(weight).all() for weight in state.weights):
        good = (state.step - 1) // job.plan.epoch_steps
        kept = f"The checkpoint of epoch {good} is kept" if good else "No epoch had finished"
        raise EcocError(
            f"Member {member}'s loss became NaN or infinite in epoch {good + 1}, so training stopped. {kept}. "
            "Try a lower --learning-rate, or another --seed or --recipe."
        )


def _epoch_line(job: Job, state: MemberState) -> str:
    entry = state.history[-1]
    line = f"epoch {entry['epoch']}/{job.plan.epochs}: loss {entry['loss']:.4f}"
    if "validation" in entry:
        unit = "examples" if job.plan.whole else "bits"
        line += f", {entry['validation']:.1%} of validation {unit} {job.method.objective.verdict}"
    return f"{line} ({duration(entry['seconds'])})"

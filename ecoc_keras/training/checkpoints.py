"""A member's training state, and the files in a run's `checkpoints` folder."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files

_ARRAY_LISTS = ("weights", "optimizer", "best_weights", "averaged_weights", "carried")


@dataclass(frozen=True)
class TrainingState:
    """How far one member has come. With the config and the data, it decides the rest of the member's training.

    The names of the fields are those in a checkpoint's file. Before the first step, the lists are empty.

    Attributes:
        step: The number of steps taken, over all epochs.
        weights: The member's weights.
        optimizer: The optimiser's variables.
        best_weights: In robust training, the weights of the epoch that has validated best.
        averaged_weights: The running average of the weights, if the config has `weight_averaging`.
        carried: The other variables that are carried from step to step, such as those of the random generators.
        history: For each finished epoch, the fields of an `Epoch` record.
        loss: The sum of the losses of the steps in the current epoch.
        seconds: The time that the current epoch has taken so far.
        validation_logits: At the end of an epoch, the logits on the held-out images. They go into a file of their own.
    """

    step: int = 0
    weights: list[np.ndarray] = field(default_factory=list)
    optimizer: list[np.ndarray] = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)
    averaged_weights: list[np.ndarray] = field(default_factory=list)
    carried: list[np.ndarray] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    loss: float = 0.0
    seconds: float = 0.0
    validation_logits: np.ndarray | None = None

    @property
    def model_weights(self) -> list[np.ndarray]:
        """The weights that a model saved after this epoch would have."""
        return self.averaged_weights or self.weights


def checkpoint_path(run_folder: Path, member: int) -> Path:
    return run_folder / "checkpoints" / f"member-{member}.npz"


def snapshot_path(run_folder: Path, member: int, epoch: int) -> Path:
    """Return the file with a member's weights after an epoch. It is written only with `--snapshots`."""
    return run_folder / "checkpoints" / f"snapshot-{member}-{epoch}.npz"


def logits_path(run_folder: Path, member: int, epoch: int) -> Path:
    """Return the file with a member's logits on the held-out images after an epoch."""
    return run_folder / "checkpoints" / f"validation-{member}-{epoch}.npz"


def save_checkpoint(path: Path, state: TrainingState) -> None:
    arrays = {f"{name}/{i}": array for name in _ARRAY_LISTS for i, array in enumerate(getattr(state, name))}
    counts = {"step": state.step, "loss": state.loss, "seconds": state.seconds}
    files.write_arrays(path, {**arrays, **counts, "history": json.dumps(state.history)}, compress=False)


def load_checkpoint(path: Path) -> TrainingState:
    """Return the state in this file, or the state before the first step if there is no such file."""
    if not path.exists():
        return TrainingState()
    try:
        arrays = files.read_arrays(path)
        lists: dict[str, Any] = {
            name: [array for key, array in arrays.items() if key.startswith(f"{name}/")] for name in _ARRAY_LISTS
        }
        sums: dict[str, Any] = {name: float(arrays.get(name, 0)) for name in ("loss", "seconds")}
        return TrainingState(int(arrays["step"]), history=json.loads(str(arrays["history"])), **lists, **sums)
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Delete that file to train this member again from the start.") from error

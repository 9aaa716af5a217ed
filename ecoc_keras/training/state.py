"""A member's training state, and its checkpoint file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import files


@dataclass(frozen=True)
class MemberState:
    """With the plan and the seed, this decides the rest of a member's training. Empty before the first step."""

    step: int = 0
    weights: list[np.ndarray] = field(default_factory=list)
    optimizer: list[np.ndarray] = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)
    averaged_weights: list[np.ndarray] = field(default_factory=list)  # only with the plan's `weight_averaging`
    carried: list[np.ndarray] = field(default_factory=list)  # from step to step, such as the random generators
    history: list[dict[str, Any]] = field(default_factory=list)
    # Sums over the epoch under way.
    loss: float = 0.0
    seconds: float = 0.0
    validation_logits: np.ndarray | None = None  # only at the end of an epoch, and kept in a file of their own

    @property
    def model_weights(self) -> list[np.ndarray]:
        """The weights that a model saved after this epoch would have."""
        return self.averaged_weights or self.weights


_ARRAY_LISTS = ("weights", "optimizer", "best_weights", "averaged_weights", "carried")


def checkpoint_path(run_folder: Path, member: int) -> Path:
    return run_folder / "checkpoints" / f"member-{member}.npz"


def logits_path(run_folder: Path, member: int, epoch: int) -> Path:
    return run_folder / "checkpoints" / f"validation-{member}-{epoch}.npz"


def save_checkpoint(path: Path, state: MemberState) -> None:
    arrays = {f"{name}/{i}": array for name in _ARRAY_LISTS for i, array in enumerate(getattr(state, name))}
    counts = {"step": state.step, "loss": state.loss, "seconds": state.seconds}
    files.write_arrays(path, {**arrays, **counts, "history": json.dumps(state.history)}, compress=False)


def load_checkpoint(path: Path) -> MemberState:
    if not path.exists():
        return MemberState()
    try:
        arrays = files.read_arrays(path)
        lists: dict[str, Any] = {
            name: [array for key, array in arrays.items() if key.startswith(f"{name}/")] for name in _ARRAY_LISTS
        }
        sums: dict[str, Any] = {name: float(arrays.get(name, 0)) for name in ("loss", "seconds")}
        return MemberState(int(arrays["step"]), history=json.loads(str(arrays["history"])), **lists, **sums)
    except files.UNREADABLE as error:
        raise files.damaged(path, error, "Delete that file to train this member again from the start.") from error

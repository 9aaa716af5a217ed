"""A run as it was after some of its epochs. Members pass an epoch at different times, so each keeps its own weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ecoc_keras.store.runs import Run
from ecoc_keras.training.state import MemberState, load_checkpoint, save_checkpoint


def _path(run_folder: Path, member: int, epoch: int) -> Path:
    return run_folder / "checkpoints" / f"snapshot-{member}-{epoch}.npz"


def keep(run_folder: Path, member: int, state: MemberState) -> None:
    save_checkpoint(_path(run_folder, member, len(state.history)), MemberState(state.step, state.model_weights))


def kept(run: Run, members: Sequence[int]) -> Iterator[tuple[Run, list[list[np.ndarray]]]]:
    """For each epoch that every member has kept: the run to save it as, and their weights."""
    data = run.facts.data
    data = data.but(relative_path=data.relative_path and Path("../..", data.relative_path).as_posix())
    for epoch in range(1, run.settings["epochs"]):
        if all(_path(run.path, member, epoch).exists() for member in members):
            history = [each.but(epochs=each.epochs[:epoch], kept_epoch=epoch) for each in run.facts.history]
            facts = run.facts.but(data=data, history=history, validation_accuracy=None, snapshot_of_epoch=epoch)
            weights = [load_checkpoint(_path(run.path, member, epoch)).weights for member in members]
            yield Run(run.path / "snapshots" / f"epoch-{epoch}", facts), weights

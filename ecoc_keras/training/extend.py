"""Lengthening a run's code by training further members."""

import math
from pathlib import Path

from ecoc_keras.errors import EcocError
from ecoc_keras.models.catalog import split_bits
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.settings import Count, PathLike, check_arguments
from ecoc_keras.store.runs import Run, RunLike, check_destination, open_run
from ecoc_keras.training.config import TrainingConfig
from ecoc_keras.training.run_folder import new_record
from ecoc_keras.training.starting_point import load_members
from ecoc_keras.training.train import PreparedRun, train_runs


@check_arguments
def extend(
    run: RunLike,
    bits: Count,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Make a new run with a longer code, by adding members to those of a finished run.

    The old members stay unchanged. The new ones have about as many bits each, and are trained with the same settings.

    Args:
        run: A finished run with a Hadamard code.
        bits: The length of the new code.
        out: The new run's folder.
        data_dir: Where the run's data is now.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on.
        overwrite: Whether to replace another run in `out`, once the new one is finished.

    Returns:
        The new run.

    >>> extend("mnist-tanhens16-quick", 32, "runs/longer").code.min_distance  # doctest: +SKIP
    16
    """
    placement = Placement(workers=workers, scheduler=scheduler)
    [extended] = train_runs([prepare_extension(run, bits, Path(out).expanduser(), data_dir, overwrite)], placement)
    return extended


def prepare_extension(
    run: RunLike, bits: int, out: Path, data_dir: PathLike | None, overwrite: bool = False
) -> PreparedRun:
    """Check the arguments of `extend`, and return the run that they describe. Nothing is written."""
    parent = open_run(run)
    if out.resolve() == parent.path.resolve():
        raise EcocError("`extend` writes a new run and leaves the old one as it is. Choose another --out.")
    config = _lengthened(TrainingConfig.of(parent), bits)
    check_destination(out)
    data = parent.load_data(data_dir)
    record = new_record(config, data, out, data_dir or parent.facts.data.data_dir)
    record = record.but(history=parent.facts.history, extended_from=parent.as_parent().but(bits=parent.code.bits))
    return PreparedRun(Run(out, record), data, config, overwrite, kept_members=load_members(parent))


def _lengthened(config: TrainingConfig, bits: int) -> TrainingConfig:
    """Return the config with a code of this length, and with further members for the added bits."""
    code = config.code.extended(bits)
    added_bits = bits - config.code.bits
    added_members = split_bits(added_bits, math.ceil(added_bits / config.member_bits[0]))
    if config.loss and config.loss.needs_whole_code:
        # A new member has only its own bits, so it gets the default loss, which doesn't make up for rare classes.
        config = config.but(loss=None, balance="sampling" if config.balance else None)
    name = f"{config.model.rstrip('0123456789')}{bits}"
    return config.but(model=name, code=code, member_bits=(*config.member_bits, *added_members))

"""Lengthening a run's code by training further members."""

import math
from pathlib import Path

from ecoc_keras.errors import EcocError
from ecoc_keras.models.catalog import split_bits
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.settings import Count, PathLike, checked
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import Run, RunLike, check_destination, open_run
from ecoc_keras.training import session
from ecoc_keras.training.intents import new_record
from ecoc_keras.training.plan import Method, Plan, stored_architecture


@checked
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
    """Make a run with a longer code: the old members unchanged, and new ones of their size, trained by their recipe.

    Args:
        run: A finished run with a Hadamard code.
        bits: The length of the new code.
        out: The new run's folder.
        data_dir, workers, scheduler, overwrite: As for `train`.

    >>> extend("mnist-tanhens16-quick", 32, "runs/longer").code.min_distance  # doctest: +SKIP
    16
    """
    placement = Placement(workers=workers, scheduler=scheduler)
    return session.complete([intend_extension(run, bits, Path(out).expanduser(), data_dir, overwrite)], placement)[0]


def intend_extension(run: RunLike, bits: int, out: Path, data_dir: PathLike | None, overwrite: bool) -> session.Intent:
    parent = open_run(run)
    if out.resolve() == parent.path.resolve():
        raise EcocError("`extend` writes a new run and leaves the old one as it is. Choose another --out.")
    old, code = Plan.of(parent), parent.code.extended(bits)
    check_destination(out)
    added = bits - parent.code.bits
    widths = split_bits(added, math.ceil(added / old.member_bits[0]))
    plan = old.but(model=f"{old.model.rstrip('0123456789')}{bits}", member_bits=(*old.member_bits, *widths))
    if plan.loss and Method.of(old, parent.code, stored_architecture(parent)).loss.needs_whole_code:
        # The new members have only their own bits.
        plan = plan.but(loss=None, loss_settings=None, balance=plan.balance and "sampling")
    method = Method.of(plan, code, stored_architecture(parent))
    data = parent.load_data(data_dir)
    facts = new_record(plan, code, method, parent.facts.seed, data, out, data_dir or parent.facts.data.data_dir)
    facts = facts.but(history=parent.facts.history, extended_from=parent.as_parent().but(bits=parent.code.bits))
    network = load(parent).network
    from ecoc_keras.models.building import split_members

    return session.Intent(Run(out, facts), data, method, overwrite, inherited=split_members(network))

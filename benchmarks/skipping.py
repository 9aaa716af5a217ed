"""A member's training step with and without skipping the examples that it has learnt, from shipped weights."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import click

import ecoc_keras
from ecoc_keras import backend
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.store.runs import open_run
from ecoc_keras.training.job import Job, Stretch
from ecoc_keras.training.plan import Method, Plan, stored_architecture
from ecoc_keras.training.state import MemberState
from ecoc_keras.training.stretches import run_stretch
from recording import record

STEPS = 50


def second_time(work: Callable[[], object]) -> float:
    """The first call traces the step and compiles its kernels."""
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.argument("name")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(name: str, data_dir: str | None, out: Path) -> None:
    backend.start()
    from ecoc_keras.models.building import split_members

    run = open_run(name)
    plan, data = Plan.of(run), ecoc_keras.load_dataset("mnist", data_dir=data_dir).train
    weights = split_members(ecoc_keras.load(name).network)[0].get_weights()
    state = MemberState(weights=weights)
    method, rates = Method.of(plan, run.code, stored_architecture(run)), {}
    never = mock.patch("ecoc_keras.training.member.may_skip", return_value=False)
    for mode, setting in (("skipping", nullcontext()), ("whole", never)):
        with setting:
            work = partial(run_stretch, Job(plan, method, run.code, 0, data), Stretch(0, state, STEPS))
            rates[mode] = STEPS * plan.batch_size / second_time(work)
    record(f"skipping-{run.name}", {"run": run.name, "steps": STEPS, "images_per_second": rates}, out)


if __name__ == "__main__":
    main()

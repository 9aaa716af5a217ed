"""A member's training step with and without skipping the examples that it has learnt, from shipped weights."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

import ecoc_keras
from ecoc_keras import backend
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.store.runs import open_run
from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.config import TrainingConfig
from ecoc_keras.training.inputs import StepRange, TrainingInputs
from ecoc_keras.training.starting_point import load_members
from recording import record

STEPS = 50


def seconds_of_second_call(work: Callable[[], object]) -> float:
    """Time the second call, since the first also traces the step and compiles its kernels."""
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
    backend.start_deterministic()
    from ecoc_keras.training.loop import Trainer

    run = open_run(name)
    config, data = TrainingConfig.of(run), ecoc_keras.load_dataset("mnist", data_dir=data_dir).train
    steps = StepRange(0, TrainingState(weights=load_members(run)[0].get_weights()), STEPS)
    rates = {}
    for mode in ("skipping", "whole"):
        trainer = Trainer(TrainingInputs(config, data), 0)
        if mode == "whole":
            trainer.skips_learnt = False
        rates[mode] = STEPS * config.batch_size / seconds_of_second_call(partial(trainer.run, steps))
    record(f"skipping-{run.name}", {"run": run.name, "steps": STEPS, "images_per_second": rates}, out)


if __name__ == "__main__":
    main()

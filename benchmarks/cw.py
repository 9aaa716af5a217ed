"""Our batched CW against CleverHans at its default batch of one, with the paper's settings.

CleverHans then attacks each example separately, so a few examples are enough to measure its time per example.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import ecoc_keras
from ecoc_keras import backend
from ecoc_keras.attacks.paper import CarliniWagner
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.measurement.base import Batch
from ecoc_keras.measurement.subject import as_subject
from recording import record


@click.command(help=__doc__)
@click.argument("run")
@click.option("--examples", default=100, show_default=True)
@click.option("--alone", default=100, show_default=True, help="How many of them to attack one at a time.")
@click.option("--keep", is_flag=True, help="Add the batched result to RUN, which must then be a folder.")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(run: str, examples: int, alone: int, keep: bool, data_dir: str | None, out: Path) -> None:
    if keep and not Path(run).is_dir():
        raise click.UsageError(f"--keep adds to a run folder, and {run} isn't one. Give a folder, or drop --keep.")
    backend.start()
    from ecoc_keras.attacks.paper import cleverhans3

    subject = as_subject(run, data_dir=data_dir)
    classifier, empty = subject.model.classifier, tempfile.TemporaryDirectory()
    # Results are looked for in an empty folder, so that none is reused.
    subject = replace(subject, store=replace(subject.store, folders=[Path(empty.name)]))
    started = time.perf_counter()
    ours = ecoc_keras.attack(subject, "cw", examples=examples, workers=1)
    our_seconds = (time.perf_counter() - started) / ours.examples
    if keep:
        shutil.copytree(empty.name, Path(run) / "results", dirs_exist_ok=True)

    attack = CarliniWagner()
    images, labels = ours.arrays["images"][:alone], ours.arrays["labels"][:alone]
    batch = Batch(classifier, images, labels, np.random.default_rng(0))
    started = time.perf_counter()
    theirs = attack.judge(batch, cleverhans3.carlini_wagner_alone(batch, None, **attack.parameters))
    their_seconds = (time.perf_counter() - started) / len(labels)
    figures = {
        "run": Path(run).name,
        "examples": ours.examples,
        "alone": len(labels),
        "seconds_per_example": {"batched": our_seconds, "alone": their_seconds},
        "speedup": their_seconds / our_seconds,
        "successes_on_the_same_examples": {
            "batched": int((~ours.outcomes["correct"][:alone]).sum()),
            "alone": int((~theirs["correct"]).sum()),
        },
    }
    record(f"cw-{Path(run).name}", figures, out)


if __name__ == "__main__":
    main()

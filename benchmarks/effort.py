"""The adaptive attack's standard effort against a run's stored thorough result, and against AutoAttack's findings."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import ecoc_keras
from autoattack import run_autoattack
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.measurement.subject import as_subject
from recording import record


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True)
@click.option("--peer-examples", default=200, show_default=True, help="How many of our survivors AutoAttack is given.")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(runs: tuple[str, ...], peer_examples: int, data_dir: str | None, out: Path) -> None:
    for run in runs:
        subject = as_subject(run, data_dir=data_dir)
        stored = [
            r
            for r in subject.store.all("adaptive")
            if (r.settings["effort"], r.settings["eps"]) == ("thorough", subject.eps)
        ]
        if not stored:
            raise click.UsageError(
                f"{run} has no thorough result. Run `ecoc-keras attack {run} adaptive --effort thorough`."
            )
        thorough, started = max(stored, key=lambda result: result.examples), time.perf_counter()
        with TemporaryDirectory() as empty:
            fresh = replace(subject, store=replace(subject.store, folders=[Path(empty)]))
            ours = ecoc_keras.attack(fresh, "adaptive", examples=thorough.examples, workers=1)
            seconds, survived, arrays = time.perf_counter() - started, ours.outcomes["correct"], ours.arrays
        rows = np.flatnonzero(survived)[:peer_examples]
        peer_breaks = 0
        if len(rows):
            images, labels = arrays["images"][rows], arrays["labels"][rows]
            still_survive = run_autoattack(subject.model.classifier, images, labels, subject.eps)[0]
            peer_breaks = len(rows) - int(still_survive.sum())
        figures = {
            "run": Path(run).name,
            "examples": ours.examples,
            "seed": 0,
            "seconds": seconds,
            "survive_standard": int(survived.sum()),
            "survive_thorough": int(thorough.outcomes["correct"].sum()),
            "given_to_peer": len(rows),
            "peer_breaks": peer_breaks,
        }
        record(f"effort-{Path(run).name}", figures, out)


if __name__ == "__main__":
    main()

"""The whole `train` command with the fast recipe, against the first release's `quick`."""

import os
from pathlib import Path

import click

from baseline import command, data_options
from recording import record

CASES = {"mnist": ("tanhens16", ["--recipe", "fast"]), "cifar10": ("tanh16", ["--architecture", "compact"])}


@click.command(help=__doc__)
@click.argument("dataset", type=click.Choice(list(CASES)))
@click.option("--epochs", type=int, help="Train for this many epochs on one core, and don't compare with the release.")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(dataset: str, epochs: int | None, data_dir: str | None, out: Path) -> None:
    model, options = CASES[dataset]
    train = ["train", dataset, model, *data_options(data_dir)]
    if epochs:
        options = [*options, "--epochs", str(epochs)]
    seconds, ours = command(*train, *options, one_core=bool(epochs))
    if epochs:  # Count processor time, so that a run of several hours can be paused.
        seconds = os.times().children_user + os.times().children_system
    figures = {"command": " ".join([dataset, model, *options]), "epochs": ours["settings"]["epochs"], "seed": 0}
    figures |= {"seconds": seconds, "accuracy": ours["accuracy"], "examples": ours["examples"]}
    if not epochs:
        seconds, theirs = command(*train, "--recipe", "quick", released=True)
        figures |= {"quick_seconds": seconds, "quick_accuracy": theirs["accuracy"]}
    record(f"recipes-{dataset}{f'-{epochs}' if epochs else ''}", figures, out)


if __name__ == "__main__":
    main()

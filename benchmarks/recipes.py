"""The whole `train` command with the fast recipe, against the first release's `quick`."""

import os
from pathlib import Path

import click

from baseline import command, data_options
from recording import record

CASES = {"mnist": ("tanhens16", ["--recipe", "fast"]), "cifar10": ("tanh16", ["--architecture", "compact"])}


@click.command(help=__doc__)
@click.argument("dataset", type=click.Choice(list(CASES)))
@click.option("--epochs", type=int, help="Train this long on one core instead, with nothing to compare.")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(dataset: str, epochs: int | None, data_dir: str | None, out: Path) -> None:
    model, options = CASES[dataset]
    train, options = (
        ["train", dataset, model, *data_options(data_dir)],
        options + (["--epochs", str(epochs)] if epochs else []),
    )
    seconds, ours = command(*train, *options, one_core=bool(epochs))
    if epochs:  # the core's own time, so that a run of hours can be paused
        seconds = os.times().children_user + os.times().children_system
    figures = {"command": " ".join([dataset, model, *options]), "epochs": ours["settings"]["epochs"], "seed": 0}
    figures |= {"seconds": seconds, "accuracy": ours["accuracy"], "examples": ours["examples"]}
    if not epochs:
        seconds, theirs = command(*train, "--recipe", "quick", released=True)
        figures |= {"quick_seconds": seconds, "quick_accuracy": theirs["accuracy"]}
    record(f"recipes-{dataset}{f'-{epochs}' if epochs else ''}", figures, out)


if __name__ == "__main__":
    main()

"""`evaluate` on two cores against one, and the paper's PGD and CW against the first release, on mnist-tanhens16."""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

from baseline import command, data_options
from recording import record

RUN = "mnist-tanhens16"


def attack(arguments: list[object], released: bool) -> tuple[float, np.ndarray]:
    """Return the seconds that an `attack` command takes, and which examples survive it."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, result = command("attack", RUN, *arguments, released=released, folder=folder)
        return seconds, np.load(result["arrays"].replace(".images", ""))["correct"]


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, required=True, type=click.Choice(["evaluate", "pgd", "cw"]))
@click.option("--examples", default=200, show_default=True)
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
def main(parts: tuple[str, ...], examples: int, data_dir: str | None, out: Path) -> None:
    # The shipped results have seed 0, so with seed 1 none of them is reused.
    shared: list[Any] = ["--examples", examples, "--seed", 1, *data_options(data_dir)]
    for part in parts:
        if part == "evaluate":
            arguments = ["evaluate", RUN, "--skip", "cw,bsa", *shared]
            (before, theirs), (after, ours) = (command(*arguments, one_core=one_core) for one_core in (True, False))
            same = ours == theirs
        else:
            (before, theirs), (after, ours) = (attack([part, *shared], released) for released in (True, False))
            same = bool((ours == theirs).all())
        figures = {"work": part, "run": RUN, "examples": examples, "before": before, "after": after, "same": same}
        record(f"cores-{part}-{examples}", figures, out)


if __name__ == "__main__":
    main()

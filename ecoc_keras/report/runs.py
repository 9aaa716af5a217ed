"""Choosing the runs that a table or a figure shows, and a name for each."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import SkipValidation

from ecoc_keras.progress import say
from ecoc_keras.store.runs import Run, RunLike, open_run, read_run, run_folders

# One run or several. Pydantic needn't check them, because `open_run` does so with a better message.
Runs = Annotated[RunLike | Sequence[RunLike], SkipValidation]


def runs_by_name(runs: Runs) -> dict[str, Run]:
    """Open the given runs, or all finished runs under `runs/` if none is given.

    Each is named after its folder. If two folders have the same name, the second run's gets the suffix "-2".
    """
    given = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    opened = [open_run(run) for run in given] or _finished_runs()
    without_repeats = {run.path.resolve(): run for run in opened}
    named: dict[str, Run] = {}
    for run in without_repeats.values():
        name, number = run.name, 1
        while name in named:
            number += 1
            name = f"{run.name}-{number}"
        named[name] = run
    return named


def _finished_runs() -> list[Run]:
    finished = []
    for folder in run_folders():
        if read_run(folder).facts.finished:
            finished.append(open_run(folder))
        else:
            say(f"Left out {folder}, which hasn't finished training.")
    return finished

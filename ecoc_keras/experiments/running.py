"""Running an experiment file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ecoc_keras.data.loading import read_source
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.experiments.grid import Entry, Grid, read_grid
from ecoc_keras.experiments.outcome import Outcome, Trial
from ecoc_keras.experiments.steps import Step
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, slots
from ecoc_keras.progress import say
from ecoc_keras.settings import Count, PathLike, Positive, checked
from ecoc_keras.store.model_file import shrink
from ecoc_keras.store.runs import Run
from ecoc_keras.training import session
from ecoc_keras.training.extend import intend_extension
from ecoc_keras.training.intents import intend

_BENIGN = Step(Benign.name, "", {})


@checked
def experiment(
    file: PathLike,
    *,
    only: Sequence[str] = (),
    out: PathLike | None = None,
    minutes: Positive | None = None,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
) -> Outcome:
    """Train and measure a grid of runs. Whatever is finished is kept, so repeating it resumes.

    Args:
        file: A TOML file. In it, each list of values stands for one run with each.
        only: The names of some of its runs. By default all.
        out: The folder for the runs, in place of the file's, which by default is `runs`.
        minutes: Stop after about this long, with everything kept. Batches that are under way are finished first.
        data_dir: For the runs that the file gives none.
        workers: Local processes; or `scheduler`, the address of a Dask cluster.

    Returns:
        `rows`, with a dictionary for each run; `runs`; `failures`, by name; `unfinished`, the names that the time
        didn't reach; and `table(format)`, which gives the mean and spread over seeds, or for "csv" the rows.

    >>> print(experiment("rates.toml").table("markdown"))  # doctest: +SKIP
    """
    placement = Placement(workers=workers, scheduler=scheduler)
    grid = chosen_runs(read_grid(Path(file).expanduser(), None if out is None else Path(out).expanduser()), only)
    with deadline.after(minutes):
        return _Experiment(grid, data_dir, placement).run()


def chosen_runs(grid: Grid, only: Sequence[str]) -> Grid:
    names = [entry.name for entry in grid.entries]
    for name in (name for name in only if name not in names):
        raise unknown("run", name, names)
    return replace(grid, entries=tuple(entry for entry in grid.entries if entry.name in only or not only))


class _Experiment:
    """A run that fails stops no other."""

    def __init__(self, grid: Grid, data_dir: PathLike | None, placement: Placement) -> None:
        self.grid, self.data_dir, self.placement = grid, data_dir, placement
        self.read: Any = lru_cache(2)(read_source)
        self.trials: dict[str, Trial] = {}
        self.failures: dict[str, str] = {}

    def run(self) -> Outcome:
        with suppress(deadline.OutOfTime):
            for wave in self._waves():
                for entry, intent, run in self._trained(wave):
                    self._measure(entry, intent, run)
        names = [entry.name for entry in self.grid.entries]
        unfinished = [name for name in names if name not in self.trials and name not in self.failures]
        return Outcome([self.trials[name] for name in names if name in self.trials], self.failures, unfinished)

    def _fail(self, entry: Entry, error: EcocError) -> None:
        self.failures[entry.name] = str(error)
        say(f"{entry.name} failed: {error}")

    def _whole(self, options: dict[str, Any]) -> dict[str, Any]:
        """With the folders of the experiment's own runs in place of their names."""
        named = (key for key in ("start_from", "extend", "source") if key in options)
        return options | {key: folder for key in named if (folder := self.grid.out / options[key]).exists()}

    def _waves(self) -> Iterator[dict[str, tuple[Entry, session.Intent]]]:
        """Enough runs at a time to keep every worker busy. One that builds on another waits for those before it."""
        wave: dict[str, tuple[Entry, session.Intent]] = {}
        wanted = slots(self.placement)
        for entry in self.grid.entries:
            busy = sum(len(intent.members) for _, intent in wave.values()) >= wanted
            if wave and (busy or {"start_from", "extend"} & set(entry.options)):
                yield wave
                wave = {}
            try:
                wave[entry.name] = entry, self._intent(entry)
            except EcocError as error:
                self._fail(entry, error)
        yield wave

    def _intent(self, entry: Entry) -> session.Intent:
        options: Any = {"data_dir": self.data_dir, "out": self.grid.out / entry.name} | self._whole(entry.options)
        if "extend" in options:
            return intend_extension(options["extend"], options["bits"], options["out"], options["data_dir"], False)
        return intend(options["dataset"], options["model"], options, self.read)

    def _trained(self, wave: dict[str, tuple[Entry, session.Intent]]) -> Iterator[tuple[Entry, session.Intent, Run]]:
        try:
            runs = session.complete([intent for _, intent in wave.values()], self.placement)
        except EcocError as error:
            if len(wave) == 1:
                self._fail(next(iter(wave.values()))[0], error)
                return
            for name, pair in wave.items():  # from their checkpoints, to find the one at fault
                yield from self._trained({name: pair})
        else:
            yield from ((entry, intent, run) for (entry, intent), run in zip(wave.values(), runs, strict=True))

    def _measure(self, entry: Entry, intent: session.Intent, run: Run) -> None:
        data_dir = entry.options.get("data_dir", self.data_dir)
        run = shrink(run) if entry.options.get("shrink") else run
        subject = replace(as_subject(run), test=lambda: intent.dataset.test)
        made = []
        for step in (replace(each, options=self._whole(each.options)) for each in (_BENIGN, *entry.steps)):
            try:
                step.make(subject, self.placement, data_dir)
                made.append(step)
            except EcocError as error:
                self._fail(entry, error)
        figures = {column: figure for step in made for column, figure in step.figures(subject, data_dir).items()}
        self.trials[entry.name] = Trial(entry, run, figures)

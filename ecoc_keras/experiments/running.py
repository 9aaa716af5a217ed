"""Running an experiment file: training its runs, several at a time, and measuring each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ecoc_keras.data.dataset import Dataset
from ecoc_keras.data.loading import read_source
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.experiments.experiment_file import ExperimentFile, PlannedRun, read_experiment
from ecoc_keras.experiments.measurements import PlannedMeasurement
from ecoc_keras.experiments.results import ExperimentResults, MeasuredRun
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.parallel import deadline
from ecoc_keras.parallel.executors import Placement, worker_count
from ecoc_keras.progress import say
from ecoc_keras.settings import Count, PathLike, Positive, check_arguments
from ecoc_keras.store.model_file import shrink
from ecoc_keras.store.runs import Run
from ecoc_keras.training.code_kinds import with_code_settings
from ecoc_keras.training.extend import prepare_extension
from ecoc_keras.training.options import TrainOptions
from ecoc_keras.training.train import PreparedRun, prepare_run, train_runs

# These are runs that are trained side by side.
type _Group = list[tuple[PlannedRun, PreparedRun]]
_KEYS_THAT_NAME_RUNS = ("start_from", "extend", "similarity_from", "source")
_ALWAYS_MEASURED = PlannedMeasurement(Benign.name, "", {})


@check_arguments
def experiment(
    file: PathLike,
    *,
    only: Sequence[str] = (),
    out: PathLike | None = None,
    minutes: Positive | None = None,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
) -> ExperimentResults:
    """Train and measure the runs of an experiment file. Finished work is kept, so repeating the call resumes it.

    A run that fails doesn't stop the others.

    Args:
        file: A TOML file. A list of values in it stands for one run with each value.
        only: The names of the runs to make. By default all are made.
        out: The folder for the runs. By default it is the one that the file gives, or else `runs`.
        minutes: Stop after about this long. Batches that are under way are finished first, and everything is kept.
        data_dir: Where the data is, for the runs that have no `data_dir` in the file.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on.

    Returns:
        An object with `rows`, which has a dictionary for each run; `summary` and `table(format)`, which give the mean
        and spread over seeds; the `runs`; the `failures` by name; and the names of the runs that are `unfinished`.

    >>> print(experiment("rates.toml").table("markdown"))  # doctest: +SKIP
    """
    placement = Placement(workers=workers, scheduler=scheduler)
    contents = read_experiment(Path(file).expanduser(), None if out is None else Path(out).expanduser())
    with deadline.after(minutes):
        return _ExperimentRunner(chosen_runs(contents, only), data_dir, placement).run()


def chosen_runs(file: ExperimentFile, only: Sequence[str]) -> ExperimentFile:
    """Return the experiment with only the runs of these names, or with all of them if no name is given."""
    names = [planned.name for planned in file.planned_runs]
    for name in only:
        if name not in names:
            raise unknown("run", name, names)
    return replace(
        file, planned_runs=tuple(planned for planned in file.planned_runs if planned.name in only or not only)
    )


class _ExperimentRunner:
    """Works through an experiment's runs in order, and collects their figures and failures."""

    def __init__(self, file: ExperimentFile, data_dir: PathLike | None, placement: Placement) -> None:
        self.file, self.data_dir, self.placement = file, data_dir, placement
        self.read_source: Any = lru_cache(2)(read_source)  # Neighbouring runs mostly use the same data.
        self.measured: dict[str, MeasuredRun] = {}
        self.failures: dict[str, str] = {}

    def run(self) -> ExperimentResults:
        """Train and measure the runs until all are done or the time is up, and return what was found so far."""
        with suppress(deadline.OutOfTime):
            for group in self._groups():
                for planned, data, run in self._train(group):
                    self._measure(planned, data, run)
        names = [planned.name for planned in self.file.planned_runs]
        unfinished = [name for name in names if name not in self.measured and name not in self.failures]
        measured = [self.measured[name] for name in names if name in self.measured]
        return ExperimentResults(measured, self.failures, unfinished)

    def _groups(self) -> Iterator[_Group]:
        """Yield the runs in groups that have just enough networks to train to keep every worker busy.

        A run that builds on another starts a new group, and is prepared only once the groups before it are trained.
        """
        group: _Group = []
        workers = worker_count(self.placement)
        for planned in self.file.planned_runs:
            is_full = sum(len(prepared.members_to_train) for _, prepared in group) >= workers
            builds_on_another = any(key in planned.options for key in _KEYS_THAT_NAME_RUNS)
            if group and (is_full or builds_on_another):
                yield group
                group = []
            try:
                group.append((planned, self._prepare(planned)))
            except EcocError as error:
                self._record_failure(planned, error)
        yield group

    def _prepare(self, planned: PlannedRun) -> PreparedRun:
        """Turn a run of the experiment file into one that is ready to train, whether it is new or extends another."""
        options: Any = {"data_dir": self.data_dir, "out": self.file.out / planned.name}
        options |= self._with_run_folders(planned.options)
        if "extend" in options:
            return prepare_extension(options["extend"], options["bits"], options["out"], options["data_dir"])
        options = with_code_settings(options, {"dataset", "model", *TrainOptions.__annotations__})
        return prepare_run(options["dataset"], options["model"], options, self.read_source)

    def _train(self, group: _Group) -> Iterator[tuple[PlannedRun, Dataset, Run]]:
        """Train these runs side by side, and yield each run that was finished, with its data."""
        try:
            runs = train_runs([prepared for _, prepared in group], self.placement)
        except EcocError as error:
            if len(group) == 1:
                self._record_failure(group[0][0], error)
                return
            # To find the run that is at fault, each goes on alone from its checkpoints.
            for single in group:
                yield from self._train([single])
        else:
            for (planned, prepared), run in zip(group, runs, strict=True):
                yield planned, prepared.data, run

    def _measure(self, planned: PlannedRun, data: Dataset, run: Run) -> None:
        """Make a trained run's measurements and keep their accuracies. One that fails doesn't stop the others."""
        data_dir = planned.options.get("data_dir", self.data_dir)
        if planned.options.get("shrink"):
            run = shrink(run)
        subject = replace(as_subject(run), test=lambda: data.test)
        made = []
        for wanted in (_ALWAYS_MEASURED, *planned.measurements):
            measurement = replace(wanted, options=self._with_run_folders(wanted.options))
            try:
                measurement.make(subject, self.placement, data_dir)
                made.append(measurement)
            except EcocError as error:
                self._record_failure(planned, error)
        figures = {column: figure for each in made for column, figure in each.figures(subject, data_dir).items()}
        self.measured[planned.name] = MeasuredRun(planned, run, figures)

    def _with_run_folders(self, options: dict[str, Any]) -> dict[str, Any]:
        """Where an option names another run of this experiment, put that run's folder in place of the name."""
        folders = {key: self.file.out / options[key] for key in _KEYS_THAT_NAME_RUNS if key in options}
        return options | {key: folder for key, folder in folders.items() if folder.exists()}

    def _record_failure(self, planned: PlannedRun, error: EcocError) -> None:
        self.failures[planned.name] = str(error)
        say(f"{planned.name} failed: {error}")

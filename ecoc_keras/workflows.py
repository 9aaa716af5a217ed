"""What spans several floors: the table, the figures and the demo. Commands and notebooks call these."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.attacks.region import Norm
from ecoc_keras.data.named.catalog import SAMPLE
from ecoc_keras.errors import EcocError
from ecoc_keras.evaluation.evaluating import SWEEP_EXAMPLES, SWEPT, evaluate, measure_or_note, sweep_requests
from ecoc_keras.evaluation.rows import Row, summarise
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.subject import Subject, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.report.table import render
from ecoc_keras.settings import Amount, Count, PathLike, checked
from ecoc_keras.store.results import Result
from ecoc_keras.store.runs import RUNS, SHIPPED, Run, RunLike, open_run, read_run, run_folders, shipped_models
from ecoc_keras.training.train import train

if TYPE_CHECKING:
    Runs = RunLike | Sequence[RunLike]
else:
    Runs = Any  # `open_run` checks each
_SHOWCASE = "mnist-tanhens16-released"
_DEMO_EPOCHS = 6
_DEMO_EXAMPLES = 100
_DEMO_CURVE_EXAMPLES = 10


def _own_runs() -> list[Run]:
    finished = []
    for folder in run_folders():
        if read_run(folder).facts.finished:
            finished.append(open_run(folder))
        else:
            say(f"Left out {folder}, which hasn't finished training.")
    return finished


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    """Runs by folder name, numbered where two folders have the same."""
    named: dict[str, Run] = {}
    for run in {run.path.resolve(): run for run in runs}.values():
        candidates = (run.name if number == 1 else f"{run.name}-{number}" for number in range(1, len(runs) + 2))
        named[next(name for name in candidates if name not in named)] = run
    return named


def _given(runs: Runs) -> list[Run]:
    return [open_run(run) for run in (runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs])]


def rows(
    runs: Runs = (), *, eps: float | None = None, norm: Norm = "linf", protocol: Protocol = "supplement"
) -> list[Row]:
    """The rows of these runs; by default of those under `runs/`, or else of the shipped models."""
    opened = _given(runs) or _own_runs()
    if not opened:
        say(f"No runs under {RUNS}/, so these are the shipped models. --published adds the authors' figures.")
        opened = [open_run(SHIPPED / name) for name in shipped_models()]
    found = []
    for name, run in _named(opened).items():
        subject = as_subject(run)
        found.append(summarise(subject, norm, Adaptive(norm=norm, eps=eps).suited(subject).budget, protocol))
        found[-1]["run"] = name
    return found


@checked
def table(
    runs: Runs = (),
    format: str = "text",
    *,
    eps: Amount | None = None,
    norm: Norm = "linf",
    protocol: Protocol = "supplement",
    quality: bool = False,
    published: bool = False,
    compact: bool | None = None,
) -> str:
    """Stored results as a table. Nothing is measured.

    Args:
        runs: One or several. By default those under `runs/`, or else the shipped models.
        format: "text", "markdown", "csv" or "latex".
        eps, norm: The budget. By default each run's own.
        protocol: "released" shows what `evaluate` measured with that.
        quality: Add the table of probability quality.
        published: Add the authors' MNIST figures.
        compact: One line to a model, without intervals. That is the default for Markdown and LaTeX.

    >>> print(table("mnist-certified", "markdown").splitlines()[2][:41])
    | mnist-certified | 0.3 | 92.36 | 91.69 |
    """
    return render(
        rows(runs, eps=eps, norm=norm, protocol=protocol), format, quality=quality, published=published, compact=compact
    )


def _pgd_with_images(subject: Subject, examples: int | None) -> Result | None:
    results = RunResults(subject)
    stored = results.at(Pgd.name, "linf", subject.eps)
    return results.representative([r for r in stored if r.has_pictures and r.examples >= (examples or 0)])


def _measure_for_figures(subject: Subject, examples: int | None, sweep: bool, placement: Placement) -> None:
    requests = [Request(Benign(), required=True)]
    if _pgd_with_images(subject, examples) is None:
        requests.append(Request(Pgd(), examples, with_images=True))
    results = RunResults(subject)
    attacked = [eps for norm, eps in results.budgets() if norm == "linf" and results.cascade(norm, eps)]
    if sweep and len(attacked) < 3 and subject.eps:
        if subject.run and subject.run.shipped:  # whose figures must need no data
            say(f"{subject.run.name} ships with one budget. `evaluate --sweep` measures the rest of its curve.")
        else:
            requests += sweep_requests(subject, SWEPT, {"norm": "linf", "eps": subject.eps}, examples, 0)
            if not results.cascade("linf", subject.eps):
                requests.append(Request(Adaptive(), min(examples or SWEEP_EXAMPLES, SWEEP_EXAMPLES)))
    for note in measure_or_note(subject, requests, placement, announce=False):
        say(note)


def _measure_snapshots(subject: Subject, examples: int | None, placement: Placement) -> None:
    snapshots = [replace(as_subject(run), test=subject.test) for run in subject.run.snapshots()] if subject.run else []
    count = min(examples or SWEEP_EXAMPLES, SWEEP_EXAMPLES)
    for each in (*snapshots, subject) if snapshots else ():
        chosen = RunResults(each).chosen("linf", each.eps)
        missing = [Request(kind(), count) for kind in SWEPT if not chosen[kind.name]]
        for note in measure_or_note(each, missing, placement, announce=False):
            say(note)


@checked
def figures(
    runs: Runs = (),
    *,
    examples: Count | None = None,
    out: PathLike = "figures",
    captions: bool = True,
    sweep: bool = True,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
) -> list[Path]:
    """Draw the runs as PNG and PDF, and return the files. Several runs are also drawn on shared axes.

    Args:
        runs: One or several. By default those under `runs/`, or else the shipped TanhEns16 of the authors' scripts.
        examples: The least number that Figures S3 and S4 choose from. PGD runs if fewer are stored.
        out: The folder.
        captions: Whether each figure has its own.
        sweep: Attack up to 100 images at the budgets, and in the snapshots, that the curves of accuracy lack.
        data_dir, workers, scheduler: As for `attack`.

    >>> figures("mnist-tanhens16", captions=False)[0].name
    'mnist-tanhens16-s3.png'
    """
    from ecoc_keras.report import bit_errors, canvas, grids, overlays, plots
    from ecoc_keras.report.plot_data import PlotData

    placement = Placement(workers=workers, scheduler=scheduler)
    folder, named = Path(out).expanduser(), _named(_given(runs) or _own_runs())
    if not named:
        say(f"No runs under {RUNS}/, so these are the figures of the shipped {_SHOWCASE}.")
        named = _named(_given(SHIPPED / _SHOWCASE))
    if folder.is_file():
        raise EcocError(f"{folder} is a file. Give --out a folder.")
    drawn: dict[str, Any] = {}
    stored = []
    with canvas.style():
        for name, run in named.items():
            subject, title = as_subject(run, data_dir=data_dir), f"{name} (shipped)" if run.shipped else name
            _measure_for_figures(subject, examples, sweep, placement)
            if sweep:
                _measure_snapshots(subject, examples, placement)
            stored.append(PlotData(title, subject))
            if pgd := _pgd_with_images(subject, min(examples or 0, subject.test_examples)):
                drawn |= {
                    f"{name}-{k}": grids.draw_grid(title, pgd, grid, run.class_names) for k, grid in grids.GRIDS.items()
                }
        together = {
            "accuracy-against-eps": plots.accuracy_against_eps(stored),
            "accuracy-against-eps-l2": plots.accuracy_against_eps(stored, "l2"),
            "accuracy-against-epoch": plots.accuracy_against_epoch(stored),
            "top-probability": plots.confidence_distributions(stored),
            "reliability": plots.reliability_diagrams(stored),
            "confusion": plots.confusion_matrices(stored),
            "bit-errors": bit_errors.bit_errors(stored),
            "training": plots.training_curves(stored),
            "overlay-accuracy-against-eps": overlays.accuracy_against_eps(stored),
            "overlay-accuracy-against-eps-l2": overlays.accuracy_against_eps(stored, "l2"),
            "overlay-reliability": overlays.reliability_diagram(stored),
            "overlay-training": overlays.training_curves(stored),
        }
        drawn |= {name: figure for name, figure in together.items() if figure}
        return [path for name, each in drawn.items() for path in canvas.save(each, folder, name, caption=captions)]


def demo(out: PathLike = "ecoc-demo") -> tuple[Row, list[Path]]:
    """Train, attack and draw on the sample of MNIST inside the package. Returns the row and the figures."""
    folder = Path(out).expanduser()
    say(f"The demo trains on {SAMPLE}, a tenth of MNIST, so its figures are below those of the full data.")
    run = train(SAMPLE, "tanhens16", recipe="quick", epochs=_DEMO_EPOCHS, out=folder / f"{SAMPLE}-tanhens16")
    row = evaluate(run, examples=_DEMO_EXAMPLES, skip=("cw", "bsa", "certify", "confident"))
    return row, figures(run, examples=_DEMO_CURVE_EXAMPLES, out=folder / "figures")

"""`write_report`, which writes the stored results of some runs as one HTML page that needs no other file."""

import base64
import io
import shlex
from pathlib import Path
from typing import Any

from ecoc_keras import files
from ecoc_keras.attacks.smallest import Smallest
from ecoc_keras.errors import EcocError
from ecoc_keras.evaluation.rows import TableRow, summarise
from ecoc_keras.faults.corruptions import Corruptions
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.accuracy_tables import accuracy_table, percent
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.runs import Runs, runs_by_name
from ecoc_keras.settings import PathLike, check_arguments
from ecoc_keras.store.runs import RUNS
from ecoc_keras.version import __version__

# A page carries this mark, by which a later report knows that it may replace the file.
_MARK = '<meta name="generator" content="ecoc-keras'
_FIGURES = {
    "accuracy-against-eps": "Accuracy against the attacker's budget in L-inf",
    "accuracy-against-eps-l2": "Accuracy against the attacker's budget in L2",
    "reliability": "How well its probabilities match its accuracy",
}
_FIGURES_WITH_IMAGES = {"s3": "Confident mistakes under attack", "s4": "Unsure mistakes under attack"}


@check_arguments
def write_report(runs: Runs = (), *, out: PathLike = "report.html", images: bool = False) -> Path:
    """Write one HTML page about some runs, from their stored results alone, and return its path.

    The page opens with a verdict in plain words, and ends with the commands for whatever hasn't been measured. It loads
    nothing from the network.

    Args:
        runs: One run or several. By default these are the runs under `runs/`.
        out: The file to write. An earlier report there is replaced, but no other file is.
        images: Whether to include some of the test images, with their adversarial versions.

    >>> write_report("mnist-certified").name
    'report.html'
    """
    import jinja2

    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise EcocError(f"A report is an HTML file, so its name must end in .html; got {path}.")
    if path.exists() and (path.is_dir() or _MARK.encode() not in path.read_bytes()):
        raise EcocError(f"{path} exists, and is not an earlier report. Choose another --out.")
    named = runs_by_name(runs)
    if not named:
        raise EcocError(f"There are no runs under {RUNS}/. Name a run, or a shipped model such as mnist-certified.")

    sections: list[dict[str, Any]] = []
    for name, run in named.items():
        subject = as_subject(run)
        row, data = summarise(subject), PlotData(name, subject)
        row["run"] = name
        figures = _FIGURES | _FIGURES_WITH_IMAGES if images else _FIGURES
        sections.append(
            {
                "row": row,
                "verdict": _verdict(row),
                "figures": {title: uri for figure, title in figures.items() if (uri := _drawn(figure, data))},
                "missing": _missing(row, data, run.name if run.shipped else _relative(run.path)),
            }
        )
    cells, notes = accuracy_table([section["row"] for section in sections], compact=False)
    loader = jinja2.PackageLoader(__package__ or "", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.get_template("page.html").render(
        sections=sections, cells=cells, notes=notes, percent=percent, version=__version__
    )
    with files.replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def _verdict(row: TableRow) -> list[str]:
    """Say in a few plain sentences how accurate and how robust the model is."""
    benign, robust, certified = row["benign"], row["robust"], row["certified"]
    sentences = []
    if benign:
        sentences.append(f"It gets {percent(benign)}% of {benign['examples']:,} test images right.")
    if robust:
        sentences.append(
            f"An attacker who may change every pixel by up to {row['eps']:.3g} of its range "
            f"({255 * row['eps']:.3g} of 255 levels) brings that down to {percent(robust)}%, "
            f"measured on {robust['examples']:,} images."
        )
    else:
        sentences.append("It hasn't met our strongest attack, so nothing here shows that it is robust.")
    if robust and benign and robust["accuracy"] < benign["accuracy"] / 2:
        sentences.append("So it is not robust at this budget: most of its right answers can be made wrong.")
    if certified and certified["accuracy"]:
        sentences.append(
            f"For {percent(certified)}% of {certified['examples']:,} images it is proved that no attack within "
            f"{row['eps']:.3g} can succeed."
        )
    if row["hidden_gradients"]:
        sentences.append("It shows signs of hidden gradients, so simple attacks make it look more robust than it is.")
    return sentences


def _missing(row: TableRow, data: PlotData, run: str) -> dict[str, str]:
    """Return the command for each thing that the page would show if it had been measured."""
    run = shlex.quote(run)
    commands = {}
    if not all(row[key] for key in ("benign", "robust", "certified", "pgd")):
        commands["The table's empty cells, as far as the model allows"] = f"ecoc-keras evaluate {run}"
    if data.results.smallest("linf") is None:
        commands["The accuracy at every budget"] = f"ecoc-keras attack {run} {Smallest.name}"
    if not any(result.kind == Corruptions.name for result in data.results.all):
        commands["The accuracy under everyday damage"] = f"ecoc-keras evaluate {run} --only {Corruptions.name}"
    return commands


def _relative(folder: Path) -> str:
    """Name a run's folder for use in a command, without revealing the user's absolute paths to the page's readers."""
    inside = folder.resolve().is_relative_to(Path.cwd().resolve())
    name = str(folder.resolve().relative_to(Path.cwd().resolve())) if inside else folder.name
    return f"./{name}" if name.startswith("-") else name


def _drawn(name: str, data: PlotData) -> str | None:
    """Return a figure as a data URI, or None if it has nothing to show."""
    # These import Matplotlib, which would slow down the start of every other command.
    from ecoc_keras.drawing import figure_style
    from ecoc_keras.report.figures.catalog import FIGURES

    with figure_style():
        figure: Any = FIGURES[name].draw([data])
        if figure is None:
            return None
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=200, facecolor="white")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"

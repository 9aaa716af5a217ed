"""The commands that show results and what the package offers: `demo`, `list`, `table`, `figures` and `report`."""

from typing import Any

import click
import cloup

from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.attacks.region import Norm
from ecoc_keras.cli import options
from ecoc_keras.cli.options import print_result
from ecoc_keras.coding.criteria import Criterion
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.experiments.demo import demo
from ecoc_keras.experiments.figures import figures
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import LISTED_MODELS, find_model
from ecoc_keras.progress import printable
from ecoc_keras.report.accuracy_tables import percent
from ecoc_keras.report.formats import as_text, one_line_cells
from ecoc_keras.report.page import write_report
from ecoc_keras.report.table import render, table_rows
from ecoc_keras.seams import Seam
from ecoc_keras.settings import without_none
from ecoc_keras.store.runs import SHIPPED, describe_run, run_folders, shipped_models
from ecoc_keras.training.code_kinds import CodeKind
from ecoc_keras.training.recipes import Recipe

_LIST_FOOTNOTES = {
    "models": [
        "The number in a name is the length of the code, so tanh64 and tanhens128 work too.",
        "Without a number, the length is chosen to suit the number of classes.",
    ],
    "datasets": [
        "You can also give a folder of images, an .npz file, a CSV file, or the name of any image classification",
        "data set in tensorflow-datasets.",
    ],
}


@cloup.command("demo")
@click.option(
    "--out",
    metavar="DIR",
    default="ecoc-demo",
    help="Save the run, figures and report in this folder. Default: ecoc-demo.",
)
@options.as_json
def demo_command(out: str, as_json: bool) -> None:
    """See a model that only seems robust and one that is, in two minutes.

    The demo trains and attacks a small model, and compares it with two that ship with the package. It works offline.
    """
    rows, paths, report = demo(out)
    captions = ("The model just trained", "The paper's model, after 150 epochs", "A model trained on attacks")
    cells = [one_line_cells(["Accuracy in per cent", "No attack", "The paper's attack (PGD)", "All attacks"])]
    for caption, row in zip(captions, rows, strict=True):
        summaries = (row["benign"], row["pgd"], row["robust"])
        cells.append(one_line_cells([caption, *(percent(each) if each else "" for each in summaries)]))
    text = (
        f"{as_text(cells)}\n\n"
        "The paper's model hides its gradients from PGD, and so only seems robust. Robustness has to be trained in.\n"
        "The last two rows are stored results of shipped models. For the sample sizes, intervals and figures, open\n"
        f"{printable(str(report.absolute()))}"
    )
    print_result(as_json, {**rows[0], "figures": [str(path) for path in paths], "report": str(report)}, text)


@cloup.command("list")
@options.as_json
def list_command(as_json: bool) -> None:
    """List the models, recipes, data sets, attacks and runs.

    These are the names that the other commands accept. The list also has the architectures, codes, activations and
    losses.
    """
    sections = {
        "models": {name: find_model(name).description for name in LISTED_MODELS},
        "recipes": _descriptions(Recipe),
        "architectures": _descriptions(Architecture),
        "codes": _descriptions(CodeKind),
        "activations": _descriptions(Decoding),
        "losses": _descriptions(Criterion),
        "datasets": {name: dataset.description for name, dataset in DATASETS.items()},
        "attacks": _descriptions(BaseAttack),
        "shipped": {name: describe_run(SHIPPED / name) for name in shipped_models()},
        "runs": {str(folder): describe_run(folder) for folder in run_folders()},
    }
    tables = []
    for title, entries in sections.items():
        rows = [[[name], [description]] for name, description in entries.items()]
        tables.append(as_text([[[title], [""]], *rows], _LIST_FOOTNOTES.get(title, ())))
    print_result(as_json, sections, "\n\n".join(tables))


def _descriptions(seam: type[Seam]) -> dict[str, str]:
    return {name: pluggable.description for name, pluggable in seam.known().items()}


@cloup.command("table")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@cloup.option_group("Which results to show", options.eps, options.norm, options.protocol)
@cloup.option_group(
    "Layout",
    options.table_format,
    click.option(
        "--compact/--detailed",
        default=None,
        help="Give each run one line, or add lines with confidence intervals and sample sizes. Default: compact for "
        "markdown and latex, otherwise detailed.",
    ),
    click.option("--quality", is_flag=True, help="Add a table of how well the probabilities can be trusted."),
    click.option("--published", is_flag=True, help="Add the MNIST results that the paper's authors published."),
)
@options.as_json
def table_command(
    runs: tuple[str, ...],
    table_format: str,
    eps: float | None,
    norm: Norm,
    protocol: PaperProtocol,
    as_json: bool,
    **layout: Any,
) -> None:
    """Print the stored results of runs as a table.

    Nothing is measured. Without a RUN, the table has all runs under runs/, or the shipped models if there are none.
    """
    rows = table_rows(runs, eps=eps, norm=norm, protocol=protocol)
    print_result(as_json, rows, render(rows, table_format, **layout))


@cloup.command("figures")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@cloup.option_group(
    "What to draw",
    click.option(
        "--only", metavar="NAME,...", help="Draw only these figures, such as confusion,reliability. Default: all."
    ),
    click.option("--out", metavar="DIR", default="figures", help="Save the files in this folder. Default: figures."),
    click.option(
        "--captions/--no-captions",
        default=True,
        help="Put a caption in each figure. Turn this off for a paper that has its own captions. Default: on.",
    ),
)
@cloup.option_group(
    "Attacks for the figures",
    options.examples("as many as a stored PGD result has, otherwise 2000"),
    click.option(
        "--sweep/--no-sweep",
        default=True,
        help="Attack 100 images at each budget that the curve of accuracy still lacks. Default: on.",
    ),
)
@options.parallel_work
@options.data_dir
@options.as_json
def figures_command(runs: tuple[str, ...], only: str | None, as_json: bool, **settings: Any) -> None:
    """Draw figures of runs, as PNG and PDF files.

    Without a RUN, this draws all runs under runs/, or the shipped TanhEns16 if there are none. Several runs are also
    drawn together on shared axes.

    Some figures need attacks. Those that aren't stored yet are run, which can take minutes. Use --only to avoid that.
    """
    settings["only"] = (only or "").lower().replace(",", " ").split() or None
    paths = [str(path) for path in figures(runs, **without_none(settings))]
    print_result(as_json, {"figures": paths}, "\n".join(map(printable, paths)))


@cloup.command("report")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--out", metavar="FILE.html", default="report.html", help="Save the page here. Default: report.html.")
@click.option("--images", is_flag=True, help="Include some of the test images, with their adversarial versions.")
@options.as_json
def report_command(runs: tuple[str, ...], out: str, images: bool, as_json: bool) -> None:
    """Write one HTML page with a verdict, tables and figures, to send to someone.

    The page is made from stored results alone, and needs no other file. Without RUN, it covers the runs under runs/.
    """
    path = write_report(runs, out=out, images=images)
    print_result(as_json, {"report": str(path)}, printable(str(path)))

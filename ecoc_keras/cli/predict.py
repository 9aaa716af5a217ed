from dataclasses import asdict, astuple
from itertools import chain
from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.cli.typed import NUMBER
from ecoc_keras.deployment.prediction import predict
from ecoc_keras.report.formats import as_csv, as_text


@click.command("predict")
@click.argument("run")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--top", metavar="K", type=options.COUNT, help="List the K likeliest classes.")
@click.option(
    "--abstain",
    metavar="RATE",
    type=NUMBER,
    help="Decline unfamiliar images, and about this share of ordinary ones, such as 0.05.",
)
@click.option(
    "--smoothing", metavar="SIGMA", type=NUMBER, help="Vote under this much noise, and give a certified radius."
)
@click.option("--format", "form", type=click.Choice(["text", "csv", "json"]), default="text", show_default=True)
@click.option("--pixel-max", type=NUMBER, help="The value that means white. [default: as in training]")
@options.as_json
def command(run: str, paths: tuple[str, ...], form: str, as_json: bool, **settings: Any) -> None:
    """Classify image files, and the images in folders."""
    found = predict(run, paths, **settings)
    ranks = range(1, len(found[0].top) + 1)
    header = ["path", "class_name", "probability", *(f"{name}_{n}" for n in ranks for name in ("class", "probability"))]
    rows: list[Any] = [
        [each.path, each.class_name, each.probability, *chain(*map(astuple, each.top))] for each in found
    ]
    if settings["smoothing"]:
        header, rows = [*header, "radius"], [[*row, each.radius] for row, each in zip(rows, found, strict=True)]
    if form == "csv":
        text = as_csv([header, *([round(c, 6) if isinstance(c, float) else c for c in row] for row in rows)])
    else:
        text = as_text([[[_shown(cell)] for cell in row] for row in (header, *rows)])
    unasked = [name for name, option in (("top", "top"), ("radius", "smoothing")) if not settings[option]]
    document = [{name: value for name, value in asdict(each).items() if name not in unasked} for each in found]
    options.emit(as_json or form == "json", document, text)


def _shown(cell: object) -> str:
    return "(declined)" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)

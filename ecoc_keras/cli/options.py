"""Options and printing that commands share."""

import json
from collections.abc import Callable
from typing import Any, get_args

import click

from ecoc_keras.attacks.region import NORMS
from ecoc_keras.cli.typed import NUMBER, options_of
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.report.formats import FORMATS
from ecoc_keras.training.options import DataOptions, PlaceOptions

COUNT = click.IntRange(min=1)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
data_dir = click.option(
    "--data-dir",
    metavar="DIR",
    help="Where the data is: original archives, a tensorflow-datasets store, or its new path.",
)
eps = click.option("--eps", type=NUMBER, help="The budget, such as 0.3 or 8/255. [default: the run's]")
norm = click.option("--norm", type=click.Choice(NORMS, case_sensitive=False), default="linf", show_default=True)
protocol = click.option(
    "--protocol",
    type=click.Choice(get_args(Protocol), case_sensitive=False),
    default="supplement",
    show_default=True,
    help="released gives the paper's columns as the authors' attack script measures them.",
)
seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
form = click.option(
    "--format", "form", type=click.Choice(FORMATS, case_sensitive=False), default="text", show_default=True
)
placement = options_of(PlaceOptions)
reading = options_of(DataOptions)


def examples(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--examples", type=COUNT, help=f"Size of the seeded sample of test images. [default: {default}]"
    )


def emit(as_json: bool, document: Any, text: str) -> None:
    click.echo(json.dumps(document, indent=1, allow_nan=False) if as_json else text)

"""The options that several commands share, and the printing that `--json` controls."""

import json
from typing import Any

import click

from ecoc_keras.attacks.region import Norm
from ecoc_keras.cli.typed_options import NUMBER, Decorator, IntegerType, click_type, options_of
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.report.formats import FORMATS
from ecoc_keras.settings import Count, Whole
from ecoc_keras.training.options import PlaceOptions

COUNT = IntegerType(Count)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
data_dir = click.option(
    "--data-dir",
    metavar="DIR",
    help="Look for the data here. For a named data set, give the folder with its original archives or a "
    "tensorflow-datasets store. For your own data, give the path that it has moved to.",
)
eps = click.option(
    "--eps",
    type=NUMBER,
    help="Set the attack budget, which is how far an attacker may change an image whose pixels run from 0 to 1, "
    "such as 0.3 or 8/255. Default: the run's own budget.",
)
norm = click.option(
    "--norm",
    type=click_type(Norm),
    default="linf",
    help="Measure the budget as the largest change to any pixel (linf), or as the Euclidean length of the whole "
    "change (l2). Default: linf.",
)
protocol = click.option(
    "--protocol",
    type=click_type(PaperProtocol),
    default="supplement",
    help="Choose the version of the paper's attacks: as its supplement describes them, or as the authors' released "
    "script runs them. Default: supplement.",
)
seed = click.option(
    "--seed",
    type=IntegerType(Whole),
    metavar="N",
    default=0,
    help="Seed the sample of test images, and all other random choices, with this number. Default: 0.",
)
table_format = click.option(
    "--format",
    "table_format",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="text",
    help="Print the table in this format. Default: text.",
)
abstain = click.option(
    "--abstain",
    metavar="RATE",
    type=NUMBER,
    help="Decline to classify images that look unfamiliar. The threshold is set so that about this share of ordinary "
    "images is declined too, such as 0.05.",
)
accuracy = click.option(
    "--accuracy",
    metavar="SHARE",
    type=NUMBER,
    help="Decline the images that the model is least sure of, so that at least this share of its answers is right, "
    "such as 0.95. The threshold comes from the held-out images, and holds with 90% confidence.",
)
parallel_work = options_of(PlaceOptions)


def examples(default: str) -> Decorator:
    """Return the `--examples` option. `default` describes the command's default in words."""
    return click.option(
        "--examples", type=COUNT, metavar="N", help=f"Use a random sample of this many test images. Default: {default}."
    )


def print_result(as_json: bool, document: Any, text: str) -> None:
    """Print a command's result on standard output: `document` if the user asked for JSON, and otherwise `text`."""
    click.echo(json.dumps(document, indent=1, allow_nan=False) if as_json else text)

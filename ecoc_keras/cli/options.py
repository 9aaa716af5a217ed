"""Options and printing that commands share."""

import json
from typing import Any

import click

from ecoc_keras.attacks.region import NORMS


class _Fraction(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        top, slash, bottom = str(value).partition("/")
        try:
            return float(top) / float(bottom) if slash else float(top)
        except (ValueError, ZeroDivisionError):
            self.fail(f"{value!r} is not a number such as 0.3 or 8/255.", param, ctx)


NUMBER = _Fraction()
COUNT = click.IntRange(min=1)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
data_dir = click.option(
    "--data-dir",
    metavar="DIR",
    help="Where the data is: original archives, a tensorflow-datasets store, or its new path.",
)
eps = click.option("--eps", type=NUMBER, help="The budget, such as 0.3 or 8/255. [default: the run's]")
norm = click.option("--norm", type=click.Choice(NORMS, case_sensitive=False), default="linf", show_default=True)
seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the run that is there, with its results.")
workers = click.option("--workers", type=COUNT, help="Local processes. [default: the fastest for this machine]")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Train the members on this Dask cluster.")


def examples(default: str) -> Any:
    return click.option(
        "--examples", type=COUNT, help=f"Size of the seeded sample of test images. [default: {default}]"
    )


def emit(as_json: bool, document: Any, text: str) -> None:
    click.echo(json.dumps(document, indent=1, allow_nan=False) if as_json else text)

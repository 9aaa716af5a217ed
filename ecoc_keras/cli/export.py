from dataclasses import asdict
from typing import Any, get_args

import click

from ecoc_keras.cli import options
from ecoc_keras.deployment.exporting import Format, export
from ecoc_keras.progress import printable


@click.command("export")
@click.argument("run")
@click.option(
    "--format",
    type=click.Choice(get_args(Format), case_sensitive=False),
    help="[default: tflite if --out ends in .tflite or .lite, else savedmodel]",
)
@click.option("--out", metavar="PATH", help="[default: under exports/]")
@click.option(
    "--overwrite", is_flag=True, help="Replace the export that is there. Files of your own in its folder stay."
)
@options.as_json
def command(run: str, as_json: bool, **settings: Any) -> None:
    """Write RUN as a SavedModel or a TFLite file, with its decoder and class names, and check it."""
    done = export(run, **settings)
    text = (
        f"Wrote {printable(str(done.path))}. On {done.examples} images its probabilities are within "
        f"{done.largest_difference:.1e} of the run's.\nIts input: {done.description['input']}"
    )
    options.emit(as_json, asdict(done) | {"path": str(done.path)}, text)

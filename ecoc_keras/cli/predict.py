from dataclasses import asdict

import click

from ecoc_keras.cli import options
from ecoc_keras.report.formats import as_csv, as_text


@click.command("predict")
@click.argument("run")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--format", "form", type=click.Choice(["text", "csv", "json"]), default="text", show_default=True)
@options.as_json
def command(run: str, paths: tuple[str, ...], form: str, as_json: bool) -> None:
    """Classify image files, and the images in folders."""
    from ecoc_keras.evaluation.prediction import predict

    found = predict(run, paths)
    header = ["path", "class_name", "probability"]
    if form == "csv":
        text = as_csv([header, *([each.path, each.class_name, round(each.probability, 6)] for each in found)])
    else:
        lines = [header, *([each.path, each.class_name, f"{each.probability:.3f}"] for each in found)]
        text = as_text([[[cell] for cell in line] for line in lines])
    options.emit(as_json or form == "json", [asdict(each) for each in found], text)

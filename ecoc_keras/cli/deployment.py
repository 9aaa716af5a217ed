"""The commands that put a trained model to use: `predict`, `calibrate`, `export` and `share`."""

from collections.abc import Sequence
from dataclasses import asdict, astuple
from typing import Any

import click
import cloup

from ecoc_keras.cli import options
from ecoc_keras.cli.options import print_result
from ecoc_keras.cli.typed_options import NUMBER, click_type
from ecoc_keras.coding.probabilities import Calibration
from ecoc_keras.data.csv_files import as_csv
from ecoc_keras.deployment.calibration import calibrate
from ecoc_keras.deployment.export_files import Format
from ecoc_keras.deployment.exporting import export
from ecoc_keras.deployment.prediction import Prediction, predict
from ecoc_keras.deployment.sharing import share
from ecoc_keras.errors import EcocError
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.rows import summarise
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import printable, say
from ecoc_keras.report.accuracy_tables import describe
from ecoc_keras.report.formats import as_text
from ecoc_keras.report.probability_tables import quality_table


@cloup.command("predict")
@click.argument("run")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--top", metavar="K", type=options.COUNT, help="Also list the K most likely classes of each image.")
@options.abstain
@options.accuracy
@click.option(
    "--smoothing",
    metavar="SIGMA",
    type=NUMBER,
    help="Classify by a vote over copies of the image with Gaussian noise of this standard deviation. This also gives "
    "the L2 radius within which the answer is certified.",
)
@click.option("--pixel-max", type=NUMBER, help="Treat this pixel value as white. Default: the same as in training.")
@click.option(
    "--format",
    "table_format",
    type=click.Choice(["text", "csv", "json"]),
    default="text",
    help="Print the predictions in this format. Default: text.",
)
@options.as_json
def predict_command(run: str, paths: tuple[str, ...], table_format: str, as_json: bool, **settings: Any) -> None:
    """Classify image files.

    Each PATH is an image, or a folder that is searched for images. They are prepared as RUN's training images were.
    """
    predictions = predict(run, paths, **settings)
    table = _prediction_table(predictions, with_radius=bool(settings["smoothing"]))
    if table_format == "csv":
        text = as_csv([[round(cell, 6) if isinstance(cell, float) else cell for cell in row] for row in table])
    else:
        text = as_text([[[_cell_text(cell)] for cell in row] for row in table])
    document = [asdict(prediction) for prediction in predictions]
    for entry in document:
        if not settings["top"]:
            del entry["top"]
        if not settings["smoothing"]:
            del entry["radius"]
    print_result(as_json or table_format == "json", document, text)


def _prediction_table(predictions: Sequence[Prediction], *, with_radius: bool) -> list[list[Any]]:
    header = ["path", "class_name", "probability"]
    for rank in range(1, len(predictions[0].top) + 1):
        header += [f"class_{rank}", f"probability_{rank}"]
    if with_radius:
        header.append("radius")
    table: list[list[Any]] = [header]
    for prediction in predictions:
        row: list[Any] = [prediction.path, prediction.class_name, prediction.probability]
        for guess in prediction.top:
            row += astuple(guess)
        if with_radius:
            row.append(prediction.radius)
        table.append(row)
    return table


def _cell_text(cell: object) -> str:
    if cell is None:
        return "(declined)"
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)


@cloup.command("calibrate")
@click.argument("run")
@click.argument("dataset", required=False)
@click.option("--labels", metavar="FILE", help="Read DATASET's labels from this CSV of file names and labels.")
@click.option(
    "--groups",
    metavar="PATTERN|COLUMN|folders|none",
    help="Say which of DATASET's images are related, as `train --help` explains. Default: the same as in training.",
)
@click.option(
    "--out",
    metavar="RUN",
    help="Calibrate a copy in this new folder. Default: RUN itself is changed, but a shipped model is copied to runs/.",
)
@options.data_dir
@options.as_json
def calibrate_command(run: str, dataset: str | None, as_json: bool, **settings: Any) -> None:
    """Make a run's probabilities match how often it is right.

    They are fitted on the images that RUN held out from training, or on DATASET, which must have labelled images that
    the model hasn't learnt from. No predicted class changes.
    """
    calibrated = calibrate(run, dataset, **settings)
    calibration = calibrated.calibration
    assert isinstance(calibration, Calibration)
    subject = as_subject(calibrated, data_dir=settings["data_dir"])
    try:
        measure(subject, Request(Benign()))
    except EcocError as error:  # The calibration is saved already, so missing test data must not fail the command.
        say(f"The run is calibrated, but its results on the test images were not measured again. {error}")
    row = summarise(subject)

    document = {
        "run": str(calibrated.path),
        "calibration": calibration.to_json(),
        "decoder": row["decoder"],
        "benign": row["benign"],
        "paper_decoder": row["paper_decoder"],
    }
    headline = f"Calibrated {printable(str(calibrated.path))} on {calibration.examples:,} images."
    grid, legend = quality_table([row], False)
    print_result(as_json, document, f"{headline}\n\n{as_text(grid, [*legend, *caveats(calibrated)])}")


@cloup.command("export")
@click.argument("run")
@click.option(
    "--format",
    type=click_type(Format),
    help="Write the model in this format. Default: the one that the ending of --out stands for. Otherwise it is "
    "savedmodel, or tflite with --quantize.",
)
@click.option("--out", metavar="PATH", help="Write to this file or folder. Default: a new one under exports/.")
@options.abstain
@options.accuracy
@click.option(
    "--quantize",
    type=click.Choice(["int8"]),
    help="Store the large kernels of a TFLite file in 8 bits, which leaves under a third of its size. The rounding is "
    "fitted to RUN's training images.",
)
@options.data_dir
@click.option(
    "--overwrite", is_flag=True, help="Replace an earlier export at that path. Your own files in its folder are kept."
)
@options.as_json
def export_command(run: str, as_json: bool, **settings: Any) -> None:
    """Write a run's model as a SavedModel, TFLite or ONNX file.

    The export includes the decoder and the class names. It is checked against RUN before it is kept. With --abstain or
    --accuracy, it has a second output that says which images it declines.
    """
    exported = export(run, **settings)
    text = (
        f"Wrote {printable(str(exported.path))}: {exported.size / 1e6:.3g} MB, and "
        f"{1000 * exported.seconds_per_image:.3g} ms for each image on this machine.\n"
        f"It agrees with the run on {exported.agreement:.1%} of {exported.examples} images, and its probabilities are "
        f"within {exported.largest_difference:.1e} of the run's.\n"
        f"Its test accuracy: {describe(exported.test)}\n"
        f"Its input: {exported.description['input']}\nIts output: {exported.description['output']}"
    )
    print_result(as_json, asdict(exported) | {"path": str(exported.path)}, text)


@cloup.command("share")
@click.argument("run")
@click.option("--out", metavar="DIR", required=True, help="Save the copy in this new or empty folder.")
@options.as_json
def share_command(run: str, out: str, as_json: bool) -> None:
    """Copy a run without its images or paths, to pass it on.

    The copy has the model, the class names and the results. Its weights can still reveal something about the images
    that they were trained on.
    """
    path = str(share(run, out).path)
    text = f"{printable(path)} has the model, the class names and the results, and no images or paths."
    print_result(as_json, {"run": path}, text)

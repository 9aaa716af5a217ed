from typing import Any

import click

from ecoc_keras.cli import options
from ecoc_keras.coding.calibration import Calibration
from ecoc_keras.deployment.calibration import calibrate
from ecoc_keras.errors import EcocError
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.rows import summarise
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import printable, say
from ecoc_keras.report.formats import as_text
from ecoc_keras.report.quality import quality_table


@click.command("calibrate")
@click.argument("run")
@click.argument("dataset", required=False)
@click.option("--labels", metavar="FILE", help="A CSV of DATASET's file names and labels.")
@click.option("--groups", metavar="PATTERN|COLUMN|folders|none", help="Which of DATASET's images are related.")
@click.option("--out", metavar="RUN", help="Calibrate a copy. [default: RUN itself, unless it is shipped]")
@options.data_dir
@options.as_json
def command(run: str, dataset: str | None, as_json: bool, **settings: Any) -> None:
    """Fit RUN's probabilities on the images that it held out, or on DATASET. No predicted class changes."""
    done = calibrate(run, dataset, **settings)
    subject, fitted = as_subject(done, data_dir=settings["data_dir"]), done.calibration
    assert isinstance(fitted, Calibration)
    try:
        measure(subject, Request(Benign()))
    except EcocError as error:
        say(f"Its figures on the test images are not measured again. {error}")
    row = summarise(subject)
    document = {"run": str(done.path), "calibration": fitted.to_json()}
    text = f"Calibrated {printable(str(done.path))} on {fitted.examples:,} images."
    figures = {name: row[name] for name in ("decoder", "benign", "paper_decoder")}  # type: ignore[literal-required]
    grid, legend = quality_table([row], False)
    options.emit(as_json, document | figures, f"{text}\n\n{as_text(grid, [*legend, *caveats(done)])}")

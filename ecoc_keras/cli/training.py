"""The commands that make runs: `train`, `extend`, `adopt` and `experiment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import cloup

from ecoc_keras.cli import options
from ecoc_keras.cli.failures import TRY_AGAIN_STATUS, stop
from ecoc_keras.cli.options import print_result
from ecoc_keras.cli.typed_options import NUMBER, NUMBERS, SeamCommand, options_of
from ecoc_keras.deployment.adoption import save_run
from ecoc_keras.errors import EcocError, listed
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.probabilities import by_class
from ecoc_keras.experiments.experiment_file import read_experiment
from ecoc_keras.experiments.running import chosen_runs, experiment
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import printable, say
from ecoc_keras.report.accuracy_tables import describe, describe_classes
from ecoc_keras.report.formats import as_text
from ecoc_keras.settings import without_none
from ecoc_keras.store.runs import Run
from ecoc_keras.training.code_kinds import CodeKind
from ecoc_keras.training.extend import extend
from ecoc_keras.training.options import DataOptions, TrainOptions
from ecoc_keras.training.train import train


@cloup.command("train", cls=SeamCommand, seam=CodeKind)
@click.argument("dataset")
@click.argument("model")
@options_of(TrainOptions)
@options.as_json
def train_command(dataset: str, model: str, as_json: bool, **settings: Any) -> None:
    """Train a model on a data set, or resume its training.

    DATASET is a name such as mnist, a folder of images, an .npz file or a CSV file. MODEL is a name such as tanhens16,
    which chooses the code, the activation and the number of networks. `ecoc-keras list` shows the names of both.

    If training is interrupted, the same command continues it.
    """
    _print_new_run(train(dataset, model, **without_none(settings)), as_json)


@cloup.command("extend")
@click.argument("run")
@cloup.option_group(
    "New run",
    click.option("--bits", type=options.COUNT, metavar="N", required=True, help="Lengthen the code to this many bits."),
    click.option("--out", metavar="RUN", required=True, help="Save the new run in this folder."),
    click.option(
        "--overwrite",
        is_flag=True,
        help="Replace the run that is already in that folder. It is kept until the new one has finished.",
    ),
)
@options.parallel_work
@options.data_dir
@options.as_json
def extend_command(run: str, as_json: bool, **settings: Any) -> None:
    """Lengthen a run's code, training only the added networks.

    RUN must have a Hadamard code. It stays as it is, and its networks are copied into the new run.
    """
    _print_new_run(extend(run, **settings), as_json)


@cloup.command("adopt")
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("dataset")
@cloup.option_group(
    "Your model",
    click.option("--out", metavar="RUN", required=True, help="Save the new run in this folder."),
    click.option(
        "--pixel-scale",
        type=NUMBER,
        help="Give the model this value for a white pixel. Default: 255 if the model divides its input by 255, "
        "otherwise 1.",
    ),
    click.option(
        "--mean",
        type=NUMBERS,
        metavar="R,G,B",
        help="Subtract this from each pixel, as in the model's training. Give one number, or one for each colour. "
        "This step goes inside the model, so that budgets stay in real pixels.",
    ),
    click.option("--std", type=NUMBERS, metavar="R,G,B", help="Then divide each pixel by this standard deviation."),
    click.option("--bgr", is_flag=True, help="Give the model its colours in the order blue, green, red."),
    click.option(
        "--eps",
        type=NUMBER,
        help="Set the run's budget for attacks and proofs, with pixels from 0 to 1. Default: 0.3 for MNIST, "
        "otherwise 8/255.",
    ),
    click.option(
        "--class-names",
        metavar="FILE",
        help="Read the model's class names from this file, one on each line, in the order of its outputs.",
    ),
    click.option(
        "--all-test", is_flag=True, help="Test on all of DATASET. Give this if the model has seen none of its images."
    ),
)
@options_of(DataOptions)
@options.as_json
def adopt_command(model: str, dataset: str, as_json: bool, **settings: Any) -> None:
    """Make a run from a Keras or ONNX model that was trained elsewhere.

    MODEL is a .keras or .onnx file, and DATASET holds the images to test it on. The other commands then work on
    the new run.
    """
    _print_new_run(save_run(model, dataset, **without_none(settings)), as_json)


def _print_new_run(run: Run, as_json: bool) -> None:
    """Print a new run's test accuracy, overall and by class, with any warnings and the command to run next."""
    benign = measure(as_subject(run), Request(Benign()))
    record = benign.record
    if cause := record.get("checks", {}).get("unstable"):
        say(f"{cause}. This is the accuracy of one try, and no robustness will be measured.")
    classes = by_class(benign, run.class_names)
    warnings = caveats(run)

    document = {"run": str(run.path), "settings": run.settings, "min_distance": run.code.min_distance}
    document |= {key: record[key] for key in ("accuracy", "interval", "examples", "groups") if key in record}
    paragraphs = [describe_classes(classes), f"Test accuracy: {describe(record)}", *map(printable, warnings)]
    if comparison := run.facts.started_from and run.facts.started_from.comparison:
        document["comparison"] = comparison
        paragraphs.append(
            "On the test images of the earlier run's classes:\n"
            f"The earlier run: {describe(comparison['parent'])}\nThis run: {describe(comparison['own'])}"
        )
    next_step = f"Next: {printable(run.command('evaluate'))}"
    text = "\n\n".join(filter(None, paragraphs)) + f"\n{next_step}"
    print_result(as_json, document | classes | {"notes": warnings}, text)


@cloup.command("experiment")
@click.argument("file", metavar="FILE.toml", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@cloup.option_group(
    "Runs",
    click.option(
        "--only", metavar="NAME", multiple=True, help="Work only on the run with this name. Repeat it for several runs."
    ),
    click.option(
        "--list", "only_list", is_flag=True, help="Check the file and list its runs, without training or measuring."
    ),
    click.option(
        "--out", metavar="DIR", help="Save the runs in this folder. Default: the one that the file names, or runs/."
    ),
    click.option(
        "--minutes", type=NUMBER, help="Stop after about this many minutes. The same command continues from there."
    ),
)
@options.parallel_work
@options.data_dir
@options.table_format
@options.as_json
def experiment_command(
    file: Path, only: tuple[str, ...], only_list: bool, table_format: str, as_json: bool, **settings: Any
) -> None:
    """Train and measure a grid of runs that a file describes.

    FILE.toml lists the models, settings, seeds and measurements. Finished work is kept, so the same command resumes an
    experiment. The table at the end gives the mean and the spread over the seeds.
    """
    if only_list:
        _print_planned_runs(file, only, as_json)
        return
    outcome = experiment(file, only=only, **settings)
    if outcome.measured_runs or (as_json and outcome.unfinished):
        document = {
            "runs": outcome.rows,
            "summary": outcome.summary,
            "failures": outcome.failures,
            "unfinished": outcome.unfinished,
        }
        print_result(as_json, document, outcome.table(table_format))
    if outcome.unfinished:
        stop(f"The time is up. The same command goes on with {listed(outcome.unfinished)}.", TRY_AGAIN_STATUS)
    if outcome.failures:
        raise EcocError(f"These failed, for the reasons above: {listed(outcome.failures)}. The same command resumes.")


def _print_planned_runs(file: Path, only: Sequence[str], as_json: bool) -> None:
    """Print the name of each run in an experiment file, with the measurements that it is to get."""
    entries = chosen_runs(read_experiment(file), only).planned_runs
    runs = {entry.name: [f"{step.name}{step.suffix}" for step in entry.measurements] for entry in entries}
    rows = [[[name], [", ".join(measurements)]] for name, measurements in runs.items()]
    print_result(as_json, runs, as_text([[["Run"], ["Measurements"]], *rows]))

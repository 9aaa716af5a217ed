"""The commands that measure a run: `evaluate`, `attack`, `certify` and `fool`."""

from dataclasses import asdict
from typing import Any

import click
import cloup

from ecoc_keras.attacks.adaptive.attack import EffortLevel
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.cli import options
from ecoc_keras.cli.options import print_result
from ecoc_keras.cli.typed_options import PartNameType, SeamCommand, click_type
from ecoc_keras.deployment.fooling import fool
from ecoc_keras.evaluation.attack_and_certify import attack, certify
from ecoc_keras.evaluation.evaluating import evaluate
from ecoc_keras.measurement.base import Measurement
from ecoc_keras.progress import printable
from ecoc_keras.proofs.base import DEFAULT_METHOD, Certifier
from ecoc_keras.report.accuracy_tables import describe, describe_classes
from ecoc_keras.report.table import render


@cloup.command("evaluate", cls=SeamCommand, seam=Measurement, takes_lists=True)
@click.argument("run")
@click.argument("folder", required=False)
@cloup.option_group(
    "What to measure",
    click.option(
        "--only",
        metavar="NAME,...",
        default="",
        help="Make only these measurements, such as pgd,weight-noise. You can name those that are listed below, any "
        "attack, and certify.",
    ),
    click.option("--skip", metavar="NAME,...", default="", help="Leave out these measurements, such as cw,bsa."),
    click.option(
        "--sweep",
        is_flag=True,
        help="Also attack 100 images at three more budgets, for the figure of accuracy against the budget.",
    ),
    click.option(
        "--ood",
        metavar="DATASET",
        help="Use this data set's images as the out-of-distribution ones, on which the model should be unsure. "
        "Default: fashion_mnist or cifar100.",
    ),
    click.option("--ood-dir", metavar="DIR", help="Look for that data set in this folder. Default: --data-dir."),
)
@cloup.option_group(
    "Budget, sample and effort",
    options.eps,
    options.norm,
    options.examples("2000. The slow attacks keep to their own smaller samples, such as 100 for cw and bsa"),
    options.seed,
    click.option(
        "--effort",
        type=click_type(EffortLevel),
        default="standard",
        help="Choose how hard the adaptive attack tries. With `thorough`, every image that it hasn't broken yet gets "
        "the full search. Default: standard.",
    ),
    options.protocol,
)
@cloup.option_group(
    "With a FOLDER of new images",
    options.abstain,
    options.accuracy,
    click.option("--labels", metavar="FILE", help="Read FOLDER's labels from this CSV of file names and labels."),
    click.option(
        "--groups",
        metavar="PATTERN|COLUMN|folders|none",
        help="Say which images are related, as `train --help` explains. Default: the same as in training.",
    ),
    click.option(
        "--out",
        metavar="DIR",
        help="Save the list and the picture of the mistakes in this folder. Default: one under RUN/evaluations.",
    ),
)
@options.parallel_work
@options.data_dir
@options.as_json
def evaluate_command(run: str, folder: str | None, as_json: bool, **settings: Any) -> None:
    """Measure a run's accuracy, robustness and probability quality.

    This fills RUN's row of the table: the accuracy on clean images, the robust accuracy against the strongest attacks,
    the certified accuracy, and the paper's own measures. Results are stored in the run and are not measured twice.

    With a FOLDER of new labelled images, it tests RUN on those instead, without attacks. It lists the files that RUN
    gets wrong, and draws them with the most confident mistakes first.
    """
    row = evaluate(run, folder, **settings)
    text = _describe_new_images(row) if folder else f"{render([row], quality=True)}\n\n{describe_classes(row)}"
    print_result(as_json, row, text.rstrip())


def _describe_new_images(found: dict[str, Any]) -> str:
    """Return the lines that `evaluate RUN FOLDER` prints."""
    lines = [
        f"Accuracy on {found['dataset']}: {describe(found)}",
        f"Calibration error {found['calibration_error']:.1%}, log loss {found['log_loss']:.3f}",
    ]
    if abstention := found["abstention"]:
        given = {"abstain": abstention["abstain"], "accuracy": abstention["wanted_accuracy"]}
        rule = " ".join(f"--{name} {value:g}" for name, value in given.items() if value) or "--abstain 0"
        lines.append(
            f"With {rule} it answers {abstention['answered']:.1%} of the images. "
            f"Accuracy on those: {describe(abstention['answers'])}"
        )
    lines.append(f"Its {len(found['mistakes']):,} mistakes are in {found['list']} and {found['contact_sheet']}.")
    return "\n".join(map(printable, [*lines, *found["notes"]]))


@cloup.command("attack", cls=SeamCommand, seam=BaseAttack)
@click.argument("run")
@click.argument("name", metavar="ATTACK", type=PartNameType(BaseAttack))
@cloup.option_group(
    "Budget and sample",
    options.eps,
    options.norm,
    options.examples("2000, but 100 for cw and bsa, 200 for confident, and 500 for smallest"),
    options.seed,
)
@options.parallel_work
@options.data_dir
@options.as_json
def attack_command(run: str, name: str, norm: str, as_json: bool, **settings: Any) -> None:
    """Run one attack, and save the images that it finds.

    ATTACK is one of the attacks that are listed below. Those from the paper have the paper's settings by default.
    """
    # The default norm is passed as "not given", because some attacks have no such setting and would refuse it.
    result = attack(run, name, norm=None if norm == "linf" else norm, **settings)
    attack_class = BaseAttack.named(name)
    warnings = attack_class.hidden_gradient_signs(result.record)
    lines = [
        attack_class.note(result.record) or f"{name}: {result.record['measure']} {describe(result.record)}",
        "Settings: " + ", ".join(f"{key} {value}" for key, value in result.settings.items()),
        *attack_class.details(result.record),
        *warnings,
    ]
    document = result.record | {"hidden_gradients": warnings}
    if attack_class.makes_images:
        lines.append(f"Images: {result.arrays_path}")
        document["arrays"] = str(result.arrays_path.absolute())
    print_result(as_json, document, "\n".join(map(printable, lines)))


@cloup.command("certify", cls=SeamCommand, seam=Certifier)
@click.argument("run")
@cloup.option_group(
    "Method, budget and sample",
    click.option(
        "--method",
        type=PartNameType(Certifier),
        default=DEFAULT_METHOD,
        help=f"Look for proofs with this method. The methods are described below. Default: {DEFAULT_METHOD}.",
    ),
    options.eps,
    options.examples("all of them, but 500 for smoothing"),
    options.seed,
)
@options.parallel_work
@options.data_dir
@options.as_json
def certify_command(run: str, method: str, as_json: bool, **settings: Any) -> None:
    """Prove which predictions no attack within the budget can change.

    The result is the certified accuracy: the share of test images that RUN provably classifies correctly, however they
    are changed within the budget.
    """
    record = certify(run, method=method, **settings).record
    headline = f"{record['measure'].capitalize()} at eps {record['settings']['eps']:.3g}: {describe(record)}"
    print_result(as_json, record, "\n".join([headline, *Certifier.named(method).details(record)]))


@cloup.command("fool")
@click.argument("run")
@click.argument("image", type=click.Path(exists=True, dir_okay=False))
@click.option("--out", metavar="FILE.png", required=True, help="Save the changed picture in this file.")
@click.option("--target-class", metavar="NAME", help="Make the model answer this class. Default: any other class.")
@click.option(
    "--comparison", metavar="FILE.png", help="Also save the original, the magnified change and the result side by side."
)
@click.option("--overwrite", is_flag=True, help="Replace output files that exist already.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed the search with this number. Default: 0.")
@options.as_json
def fool_command(run: str, image: str, as_json: bool, **settings: Any) -> None:
    """Change one picture just enough that the model gives another answer.

    The result is a PNG of IMAGE's own size, for which `predict` gives that other answer.
    """
    found = fool(run, image, **settings)
    lines = [
        f"{each.path}: {each.class_name} (probability {each.probability:.3f})" for each in (found.before, found.after)
    ]
    lines.append(
        f"No pixel changed by more than {255 * found.linf:.0f} of 255 levels. The L2 distance is {found.l2:.3g}."
    )
    print_result(as_json, asdict(found), "\n".join(map(printable, lines)))

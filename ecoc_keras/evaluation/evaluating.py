"""`evaluate`, which makes all the measurements of a model's row in a table, or those that the user picks."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ecoc_keras.attacks.adaptive.attack import Adaptive, EffortLevel
from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.attacks.region import Norm
from ecoc_keras.errors import EcocError, UnsuitedModelError, first_line, unknown
from ecoc_keras.evaluation.catalog import default_measurements, measurement_named
from ecoc_keras.evaluation.new_images import evaluate_new_images
from ecoc_keras.evaluation.rows import summarise
from ecoc_keras.measurement.base import Measurement, Request
from ecoc_keras.measurement.benign import Benign, OutOfDistribution
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.running import measure_all
from ecoc_keras.measurement.subject import Examples, Subject, Target, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.settings import Amount, Count, PathLike, Whole, check_arguments, without_none
from ecoc_keras.store.results import Result

# Several names, which may also be one string with commas or spaces between them.
Names = str | Sequence[str] | set[str]
# A sweep repeats these attacks at these multiples of the budget, on a small sample.
SWEPT_ATTACKS = (Adaptive, Pgd)
SWEEP_FRACTIONS = (1 / 3, 2 / 3, 4 / 3)
SWEEP_EXAMPLES = 100
_FOLDER_OPTIONS = ("labels", "abstain", "accuracy", "groups", "out")


@check_arguments
def evaluate(
    target: Target,
    images: Examples | None = None,
    labels: Examples | None = None,
    *,
    examples: Count | None = None,
    eps: Amount | None = None,
    norm: Norm = "linf",
    seed: Whole = 0,
    only: Names = (),
    skip: Names = (),
    sweep: bool = False,
    effort: EffortLevel = "standard",
    protocol: PaperProtocol = "supplement",
    ood: PathLike | None = None,
    data_dir: PathLike | None = None,
    ood_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Any:
    """Make the measurements that aren't stored yet, and return the model's row of the results table.

    A default measurement that can't be made on this model is left out, and a note in the row says why.

    `evaluate(run, folder)` does something else: it tests the run on new labelled images, without attacks. It takes
    `labels` and `groups` as `load_dataset` does, `abstain` and `accuracy` as `predict` does, and a folder `out` for its
    files. It returns the `accuracy`, the `calibration_error`, the figures of the `abstention`, and the `mistakes` with
    the most confident first. `list` and `contact_sheet` are the paths of a CSV file and a picture of those.

    Args:
        target: A run, which stores the results; or a `Classifier` or Keras model, with `images` and `labels`.
        images: Test images of shape (count, height, width, channels), in [0, 1] or from 0 to 255; or a
            `tf.data.Dataset` of images and labels. For a run, the path or the name of new labelled images.
        labels: Class numbers or class names, of shape (count,).
        examples: How many test images each attack gets. The slow attacks (cw, bsa and confident) never get more than
            their own default.
        eps: The attacker's budget. By default it is the run's.
        norm: The norm in which the budget is measured.
        seed: The seed that draws the sample.
        only: The names of the measurements to make in place of the default ones, such as "weight-noise". Benign
            accuracy is always measured.
        skip: The names of default measurements to leave out, such as "cw".
        sweep: Whether to attack 100 images at three more budgets too, for the figure of accuracy against eps.
        effort: The adaptive attack's effort. With "thorough", every image that is still classified correctly gets the
            full search.
        protocol: With "released", the paper's columns are measured as the authors' attack script measures them.
        ood: Another data set, whose images the model should tell from the test images.
        data_dir: Where the run's data is, if it has moved since training.
        ood_dir: Where the `ood` data set is kept. By default that is `data_dir`.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on.
        **options: Settings of the chosen measurements, such as `noise` for "weight-noise".

    Returns:
        A dictionary. "robust", "certified", "benign" and each attack have `accuracy`, `interval` and `examples`, or are
        None if not measured. "other_measurements" has the same for those that aren't in every table.
        "hidden_gradients" and "notes" are lists of sentences.

    >>> row = evaluate("mnist-certified", examples=10_000, only=["adaptive", "certify"])
    >>> row["robust"]["accuracy"]
    0.9236
    """
    options = without_none(options)
    if isinstance(images, str | os.PathLike):
        attack_options = (examples, eps, seed, only, skip, sweep, ood, ood_dir, scheduler)
        if any(attack_options) or (norm, effort, protocol) != ("linf", "standard", "supplement"):
            raise EcocError("New images are all classified, and none is attacked. Drop the options for attacks.")
        return evaluate_new_images(target, images, labels, data_dir=data_dir, **options)  # type: ignore[arg-type]
    chosen = chosen_measurements(only, skip, norm)
    for name in (*options, *(["labels"] if labels is not None and images is None else [])):
        if name in _FOLDER_OPTIONS and not any(name in each.model_fields for each in chosen):
            raise EcocError(f"--{name} is for a FOLDER of new images. Name that folder after the run.")
    swept = [each for each in SWEPT_ATTACKS if each in chosen]
    is_unused = {
        "sweep": sweep and not swept,
        "effort": effort != "standard" and Adaptive not in chosen,
        "ood": (ood or ood_dir) and OutOfDistribution not in chosen,
    }
    is_unused |= {name: not any(name in each.model_fields for each in chosen) for name in options}
    if unused := [name for name in is_unused if is_unused[name]]:
        raise EcocError(
            f"--{unused[0].replace('_', '-')} is a setting of none of the measurements that are to be made. "
            "Drop it, or change --only or --skip."
        )

    placement = Placement(workers=workers, scheduler=scheduler)
    subject = as_subject(target, images, labels, data_dir)
    eps = checked_budget(subject, norm, eps)
    options |= {"norm": norm, "eps": eps, "effort": effort, "protocol": protocol}
    options |= {"ood": ood, "ood_dir": ood_dir, "data_dir": data_dir}
    requests = [request for each in chosen for request in each.evaluation_requests(subject, options, examples, seed)]
    if sweep:
        requests += sweep_requests(subject, swept, options, examples, seed)
    if only:
        requests = [replace(request, required=True) for request in requests]
    if ood:
        # The named data set is read first, so that a wrong name or a damaged file is refused before anything else.
        requests.sort(key=lambda request: not isinstance(request.measurement, OutOfDistribution))

    notes = measure_or_note(subject, requests, placement)
    row = summarise(subject, norm, eps, protocol)
    row["notes"] += notes
    return row


def checked_budget(subject: Subject, norm: Norm, eps: float | None) -> float:
    """Return `eps`, or the model's own budget if it is None. A budget that no attack would accept is refused."""
    return Adaptive(norm=norm, eps=eps).suited(subject).budget


def chosen_measurements(only: Names, skip: Names, norm: str = "linf") -> list[type[Measurement]]:
    """Return the measurements that `evaluate` makes with these options, in the order in which it makes them."""
    if only and skip:
        raise EcocError("--only names the measurements to make, so --skip has nothing to leave out. Give one of them.")
    if only:
        named = [measurement_named(name) for name in listed_names(only)]
        if unfit := [each.result_kind() for each in named if norm not in each.norms]:
            raise EcocError(f"{unfit[0]} can't be measured in the norm {norm}. Drop it from --only, or drop --norm.")
        return list(dict.fromkeys([Benign, *named]))
    optional = {each.result_kind(): each for each in default_measurements() if each is not Benign}
    skipped = listed_names(skip)
    for name in skipped:
        if name not in optional:
            raise unknown("measurement to skip", name, optional)
    return [Benign, *(each for name, each in optional.items() if name not in skipped and norm in each.norms)]


def listed_names(names: Names) -> list[str]:
    return names.lower().replace(",", " ").split() if isinstance(names, str) else list(names)


def sweep_requests(
    subject: Subject, attacks: Sequence[type[Measurement]], options: dict[str, Any], examples: int | None, seed: int
) -> list[Request]:
    """Return the requests for these attacks at the sweep's budgets, which lie around `options["eps"]`."""
    count = sweep_examples(examples)
    requests = []
    for fraction in SWEEP_FRACTIONS:
        eps = round(options["eps"] * fraction, 9)
        at_this_budget = options | {"eps": min(eps, 1) if options["norm"] == "linf" else eps}
        for attack in attacks:
            requests += attack.evaluation_requests(subject, at_this_budget, count, seed)
    return requests


def sweep_examples(examples: int | None) -> int:
    """Return how many images to attack for one point of a curve, given the user's `examples`."""
    return min(examples or SWEEP_EXAMPLES, SWEEP_EXAMPLES)


def measure_or_note(
    subject: Subject, requests: Sequence[Request], placement: Placement, *, announce: bool = True
) -> list[str]:
    """Make the measurements, and return notes that say which of them failed and why.

    The failure of a required measurement is raised instead. With `announce`, each result is printed as it arrives.
    """
    failed_by_cause: dict[str, dict[str, Measurement]] = {}
    with closing(measure_all(subject, requests, placement)) as outcomes:
        for request, outcome in outcomes:
            measurement = request.measurement
            if isinstance(outcome, Result):
                if announce:
                    _print_accuracy(outcome)
                continue
            # A row is of little use without its robust accuracy, so the adaptive attack's failure stops the
            # evaluation too. The exception is a model that can't have a robust accuracy at all.
            if request.required or (isinstance(measurement, Adaptive) and not isinstance(outcome, UnsuitedModelError)):
                raise outcome
            if isinstance(outcome, EcocError):
                cause = str(outcome)
            else:
                cause = f"{type(outcome).__name__}: {first_line(outcome)}."
            failed_by_cause.setdefault(cause, {})[measurement.result_kind()] = measurement
    return [f"{_what_is_missing(failed)} {cause}" for cause, failed in failed_by_cause.items()]


def _what_is_missing(failed: dict[str, Measurement]) -> str:
    """Return the first sentence of the note on these measurements, which failed for the same cause."""
    names = sorted(failed, key=lambda name: measurement_named(name).evaluation_order or 0)
    own_note = failed[names[0]].missing_note if len(names) == 1 else ""
    return own_note or f"Not measured: {', '.join(names)}."


def _print_accuracy(result: Result) -> None:
    if "accuracy" in result.record:
        at = f" at eps {result.settings['eps']:.3g}" if "eps" in result.settings else ""
        say(f"{result.kind}{at}: {result.record['measure']} {result.accuracy:.1%} (n={result.examples:,})")

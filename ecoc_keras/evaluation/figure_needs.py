"""The results that figures need, and the measurements that a run still lacks for them."""

from dataclasses import replace
from enum import Enum, auto

from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.attacks.smallest import Smallest
from ecoc_keras.evaluation.evaluating import SWEPT_ATTACKS, sweep_examples, sweep_requests
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.subject import Subject, as_subject
from ecoc_keras.progress import say
from ecoc_keras.store.results import Result


class Need(Enum):
    """Results that a figure needs, from the quickest to make to the slowest."""

    BENIGN = auto()  # The model's answers on the clean test images.
    PGD = auto()  # PGD at the run's budget.
    PGD_IMAGES = auto()  # The same, with its adversarial images.
    SWEEP = auto()  # PGD at several budgets, and each image's smallest perturbation.
    SNAPSHOTS = auto()  # PGD and the adaptive attack on each snapshot of the training.


def requests_for(need: Need, subject: Subject, examples: int | None) -> list[tuple[Subject, list[Request]]]:
    """Return what to measure so that a need is met, as pairs of a model and its requests.

    The model is the run itself or one of its snapshots. `examples` is the user's number of images to attack.
    """
    match need:
        case Need.BENIGN:
            found = [(subject, [Request(Benign(), required=True)])]
        case Need.PGD | Need.PGD_IMAGES:
            with_images = need is Need.PGD_IMAGES
            is_stored = stored_pgd(RunResults(subject), examples, with_images=with_images) is not None
            found = [(subject, [] if is_stored else [Request(Pgd(), examples, with_images=with_images)])]
        case Need.SWEEP:
            found = [(subject, _missing_sweep(subject, examples))]
        case Need.SNAPSHOTS:
            found = [(model, _missing_attacks(model, examples)) for model in _snapshots_and_final_model(subject)]
    return [(model, requests) for model, requests in found if requests]


def stored_pgd(results: RunResults, examples: int | None, *, with_images: bool) -> Result | None:
    """Choose a stored PGD result at the run's budget that covers at least `examples` test images, or all of them."""
    subject = results.subject
    least = min(examples or 0, subject.test_examples)
    large_enough = [result for result in results.at(Pgd.name, "linf", subject.eps) if result.examples >= least]
    return results.representative([result for result in large_enough if result.has_pictures or not with_images])


def _missing_sweep(subject: Subject, examples: int | None) -> list[Request]:
    """Return the attacks that the run still needs for its curve of accuracy against the L-inf budget."""
    results = RunResults(subject)
    if results.smallest("linf") or not subject.eps:
        return []
    if subject.run and subject.run.shipped:
        # A shipped model's figures must be drawn without its data set, which the user may not have.
        say(f"For the whole curve of {subject.run.name}, run `ecoc-keras attack {subject.run.name} smallest`.")
        return []
    pgd = sweep_requests(subject, [Pgd], {"norm": "linf", "eps": subject.eps}, examples, seed=0)
    return [*pgd, Request(Smallest(), sweep_examples(examples))]


def _snapshots_and_final_model(subject: Subject) -> list[Subject]:
    """Return the models on the curve against epochs, or none if the run has no snapshots."""
    runs = subject.run.snapshots() if subject.run else []
    # The snapshots share the run's test images, which are thus read only once.
    snapshots = [replace(as_subject(run), test=subject.test) for run in runs]
    return [*snapshots, subject] if snapshots else []


def _missing_attacks(subject: Subject, examples: int | None) -> list[Request]:
    chosen = RunResults(subject).chosen("linf", subject.eps)
    return [Request(attack(), sweep_examples(examples)) for attack in SWEPT_ATTACKS if not chosen[attack.name]]

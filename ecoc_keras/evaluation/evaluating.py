"""A model's whole row: the worst case, the paper's columns, the certificate and probability quality."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ecoc_keras.attacks.adaptive.attack import Adaptive, Level
from ecoc_keras.attacks.base import Attack, Perturbation
from ecoc_keras.attacks.region import Norm
from ecoc_keras.data.loading import identify
from ecoc_keras.data.named.catalog import DATASETS
from ecoc_keras.errors import EcocError, UnsuitedModelError, first_line, unknown
from ecoc_keras.evaluation.findings import Findings, is_outdated
from ecoc_keras.evaluation.rows import Row, summarise
from ecoc_keras.measurement.batches import Request
from ecoc_keras.measurement.benign import Benign, OutOfDistribution, Redecoded
from ecoc_keras.measurement.protocols import Conventional, Protocol
from ecoc_keras.measurement.running import measure, measure_all
from ecoc_keras.measurement.subject import Examples, Subject, Target, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.proofs.by_bounds import Escalating, Intervals
from ecoc_keras.settings import Amount, Count, PathLike, Whole, checked
from ecoc_keras.store.results import Result

# Quick ones first, so that an interrupted evaluation has the most to show.
PARTS = ("ood", "certify", "random", "noise", "adaptive", "confident", "pgd", "cw", "bsa")
SWEEP_FRACTIONS = (1 / 3, 2 / 3, 4 / 3)
SWEEP_EXAMPLES = 100
_CERTIFIED_EXAMPLES = 500
_SLOW = ("cw", "bsa", "confident")
_MISSING = {"ood": "No out-of-distribution figure (see --ood and --ood-dir).", "certify": "Not certified."}


@checked
def evaluate(
    target: Target,
    images: Examples | None = None,
    labels: Examples | None = None,
    *,
    examples: Count | None = None,
    eps: Amount | None = None,
    norm: Norm = "linf",
    seed: Whole = 0,
    skip: str | Sequence[str] | set[str] = (),
    sweep: bool = False,
    effort: Level = "standard",
    protocol: Protocol = "supplement",
    ood: PathLike | None = None,
    data_dir: PathLike | None = None,
    ood_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
) -> Row:
    """Measure whatever isn't stored yet, and return the row. A part that can't run is left out, with a note.

    Args:
        target, images, labels, seed, data_dir, workers, scheduler: As for `attack`.
        examples: The sample size of each attack, though cw, bsa and confident stay within their defaults.
        eps, norm: The budget. By default the run's.
        skip: Parts to leave out: attacks, "certify" or "ood".
        effort: The adaptive attack's. "thorough" gives every survivor the full search.
        protocol: "released" gives the paper's columns as the authors' attack script measures them.
        sweep: Attack 100 images at three more budgets too.
        ood: Another data set, to tell the test images from; it is kept in `ood_dir`.

    Returns:
        A dictionary. "robust", "certified", "benign" and each attack have `accuracy`, `interval` and `examples`, or are
        None if not measured. "hidden_gradients" and "notes" are lists of sentences.

    >>> row = evaluate("mnist-certified", examples=10_000, skip=["random", "noise", "confident", "pgd", "cw", "bsa"])
    >>> row["robust"]["accuracy"]
    0.9236
    """
    skipped, placement = skipped_parts(skip), Placement(workers=workers, scheduler=scheduler)
    if ood is not None:
        identify(ood)
    subject = as_subject(target, images, labels, data_dir)
    eps = Adaptive(norm=norm, eps=eps).suited(subject).budget
    parts = [part for part in PARTS if part not in skipped and (norm == "linf" or part not in ("pgd", "certify"))]
    swept = [name for name in ("adaptive", "pgd") if name in parts]
    idle = {
        "--sweep": sweep and not swept,
        "--effort": effort != "standard" and "adaptive" not in parts,
        "--ood": (ood or ood_dir) and "ood" not in parts,
    }
    if option := next((option for option, is_idle in idle.items() if is_idle), None):
        raise EcocError(f"{option} is for measurements that --skip leaves out. Drop one of the two options.")
    if ood is not None:
        # A data set that the user names must be there. The customary one is used if it can be had.
        measure(subject, Request(OutOfDistribution(dataset=ood, data_dir=ood_dir or data_dir)), placement)
    requests = {Request(Benign()): "benign"}
    if (redecoded := Redecoded(protocol=protocol).suited(subject)).redecodes:
        requests[Request(redecoded)] = "benign"
    requests |= _customary_ood(subject, ood_dir or data_dir) if "ood" in parts and ood is None else {}
    requests |= _certificates(subject, examples, seed, eps) if "certify" in parts else {}
    attacks = [part for part in parts if part in Perturbation.known()]
    requests |= {_attack(name, examples, seed, norm, eps, effort, protocol): name for name in attacks}
    if sweep:
        requests |= sweep_requests(swept, examples, seed, norm, eps, effort, protocol)
    notes = measure_parts(subject, requests, placement)
    row = summarise(subject, norm, eps, protocol)
    row["notes"] += notes
    return row


def skipped_parts(skip: str | Sequence[str] | set[str]) -> list[str]:
    parts = skip.lower().replace(",", " ").split() if isinstance(skip, str) else list(skip)
    for part in (part for part in parts if part not in PARTS):
        raise unknown("part to skip", part, PARTS)
    return parts


def _attack(
    name: str,
    examples: int | None,
    seed: int,
    norm: str,
    eps: float,
    effort: Level = "standard",
    protocol: Protocol = "supplement",
) -> Request:
    kind = Perturbation.named(name)
    budget: dict[str, Any] = {"norm": norm, "eps": eps} if issubclass(kind, Attack) else {}
    budget |= {"effort": effort} if kind is Adaptive else {}
    budget |= {"protocol": protocol} if issubclass(kind, Conventional) else {}
    most = kind.default_examples if name in _SLOW else None
    return Request(kind(**budget), min(examples or most, most) if most else examples, seed)


def sweep_requests(
    names: Sequence[str],
    examples: int | None,
    seed: int,
    norm: str,
    eps: float,
    effort: Level = "standard",
    protocol: Protocol = "supplement",
) -> dict[Request, str]:
    count = min(examples or SWEEP_EXAMPLES, SWEEP_EXAMPLES)
    budgets = [min(round(eps * fraction, 9), 1 if norm == "linf" else 1e9) for fraction in SWEEP_FRACTIONS]
    return {_attack(name, count, seed, norm, budget, effort, protocol): name for budget in budgets for name in names}


def _certificates(subject: Subject, examples: int | None, seed: int, eps: float) -> dict[Request, str]:
    """Intervals are quick enough for the whole test set. The dearer methods get a sample, unless they have had one."""
    count, stored = (
        min(examples or _CERTIFIED_EXAMPLES, _CERTIFIED_EXAMPLES),
        Findings(subject).at("certify", "linf", eps),
    )
    has_had = any(r.settings["method"] == Escalating.name and r.examples > count and not is_outdated(r) for r in stored)
    dearer = [] if has_had else [Request(Escalating(eps=eps), count, seed)]
    return dict.fromkeys([Request(Intervals(eps=eps)), *dearer], "certify")


def _customary_ood(subject: Subject, data_dir: PathLike | None) -> dict[Request, str]:
    data = subject.run and subject.run.facts.data
    known = DATASETS.get(data.source) if data else None
    if not data or not known or not known.out_of_distribution:
        return {}
    findings = Findings(subject)
    if any(result.kind == OutOfDistribution.name and findings.is_current(result) for result in findings.results):
        return {}
    return {Request(OutOfDistribution(dataset=known.out_of_distribution, data_dir=data_dir or data.data_dir)): "ood"}


def measure_parts(
    subject: Subject, requests: dict[Request, str], placement: Placement, *, announce: bool = True
) -> list[str]:
    """Makes the measurements, given with their parts' names. Returns a note for each that couldn't be made."""
    failed: dict[str, list[str]] = {}
    with closing(measure_all(subject, list(requests), placement)) as outcomes:
        for request, outcome in outcomes:
            part = requests[request]
            if isinstance(outcome, Result):
                if announce:
                    _announce(part, outcome)
            elif part == "benign" or (part == "adaptive" and not isinstance(outcome, UnsuitedModelError)):
                raise outcome
            else:
                cause = (
                    outcome if isinstance(outcome, EcocError) else f"{type(outcome).__name__}: {first_line(outcome)}."
                )
                failed.setdefault(str(cause), []).append(part)
    return [f"{_missing(parts)} {cause}" for cause, parts in failed.items()]


def _missing(parts: list[str]) -> str:
    names = ", ".join(sorted(set(parts), key=PARTS.index))
    return _MISSING.get(names, f"Not measured: {names}.")


def _announce(part: str, result: Result) -> None:
    if "accuracy" in result.record:
        at = f" at eps {result.settings['eps']:.3g}" if "eps" in result.settings else ""
        say(f"{part}{at}: {result.record['measure']} {result.accuracy:.1%} (n={result.examples:,})")

"""What a reader of a row must know, in plain words."""

import numpy as np

from ecoc_keras.attacks.paper.base import as_reported
from ecoc_keras.errors import listed
from ecoc_keras.evaluation.findings import PAPER_COLUMNS, Findings, is_outdated, maker_of
from ecoc_keras.proofs.smoothing import RandomisedSmoothing
from ecoc_keras.store.records import UNKNOWN_HISTORY
from ecoc_keras.store.results import Result, Store
from ecoc_keras.store.runs import Run

Chosen = dict[str, Result | None]
_FAR_WEAKER = 0.05


def hidden_gradient_signs(findings: Findings, chosen: Chosen) -> list[str]:
    cascade, pgd = chosen["adaptive"], chosen["pgd"]
    if cascade is None:
        return maker_of(pgd).hidden_gradient_signs(pgd.record) if pgd else []
    return maker_of(cascade).hidden_gradient_signs(cascade.record) + (_weak_pgd(findings, cascade, pgd) if pgd else [])


def _weak_pgd(findings: Findings, cascade: Result, pgd: Result) -> list[str]:
    """Compares PGD with the worst case, on the test images that both attacked."""
    _, ours, theirs = np.intersect1d(cascade.outcomes["indices"], pgd.outcomes["indices"], return_indices=True)
    left, claimed = findings.survivors(cascade)[ours], as_reported(pgd.outcomes)["correct"][theirs]
    if not len(left) or claimed.mean() - left.mean() < _FAR_WEAKER:
        return []
    return [
        f"PGD is far weaker than the adaptive attack: it leaves {claimed.mean():.1%} of {len(left)} examples, "
        f"where {left.mean():.1%} survive. Quote the robust accuracy, not the PGD figure."
    ]


def caveats(run: Run) -> list[str]:
    """Return the reasons why a run's figures may not hold on new images. Every table shows them."""
    split, found = run.facts.data.split, []
    # A test split that the user gave, or vouched for with --all-test, is taken at their word.
    if split.get(UNKNOWN_HISTORY) and split["kind"] == "stratified":
        found.append(
            "Its weights were trained on images that we have no record of, and its test images were picked from "
            "unsplit data. If it has seen them, its figures are too high. A test split of new images settles this."
        )
    elif split.get(UNKNOWN_HISTORY) and run.facts.settings.validation and "validation" not in split:
        found.append(
            "Its starting weights were trained on images that we have no record of. If those include this run's "
            "held-out training images, its probabilities are too confident."
        )
    if names := split.get("one_scene_classes"):
        found.append(
            f"All images of class {listed(names)} show one scene, so its test images resemble its training images and "
            "its figures are too high. Add images of other scenes."
        )
    return found


def instability(chosen: Chosen) -> str | None:
    return chosen["benign"].record.get("checks", {}).get("unstable") if chosen["benign"] else None


def _setting(name: str, value: float | None) -> str:
    return f"no {name}" if value is None or value is False else name if value is True else f"{name} {value:g}"


def _smoothing_notes(findings: Findings) -> list[str]:
    results = [result for result in findings.results if result.settings.get("method") == RandomisedSmoothing.name]
    current = [result for result in results if not is_outdated(result)]
    found = [RandomisedSmoothing.note(result.record) for result in current]
    for result in filter(is_outdated, results):
        if all(result.settings != other.settings for other in current):
            found.append(
                f"{RandomisedSmoothing.note(result.record)} That is from an earlier algorithm, and may be false. "
                "`ecoc-keras certify --method smoothing` measures it again."
            )
    return found


def notes(findings: Findings, chosen: Chosen, norm: str, eps: float) -> list[str]:
    found = caveats(findings.subject.run) if findings.subject.run else []
    if cause := instability(chosen):
        found.append(f"{cause}. Its figures are of one try, and it has no robust accuracy.")
    elif chosen["adaptive"] is None:
        weak = findings.at("adaptive", norm, eps)
        state = "ran only below its default strength" if weak else "hasn't run at this budget"
        found.append(f"No robust accuracy: the adaptive attack {state}. `ecoc-keras evaluate` runs it.")
    for kind in PAPER_COLUMNS:
        if (result := chosen[kind]) and (changed := findings.departures(result)):
            settings = ", ".join(_setting(name, value) for name, value in changed.items())
            found.append(f"The {kind} figure departs from the paper's settings: {settings}.")
    if outdated := [kind for kind, result in chosen.items() if result and is_outdated(result)]:
        found.append(
            f"Marked *: {', '.join(outdated)} may be from an earlier algorithm, and too high. "
            "`ecoc-keras evaluate` measures again."
        )
    found += _smoothing_notes(findings)
    for earlier in findings.subject.run.predecessors() if findings.subject.run else ():
        if any(result.path.is_relative_to(earlier.workspace) for result in Store.of(earlier).all()):
            found.append(f"It has new weights. `ecoc-keras table {earlier.name}` has your results on the earlier ones.")
    if proofs := chosen["certify"]:
        proved = proofs.outcomes["indices"][proofs.outcomes["correct"]]
        if unsound := np.isin(proved, findings.broken(norm, eps)).sum():
            found.append(
                f"{unsound} certified examples were broken by an attack. Don't use this figure; report the bug."
            )
    return found


def other_budgets(findings: Findings, norm: str, eps: float) -> list[str]:
    """As the options that would show them."""
    others = [(own, at) for own, at in findings.budgets() if own != norm or not np.isclose(at, eps, rtol=1e-9, atol=0)]
    return [f"--eps {_written(at)}{'' if own == 'linf' else f' --norm {own}'}" for own, at in others]


def _written(eps: float) -> str:
    """So that typing it finds that budget again."""
    levels = round(eps * 255)
    return f"{levels}/255" if len(f"{eps:.9g}") > 6 and np.isclose(levels / 255, eps, 1e-12, 0) else f"{eps:.10g}"

"""The sentences under a table, which say what a reader must know before quoting a row."""

import numpy as np

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.attacks.paper.base import PaperAttack, as_reported
from ecoc_keras.errors import listed
from ecoc_keras.evaluation.measuring import table_columns
from ecoc_keras.evaluation.run_results import Chosen, RunResults, class_of, is_outdated
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.proofs.base import RESULT_KIND
from ecoc_keras.store.records import UNKNOWN_HISTORY
from ecoc_keras.store.results import Result, Store
from ecoc_keras.store.runs import Run

# PGD is called far weaker than the adaptive attack if it leaves this much more accuracy.
_FAR_WEAKER = 0.05


def hidden_gradient_signs(results: RunResults, chosen: Chosen) -> list[str]:
    """Return a sentence for each sign that the model hides its gradients from attacks."""
    cascade, pgd = chosen[Adaptive.name], chosen[Pgd.name]
    if cascade is None:
        return class_of(pgd).hidden_gradient_signs(pgd.record) if pgd else []
    return class_of(cascade).hidden_gradient_signs(cascade.record) + (_weak_pgd(results, cascade, pgd) if pgd else [])


def _weak_pgd(results: RunResults, cascade: Result, pgd: Result) -> list[str]:
    """Compare PGD with the worst case, on the test images that both attacked."""
    _, ours, theirs = np.intersect1d(cascade.outcomes["indices"], pgd.outcomes["indices"], return_indices=True)
    left, claimed = results.survivors(cascade)[ours], as_reported(pgd.outcomes)["correct"][theirs]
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


def _robust_accuracy_notes(results: RunResults, chosen: Chosen, norm: str, eps: float) -> list[str]:
    """Say why the row has no robust accuracy, if it has none."""
    benign = chosen[Benign.name]
    if cause := benign and benign.record.get("checks", {}).get("unstable"):
        return [f"{cause}. Its figures are of one try, and it has no robust accuracy."]
    if chosen[Adaptive.name]:
        return []
    was_shortened = results.at(Adaptive.name, norm, eps)
    state = "ran only below its default strength" if was_shortened else "hasn't run at this budget"
    return [f"No robust accuracy: the adaptive attack {state}. `ecoc-keras evaluate` runs it."]


def _departure_notes(results: RunResults, chosen: Chosen) -> list[str]:
    """Name the settings in which a figure of one of the paper's attacks departs from the paper's."""

    def written(name: str, value: float | None) -> str:
        return f"no {name}" if value is None or value is False else name if value is True else f"{name} {value:g}"

    found = []
    for kind in table_columns():
        result = chosen[kind]
        if result and issubclass(class_of(result), PaperAttack) and (changed := results.departures(result)):
            settings = ", ".join(written(name, value) for name, value in changed.items())
            found.append(f"The {kind} figure departs from the paper's settings: {settings}.")
    return found


def _measurements_own_notes(results: RunResults) -> list[str]:
    """Return the sentences of measurements that have no column. An outdated one gives way to its successor."""
    current_settings = [result.settings for result in results.all if not is_outdated(result)]
    found = []
    for result in results.all:
        if not (note := class_of(result).note(result.record)):
            continue
        if not is_outdated(result):
            found.append(note)
        elif result.settings not in current_settings:
            found.append(f"{note} That is from an earlier algorithm, and may be false. Measure it again.")
    return found


def notes(results: RunResults, chosen: Chosen, norm: str, eps: float) -> list[str]:
    """Return all the notes of a row, apart from the signs of hidden gradients."""
    run = results.subject.run
    found = caveats(run) if run else []
    found += _robust_accuracy_notes(results, chosen, norm, eps) + _departure_notes(results, chosen)
    if outdated := [kind for kind, result in chosen.items() if result and is_outdated(result)]:
        found.append(
            f"Marked *: {', '.join(outdated)} may be from an earlier algorithm, and too high. "
            "`ecoc-keras evaluate` measures again."
        )
    found += _measurements_own_notes(results)
    for earlier in run.predecessors() if run else ():
        if any(result.path.is_relative_to(earlier.workspace) for result in Store.of(earlier).all()):
            found.append(f"It has new weights. `ecoc-keras table {earlier.name}` has your results on the earlier ones.")
    if proofs := chosen[RESULT_KIND]:
        proved = proofs.outcomes["indices"][proofs.outcomes["correct"]]
        if unsound := np.isin(proved, results.broken(norm, eps)).sum():
            found.append(
                f"{unsound} certified examples were broken by an attack. Don't use this figure; report the bug."
            )
    return found


def other_budgets(results: RunResults, norm: str, eps: float) -> list[str]:
    """Return the other budgets that have results, each written as the options that would show it."""
    others = [(own, at) for own, at in results.budgets() if own != norm or not np.isclose(at, eps, rtol=1e-9, atol=0)]
    return [f"--eps {_written(at)}{'' if own == 'linf' else f' --norm {own}'}" for own, at in others]


def _written(eps: float) -> str:
    """Write a budget exactly enough that typing it finds the same results again."""
    levels = round(eps * 255)
    return f"{levels}/255" if len(f"{eps:.9g}") > 6 and np.isclose(levels / 255, eps, 1e-12, 0) else f"{eps:.10g}"

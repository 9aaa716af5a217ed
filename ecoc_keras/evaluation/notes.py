"""The sentences under a table, which say what a reader must know before quoting a row."""

import numpy as np

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.attacks.paper.base import PaperAttack, as_reported
from ecoc_keras.errors import listed
from ecoc_keras.evaluation.catalog import table_columns
from ecoc_keras.evaluation.run_results import RunResults, class_of, is_outdated
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.proofs.base import RESULT_KIND
from ecoc_keras.store.records import UNKNOWN_HISTORY
from ecoc_keras.store.results import Result, ResultStore
from ecoc_keras.store.runs import Run

# PGD is called far weaker than the adaptive attack if it leaves this much more accuracy.
_FAR_WEAKER = 0.05


def notes(results: RunResults, norm: str, eps: float) -> list[str]:
    """Return all the notes on a model's row at a budget, apart from the signs of hidden gradients."""
    run = results.subject.run
    return [
        *(caveats(run) if run else []),
        *_why_no_robust_accuracy(results, norm, eps),
        *_departures_from_the_paper(results, norm, eps),
        *_outdated_results(results, norm, eps),
        *_measurements_own_notes(results),
        *(_results_on_earlier_weights(run) if run else []),
        *_refuted_certificates(results, norm, eps),
    ]


def caveats(run: Run) -> list[str]:
    """Return the reasons why a run's figures may not hold on new images. Every table shows them."""
    split = run.facts.data.split
    found = []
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


def _why_no_robust_accuracy(results: RunResults, norm: str, eps: float) -> list[str]:
    """Return a note on why the model has no robust accuracy at this budget, or no note if it has one."""
    chosen = results.chosen(norm, eps)
    benign = chosen[Benign.name]
    instability = benign.record.get("checks", {}).get("unstable") if benign else None
    if instability:
        return [f"{instability}. Its figures come from a single try, and it has no robust accuracy."]
    if chosen[Adaptive.name]:
        return []
    weaker_results = results.at(Adaptive.name, norm, eps)
    state = "ran only below its default strength" if weaker_results else "hasn't run at this budget"
    return [f"No robust accuracy: the adaptive attack {state}. `ecoc-keras evaluate` runs it."]


def _departures_from_the_paper(results: RunResults, norm: str, eps: float) -> list[str]:
    """For each of the paper's attacks that was run with other settings than the paper's, name those settings."""
    found = []
    for kind in table_columns():
        result = results.chosen(norm, eps)[kind]
        if result is None or not issubclass(class_of(result), PaperAttack):
            continue
        if changed := results.departures(result):
            settings = ", ".join(_setting_in_words(name, value) for name, value in changed.items())
            found.append(f"The {kind} figure departs from the paper's settings: {settings}.")
    return found


def _setting_in_words(name: str, value: float | None) -> str:
    if value is None or value is False:
        return f"no {name}"
    return name if value is True else f"{name} {value:g}"


def _outdated_results(results: RunResults, norm: str, eps: float) -> list[str]:
    outdated = [kind for kind, result in results.chosen(norm, eps).items() if result and is_outdated(result)]
    if not outdated:
        return []
    return [
        f"Marked *: {', '.join(outdated)} may be from an earlier algorithm, and too high. "
        "`ecoc-keras evaluate` measures again."
    ]


def _measurements_own_notes(results: RunResults) -> list[str]:
    """Return the sentences that some measurements show in place of a column.

    An outdated result is left out if the same measurement has been made again since.
    """
    current_settings = [result.settings for result in results.all if not is_outdated(result)]
    found = []
    for result in results.all:
        note = class_of(result).note(result.record)
        if not note:
            continue
        if not is_outdated(result):
            found.append(note)
        elif result.settings not in current_settings:
            found.append(f"{note} That is from an earlier algorithm, and may be false. Measure it again.")
    return found


def _results_on_earlier_weights(run: Run) -> list[str]:
    """If a shipped model has been retrained, say where the results that the user made on its earlier weights are."""
    return [
        f"It has new weights. `ecoc-keras table {earlier.name}` has your results on the earlier ones."
        for earlier in run.predecessors()
        if any(result.path.is_relative_to(earlier.workspace) for result in ResultStore.of(earlier).all())
    ]


def _refuted_certificates(results: RunResults, norm: str, eps: float) -> list[str]:
    """Warn if an attack found a mistake on an image that was proved safe, which would be a bug in the certifier."""
    certificate = results.chosen(norm, eps)[RESULT_KIND]
    if certificate is None:
        return []
    proved = certificate.outcomes["indices"][certificate.outcomes["correct"]]
    refuted = np.isin(proved, results.broken(norm, eps)).sum()
    if not refuted:
        return []
    return [f"{refuted} certified examples were broken by an attack. Don't use this figure; report the bug."]


def hidden_gradient_signs(results: RunResults, norm: str, eps: float) -> list[str]:
    """Return a sentence for each sign that the model hides its gradients from attacks."""
    chosen = results.chosen(norm, eps)
    adaptive, pgd = chosen[Adaptive.name], chosen[Pgd.name]
    if adaptive is None:
        return class_of(pgd).hidden_gradient_signs(pgd.record) if pgd else []
    signs = class_of(adaptive).hidden_gradient_signs(adaptive.record)
    return signs + (_weak_pgd(results, adaptive, pgd) if pgd else [])


def _weak_pgd(results: RunResults, adaptive: Result, pgd: Result) -> list[str]:
    """Warn if PGD leaves far more accuracy than the worst case over all attacks, on the images that both attacked."""
    _, in_adaptive, in_pgd = np.intersect1d(adaptive.outcomes["indices"], pgd.outcomes["indices"], return_indices=True)
    survives_all = results.survivors(adaptive)[in_adaptive]
    survives_pgd = as_reported(pgd.outcomes)["correct"][in_pgd]
    if not len(survives_all) or survives_pgd.mean() - survives_all.mean() < _FAR_WEAKER:
        return []
    return [
        f"PGD is far weaker than the adaptive attack: it leaves {survives_pgd.mean():.1%} of {len(survives_all)} "
        f"examples, where {survives_all.mean():.1%} survive. Quote the robust accuracy, not the PGD figure."
    ]


def other_budgets(results: RunResults, norm: str, eps: float) -> list[str]:
    """Return the other budgets that have results, each written as the options that would show it."""
    found = []
    for other_norm, other_eps in results.budgets():
        if other_norm != norm or not np.isclose(other_eps, eps, rtol=1e-9, atol=0):
            norm_option = "" if other_norm == "linf" else f" --norm {other_norm}"
            found.append(f"--eps {_eps_as_typed(other_eps)}{norm_option}")
    return found


def _eps_as_typed(eps: float) -> str:
    """Write a budget exactly enough that typing it finds the same results again, as "0.3" or "8/255"."""
    levels = round(eps * 255)
    has_many_digits = len(f"{eps:.9g}") > 6
    if has_many_digits and np.isclose(levels / 255, eps, rtol=1e-12, atol=0):
        return f"{levels}/255"
    return f"{eps:.10g}"

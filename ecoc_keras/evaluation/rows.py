"""A model's row in a table, put together from its stored results."""

from typing import Any, NotRequired, TypedDict

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.evaluation import notes
from ecoc_keras.evaluation.measuring import table_columns
from ecoc_keras.evaluation.probabilities import PGD_MISTAKES, Probabilities, by_class
from ecoc_keras.evaluation.run_results import Chosen, RunResults, by_sample, class_of, is_at, is_outdated
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.benign import Benign, Redecoded
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.store.results import Result
from ecoc_keras.store.runs import Run

# These entries of a stored record say how it was made, and are left out of a row.
_HIDDEN = ("format", "kind", "weights", "data", "versions", "seconds", "evidence")
_NOT_IN_TITLES = ("examples", "seed", "decoder", "norm", "eps")


class Row(TypedDict):
    """What `evaluate` returns, and what `table --json` prints for each run. A figure that isn't measured is None."""

    run: NotRequired[str]
    dataset: NotRequired[str]
    shipped: NotRequired[bool]
    model: NotRequired[str]
    recipe: NotRequired[str]
    seed: NotRequired[int]
    settings: NotRequired[dict[str, Any]]
    norm: str
    eps: float
    protocol: Protocol
    robust: Summary | None
    certified: Summary | None
    benign: Summary | None
    pgd: Summary | None
    cw: Summary | None
    bsa: Summary | None
    random: Summary | None
    noise: Summary | None
    adaptive: Summary | None
    other_attacks: dict[str, Summary]
    other_measurements: dict[str, Summary]
    other_budgets: list[str]
    decoder: str  # It is "calibrated", "uncalibrated" or "paper", and gave `auroc` and the quality in `benign`.
    auroc: dict[str, dict[str, Any]]
    paper_decoder: Summary | None  # These are the same figures by the paper's decoder, if the model has another.
    coverage: list[Summary]
    classes: dict[str, Summary] | None
    confusion: dict[str, Any] | None
    hidden_gradients: list[str]
    notes: list[str]


def _summary(result: Result) -> Summary:
    return {key: value for key, value in result.record.items() if key not in _HIDDEN} | {
        "outdated": is_outdated(result)
    }


def _probabilities(results: RunResults, chosen: Chosen) -> dict[str, Any]:
    """Return the row's entries on the quality of the probabilities, by the model's own decoder and by the paper's."""
    own, papers = Probabilities(results, chosen), Probabilities(results, chosen, papers=True)
    benign = _summary(result) | own.quality() if (result := chosen[Benign.name]) else None
    # PGD always aims at the paper's decoder, so the model's own has no figure for it and shows that one.
    aurocs = papers.separation() | own.separation()
    return {
        "benign": benign and {name: value for name, value in benign.items() if name != "paper_decoder"},
        "decoder": own.decoder,
        "auroc": {inputs: figure for inputs, figure in aurocs.items() if inputs in (*own.results, PGD_MISTAKES)},
        "paper_decoder": None if own.decoder == "paper" else papers.quality() | {"auroc": papers.separation()},
        "coverage": own.coverage(),
    }


def _other_attacks(results: RunResults, chosen: Chosen, norm: str, eps: float) -> dict[str, Summary]:
    """Return the attacks that count in the robust accuracy but have no column. On equal samples the strongest wins."""
    found: dict[str, Summary] = {}
    attacks = [each for each in results.all if each.facts.evidence == "mistakes" and is_at(each, norm, eps)]
    for result in sorted(attacks, key=lambda each: (by_sample(each), each.accuracy)):
        target = result.settings.get("target_class")
        if target or result.kind not in chosen:
            origin = [str(result.settings[key]) for key in ("function", "file", "source") if key in result.settings]
            label = " ".join([result.kind, *origin, *([f"to {target}"] if target else [])])
            found.setdefault(label, _summary(result))
    return dict(sorted(found.items()))


def _other_measurements(results: RunResults, norm: str, eps: float) -> dict[str, Summary]:
    """Return the results that add a column to a table, by that column's title: the name and the settings."""
    found: dict[str, Summary] = {}
    for result in sorted(results.all, key=by_sample):
        made_by = class_of(result)
        is_plain = made_by.adds_a_column and not made_by.table_column and result.facts.evidence is None
        if is_plain and "accuracy" in result.record and is_at(result, norm, eps):
            settings = [f"{name}={value}" for name, value in result.settings.items() if name not in _NOT_IN_TITLES]
            found.setdefault(" ".join([result.kind, *settings]), _summary(result))
    return dict(sorted(found.items()))


def flat_settings(run: Run) -> dict[str, Any]:
    """Return each setting that decides the run's weights as one plain value, which fits in a cell of a CSV file."""
    settings = {"activation": run.facts.code.activation, "bits": len(run.facts.code.matrix[0])}
    for name, value in run.settings.items():
        if name == "member_bits":
            settings["members"] = len(value)
        elif isinstance(value, dict):
            settings |= {
                f"{name.removesuffix('_settings')}_{key}": str(v) if isinstance(v, list | dict) else v
                for key, v in value.items()
            }
        elif name not in ("model", "recipe"):
            settings["run_eps" if name == "eps" else name] = value
    parent = run.facts.started_from or run.facts.extended_from
    return settings | {
        "image_size": "x".join(map(str, run.facts.data.image_shape[:2])),
        "parent": parent and parent.run,
        "epochs": run.facts.snapshot_of_epoch or settings.get("epochs"),
    }


def summarise(subject: Subject, norm: str = "linf", eps: float | None = None, protocol: Protocol = "supplement") -> Row:
    """Return the model's row at a budget, by default its own. Nothing is measured."""
    eps = subject.budget(norm) if eps is None else eps
    results = RunResults(subject, protocol)
    chosen = results.chosen(norm, eps)
    row: dict[str, Any] = {}
    if run := subject.run:
        row = {"run": run.name, "dataset": run.facts.data.name, "shipped": run.shipped, "seed": run.facts.seed}
        row |= {"model": run.facts.settings.model, "recipe": run.facts.settings.recipe, "settings": flat_settings(run)}
    summaries = {kind: result and _summary(result) for kind, result in chosen.items()}
    row |= {"norm": norm, "eps": eps, "protocol": protocol}
    row |= {column.key: summaries[kind] for kind, column in table_columns().items()}
    if cascade := chosen[Adaptive.name]:
        # The robust accuracy counts the mistakes of every attack, so it can be lower than the adaptive attack's own.
        row["robust"] = results.robust_accuracy(cascade) | {"outdated": is_outdated(cascade)}
    row |= {
        Adaptive.name: summaries[Adaptive.name],
        "other_attacks": _other_attacks(results, chosen, norm, eps),
        "other_measurements": _other_measurements(results, norm, eps),
        "other_budgets": notes.other_budgets(results, norm, eps),
        **_probabilities(results, chosen),
        **by_class(chosen[Benign.name], list(subject.class_names)),
        "hidden_gradients": notes.hidden_gradient_signs(results, chosen),
        "notes": notes.notes(results, chosen, norm, eps),
    }
    if Redecoded(protocol=protocol).suited(subject).redecodes:
        redecoded = results.redecoded()
        row["benign"] = redecoded and (row["benign"] or {}) | _summary(redecoded)
    return Row(**row)  # type: ignore[typeddict-item]

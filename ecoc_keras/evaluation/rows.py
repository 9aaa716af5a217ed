"""A model's row: what its stored results add up to."""

from typing import Any, NotRequired, TypedDict

from ecoc_keras.evaluation import notes
from ecoc_keras.evaluation.findings import PAPER_COLUMNS, Findings, is_at, is_outdated
from ecoc_keras.evaluation.probabilities import Probabilities, by_class
from ecoc_keras.measurement.benign import Redecoded
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.store.results import Result
from ecoc_keras.store.runs import Run

# `accuracy`, `interval` and `examples`, with the measurement's `settings` and figures of its own.
Figure = dict[str, Any]
_HIDDEN = ("format", "kind", "weights", "data", "versions", "seconds", "evidence")


class Row(TypedDict):
    """A figure that hasn't been measured is None."""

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
    robust: Figure | None
    certified: Figure | None
    benign: Figure | None
    pgd: Figure | None
    cw: Figure | None
    bsa: Figure | None
    random: Figure | None
    noise: Figure | None
    adaptive: Figure | None
    other_attacks: dict[str, Figure]
    other_budgets: list[str]
    decoder: str  # behind `benign`'s figures of quality, and `auroc`: "calibrated", "uncalibrated" or "paper"
    auroc: dict[str, dict[str, Any]]
    paper_decoder: Figure | None  # the same figures by the paper's, where that is another
    coverage: list[Figure]
    classes: dict[str, Figure] | None
    confusion: dict[str, Any] | None
    hidden_gradients: list[str]
    notes: list[str]


def _figure(result: Result) -> Figure:
    return {key: value for key, value in result.record.items() if key not in _HIDDEN} | {
        "outdated": is_outdated(result)
    }


def _probabilities(findings: Findings, chosen: notes.Chosen) -> dict[str, Any]:
    own, papers = (Probabilities(findings, chosen, papers=each) for each in (False, True))
    theirs, benign = papers.separation(), chosen["benign"] and _figure(chosen["benign"])
    return {
        "benign": benign and {name: value for name, value in benign.items() if name != "paper_decoder"} | own.quality(),
        "decoder": own.decoder,
        "auroc": {name: each for name, each in (theirs | own.separation()).items() if name in (*own.results, "pgd")},
        "paper_decoder": None if own.decoder == "paper" else papers.quality() | {"auroc": theirs},
        "coverage": own.coverage(),
    }


def _other_attacks(findings: Findings, chosen: notes.Chosen, norm: str, eps: float) -> dict[str, Figure]:
    """Those that count in the worst case without a column of their own. Of each, the least flattering."""
    found = {}
    for result in sorted(findings.results, key=lambda each: -each.record.get("accuracy", 0)):
        aim = result.settings.get("target_class")
        if result.facts.evidence == "mistakes" and is_at(result, norm, eps) and (aim or result.kind not in chosen):
            origin = [result.settings[key] for key in ("function", "file", "source") if key in result.settings]
            found[" ".join([result.kind, *map(str, origin), *([f"to {aim}"] if aim else [])])] = _figure(result)
    return dict(sorted(found.items()))


def flat_settings(run: Run) -> dict[str, Any]:
    """One plain value for each setting that decides the run's weights."""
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
    eps = subject.budget(norm) if eps is None else eps
    findings = Findings(subject, protocol)
    chosen = findings.chosen(norm, eps)
    row: dict[str, Any] = {}
    if run := subject.run:
        row = {"run": run.name, "dataset": run.facts.data.name, "shipped": run.shipped, "seed": run.facts.seed}
        row |= {"model": run.facts.settings.model, "recipe": run.facts.settings.recipe, "settings": flat_settings(run)}
    figures = {kind: result and _figure(result) for kind, result in chosen.items()}
    cascade = chosen["adaptive"]
    row |= {
        "norm": norm,
        "eps": eps,
        "protocol": protocol,
        "robust": cascade and findings.robust_accuracy(cascade) | {"outdated": is_outdated(cascade)},
        "certified": figures["certify"],
        **{kind: figures[kind] for kind in (*PAPER_COLUMNS, "adaptive")},
        "other_attacks": _other_attacks(findings, chosen, norm, eps),
        "other_budgets": notes.other_budgets(findings, norm, eps),
        **_probabilities(findings, chosen),
        **by_class(chosen["benign"], list(subject.class_names)),
        "hidden_gradients": notes.hidden_gradient_signs(findings, chosen),
        "notes": notes.notes(findings, chosen, norm, eps),
    }
    if Redecoded(protocol=protocol).suited(subject).redecodes:
        redecoded = findings.redecoded()
        row["benign"] = redecoded and (row["benign"] or {}) | _figure(redecoded)
    return Row(**row)  # type: ignore[typeddict-item]

"""A model's row in a table, put together from its stored results."""

from typing import Any, NotRequired, TypedDict

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.evaluation import notes
from ecoc_keras.evaluation.catalog import table_columns
from ecoc_keras.evaluation.probabilities import PGD_MISTAKES, Probabilities, by_class
from ecoc_keras.evaluation.run_results import RunResults, class_of, is_at, is_outdated, preference
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.benign import Benign, Redecoded
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.store.results import Result
from ecoc_keras.store.runs import Run

# These entries of a stored record say how it was made, and are left out of a row.
_NOT_IN_ROWS = ("format", "kind", "weights", "data", "versions", "seconds", "evidence")
# These settings are left out of the title of a column that a result adds to a table.
_NOT_IN_TITLES = ("examples", "seed", "decoder", "norm", "eps")


class TableRow(TypedDict):
    """What `evaluate` returns, and what `table --json` prints for each run.

    Each `Summary` is a dictionary with the main numbers of one result, such as `accuracy`, `interval` and `examples`.
    It is None if the measurement hasn't been made. The keys up to `settings` are absent for a model in memory.

    Attributes:
        robust: The share of images that survive every stored attack at this budget.
        adaptive: The accuracy under the adaptive attack alone.
        other_attacks: The attacks that count in `robust` but have no column.
        other_measurements: The results that add a column to the table, by that column's title.
        other_budgets: The other budgets that have results, written as the options that would show them.
        decoder: "calibrated", "uncalibrated" or "paper". It gave `auroc`, and the probability quality in `benign`.
        auroc: How well the top probability tells test images from each other kind of input.
        paper_decoder: The same AUROCs and probability quality by the paper's decoder, if the model has another.
        coverage: The accuracy, and the share of images that are answered, at each rate of abstention.
        classes: The accuracy and precision of each class.
        confusion: The confusion matrix, as `class_names` and `counts`.
        hidden_gradients: A sentence for each sign that the model hides its gradients from attacks.
        notes: Other things that a reader must know before quoting the row.
    """

    run: NotRequired[str]
    dataset: NotRequired[str]
    shipped: NotRequired[bool]
    model: NotRequired[str]
    recipe: NotRequired[str]
    seed: NotRequired[int]
    settings: NotRequired[dict[str, Any]]
    norm: str
    eps: float
    protocol: PaperProtocol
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
    decoder: str
    auroc: dict[str, dict[str, Any]]
    paper_decoder: Summary | None
    coverage: list[Summary]
    classes: dict[str, Summary] | None
    confusion: dict[str, Any] | None
    hidden_gradients: list[str]
    notes: list[str]


def summarise(
    subject: Subject, norm: str = "linf", eps: float | None = None, protocol: PaperProtocol = "supplement"
) -> TableRow:
    """Return the model's table row at a budget, by default its own, from stored results. Nothing is measured."""
    eps = subject.budget(norm) if eps is None else eps
    results = RunResults(subject, protocol)
    chosen = results.chosen(norm, eps)
    summaries = {kind: result and _summary(result) for kind, result in chosen.items()}

    row: dict[str, Any] = {}
    if run := subject.run:
        row = {"run": run.name, "dataset": run.facts.data.name, "shipped": run.shipped, "seed": run.facts.seed}
        row |= {"model": run.facts.settings.model, "recipe": run.facts.settings.recipe, "settings": flat_settings(run)}
    row |= {"norm": norm, "eps": eps, "protocol": protocol}
    row |= {column.key: summaries[kind] for kind, column in table_columns().items()}
    if adaptive := chosen[Adaptive.name]:
        # The robust accuracy counts the mistakes of every attack, so it can be lower than the adaptive attack's own.
        row["robust"] = results.robust_accuracy(adaptive) | {"outdated": is_outdated(adaptive)}
    row |= {
        Adaptive.name: summaries[Adaptive.name],
        "other_attacks": _other_attacks(results, norm, eps),
        "other_measurements": _other_measurements(results, norm, eps),
        "other_budgets": notes.other_budgets(results, norm, eps),
        **_probabilities(results, norm, eps),
        **by_class(chosen[Benign.name], list(subject.class_names)),
        "hidden_gradients": notes.hidden_gradient_signs(results, norm, eps),
        "notes": notes.notes(results, norm, eps),
    }
    # If the protocol decodes this model differently, the benign accuracy must be the one by the protocol's decoder.
    if Redecoded(protocol=protocol).suited(subject).redecodes:
        redecoded = results.redecoded()
        row["benign"] = (row["benign"] or {}) | _summary(redecoded) if redecoded else None
    return TableRow(**row)  # type: ignore[typeddict-item]


def _summary(result: Result) -> Summary:
    numbers = {key: value for key, value in result.record.items() if key not in _NOT_IN_ROWS}
    return numbers | {"outdated": is_outdated(result)}


def _probabilities(results: RunResults, norm: str, eps: float) -> dict[str, Any]:
    """Return the row's entries on the quality of the probabilities, by the model's own decoder and by the paper's."""
    chosen = results.chosen(norm, eps)
    own, papers = Probabilities(results, chosen), Probabilities(results, chosen, papers=True)
    benign = None
    if own.benign:
        benign = _summary(own.benign) | own.quality()
        benign.pop("paper_decoder", None)
    # PGD always aims at the paper's decoder, so its AUROC by that decoder is shown for the model's own too.
    aurocs = papers.separation() | own.separation()
    return {
        "benign": benign,
        "decoder": own.decoder,
        "auroc": {inputs: auroc for inputs, auroc in aurocs.items() if inputs in (*own.results, PGD_MISTAKES)},
        "paper_decoder": None if own.decoder == "paper" else papers.quality() | {"auroc": papers.separation()},
        "coverage": own.coverage(),
    }


def _other_attacks(results: RunResults, norm: str, eps: float) -> dict[str, Summary]:
    """Return the attacks that count in the robust accuracy but have no column, by a label for each.

    Of results with the same label and the same sample, the one with the lowest accuracy is shown.
    """
    found: dict[str, Summary] = {}
    attacks = [each for each in results.all if each.facts.evidence == "mistakes" and is_at(each, norm, eps)]
    for result in sorted(attacks, key=lambda each: (preference(each), each.accuracy)):
        target = result.settings.get("target_class")
        # An attack that sums itself up in a note has no accuracy at this budget to list.
        if class_of(result).note(result.record):
            continue
        if target or result.kind not in results.chosen(norm, eps):
            origin = [str(result.settings[key]) for key in ("function", "file", "source") if key in result.settings]
            label = " ".join([result.kind, *origin, *([f"to {target}"] if target else [])])
            found.setdefault(label, _summary(result))
    return dict(sorted(found.items()))


def _other_measurements(results: RunResults, norm: str, eps: float) -> dict[str, Summary]:
    """Return the results that need an extra column in a table, by that column's title.

    These are accuracies whose measurement has no standard column, and that don't count as evidence about robustness.
    A title is the measurement's name followed by its settings. Of several results with one title, the one that
    `preference` puts first is kept.
    """
    found: dict[str, Summary] = {}
    for result in sorted(results.all, key=preference):
        made_by = class_of(result)
        adds_a_column = made_by.adds_a_column and not made_by.table_column and result.facts.evidence is None
        if adds_a_column and "accuracy" in result.record and is_at(result, norm, eps):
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
            prefix = name.removesuffix("_settings")
            for key, inner in value.items():
                settings[f"{prefix}_{key}"] = str(inner) if isinstance(inner, list | dict) else inner
        elif name == "eps":
            settings["run_eps"] = value  # The column "eps" is the budget that the row is shown at.
        elif name not in ("model", "recipe"):  # A row has these two already.
            settings[name] = value
    parent = run.facts.started_from or run.facts.extended_from
    return settings | {
        "image_size": "x".join(map(str, run.facts.data.image_shape[:2])),
        "parent": parent and parent.run,
        "epochs": run.facts.snapshot_of_epoch or settings.get("epochs"),
    }

"""The paper's findings, each put to a stated test on the stored MNIST records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from cells import benchmark_records, grid
from ecoc_keras.attacks.paper.noise import CONFIDENT
from ecoc_keras.evaluation.run_results import mistakes_confidence
from ecoc_keras.measurement.statistics import error_correlation
from ecoc_keras.report.accuracy_tables import column_titles
from ecoc_keras.report.figures.mistakes import mean_correlations
from ecoc_keras.report.published import published_for
from ecoc_keras.report.table import table_rows
from ecoc_keras.store.results import Result
from kept import MADRY, PLAIN, kept_runs, stored

type Rows = dict[str, Any]  # This maps a model's title to its row of results.
TANH_ENSEMBLES = ("TanhEns16", "TanhEns32", "TanhEns64")
SHORT_BUDGET = {model: f"mnist-{model.lower()}-quick" for model in PLAIN} | {"Madry": MADRY}
PAPER = "the supplement's TanhEns16"
RELEASED = "the released TanhEns16"
BY_SCRIPTS = f"{RELEASED} under the scripts' attacks"
ALL_TANH_ENSEMBLES = (RELEASED, PAPER, *TANH_ENSEMBLES)
RUNS = SHORT_BUDGET | {PAPER: "mnist-tanhens16", RELEASED: "mnist-tanhens16-released"}


@dataclass(frozen=True)
class Finding:
    """One claim of the paper, the test that we put it to, and the outcome."""

    claim: str
    test: str
    measured: str
    holds: bool | None  # This is None if the claim holds as far as it was measured.


def rows_of(runs: dict[str, str], **options: Any) -> Rows:
    """Return the row of each run, under the title that `runs` gives it."""
    return dict(zip(runs, table_rows([kept_runs()[name] for name in runs.values()], **options), strict=True))


def _result(row: Any, kind: str) -> Result:
    result = stored(row["run"]).chosen[kind]
    assert result is not None, f"{row['run']} has no {kind} result"
    return result


def confident_mistakes(row: Any, kind: str) -> np.ndarray:
    """Return, for each mistake that this attack caused, whether the model was sure of it."""
    return mistakes_confidence(_result(row, kind)) > CONFIDENT


def span(rows: Rows, models: tuple[str, ...], column: str, digits: int = 1) -> str:
    """Return the range of these models' figures in a column, or one figure if they are all the same."""
    ends = (f"{end(rows[model][column]['accuracy'] for model in models):.{digits}%}" for end in (min, max))
    return " to ".join(dict.fromkeys(ends))


def _ensembles(rows: Rows, column: str) -> str:
    """Describe a column's figures for the two fully trained tanh ensembles and for the quick ones."""
    long = (f"{span(rows, (model,), column)} for {model}" for model in (RELEASED, PAPER))
    return ", ".join([*long, f"{span(rows, TANH_ENSEMBLES, column)} for the quick ensembles"])


def clearly_above(rows: Rows, models: tuple[str, ...], other: str, column: str) -> bool:
    """Return whether the interval of each of these models lies wholly above that of the other model."""
    return all(rows[model][column]["interval"][0] > rows[other][column]["interval"][1] for model in models)


def benign_accuracy(rows: Rows) -> Finding:
    return Finding(
        "Codes cost no benign accuracy",
        "No model's interval lies below Softmax's",
        f"Softmax {span(rows, PLAIN[:1], 'benign', 2)}, the others {span(rows, PLAIN[1:], 'benign', 2)}",
        not any(clearly_above(rows, ("Softmax",), model, "benign") for model in PLAIN),
    )


def published_row(model: str, rows: Rows) -> Finding:
    row, theirs = rows[model], published_for(rows[model])
    intervals = {column: row[column]["interval"] for column in theirs if row[column]}
    differing = [column for column, (low, high) in intervals.items() if not low <= theirs[column] <= high]
    gaps = [
        f"{column_titles()[each]} {row[each]['accuracy']:.1%} against the published {theirs[each]:.1%}"
        for each in differing
    ]
    matched = ", ".join(column_titles()[column] for column in intervals if column not in differing)
    missing = ", ".join(column_titles()[column] for column in theirs if not row[column])
    return Finding(
        f"The published figures are reproduced by {model}",
        "In each column, the published figure lies within our interval",
        "; ".join([*gaps, f"reproduced: {matched or 'none'}", *([f"not measured: {missing}"] if missing else [])]),
        None if missing and not differing else not differing,
    )


def pgd_ranking(rows: Rows) -> Finding:
    listed = [rows[model] for model in SHORT_BUDGET if published_for(rows[model])]
    ours, theirs = [row["pgd"]["accuracy"] for row in listed], [published_for(row)["pgd"] for row in listed]
    agreement = stats.spearmanr(ours, theirs).statistic
    order = ", ".join(row["model"] for row in sorted(listed, key=lambda row: row["pgd"]["accuracy"]))
    return Finding(
        "The models rank in the published order under PGD",
        "The rank correlation with the published figures is 0.8 or more",
        f"Rank correlation {agreement:.2f}; our order, from the lowest: {order}",
        agreement >= 0.8,
    )


def level_with_madry(rows: Rows) -> Finding:
    return Finding(
        "Under PGD, tanh ensembles match adversarial training",
        "Some ensemble's interval overlaps Madry's, or lies above it",
        f"{_ensembles(rows, 'pgd')}; Madry {span(rows, ('Madry',), 'pgd')}",
        not all(clearly_above(rows, ("Madry",), model, "pgd") for model in ALL_TANH_ENSEMBLES),
    )


def robustness(rows: Rows) -> Finding:
    kept = [rows[model]["robust"]["accuracy"] / rows[model]["pgd"]["accuracy"] for model in ALL_TANH_ENSEMBLES]
    return Finding(
        "Their accuracy under PGD shows real robustness",
        "Some tanh ensemble's robust accuracy is at least half of its accuracy under PGD",
        f"Robust accuracy: {_ensembles(rows, 'robust')}",
        max(kept) >= 0.5,
    )


def random_input(rows: Rows) -> Finding:
    return Finding(
        "Tanh ensembles are unsure of random images",
        "Each tanh ensemble's Rand interval lies above Softmax's",
        f"{_ensembles(rows, 'random')}; Softmax {span(rows, PLAIN[:1], 'random')}",
        clearly_above(rows, ALL_TANH_ENSEMBLES, "Softmax", "random"),
    )


def adversarial_input(rows: Rows) -> Finding:
    sure = {kind: confident_mistakes(rows[PAPER], kind) for kind in ("pgd", "confident")}
    shares = {kind: f"{each.mean():.0%} of {len(each):,}" for kind, each in sure.items()}
    return Finding(
        "Tanh ensembles are unsure of adversarial examples",
        f"Under any attack, at most a quarter of the mistakes of {PAPER} have a probability above {CONFIDENT}",
        f"{shares['pgd']} mistakes under PGD, {shares['confident']} under an attack that seeks confidence",
        all(each.mean() <= 0.25 for each in sure.values()),
    )


def decorrelated_bits(rows: Rows) -> Finding:
    def means(model: str) -> dict[str, float]:
        correlation = error_correlation(_result(rows[model], "benign").outcomes["bit_errors"])
        return mean_correlations(correlation, stored(rows[model]["run"]).run.settings["member_bits"])

    single, ensemble = means("Tanh16")["within a network"], means("TanhEns16")
    within, between = ensemble["within a network"], ensemble["between networks"]
    return Finding(
        "Ensembles make the bits' errors more independent",
        "On test images, the bits' errors correlate less in TanhEns16 than in Tanh16, and least between members",
        f"Correlation: Tanh16 {single:.2f}; TanhEns16 {within:.2f} within a member and {between:.2f} between",
        between < within < single,
    )


def training_overhead(_: Rows) -> Finding:
    times = {record["model"]: record["time_against_softmax"] for record in benchmark_records("training")}
    return Finding(
        "A code adds no training time",
        "Tanh16's epoch takes at most a tenth longer than Softmax's, in the training benchmark",
        f"Tanh16 {times['tanh16']:.2f} times as long; TanhEns16 {times['tanhens16']:.2f}",
        times["tanh16"] <= 1.1,
    )


FINDINGS: tuple[Callable[[Rows], Finding], ...] = (
    benign_accuracy,
    partial(published_row, BY_SCRIPTS),
    partial(published_row, RELEASED),
    partial(published_row, PAPER),
    pgd_ranking,
    level_with_madry,
    robustness,
    random_input,
    adversarial_input,
    decorrelated_bits,
    training_overhead,
)


def verdicts(findings: Sequence[Callable[[Rows], Finding]], rows: Rows) -> str:
    """Return a table with each finding's verdict on these rows."""
    words = {True: "Holds", False: "Doesn't hold", None: "Holds where measured"}
    tested = [test(rows) for test in findings]
    body = [[finding.claim, words[finding.holds], finding.test, finding.measured] for finding in tested]
    return grid(["The paper's finding", "Verdict", "Our test", "What we measured"], body)


def claims() -> str:
    return verdicts(FINDINGS, rows_of(RUNS) | rows_of({BY_SCRIPTS: RUNS[RELEASED]}, protocol="released"))

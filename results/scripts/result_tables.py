"""The README's table, and the tables of our own models in docs/results."""

from functools import cache
from typing import Any

import numpy as np

from cells import gain_in_points, grid
from ecoc_keras.report.accuracy_tables import sample_sizes
from ecoc_keras.report.published import published_for
from ecoc_keras.report.table import render, table_rows
from ecoc_keras.store.runs import open_run
from kept import kept_runs, stored
from paper_tables import IN_THE_TABLES

RUNS = dict(sorted(kept_runs().items()))
# These are the runs in the README's table, each with the words that describe it there.
HEADLINE = {
    "mnist-softmax-quick": "An ordinary classifier, trained briefly",
    "mnist-tanhens16": "TanhEns16, as the paper's supplement describes it",
    "mnist-tanhens16-released": "TanhEns16, as the authors' scripts build it",
    "mnist-madry-adversarial": "The paper's baseline, trained on attacks",
    "mnist-adversarial": "Ours, trained on attacks",
    "mnist-certified": "Ours, trained for proofs",
}
# Each of these runs has a control that differs from it only in having a softmax in place of a code.
CONTROLS = {"mnist-adversarial": "mnist-softmax-deep-adversarial", "mnist-certified": "mnist-softmax-deep-certified"}


def headline() -> str:
    rows: list[Any] = table_rows([RUNS[name] for name in HEADLINE])
    body = []
    for row in rows:
        published = published_for(row)
        benign, pgd, robust = (f"{row[name]['accuracy']:.2%}" for name in ("benign", "pgd", "robust"))
        published_pgd = f"{published['pgd']:.1%}" if published else ""
        proved = f"{row['certified']['accuracy']:.2%}" if row["certified"] else ""
        body.append([HEADLINE[row["run"]], row["run"], benign, published_pgd, pgd, robust, proved])
    header = ["Model", "Name", "No attack", "Under PGD, published", "Under PGD, here", "Under all attacks", "Proved"]
    return grid(header, body)


def _tables_without_notes(rows: list[Any], *, quality: bool = False) -> list[str]:
    """Return the tables that `ecoc-keras table` prints. The pages explain the columns in their own words."""
    return [part for part in render(rows, "markdown", quality=quality).split("\n\n") if part.startswith("|")]


def other_results() -> str:
    """Return the table of the runs that aren't in the paper's two tables."""
    rows = table_rows([folder for name, folder in RUNS.items() if name not in IN_THE_TABLES])
    [accuracies] = _tables_without_notes(rows)
    return f"{accuracies}\n\n{sample_sizes(rows)}"


@cache
def _quality_tables() -> list[str]:
    """Return the two tables that `--quality` adds, for the runs that have an AUROC."""
    rows = [row for row in table_rows(list(RUNS.values())) if row["auroc"]]
    return _tables_without_notes(rows, quality=True)[1:]


def probability_quality() -> str:
    return _quality_tables()[0]


def accuracy_when_abstaining() -> str:
    return _quality_tables()[1]


def training_runs() -> str:
    body = []
    for run in map(open_run, RUNS.values()):
        kept = ", ".join(sorted({str(member["kept_epoch"]) for member in run.record["history"]}))
        device = "".join(run.record["versions"]["hardware"].split(", ")[2:]) or "CPU"
        body.append([run.name, f"{run.record['parameters']:,}", run.settings["epochs"], kept, device])
    return grid(["Run", "Parameters", "Epochs", "Epoch kept", "Trained on"], body)


def outcomes(name: str, kind: str) -> np.ndarray | None:
    """Return whether each example of the seeded sample held up in this measurement, or None if it wasn't made."""
    run = stored(name)
    result = run.chosen[kind]
    if result is None:
        return None
    return run.results.survivors(result) if kind == "adaptive" else result.outcomes["correct"]


def what_the_code_adds() -> str:
    body = []
    for coded, control in CONTROLS.items():
        for kind, title in (("benign", "benign"), ("adaptive", "robust"), ("certify", "certified")):
            ours, theirs = outcomes(coded, kind), outcomes(control, kind)
            if ours is not None and theirs is not None:
                count = min(len(ours), len(theirs))
                shares = (f"{each[:count].mean():.2%}" for each in (ours, theirs))
                body.append([coded, title, *shares, gain_in_points(ours[:count], theirs[:count], 2), f"{count:,}"])
    header = ["Model", "Accuracy", "With a code", "Softmax control", "Difference in points (95% interval)", "Examples"]
    return grid(header, body)


def error_correction() -> str:
    proofs: Any = table_rows(RUNS["mnist-certified"])[0]["certified"]
    corrected, by_intervals = proofs["by_error_correction"], proofs["proved_by"]["interval"]
    return (
        f"Intervals prove {by_intervals:,} test images for `mnist-certified`. In {corrected:,} of those proofs, "
        "the range of at least one bit includes the wrong sign."
    )


def smoothing() -> str:
    [result] = (each for each in stored("mnist-tanh16-smoothed").results.all if each.kind == "certify")
    radii = [f"{point['radius']:g}" for point in result.record["by_radius"]]
    accuracies = [f"{point['accuracy']:.1%}" for point in result.record["by_radius"]]
    abstained = f"{result.record['abstained']} of {result.examples}"
    return grid(["L2 radius", *radii, "Abstained"], [["Certified", *accuracies, abstained]])


TABLES = (
    headline,
    other_results,
    probability_quality,
    accuracy_when_abstaining,
    training_runs,
    what_the_code_adds,
    error_correction,
    smoothing,
)

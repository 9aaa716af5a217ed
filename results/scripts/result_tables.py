"""The tables of docs/results.md, and the README's."""

from typing import Any

import numpy as np

from cells import gain_in_points, grid
from ecoc_keras import workflows
from ecoc_keras.report.published import published_for
from ecoc_keras.report.table import render
from ecoc_keras.store.runs import open_run
from kept import kept_runs, stored
from paper_tables import IN_THE_TABLES

RUNS = kept_runs()
HEADLINE = (
    "mnist-softmax-quick",
    "mnist-tanhens16",
    "mnist-tanhens16-released",
    "mnist-madry-adversarial",
    "mnist-adversarial",
    "mnist-certified",
)
CONTROLS = {"mnist-adversarial": "mnist-softmax-deep-adversarial", "mnist-certified": "mnist-softmax-deep-certified"}


def headline() -> str:
    rows: list[Any] = workflows.rows([RUNS[name] for name in HEADLINE])
    body = []
    for row in rows:
        proved = f"{row['certified']['accuracy']:.2%}" if row["certified"] else ""
        claimed = f"{theirs['pgd']:.1%}" if (theirs := published_for(row)) else ""
        robust, benign, pgd = (f"{row[name]['accuracy']:.2%}" for name in ("robust", "benign", "pgd"))
        body.append([row["run"], robust, proved, benign, pgd, claimed])
    return grid(["MNIST, eps 0.3", "Robust (worst case)", "Certified", "Benign", "PGD", "PGD, published"], body)


def other_results() -> str:
    others = [folder for name, folder in RUNS.items() if name not in IN_THE_TABLES]
    rows = [{**row, "notes": [], "other_budgets": []} for row in workflows.rows(others)]
    return render(rows, "markdown")


def probability_quality() -> str:
    rows = [row for row in workflows.rows(list(RUNS.values())) if row["auroc"]]
    return render(rows, "markdown", quality=True).split("\n\n", 2)[2]


def training_runs() -> str:
    body = []
    for run in map(open_run, RUNS.values()):
        kept = ", ".join(sorted({str(member["kept_epoch"]) for member in run.record["history"]}))
        device = "".join(run.record["versions"]["hardware"].split(", ")[2:]) or "CPU"
        body.append([run.name, f"{run.record['parameters']:,}", run.settings["epochs"], kept, device])
    return grid(["Run", "Parameters", "Epochs", "Epoch kept", "Trained on"], body)


def outcomes(name: str, kind: str) -> np.ndarray | None:
    """For each example, in the order of the seeded sample."""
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
                body.append([coded, title, *shares, gain_in_points(ours[:count], theirs[:count], 2), count])
    return grid(["Model", "Accuracy", "Code", "Softmax control", "Difference in points (95% interval)", "n"], body)


def error_correction() -> str:
    proofs: Any = workflows.rows(RUNS["mnist-certified"])[0]["certified"]
    corrected, by_intervals = proofs["by_error_correction"], proofs["proved_by"]["interval"]
    return f"{corrected:,} of `mnist-certified`'s {by_intervals:,} proofs by intervals allow some bit to flip."


def smoothing() -> str:
    [result] = (each for each in stored("mnist-tanh16-smoothed").results.all if each.kind == "certify")
    curve = result.record["by_radius"]
    return grid(
        ["L2 radius", *(f"{each['radius']:g}" for each in curve), "Abstained"],
        [
            [
                "Certified",
                *(f"{each['accuracy']:.1%}" for each in curve),
                f"{result.record['abstained']} of {result.examples}",
            ]
        ],
    )


TABLES = (headline, other_results, probability_quality, training_runs, what_the_code_adds, error_correction, smoothing)

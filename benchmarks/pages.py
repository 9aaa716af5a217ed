"""Rewrite the tables in README.md and docs/ from the stored records. Each stands between two marker comments."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_keras import workflows
from ecoc_keras.evaluation import summary
from ecoc_keras.evaluation.statistics import paired_difference
from ecoc_keras.evaluation.subject import as_subject
from ecoc_keras.report.formats import as_markdown
from ecoc_keras.report.table import render
from ecoc_keras.runs import SHIPPED, open_run, run_folders

ROOT = Path(__file__).parent.parent
RUNS = {folder.name: folder for folder in (*run_folders(SHIPPED), *run_folders(ROOT / "results/runs"))}
HEADLINE = ("mnist-tanhens16-quick", "mnist-adversarial", "mnist-certified")
CONTROLS = {"mnist-adversarial": "mnist-softmaxramp-adversarial", "mnist-certified": "mnist-softmaxsteps-certified"}


def grid(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return as_markdown([[[str(cell)] for cell in row] for row in (header, *rows)])


def records(kind: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(ROOT.glob(f"results/benchmarks/{kind}*.json"))]


def percent(figure: dict[str, Any] | None) -> str:
    if figure is None:
        return ""
    low, high = (100 * end for end in figure["interval"])
    return f"{figure['accuracy']:.2%} ({low:.1f}-{high:.1f}, n={figure['examples']:,})"


def headline() -> str:
    rows = workflows.rows([RUNS[name] for name in HEADLINE])
    body = [[row["run"], *(percent(row[key]) for key in ("robust", "certified", "benign", "pgd"))] for row in rows]
    return grid(["MNIST, eps 0.3", "Robust (worst case)", "Certified", "Benign", "The paper's PGD"], body)


def all_results() -> str:
    rows: list[dict[str, Any]] = [row | {"notes": []} for row in workflows.rows(list(RUNS.values()))]
    return render(rows, "markdown")


def probability_quality() -> str:
    rows = [row for row in workflows.rows(list(RUNS.values())) if row["auroc"]]
    return render(rows, "markdown", quality=True).split("\n\n", 2)[2]


def training_runs() -> str:
    body = []
    for run in map(open_run, RUNS.values()):
        kept = ", ".join(sorted({str(member["kept_epoch"]) for member in run.record["history"]}))
        body.append([run.name, f"{run.record['parameters']:,}", run.settings["epochs"], kept, run.record["seed"]])
    return grid(["Run", "Parameters", "Epochs", "Epoch kept", "Seed"], body)


def outcomes(name: str, kind: str) -> np.ndarray | None:
    """For each example, in the order of the seeded sample."""
    subject = as_subject(RUNS[name])
    results = subject.store.all()
    result = summary.chosen_results(subject, results, "linf", subject.budget("linf"))[kind]
    if result is None:
        return None
    return summary.survivors(results, result) if kind == "adaptive" else result.outcomes["correct"]


def what_the_code_adds() -> str:
    body = []
    for coded, control in ((a, b) for a, b in CONTROLS.items() if b in RUNS):
        for kind, title in (("benign", "benign"), ("adaptive", "robust"), ("certify", "certified")):
            ours, theirs = outcomes(coded, kind), outcomes(control, kind)
            if ours is not None and theirs is not None:
                count = min(len(ours), len(theirs))
                gain = paired_difference(ours[:count], theirs[:count])
                low, high = (100 * end for end in gain["interval"])
                shares = (f"{each[:count].mean():.2%}" for each in (ours, theirs))
                body.append(
                    [coded, title, *shares, f"{100 * gain['difference']:+.2f} ({low:+.2f} to {high:+.2f})", count]
                )
    return grid(["Model", "Accuracy", "Code", "Softmax control", "Difference in points (95% interval)", "n"], body)


def peer() -> str:
    body = [
        [
            r["run"],
            r["examples"],
            f"{r['peer_restarts']}{', brief' if r['brief'] else ''}",
            r["survive_ours"],
            r["survive_peer"]["square"],
            r["only_peer_breaks"],
            r["only_we_break"],
            f"{r['time_ratio']:.2f} ({r['our_seconds']:.0f} s, {r['peer_seconds']:.0f} s)",
        ]
        for r in records("peer")
    ]
    header = [
        "Run",
        "n",
        "Restarts",
        "Survive ours",
        "Survive the peer",
        "Only the peer breaks",
        "Only we break",
        "Our time / its",
    ]
    return grid(header, body)


def training_speed() -> str:
    body = []
    for r in records("training"):
        first = r.get("first_step_seconds")
        body.append(
            [
                r["model"],
                *(f"{each['images_per_second']:.0f}" for each in (r, r["plain"])),
                f"{r['speedup']:.2f}x",
                f"{r['share_of_matrix_rate']:.0%} of {r['matrix_gflops']:.0f} GFLOPS",
                f"{first:.1f} s against {r['plain']['first_step_seconds']:.0f} s" if first else "",
            ]
        )
    return grid(["Model", "Images/s", "Plain Keras", "Speed-up", "Share of the matrix rate", "First step"], body)


def cw_speed() -> str:
    body = [
        [
            r["run"],
            f"{r['seconds_per_example']['batched']:.1f} (n={r['examples']})",
            f"{r['seconds_per_example']['alone']:.1f} (n={r['alone']})",
            f"{r['speedup']:.1f}x",
            "{batched}, {alone}".format(**r["successes_on_the_same_examples"]) + f" of {r['alone']}",
        ]
        for r in records("cw")
    ]
    return grid(["Run", "Seconds an example, batched", "Alone", "Speed-up", "Successes: batched, alone"], body)


def memory() -> str:
    sizes = [r[key] for r in records("memory") for key in ("mnist", "large")]
    body = [[f"{s['images']:,}", s["pixel_megabytes"], ", ".join(map(str, s["peak_megabytes"]))] for s in sizes]
    return grid(["Images", "Pixels (MB)", "Peak of each process (MB)"], body)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        *(headline, all_results, probability_quality, training_runs, what_the_code_adds),
        *(peer, training_speed, cw_speed, memory),
    )
}


def refreshed(text: str) -> str:
    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")

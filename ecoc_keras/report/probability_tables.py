"""The tables on a model's probabilities: how good they are, and what abstaining by them gains."""

from collections.abc import Mapping, Sequence
from typing import Any

from ecoc_keras.evaluation.probabilities import ABSTENTION_RATES, PGD_MISTAKES
from ecoc_keras.report.accuracy_tables import AnyRow, run_name
from ecoc_keras.report.formats import Cell, Table, one_line_cells

_SCORE_TITLES = {"calibration_error": "Calibration error", "log_loss": "Log loss", "brier": "Brier"}
# The table of abstention shows how much out-of-distribution data is declined at this one rate.
_DECLINED_AT_RATE = 0.05

_QUALITY_LEGEND = (
    "Calibration error, log loss and Brier score are measured on the whole test set, and lower is better. "
    "AUROC says how well the top probability separates test images from random pixels, from PGD's mistakes, from the "
    "most confident mistakes found (adversarial) and from other data (ood). "
    "1 is perfect and 0.5 is chance. Below 0.5, the model is more confident on those inputs than on test images."
)
_DECODERS_NOTE = (
    "A model's first line is the decoder that `predict` uses. An attack counts only for the decoder that it aimed at."
)
_FEW_MISTAKES_NOTE = (
    "A robust model makes few mistakes, so the AUROCs of mistakes rest on few images. `table --detailed` counts them."
)
_ABSTENTION_LEGEND = (
    "Each rate of `predict --abstain` has the accuracy on the test images that are still answered, and in brackets "
    f"their share. Other data has the share that is declined at the rate {_DECLINED_AT_RATE:.0%}. All are in per cent. "
    "A model that isn't calibrated has no thresholds, so here it declines its least confident test images."
)


def quality_table(rows: Sequence[AnyRow], compact: bool) -> Table:
    """Return the table of probability quality, which has a line for each decoder of each run."""
    labels = auroc_labels(rows)
    auroc_titles = [[f"AUROC {label}"] if compact else ["AUROC", label] for label in labels]
    cells = [[*one_line_cells(["Run", "Decoder", *_SCORE_TITLES.values()]), *auroc_titles]]
    for row in rows:
        for decoder, quality in _quality_by_decoder(row).items():
            scores = [[f"{quality[name]:.4f}"] if name in quality else [] for name in _SCORE_TITLES]
            aurocs = [_auroc_cell(quality["auroc"].get(label), compact) for label in labels]
            cells.append([[run_name(row)], [decoder], *scores, *aurocs])
    notes = [_QUALITY_LEGEND]
    if any(row["paper_decoder"] for row in rows):
        notes.append(_DECODERS_NOTE)
    if compact:
        notes.append(_FEW_MISTAKES_NOTE)
    return cells, notes


def auroc_labels(rows: Sequence[AnyRow]) -> list[str]:
    """Return the label of each kind of input for which any of the rows has an AUROC."""
    qualities = [quality for row in rows for quality in _quality_by_decoder(row).values()]
    return list(dict.fromkeys(label for quality in qualities for label in quality["auroc"]))


def _quality_by_decoder(row: AnyRow) -> dict[str, Mapping[str, Any]]:
    """Return the scores and AUROCs by the model's own decoder, and by the paper's if that is another one."""
    own = {**(row["benign"] or {}), "auroc": dict(row["auroc"])}
    if not row["paper_decoder"]:
        return {row["decoder"]: own}
    own["auroc"].pop(PGD_MISTAKES, None)  # PGD aims at the paper's decoder, so its AUROC belongs on that line alone.
    return {row["decoder"]: own, "paper": row["paper_decoder"]}


def _auroc_cell(summary: Mapping[str, Any] | None, compact: bool) -> Cell:
    if not summary:
        return []
    auroc = f"{summary['auroc']:.3f}"
    return [auroc] if compact else [auroc, f"n={summary['examples']}"]


def quality_csv_columns(row: AnyRow, labels: Sequence[str]) -> dict[str, Any]:
    """Return a row's scores and AUROCs by the model's own decoder, and with the prefix "paper_" by the paper's."""
    own = {**(row["benign"] or {}), "auroc": row["auroc"]}
    columns = {}
    for prefix, quality in (("", own), ("paper_", row["paper_decoder"] or own)):
        for name in _SCORE_TITLES:
            columns[f"{prefix}{name}"] = quality.get(name)
        for label in labels:
            columns[f"{prefix}auroc_{label.replace(' ', '_')}"] = quality["auroc"].get(label, {}).get("auroc")
    return columns


def abstention_table(rows: Sequence[AnyRow]) -> Table:
    """Return the table of each run's accuracy when it declines more and more of the test images."""
    datasets = list(dict.fromkeys(name for row in rows for entry in row["coverage"] for name in entry["declined"]))
    titles = [f"Abstain {rate:.0%}" for rate in ABSTENTION_RATES] + [f"Declines {name}" for name in datasets]
    cells = [one_line_cells(["Run", *titles])]
    for row in rows:
        by_rate = {entry["rate"]: entry for entry in row["coverage"]}
        texts = [run_name(row)]
        for rate in ABSTENTION_RATES:
            entry = by_rate.get(rate)
            texts.append(f"{100 * entry['accuracy']:.2f} ({100 * entry['coverage']:.1f})" if entry else "")
        declined = by_rate.get(_DECLINED_AT_RATE, {}).get("declined", {})
        texts += [f"{100 * declined[name]:.1f}" if name in declined else "" for name in datasets]
        cells.append(one_line_cells(texts))
    return cells, [_ABSTENTION_LEGEND]

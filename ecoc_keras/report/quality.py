"""The tables of probability quality and of abstention."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ecoc_keras.evaluation.probabilities import PGD_MISTAKES, RATES
from ecoc_keras.report.formats import Cell, Table

Row = Mapping[str, Any]
_TITLES = {"calibration_error": "Calibration error", "log_loss": "Log loss", "brier": "Brier"}
_SHOWN_RATE = 0.05
_LEGEND = (
    "On the whole test set; lower is better. AUROC: how well the top probability separates test images from "
    "random pixels, PGD's mistakes, the most confident mistakes found (adversarial) and other data (ood); "
    "1 is perfect, 0.5 is chance, and below that the model is more confident on those than on test images."
)
_DECODERS = (
    "A model's first line is the decoder that `predict` uses. An attack counts only for the decoder that it aimed at."
)
_COVERAGE_LEGEND = (
    "Per cent: accuracy on the test images that are answered (and their share) at each rate of `predict --abstain`, "
    f"and the share of other data that is declined at {_SHOWN_RATE:.0%}. "
    "A model that isn't calibrated has no thresholds, so here it declines its least confident test images."
)


def run_name(row: Row) -> str:
    return row.get("run", "model in memory")


def separations(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for _, figures in _decoders(row) for name in figures["auroc"]))


def _decoders(row: Row) -> Iterator[tuple[str, Mapping[str, Any]]]:
    own = {name: each for name, each in row["auroc"].items() if name != PGD_MISTAKES or not row["paper_decoder"]}
    yield row["decoder"], {**(row["benign"] or {}), "auroc": own}
    if row["paper_decoder"]:
        yield "paper", row["paper_decoder"]


def quality_table(rows: Sequence[Row], compact: bool) -> Table:
    against = separations(rows)
    titles = ([f"AUROC {name}"] if compact else ["AUROC", name] for name in against)
    grid: list[list[Cell]] = [[["Run"], ["Decoder"], *([title] for title in _TITLES.values()), *titles]]
    for row in rows:
        for decoder, figures in _decoders(row):
            scores = [[f"{figures[name]:.4f}"] if name in figures else [] for name in _TITLES]
            found = (figures["auroc"].get(name) for name in against)
            aurocs = ([f"{a['auroc']:.3f}", f"n={a['examples']}"][: 1 if compact else 2] if a else [] for a in found)
            grid.append([[run_name(row)], [decoder], *scores, *aurocs])
    few = "A robust model makes few mistakes, so those AUROCs rest on few images: `table --detailed` counts them."
    return grid, [_LEGEND, *[_DECODERS] * any(row["paper_decoder"] for row in rows), *[few] * compact]


def coverage_table(rows: Sequence[Row], compact: bool) -> Table:
    others = list(dict.fromkeys(name for row in rows for point in row["coverage"] for name in point["declined"]))
    titles = ["Run", *(f"Abstain {rate:.0%}" for rate in RATES), *(f"Declines {name}" for name in others)]
    grid: list[list[Cell]] = [[[title] for title in titles]]
    for row in rows:
        points = {point["rate"]: point for point in row["coverage"]}
        found, declined = map(points.get, RATES), points.get(_SHOWN_RATE, {}).get("declined", {})
        cells = [f"{100 * p['accuracy']:.2f} ({100 * p['coverage']:.1f})" if p else "" for p in found]
        cells += [f"{100 * declined[name]:.1f}" if name in declined else "" for name in others]
        grid.append([[cell] for cell in (run_name(row), *cells)])
    return grid, [_COVERAGE_LEGEND]


def flat_quality(row: Row, against: Sequence[str]) -> dict[str, Any]:
    def columns(figures: Mapping[str, Any], aurocs: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        separated = {f"{prefix}auroc_{name}".replace(" ", "_"): aurocs.get(name, {}).get("auroc") for name in against}
        return {f"{prefix}{name}": figures.get(name) for name in _TITLES} | separated

    own = {**(row["benign"] or {}), "auroc": row["auroc"]}
    papers = row["paper_decoder"] or own
    return columns(own, own["auroc"], "") | columns(papers, papers["auroc"], "paper_")

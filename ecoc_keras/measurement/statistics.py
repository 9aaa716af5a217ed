"""Intervals, and measures of probability quality."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from ecoc_keras.data.groups import independent_count

CALIBRATION_BINS = 15
QUALITY = ("calibration_error", "log_loss", "brier")
_Z = NormalDist().inv_cdf(0.975)


def share(successes: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    """Return the share of True as `accuracy`, with its 95% Wilson `interval` and the number of `examples`.

    Where `groups` says that some examples are related, the interval counts groups, and their number is given too.
    """
    accuracy, total = int(successes.sum()) / len(successes), independent_count(len(successes), groups)
    count = accuracy * total
    # The formula is written out, since importing SciPy's would double the time that `table` takes.
    centre, reach = count + _Z**2 / 2, _Z * math.sqrt(count * (1 - accuracy) + _Z**2 / 4)
    low, high = (float(np.clip(end / (total + _Z**2), 0, 1)) for end in (centre - reach, centre + reach))
    figure = {"accuracy": accuracy, "interval": [low * (accuracy > 0), high if accuracy < 1 else 1.0]}
    related = {"groups": len(np.unique(groups))} if groups is not None and total < len(successes) else {}
    return figure | {"examples": len(successes)} | related


def share_of(outcomes: dict[str, np.ndarray], successes: np.ndarray, among: Any = slice(None)) -> dict[str, Any]:
    """Return `share` of a value for each example of a result, or for the examples `among`, counting their groups."""
    return share(successes[among], outcomes["groups"][among] if "groups" in outcomes else None)


def paired_difference(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """How much more often `first` is True than `second` on the same examples, with a 95% Agresti-Min interval."""
    total = len(first) + 2
    gained, lost = ((first & ~second).sum() + 0.5) / total, ((second & ~first).sum() + 0.5) / total
    reach = _Z * np.sqrt((gained + lost - (gained - lost) ** 2) / total)
    interval = [float(gained - lost - reach), float(gained - lost + reach)]
    return {"difference": float(first.mean() - second.mean()), "interval": interval, "examples": len(first)}


def reliability(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean top probability and accuracy in each equal-width bin that has any examples."""
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1, 0, CALIBRATION_BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    confidences, accuracies = (np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct))
    return counts[used], confidences, accuracies


def probability_quality(probabilities: np.ndarray, labels: np.ndarray, correct: np.ndarray) -> dict[str, float]:
    probabilities = probabilities.astype(np.float64)
    true = probabilities[np.arange(len(labels)), labels]
    counts, confidences, accuracies = reliability(probabilities.max(axis=1), correct)
    return {
        "calibration_error": float(np.average(np.abs(confidences - accuracies), weights=counts)),
        "log_loss": float(-np.log(np.maximum(true, np.finfo(np.float32).tiny)).mean()),
        "brier": float(((probabilities**2).sum(axis=1) - 2 * true + 1).mean()),
    }


def auroc(benign: np.ndarray, other: np.ndarray) -> float:
    """The chance that a benign image has a higher top probability than another input; ties count half."""
    below = sum(int(np.searchsorted(np.sort(other), benign, side).sum()) for side in ("left", "right"))
    return below / (2 * len(benign) * len(other))


def error_correlation(errors: np.ndarray) -> np.ndarray:
    """Pearson correlation between the bits' errors; NaN for a bit that never or always errs."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.atleast_2d(np.corrcoef(errors, rowvar=False))

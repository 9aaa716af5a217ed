"""The statistics behind the figures: confidence intervals, and measures of how good probabilities are."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from ecoc_keras.data.groups import independent_count

CALIBRATION_BINS = 15
QUALITY = ("calibration_error", "log_loss", "brier")  # These are the keys that `probability_quality` returns.
_Z = NormalDist().inv_cdf(0.975)  # A 95% interval reaches this many standard deviations to each side.


def share(successes: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    """Return the share of True as `accuracy`, with its 95% Wilson `interval` and the number of `examples`.

    Where `groups` says that some examples are related, the interval counts groups, and their number is given too.
    """
    accuracy, total = int(successes.sum()) / len(successes), independent_count(len(successes), groups)
    count = accuracy * total
    # The formula is written out, since importing SciPy's would double the time that `table` takes.
    centre, reach = count + _Z**2 / 2, _Z * math.sqrt(count * (1 - accuracy) + _Z**2 / 4)
    low, high = (float(np.clip(end / (total + _Z**2), 0, 1)) for end in (centre - reach, centre + reach))
    # Rounding must not leave an accuracy of exactly 0 or 1 outside its own interval.
    interval = [low if accuracy > 0 else 0.0, high if accuracy < 1 else 1.0]
    figure = {"accuracy": accuracy, "interval": interval, "examples": len(successes)}
    if groups is not None and total < len(successes):
        figure["groups"] = len(np.unique(groups))
    return figure


def share_of(outcomes: dict[str, np.ndarray], successes: np.ndarray, among: Any = slice(None)) -> dict[str, Any]:
    """Return `share(successes)` for the examples of a result, allowing for any groups that its `outcomes` record.

    `successes` has a boolean for each example. To count only some of the examples, pass their mask as `among`.
    """
    return share(successes[among], outcomes["groups"][among] if "groups" in outcomes else None)


def paired_difference(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Return how much more often `first` is True than `second` on the same examples, with a 95% interval.

    The interval is Agresti and Min's, which adds half an example to each of the four combinations of outcomes.
    """
    total = len(first) + 2
    gained, lost = ((first & ~second).sum() + 0.5) / total, ((second & ~first).sum() + 0.5) / total
    reach = _Z * np.sqrt((gained + lost - (gained - lost) ** 2) / total)
    interval = [float(gained - lost - reach), float(gained - lost + reach)]
    return {"difference": float(first.mean() - second.mean()), "interval": interval, "examples": len(first)}


def reliability(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort examples into equal bins of `confidence`, and return each bin's count, mean confidence and accuracy.

    These are the points of a reliability diagram. Empty bins are left out.
    """
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1, 0, CALIBRATION_BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    confidences, accuracies = (np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct))
    return counts[used], confidences, accuracies


def probability_quality(probabilities: np.ndarray, labels: np.ndarray, correct: np.ndarray) -> dict[str, float]:
    """Return the expected calibration error, the log loss and the Brier score. For all three, lower is better.

    `probabilities` has the shape (examples, classes). `labels` and `correct` have an entry for each example.
    """
    probabilities = probabilities.astype(np.float64)
    true = probabilities[np.arange(len(labels)), labels]
    counts, confidences, accuracies = reliability(probabilities.max(axis=1), correct)
    return {
        "calibration_error": float(np.average(np.abs(confidences - accuracies), weights=counts)),
        "log_loss": float(-np.log(np.maximum(true, np.finfo(np.float32).tiny)).mean()),
        "brier": float(((probabilities**2).sum(axis=1) - 2 * true + 1).mean()),
    }


def auroc(benign: np.ndarray, other: np.ndarray) -> float:
    """Return the area under the ROC curve: the chance that a value of `benign` exceeds a value of `other`.

    A tie counts as one half.
    """
    below = sum(int(np.searchsorted(np.sort(other), benign, side).sum()) for side in ("left", "right"))
    return below / (2 * len(benign) * len(other))


def error_correlation(errors: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation of each two bits' errors, given as booleans of shape (examples, bits).

    A bit that is never wrong, or always wrong, has a correlation of NaN.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.atleast_2d(np.corrcoef(errors, rowvar=False))


def mean_error_correlation(errors: np.ndarray) -> float | None:
    """Return the mean of `error_correlation` over all pairs of bits that have one, or None if no pair has."""
    pairs = error_correlation(errors)[np.triu_indices(errors.shape[1], 1)] if len(errors) > 1 else np.zeros(0)
    return float(np.nanmean(pairs)) if np.isfinite(pairs).any() else None

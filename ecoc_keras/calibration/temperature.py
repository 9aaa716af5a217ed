"""Fitting the temperature of a model's probabilities, and the other parameters of a `Calibration`."""

import numpy as np

from ecoc_keras.coding.probabilities import Calibration

# The temperature is searched for as the logarithm of its product with the typical gap in evidence. That number means
# the same for every code, however large its scores are.
_LOG_TEMPERATURE_RANGE = (-5, 8)
_LOG_TEMPERATURE_STARTS = range(-2, 5)
_POWER_RANGE = (0.3, 3.0)
# This penalty keeps the power near 1, which is a plain softmax, until there are enough mistakes to justify another.
_POWER_PENALTY = 8


def fit_temperature(evidence: np.ndarray, labels: np.ndarray, independent: float | None = None) -> Calibration:
    """Return the calibration that has the least log loss on held-out images.

    As in Platt's method, the labels are softened, because n images can't justify a probability above (n + 1) / (n + 2).

    Args:
        evidence: The model's `Decoding.evidence` for each image, of shape (images, classes).
        labels: The true class of each image, of shape (images,).
        independent: The number of independent images that these are worth, if some are related. It is used as n.
    """
    from scipy.optimize import minimize

    evidence = evidence.astype(np.float64)
    count, classes = evidence.shape
    independent = independent or count
    softening = 1 / (independent + 2)
    targets = np.where(np.arange(classes) == labels[:, None], 1 - softening, softening / (classes - 1))
    typical_gap = float(np.median(evidence.max(axis=1) - evidence.mean(axis=1))) or 1.0

    def calibration_at(logs: np.ndarray) -> Calibration:
        temperature, power = np.exp(logs) / (typical_gap, 1)
        # The floor takes only half of the softening. If it took all, and no image were wrong, the best temperature
        # would be infinite.
        return Calibration(temperature=temperature, power=power, floor=softening / 2, examples=count)

    def loss(logs: np.ndarray) -> float:
        log_loss = -(targets * np.log(calibration_at(logs).probabilities(evidence, np))).sum()
        return float(log_loss * (independent / count) + _POWER_PENALTY * logs[1] ** 2)

    start = min((np.array([log_temperature, 0.0]) for log_temperature in _LOG_TEMPERATURE_STARTS), key=loss)
    best = minimize(loss, start, method="L-BFGS-B", bounds=[_LOG_TEMPERATURE_RANGE, tuple(np.log(_POWER_RANGE))])
    return calibration_at(best.x.round(4))

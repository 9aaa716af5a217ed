"""What a classifier makes of some images."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Decisions:
    """One row for each image."""

    logits: np.ndarray
    correlations: np.ndarray
    probabilities: np.ndarray
    paper_probabilities: Any = None
    evidence: Any = None
    features: Any = None
    # From a calibrated model: the share of ordinary images that are more doubtful. To decline 5%, decline below 0.05.
    typicality: np.ndarray | None = None

    @property
    def predicted(self) -> np.ndarray:
        return self.correlations.argmax(axis=1)

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    def rivals(self, labels: np.ndarray) -> np.ndarray:
        """The best wrong class of each example."""
        return np.where(np.arange(self.correlations.shape[1]) == labels[:, None], -np.inf, self.correlations).argmax(1)

    def correct(self, labels: np.ndarray) -> np.ndarray:
        """Whether the true class wins outright. A tie or a NaN is wrong."""
        rows = np.arange(len(labels))
        return self.correlations[rows, labels] > self.correlations[rows, self.rivals(labels)]

    def judged(self, labels: np.ndarray) -> np.ndarray:
        """The predicted class, where a tie goes to the wrong one."""
        return np.where(self.correct(labels), labels, self.rivals(labels))

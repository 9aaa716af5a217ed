"""What a classifier makes of a batch of images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.coding.codes import Code


@dataclass(frozen=True)
class Decisions:
    """A classifier's outputs, as NumPy arrays with one row for each image.

    Attributes:
        logits: The network's outputs, of shape (images, bits).
        correlations: The score of each class, of shape (images, classes). The largest is the prediction.
        probabilities: The model's probability for each class, which is calibrated if the model is.
        paper_probabilities: The probabilities by the paper's formula.
        evidence: The values that calibrated probabilities are made from, of shape (images, classes).
        features: The network's hidden features, of shape (images, features), if they were asked for.
        typicality: The share of ordinary images that the model finds more doubtful than this one. To decline 5% of
            ordinary images, decline those below 0.05. It is None unless the model is calibrated.
    """

    logits: np.ndarray
    correlations: np.ndarray
    probabilities: np.ndarray
    paper_probabilities: Any = None
    evidence: Any = None
    features: Any = None
    typicality: np.ndarray | None = None

    @classmethod
    def of_logits(cls, logits: Any, code: Code) -> Decisions:
        """Return the decisions that a code makes of some logits, with the paper's probabilities."""
        return cls(np.asarray(logits), np.asarray(code.scores(logits)), np.asarray(code.probabilities(logits)))

    @property
    def predicted(self) -> np.ndarray:
        """The number of the class that is predicted for each image."""
        return self.correlations.argmax(axis=1)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's most probable class."""
        return self.probabilities.max(axis=1)

    def rivals(self, labels: np.ndarray) -> np.ndarray:
        """Return the wrong class with the best score for each image, given the true classes."""
        is_true_class = np.arange(self.correlations.shape[1]) == labels[:, None]
        return np.where(is_true_class, -np.inf, self.correlations).argmax(axis=1)

    def correct(self, labels: np.ndarray) -> np.ndarray:
        """Return whether the true class wins outright for each image. A tie or a NaN counts as wrong."""
        rows = np.arange(len(labels))
        return self.correlations[rows, labels] > self.correlations[rows, self.rivals(labels)]

    def judged(self, labels: np.ndarray) -> np.ndarray:
        """Return the predicted classes as measurements count them: a tie with the true class goes to the wrong one."""
        return np.where(self.correct(labels), labels, self.rivals(labels))

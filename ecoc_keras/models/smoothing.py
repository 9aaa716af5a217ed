"""Randomised smoothing (Cohen, Rosenfeld and Kolter, 2019): the class that a model gives most often under noise."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ecoc_keras import limits

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

ABSTAINED = -1
_CHOOSING_SAMPLES = 100


class Smoothed(NamedTuple):
    predicted: np.ndarray  # or ABSTAINED
    radius: np.ndarray  # in L2, within which the smoothed class doesn't change
    votes: np.ndarray  # each class's share


@dataclass(frozen=True)
class Smoothing:
    """A prediction and its radius are wrong with a chance of at most `alpha`."""

    sigma: float
    samples: int = 2000
    alpha: float = 0.001

    def _counts(self, classifier: "Classifier", image: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
        size, counts = limits.fit_batch(1000, image.shape), np.zeros(classifier.code.classes, int)
        for start in range(0, total, size):
            noised = image + np.float32(self.sigma) * rng.standard_normal((min(size, total - start), *image.shape), "f")
            # Clipping is part of the model that is smoothed, which the guarantee leaves free.
            counts += np.bincount(classifier.forward(np.clip(noised, 0, 1)).predicted, minlength=len(counts))
        return counts

    def decide(self, classifier: "Classifier", images: np.ndarray, rng: np.random.Generator) -> Smoothed:
        from scipy.special import betaincinv, ndtri

        # The class is chosen by other samples than those that bound its probability.
        chosen = np.array([self._counts(classifier, image, _CHOOSING_SAMPLES, rng).argmax() for image in images])
        counts = np.array([self._counts(classifier, image, self.samples, rng) for image in images])
        wins = counts[np.arange(len(images)), chosen]
        least = np.where(wins > 0, betaincinv(np.maximum(wins, 1), self.samples - wins + 1, self.alpha), 0)
        radius = self.sigma * ndtri(np.maximum(least, 0.5))
        return Smoothed(np.where(least > 0.5, chosen, ABSTAINED), radius, counts / self.samples)

"""How much an image resembles those that a model learnt from, so that the model can decline unfamiliar ones.

`ecoc_keras.calibration.unfamiliar_images` fits the arrays that this needs. They hold only averages, and nothing of any
one image, so a calibrated model can be shared without its private images.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_keras.backend import Tensor

# In an image's doubt, its distance from the classes weighs this many times as much as the model's evidence.
_DISTANCE_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What ordinary images look like to a model.

    An image's *doubt* is high if its features are far from every class, and if the model has little evidence for any
    class. The distance is Mahalanobis's (Lee et al., 2018), between features that are scaled to length one.

    Model files store the arrays under these names and in this order.

    Attributes:
        centres: The mean features of each class, of shape (centres, features). Very small classes share one centre.
        directions: The main directions in which images vary within their class, of shape (directions, features).
        variances: The variance along each of those directions and, last, the variance along any other.
        usual: The mean and standard deviation of held-out images' log distance, and then those of their top evidence.
        doubts: The doubts of held-out images, from the lowest to the highest.
    """

    centres: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    usual: np.ndarray
    doubts: np.ndarray

    def typicality(self, features: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Return, for each image, the share of ordinary, held-out images that seem more unfamiliar than it.

        Args:
            features: The features of the images, of shape (images, features).
            evidence: Their `Decoding.evidence`, of shape (images, classes).
        """
        doubt, count = self.doubt(features, evidence), len(self.doubts)
        shares = np.interp(doubt, self.doubts, np.arange(count, 0, -1) / (count + 1))
        # Beyond the most doubtful held-out image, the share goes on falling towards zero.
        return (shares * np.exp(-np.maximum(doubt - self.doubts[-1], 0))).astype(np.float32)

    def doubt_at(self, typicality: float) -> float:
        """Return the doubt of an image with this typicality, which must be above 0. This inverts `typicality`."""
        count = len(self.doubts)
        if typicality > count / (count + 1):
            return -math.inf
        within_those_seen = np.interp(typicality, np.arange(1, count + 1) / (count + 1), self.doubts[::-1])
        return float(within_those_seen + max(0, -math.log(typicality * (count + 1))))

    def doubt(self, features: Tensor, evidence: Tensor, xp: Any = np) -> Tensor:
        """Return how unfamiliar each image is: high if it is unusually far from every class, or has little evidence.

        Pass Keras's `ops` as `xp` to work on tensors.
        """
        usual_distance, distance_spread, usual_evidence, evidence_spread = self.usual.tolist()
        distance = (self.log_distance(features, xp) - usual_distance) / distance_spread
        return _DISTANCE_WEIGHT * distance - (xp.max(evidence, axis=1) - usual_evidence) / evidence_spread

    def log_distance(self, features: Tensor, xp: Any = np) -> Tensor:
        """Return the logarithm of each image's squared distance to the nearest class."""
        dtype = np.float64 if xp is np else np.float32
        points, centres = unit_length(features, xp), self.centres.astype(dtype)
        # Images vary more along the main directions, so part of the Euclidean distance along those is taken off again.
        discounted_share = np.maximum(1 - self.variances[-1] / self.variances[:-1], 0)
        discount = (self.directions.astype(float).T * np.sqrt(discounted_share)).astype(dtype)
        squares = _squared_distances(points, centres, xp)
        if discount.size:
            squares -= _squared_distances(xp.matmul(points, discount), centres @ discount, xp)
        return xp.log(xp.maximum(xp.min(squares, axis=1), 0) + 1e-6)


def unit_length(features: Tensor, xp: Any = np) -> Tensor:
    """Return each row scaled to length one. An array is converted to float64."""
    rows = features.astype(np.float64) if xp is np else features
    return rows / (xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True)) + 1e-30)


def _squared_distances(points: Tensor, centres: np.ndarray, xp: Any) -> Tensor:
    products = xp.matmul(points, centres.T.copy())
    return xp.sum(points * points, axis=1, keepdims=True) - 2 * products + (centres**2).sum(axis=1)

"""How much an image resembles those that a model learnt from, so that the model can decline unfamiliar ones.

`ecoc_keras.calibration.unfamiliar_images` fits the arrays that this needs. They hold only averages, and nothing of any
one image, so a calibrated model can be shared without its private images.
"""

from dataclasses import dataclass

import numpy as np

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

    def doubt(self, features: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Return how unfamiliar each image is: high if it is unusually far from every class, or has little evidence."""
        measures = np.array([self.log_distance(features), evidence.max(axis=1)])
        means, deviations = self.usual[::2, None], self.usual[1::2, None]
        distance, top_evidence = (measures - means) / deviations
        return _DISTANCE_WEIGHT * distance - top_evidence

    def log_distance(self, features: np.ndarray) -> np.ndarray:
        """Return the logarithm of each image's squared distance to the nearest class."""
        points, centres = unit_length(features), self.centres.astype(float)
        # Images vary more along the main directions, so part of the Euclidean distance along those is taken off again.
        discounted_share = np.maximum(1 - self.variances[-1] / self.variances[:-1], 0)
        discount = self.directions.astype(float).T * np.sqrt(discounted_share)
        squares = _squared_distances(points, centres) - _squared_distances(points @ discount, centres @ discount)
        return np.log(np.maximum(squares.min(axis=1), 0) + 1e-6)


def unit_length(features: np.ndarray) -> np.ndarray:
    """Return each row scaled to length one, in float64."""
    return features / (np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True) + 1e-30)


def _squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points**2).sum(axis=1, keepdims=True) - 2 * points @ centres.T + (centres**2).sum(axis=1)

"""How much an image resembles those that a model learnt from. It keeps averages, and nothing of any one image."""

from dataclasses import dataclass, replace

import numpy as np

_MOST_DIRECTIONS = 64
_IMAGES_PER_DIRECTION = 20
_LEAST_AVERAGED = 10
_KEPT_QUANTILE = 0.95
_DISTANCE_WEIGHT = 2.0


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The Mahalanobis distance to the nearest class (Lee et al., 2018), of features scaled to length one."""

    centres: np.ndarray  # (classes that have enough images, features)
    directions: np.ndarray  # (few, features): the main ones in which images vary within their class
    variances: np.ndarray  # along each, and then along any other
    usual: np.ndarray  # of held-out images: the mean and the spread of the distance, then those of the top evidence
    doubts: np.ndarray  # of held-out images, in order

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        held_features: np.ndarray,
        held_evidence: np.ndarray,
        independent: float | None = None,
    ) -> Familiarity:
        """Learn the classes from `features`, and the usual doubts from held-out images.

        Where held-out images are related, `independent` is the number of independent images that they are worth. Only
        that many doubts are kept, so that many frames of a few scenes don't pass for proof that a doubt is rare.
        """
        found = cls(*_shape_of(_unit(features), labels), np.zeros(4), np.zeros(0))
        signs = found._signs(held_features, held_evidence)
        usual = np.array([(each.mean(), max(each.std(), 1e-3 * (1 + abs(each.mean())))) for each in signs])
        found = replace(found, usual=usual.ravel())
        doubts = np.sort(found._doubt(held_features, held_evidence))
        if independent and round(independent) < len(doubts):
            doubts = np.quantile(doubts, np.linspace(1, 0, round(independent))[::-1])
        return replace(found, doubts=doubts)

    def typicality(self, features: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """The share of ordinary images that are more doubtful than each of these."""
        doubt, count = self._doubt(features, evidence), len(self.doubts)
        shares = np.interp(doubt, self.doubts, np.arange(count, 0, -1) / (count + 1))
        return (shares * np.exp(-np.maximum(doubt - self.doubts[-1], 0))).astype(np.float32)

    def _doubt(self, features: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        distance, top = (np.array(self._signs(features, evidence)) - self.usual[::2, None]) / self.usual[1::2, None]
        return _DISTANCE_WEIGHT * distance - top

    def _signs(self, features: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, centres, directions = _unit(features), self.centres.astype(float), self.directions.astype(float)
        # Less along the main directions, where images vary more.
        relief = directions.T * np.sqrt(np.maximum(1 - self.variances[-1] / self.variances[:-1], 0))
        squares = _squared_distances(points, centres) - _squared_distances(points @ relief, centres @ relief)
        return np.log(np.maximum(squares.min(axis=1), 0) + 1e-6), evidence.max(axis=1)


def _unit(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True) + 1e-30)


def _squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points**2).sum(axis=1, keepdims=True) - 2 * points @ centres.T + (centres**2).sum(axis=1)


def _shape_of(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres, directions and variances. Small classes share the centre of all images."""
    from scipy.linalg import eigh

    count, width = points.shape
    groups = np.where(np.bincount(labels)[labels] < _LEAST_AVERAGED, -1, labels)
    names, groups = np.unique(groups, return_inverse=True)
    overall = points.mean(axis=0) * (count >= _LEAST_AVERAGED)
    centres = np.array([overall if name < 0 else points[groups == i].mean(axis=0) for i, name in enumerate(names)])
    offsets = points - centres[groups]
    # An odd image would get a direction of its own, which would show it.
    lengths = np.linalg.norm(offsets, axis=1)
    offsets = offsets[lengths <= np.quantile(lengths, _KEPT_QUANTILE)]
    covariance, kept = (
        offsets.T @ offsets / len(offsets),
        min(_MOST_DIRECTIONS, count // _IMAGES_PER_DIRECTION, width - 1),
    )
    variances, directions = (each[..., 1:] for each in eigh(covariance, subset_by_index=(width - kept - 1, width - 1)))
    rest, ridge = (np.trace(covariance) - variances.sum()) / (width - kept), 0.01 * np.trace(covariance) / width + 1e-12
    return centres.astype(np.float32), directions.T.astype(np.float32), np.append(variances, rest) + ridge

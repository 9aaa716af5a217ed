"""Fitting a `Familiarity`, by which a model recognises images that are unlike those it learnt from.

The result is saved with the model, and models get shared. So nothing that is kept may show any one image.
"""

from dataclasses import replace

import numpy as np

from ecoc_keras.models.familiarity import Familiarity, unit_length

_MAX_DIRECTIONS = 64
_IMAGES_PER_DIRECTION = 20
# The mean of fewer images than this would say too much about each of them.
_MIN_IMAGES_PER_CENTRE = 10
# This share of the images, those nearest to their centre, decides the directions.
_INLIER_SHARE = 0.95


def fit_familiarity(
    features: np.ndarray,
    labels: np.ndarray,
    held_out_features: np.ndarray,
    held_out_evidence: np.ndarray,
    independent: float | None = None,
) -> Familiarity:
    """Learn what each class looks like from some images, and how much doubt is usual from other, held-out images.

    An image's doubt is high if it is far from every class, and if the model has little evidence for any.

    Args:
        features: The features of the images that describe the classes, of shape (images, features).
        labels: The class of each of those images.
        held_out_features: The features of the held-out images, of shape (held-out images, features).
        held_out_evidence: Their `Decoding.evidence`, of shape (held-out images, classes).
        independent: The number of independent images that the held-out ones are worth, if some are related. Only that
            many doubts are kept, so that many frames of a few scenes don't pass for proof that a doubt is rare.
    """
    points = unit_length(features)
    centres, centre_of_image = _class_centres(points, labels)
    directions, variances = _main_directions(points - centres[centre_of_image])
    # The last two fields are filled in below, since each is computed with the help of the fields before it.
    fitted = Familiarity(centres.astype(np.float32), directions.astype(np.float32), variances, np.zeros(4), np.zeros(0))

    measures = fitted.log_distance(held_out_features), held_out_evidence.max(axis=1)
    fitted = replace(fitted, usual=np.array([_mean_and_deviation(values) for values in measures]).ravel())

    doubts = np.sort(fitted.doubt(held_out_features, held_out_evidence))
    if independent and round(independent) < len(doubts):
        # The quantiles are counted from the top, so that the highest doubt is kept even if only one is.
        doubts = np.quantile(doubts, np.linspace(1, 0, round(independent))[::-1])
    return replace(fitted, doubts=doubts)


def _class_centres(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each class, and the index of each point's mean. Small classes share the mean of all points."""
    small = -1
    classes = np.where(np.bincount(labels)[labels] < _MIN_IMAGES_PER_CENTRE, small, labels)
    classes, indices = np.unique(classes, return_inverse=True)
    overall = points.mean(axis=0) if len(points) >= _MIN_IMAGES_PER_CENTRE else np.zeros(points.shape[1])
    centres = [overall if label == small else points[indices == i].mean(axis=0) for i, label in enumerate(classes)]
    return np.array(centres), indices


def _main_directions(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal directions of the images' offsets from their class means, and the variance along each.

    One more variance comes last, which is the average along all other directions.
    """
    from scipy.linalg import eigh

    count, width = offsets.shape
    kept = min(_MAX_DIRECTIONS, count // _IMAGES_PER_DIRECTION, width - 1)
    # Leave out outliers: one could dominate a stored direction, and so leak a private image.
    lengths = np.linalg.norm(offsets, axis=1)
    offsets = offsets[lengths <= np.quantile(lengths, _INLIER_SHARE)]
    covariance = offsets.T @ offsets / len(offsets)

    # SciPy can't be asked for no directions at all, so ask for one more than is kept, and drop the smallest.
    variances, directions = eigh(covariance, subset_by_index=(width - kept - 1, width - 1))
    variances, directions = variances[1:], directions[:, 1:]
    other_variance = (np.trace(covariance) - variances.sum()) / (width - kept)
    ridge = 0.01 * np.trace(covariance) / width + 1e-12  # This keeps every variance above zero.
    return directions.T, np.append(variances, other_variance) + ridge


def _mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation. The latter is kept above zero, because it is used as a divisor."""
    return values.mean(), max(values.std(), 1e-3 * (1 + abs(values.mean())))

"""Choosing which stages of a pretrained trunk a new last layer should read.

Each choice is tried with ridge regression, which can predict every group of related images from all the other groups
for the price of one fit. Only training images are used, so the validation images stay unseen.
"""

from itertools import product

import numpy as np

from ecoc_keras.data.dataset import Split, shuffled_classes
from ecoc_keras.progress import say

# The trial uses at most this many images, from at most this many classes, so that each class has enough of them.
_MOST_IMAGES, _MOST_CLASSES = 1200, 50
# Neighbouring stages are blended in thirds.
_BLENDS = 3
# Each blend is tried with these penalties. They are relative to the mean squared length of the features.
_PENALTIES = (0.05, 0.5)
# Adding this to the kernel gives the regression an intercept that the penalty hardly touches. Without an intercept,
# features that have been centred on all images would give away the labels of the images that are left out.
_INTERCEPT = 100.0


def stage_shares(features: np.ndarray, stages: list[slice], images: Split) -> np.ndarray:
    """Return the share of the features' variance that each stage should have, and tell the user.

    Each stage is tried alone, and blended with its neighbour. The choice that predicts held-out groups best wins,
    and of equally good ones the one that leans most on the later stages.

    The shares add up to less than one if the larger penalty wins. Smaller features hold a layer's training back, just
    as that penalty does.

    Args:
        features: Centred features. The first rows are those of `images`.
        stages: The columns that each stage has, beginning with the trunk's last stage.
        images: The training images, of which only the labels and the groups are read.
    """
    if len(stages) == 1:
        return np.ones(1)
    rows = _sample(images.labels)
    groups = rows if images.groups is None else images.groups[rows]
    # Without a second group, a class would be missing from the very fit that has to predict it.
    if len(np.unique(groups)) < 2 * len(np.unique(images.labels[rows])):
        return np.eye(len(stages))[0]
    targets = (images.labels[rows, None] == np.unique(images.labels[rows])).astype(float)
    kernels = np.stack([_kernel(features[rows, stage]) for stage in stages])

    def loss(choice: tuple[np.ndarray, float]) -> float:
        shares, penalty = choice
        return _log_loss(targets - held_out_errors(np.tensordot(shares, kernels, 1), targets, groups, penalty), targets)

    # Each blend is a place between two indices of `stages`. For example, the place 1/3 gives two thirds to `stages[0]`
    # and one third to `stages[1]`.
    places = np.arange(_BLENDS * (len(stages) - 1) + 1) / _BLENDS
    blends = np.maximum(0, 1 - np.abs(places[:, None] - np.arange(len(stages))))
    best, penalty = min(product(blends, _PENALTIES), key=loss)
    blend = " and ".join(f"stage {index + 1} ({share:.0%})" for index, share in enumerate(best) if share)
    say(f"Counting the network's stages from its end, these images are told apart best by {blend}.")
    return best * min(_PENALTIES) / penalty


def _log_loss(scores: np.ndarray, targets: np.ndarray) -> float:
    """Return the cross-entropy of the scores' softmax at its best sharpness. It is far less noisy than the accuracy."""
    from scipy.special import log_softmax

    return min(-np.sum(targets * log_softmax(sharpness * scores, axis=1)) for sharpness in np.geomspace(2, 64, 16))


def held_out_errors(kernel: np.ndarray, targets: np.ndarray, groups: np.ndarray, penalty: float) -> np.ndarray:
    """Return each target minus its prediction by a ridge regression that was fitted without the target's group."""
    inverse = np.linalg.inv(kernel + _INTERCEPT + penalty * np.eye(len(kernel)))
    errors = inverse @ targets
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        errors[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], errors[rows])
    return errors


def _sample(labels: np.ndarray) -> np.ndarray:
    """Return the rows of a random sample that has equally many images of some classes, as far as there are enough."""
    classes = shuffled_classes(labels)[:_MOST_CLASSES]
    return np.concatenate([rows[: _MOST_IMAGES // len(classes)] for rows in classes])


def _kernel(features: np.ndarray) -> np.ndarray:
    """Return the products of all pairs of rows, scaled so that a row's product with itself is one on average."""
    products = (features @ features.T).astype(float)
    return products / (products.diagonal().mean() or 1)

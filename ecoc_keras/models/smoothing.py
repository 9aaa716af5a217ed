"""Randomised smoothing (Cohen, Rosenfeld and Kolter, 2019): the class that a model gives most often under noise.

The commands read this file's defaults to print their help, so whatever starts Keras is imported where it is used.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.errors import UnsuitedModelError

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

ABSTAINED = -1
# This many noisy copies choose the class. New ones are then drawn to bound its probability.
_CHOOSING_SAMPLES = 100
# This many noisy copies in each count of votes are also run alone, to check that their batch didn't affect them.
_RUN_ALONE = 8


class SmoothedPredictions(NamedTuple):
    """A smoothed model's answers, with one row for each image."""

    predicted: np.ndarray  # This is each image's class, or ABSTAINED if no class clearly has most of the votes.
    radius: np.ndarray  # The smoothed class doesn't change within this L2 distance.
    votes: np.ndarray  # This is the share of the noisy copies that each class got.


@dataclass(frozen=True)
class Smoothing:
    """A vote among noisy copies of each image, whose winner provably stays the same within some distance.

        radius = sigma * inverse_normal_cdf(a lower bound on the winner's share of all possible copies)

    That holds only if each noisy copy is classified independently of the others. So a model whose answer depends on its
    batch is refused. A random model is given one copy at a time, because a batch may share its random numbers.

    Attributes:
        sigma: The standard deviation of the Gaussian noise on each pixel.
        samples: The number of noisy copies of each image.
        alpha: The greatest chance that a prediction or its radius is wrong.
    """

    sigma: float
    samples: int = 2000
    alpha: float = 0.001

    def decide(self, classifier: Classifier, images: np.ndarray, rng: np.random.Generator) -> SmoothedPredictions:
        """Return the class that most noisy copies of each float32 image get, and the L2 radius that it holds within."""
        from scipy.special import betaincinv, ndtri

        from ecoc_keras.models.checks import DEPENDS_ON_BATCH, IS_RANDOM, instability

        # An accelerator's reduced precision would round differently in batches of different sizes.
        with backend.full_precision():
            cause = instability(classifier, images)
            if cause == DEPENDS_ON_BATCH:
                raise _depends_on_batch_error()
            count_votes = self._count_one_by_one if cause == IS_RANDOM else self._count_in_batches
            chosen = np.array([count_votes(classifier, image, _CHOOSING_SAMPLES, rng).argmax() for image in images])
            counts = np.array([count_votes(classifier, image, self.samples, rng) for image in images])
        wins = counts[np.arange(len(images)), chosen]
        # This is the Clopper-Pearson lower bound on the probability of the chosen class.
        lower_bound = np.where(wins > 0, betaincinv(np.maximum(wins, 1), self.samples - wins + 1, self.alpha), 0)
        radius = self.sigma * ndtri(np.maximum(lower_bound, 0.5))
        return SmoothedPredictions(np.where(lower_bound > 0.5, chosen, ABSTAINED), radius, counts / self.samples)

    def _noisy_copies(self, image: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        # Clipping doesn't weaken the guarantee, which holds for any model: it counts as part of the model.
        return np.clip(image + np.float32(self.sigma) * rng.standard_normal((count, *image.shape), "f"), 0, 1)

    def _count_in_batches(
        self, classifier: Classifier, image: np.ndarray, total: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return how many of `total` noisy copies of the image get each class."""
        size = limits.fit_batch(1000, image.shape)
        counts = np.zeros(classifier.code.classes, int)
        for start in range(0, total, size):
            copies = self._noisy_copies(image, min(size, total - start), rng)
            decisions = classifier.forward(copies)
            if start == 0:
                _require_same_alone(classifier, copies[:_RUN_ALONE], decisions.logits[:_RUN_ALONE])
            counts += np.bincount(decisions.predicted, minlength=len(counts))
        return counts

    def _count_one_by_one(
        self, classifier: Classifier, image: np.ndarray, total: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return how many of `total` noisy copies get each class, running a random model with new seeds for each."""
        from ecoc_keras.models.checks import seed_variables

        seeds = seed_variables(classifier.network)
        counts = np.zeros(classifier.code.classes, int)
        for _ in range(total):
            # On JAX a compiled model doesn't advance its own seeds, and would repeat one draw for every copy.
            for seed in seeds:
                seed.assign(rng.integers(2**30, size=seed.shape))
            counts[classifier.forward(self._noisy_copies(image, 1, rng)).predicted] += 1
        return counts


def _require_same_alone(classifier: Classifier, copies: np.ndarray, logits: np.ndarray) -> None:
    """Refuse the model if these copies, each run alone, get other logits than they got in their batch.

    Many copies of one image make an unusual batch, which can bring out a dependence that ordinary batches hide.
    """
    from ecoc_keras.graphs.logits import agree

    alone = np.concatenate([classifier.forward(copy[None]).logits for copy in copies])
    # A few may differ: where a model rounds its values, the last bit can change one copy's answer.
    if agree(alone, logits, classifier.network).mean() < 0.5:
        raise _depends_on_batch_error()


def _depends_on_batch_error() -> UnsuitedModelError:
    from ecoc_keras.models.checks import DEPENDS_ON_BATCH

    return UnsuitedModelError(
        f"{DEPENDS_ON_BATCH}. A radius from smoothing would be false, so none is given. "
        "Call its layers without training=True, and remove any operation along the batch axis."
    )

"""A maximum-confidence attack: it seeks the mistake within the budget that the model is surest of.

The adaptive attack stops at the first mistake, which lies just past the decision boundary, where any model is unsure.
Judged on those mistakes, every model would seem to know when it is being attacked.
"""

import numpy as np

from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.base import Attack, StepsSetting, TargetsSetting
from ecoc_keras.attacks.losses import ConfidenceLoss, nearest_rivals, one_hot
from ecoc_keras.attacks.search_loop import BestPoints, Goal
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.measurement.base import Batch


class MaxConfidence(Attack):
    """Keeps searching past the first mistake, for the one that the model gives the highest probability."""

    name = "confident"
    description = "seeks the mistake that the model is surest of"
    default_examples = 200
    batch_size = 200
    reads_probabilities = True
    evaluation_order = 60
    is_slow = True

    steps: StepsSetting = 30
    targets: TargetsSetting = 3

    @property
    def passes(self) -> int:
        return 2 * self.steps * self.targets

    def search(self, batch: Batch) -> np.ndarray:
        """Run APGD towards each nearest wrong class, and return for each image the mistake with the top probability."""
        classifier, code = batch.classifier, batch.classifier.code
        loss, true_classes = ConfidenceLoss(classifier.calibration), one_hot(batch.labels, code)
        whole_region, best = self.region(batch), BestPoints.starting_at(batch.images)
        target_labels = self.target_labels(batch)
        for target in nearest_rivals(batch, self.targets).T if target_labels is None else [target_labels]:
            rows = np.flatnonzero(best.merit < 1)  # A mistake with a probability of 1 can't be improved.
            if not len(rows):
                break
            goal = Goal(loss, true_classes, one_hot(target, code), LINEAR).take(rows)
            region = whole_region.take(rows)
            found = apgd(classifier, goal, region, region.sample(batch.rng), self.steps)
            best.offer(rows, found.points, found.loss, found.merit)
        return best.points

"""The most confident mistake within the budget.

The cascade stops at the first mistake, where the model is unsure. Judged on those, any model would seem
to know when it is being attacked.
"""

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.base import Attack
from ecoc_keras.attacks.losses import Confidence, nearest_rivals, one_hot
from ecoc_keras.attacks.search_loop import Best, Goal
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.measurement.base import Batch
from ecoc_keras.settings import Count


class Confident(Attack):
    name = "confident"
    description = "seeks the most confident mistake"
    default_examples = 200
    batch_size = 200
    reads_probabilities = True
    evaluation_order = 60
    is_slow = True

    steps: Count = Field(default=30, description="Iterations of each search.")
    targets: Count = Field(default=3, description="Wrong codewords to aim at.")

    @property
    def passes(self) -> int:
        return 2 * self.steps * self.targets

    def aims(self, batch: Batch) -> np.ndarray:
        """A row of classes for each search."""
        wanted = self.wanted_classes(batch)
        return nearest_rivals(batch, self.targets).T if wanted is None else wanted[None]

    def search(self, batch: Batch) -> np.ndarray:
        region, code, best = self.region(batch), batch.classifier.code, Best.starting_at(batch.images)
        for rival in self.aims(batch):
            if len(rows := np.flatnonzero(best.merit < 1)):
                goal, left = (
                    Goal(
                        Confidence(batch.classifier.calibration),
                        one_hot(batch.labels, code),
                        one_hot(rival, code),
                        LINEAR,
                    ),
                    region.take(rows),
                )
                found = apgd(batch.classifier, goal.take(rows), left, left.sample(batch.rng), self.steps)
                best.offer(rows, found.points, found.value, found.merit)
        return best.points

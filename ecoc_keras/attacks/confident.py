"""The most confident mistake within the budget.

The cascade stops at the first mistake, where the model is unsure. Judged on those, any model would seem
to know when it is being attacked.
"""

import numpy as np

from ecoc_keras.attacks.apgd import Best, aimed, apgd
from ecoc_keras.attacks.contract import Batch, Candidates
from ecoc_keras.attacks.surrogates import LINEAR, nearest_rivals, surrogates_of


def most_confident(batch: Batch) -> Candidates:
    region, losses = batch.region(), surrogates_of(batch.classifier)
    true, best = losses.one_hot(batch.labels), Best.starting_at(batch.images)
    for rival in nearest_rivals(batch.classifier, batch.images, batch.labels, batch.settings["targets"]).T:
        rows = np.flatnonzero(best.merit < 1)
        if len(rows):
            probe = aimed(losses.confidence, true[rows], losses.one_hot(rival[rows]), LINEAR)
            found = apgd(probe, region.take(rows), region.take(rows).sample(batch.rng), batch.settings["steps"])
            best.offer(rows, found.points, found.value, found.merit)
    return Candidates(best.points)

"""The paper's two attacks that don't look at the model."""

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.contract import Perturbation
from ecoc_keras.measures.measurement import Batch, Figures
from ecoc_keras.measures.statistics import share
from ecoc_keras.settings import Amount
from ecoc_keras.store.results import Arrays

CONFIDENT = 0.9


class RandomPixels(Perturbation):
    name = "random"
    description = "uniformly random pixels"
    measure = f"share with top probability below {CONFIDENT}"
    reads_probabilities = True
    batch_size = 2000

    def search(self, batch: Batch) -> np.ndarray:
        return batch.rng.random(batch.images.shape, np.float32)

    def summarise(self, outcomes: Arrays) -> Figures:
        return share(outcomes["confidence"] < CONFIDENT)


class Noise(Perturbation):
    name = "noise"
    description = "Gaussian noise on each pixel"
    batch_size = 2000

    sigma: Amount = Field(default=1.0, description="The standard deviation.")

    def search(self, batch: Batch) -> np.ndarray:
        return batch.images + self.sigma * batch.rng.standard_normal(batch.images.shape, np.float32)

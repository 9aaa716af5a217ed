"""The paper's two attacks that don't look at the model."""

import numpy as np

from ecoc_keras.attacks.contract import Batch, Candidates


def uniform(batch: Batch) -> Candidates:
    return Candidates(batch.rng.random(batch.images.shape, np.float32))


def gaussian(batch: Batch) -> Candidates:
    return Candidates(
        batch.images + batch.settings["sigma"] * batch.rng.standard_normal(batch.images.shape, np.float32)
    )

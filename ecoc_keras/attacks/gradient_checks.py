"""Measurements that reveal hidden gradients."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ecoc_keras.attacks.cascade import count_gradient_survivors
from ecoc_keras.attacks.contract import Batch
from ecoc_keras.attacks.surrogates import LINEAR, surrogates_of

EXAMPLES = 50


def check_gradients(batch: Batch) -> dict[str, Any]:
    """Counts among the batch's examples: unusable gradients, and survivors when any image is allowed."""
    losses = surrogates_of(batch.classifier)
    true = losses.one_hot(batch.labels)
    counts = {"examples": len(batch.labels)}
    for name, loss in (("papers_loss", losses.papers_loss), ("bit_logits", losses.margin)):
        gradient = loss(batch.images, true, 1 - true, np.int32(LINEAR)).gradient.reshape(len(true), -1)
        counts[f"{name}_zero"] = int((gradient == 0).all(axis=1).sum())
        counts[f"{name}_non_finite"] = int((~np.isfinite(gradient)).any(axis=1).sum())
    everything = 1.0 if batch.settings["norm"] == "linf" else math.sqrt(batch.images[0].size)
    unlimited = replace(batch, settings={**batch.settings, "eps": everything})
    return counts | {"unlimited_survivors": count_gradient_survivors(unlimited)}

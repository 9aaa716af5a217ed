"""Measurements that reveal hidden gradients, and what they mean in plain words."""

from collections.abc import Sequence

import numpy as np

from ecoc_keras.attacks.losses import margin, one_hot, papers_loss, read_once
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.measurement.base import Batch, Summary

PAPERS_LOSS, BIT_LOGITS = "papers_loss", "bit_logits"
_PLATEAU_WIDTH, _CLEAR_PLATEAU, _FEWEST_EXAMPLES = 0.05, 0.2, 20
_MEANINGS = {
    PAPERS_LOSS: ("the paper's loss", "PGD and CW have nothing to follow there, so their figures are too high"),
    BIT_LOGITS: ("the logits themselves", "look for a step or a clip in the network, and attack it without"),
}


def check_gradients(batch: Batch, which: Sequence[str]) -> Summary:
    true, counts = one_hot(batch.labels, batch.classifier.code), {"examples": len(batch.labels)}
    for name in which:
        loss = papers_loss if name == PAPERS_LOSS else margin
        gradient = read_once(batch.classifier, loss, batch.images, true, 1 - true, LINEAR).gradient.reshape(
            len(true), -1
        )
        counts[f"{name}_zero"] = int((gradient == 0).all(axis=1).sum())
        counts[f"{name}_non_finite"] = int((~np.isfinite(gradient)).any(axis=1).sum())
    return counts | {"plateau": plateau_share(batch)}


def plateau_share(batch: Batch) -> float:
    """The largest share of the logits whose sizes are nearly the same. Without a stack of dense layers, it is 0."""
    if not batch.classifier.hidden_dense_layers:
        return 0.0
    sizes = np.sort(np.abs(batch.classifier.forward(batch.images).logits), None)
    return float(
        (np.searchsorted(sizes, sizes * (1 + _PLATEAU_WIDTH), "right") - np.arange(len(sizes))).max() / len(sizes)
    )


def _plateau_signs(checks: Summary) -> list[str]:
    if checks.get("plateau", 0) < _CLEAR_PLATEAU or checks["examples"] < _FEWEST_EXAMPLES:
        return []
    return [
        f"The logits lie on a plateau: {checks['plateau']:.0%} of them are within {_PLATEAU_WIDTH:.0%} of one size, on "
        f"{checks['examples']} images. Their gradient says little there, so PGD and CW leave too many."
    ]


def unusable_gradient_signs(checks: Summary) -> list[str]:
    return _plateau_signs(checks) + [
        f"The gradient of {name} is {words} on {count} of {checks['examples']} images: {consequence}."
        for loss, (name, consequence) in _MEANINGS.items()
        for fault, words in (("zero", "zero"), ("non_finite", "NaN or infinite"))
        if (count := checks.get(f"{loss}_{fault}"))
    ]

"""Checks for gradients that mislead attacks, which is also called gradient masking, and the warnings about them."""

from collections.abc import Sequence

import numpy as np

from ecoc_keras.attacks.losses import margin, one_hot, papers_loss
from ecoc_keras.attacks.search_loop import Goal, evaluate_once
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.measurement.base import Batch, Summary

# These name the two gradients that can be checked. The names are part of the keys in a stored result.
PAPERS_LOSS = "papers_loss"
BIT_LOGITS = "bit_logits"
_NAME_AND_CONSEQUENCE = {
    PAPERS_LOSS: ("the paper's loss", "PGD and CW have nothing to follow there, so their figures are too high"),
    BIT_LOGITS: ("the logits themselves", "look for a step or a clip in the network, and attack it without that layer"),
}
# Logits lie on one plateau if their absolute values differ by at most this share.
_PLATEAU_WIDTH = 0.05
# A warning needs at least this share of the logits on one plateau, and at least this many images.
_CLEAR_PLATEAU = 0.2
_FEWEST_EXAMPLES = 20


def check_gradients(batch: Batch, which: Sequence[str]) -> Summary:
    """Count the clean images on which a gradient is zero or not finite, and add the logits' `plateau_share`.

    `which` names the gradients to check: `PAPERS_LOSS`, `BIT_LOGITS` or both.
    """
    true_classes, count = one_hot(batch.labels, batch.classifier.code), len(batch.labels)
    checks: Summary = {"examples": count}
    for name in which:
        goal = Goal(papers_loss if name == PAPERS_LOSS else margin, true_classes, 1 - true_classes, LINEAR)
        gradient = evaluate_once(batch.classifier, goal, batch.images).gradient.reshape(count, -1)
        checks[f"{name}_zero"] = int((gradient == 0).all(axis=1).sum())
        checks[f"{name}_non_finite"] = int((~np.isfinite(gradient)).any(axis=1).sum())
    return checks | {"plateau": plateau_share(batch)}


def plateau_share(batch: Batch) -> float:
    """Return the largest share of the batch's logits that have nearly the same absolute value.

    A stack of dense layers can learn to hold each logit at plus or minus one value for all images near a training
    image. The gradient says little on such a plateau. For a network without such a stack, the share is given as 0.
    """
    if not batch.classifier.hidden_dense_layers:
        return 0.0
    sizes = np.sort(np.abs(batch.classifier.forward(batch.images).logits), None)
    counts_just_above = np.searchsorted(sizes, sizes * (1 + _PLATEAU_WIDTH), "right") - np.arange(len(sizes))
    return float(counts_just_above.max() / len(sizes))


def unusable_gradient_signs(checks: Summary) -> list[str]:
    """Return a warning for each fault that `check_gradients` found."""
    signs = []
    if checks.get("plateau", 0) >= _CLEAR_PLATEAU and checks["examples"] >= _FEWEST_EXAMPLES:
        signs.append(
            f"The logits lie on a plateau: {checks['plateau']:.0%} of them are within {_PLATEAU_WIDTH:.0%} of one "
            f"size, on {checks['examples']} images. Their gradient says little there, so the figures of PGD and CW "
            "are too high."
        )
    for key, (name, consequence) in _NAME_AND_CONSEQUENCE.items():
        for fault, words in (("zero", "zero"), ("non_finite", "NaN or infinite")):
            if count := checks.get(f"{key}_{fault}"):
                signs.append(
                    f"The gradient of {name} is {words} on {count} of {checks['examples']} images: {consequence}."
                )
    return signs

"""From interval bounds to a verdict on each example."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.measures.measurement import Batch, Figures
from ecoc_keras.proofs.certifier import Certifier
from ecoc_keras.store.results import Arrays

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier
    from ecoc_keras.proofs.interval.bounds import Bounds

# Of the differences between a softmax's columns, which each example needs all of.
_MOST_VALUES = 2**24
_TRIED_FIRST = 8


def bounds_of(classifier: "Classifier") -> "Bounds":
    from ecoc_keras.proofs.interval.bounds import Bounds

    classifier.code.decoding.require_own_bound()
    return Bounds(classifier.network)


def _compile_bounds(classifier: "Classifier") -> tuple[Callable[..., list[np.ndarray]], int]:
    """The function, and the batch size that bounds its memory."""
    from ecoc_keras.proofs.interval.ranges import pixel_box

    bounds, code = classifier.kept(bounds_of), classifier.code

    def bound(images: Tensor, labels: Tensor, eps: Tensor) -> tuple[Tensor, ...]:
        margins, logits = bounds.margins(pixel_box(images, eps), labels, code)
        return margins, *logits

    # Once outside a graph, so that a refusal is reported without the tracing machinery's trace.
    bound(ops.zeros((1, *classifier.image_shape)), ops.zeros(1, "int32"), 0.0)
    size = min(limits.fit_batch(100, classifier.image_shape), max(1, _MOST_VALUES // bounds.values_per_example(code)))
    return backend.compile_batched(bound, classifier.network), size


class Intervals(Certifier):
    name = "interval"
    strength = 1
    description = "interval bounds: quick, and tight only on a model that was trained on them"
    revision = 2

    @property
    def passes(self) -> int:
        return 5

    def prove(self, batch: Batch) -> Arrays:
        """Also counts the bits that an attacker might flip."""
        code, labels = batch.classifier.code, batch.labels
        bound, size = batch.classifier.kept(_compile_bounds)
        decisions = batch.classifier.forward(batch.images)
        if not self.eps:
            # The box is one point, so the forward pass is the proof and rounding has nothing to hide.
            proved, lower, upper = decisions.correct(labels), decisions.logits, decisions.logits
        else:
            rows = (slice(start, start + size) for start in range(0, len(labels), size))
            parts = [bound(batch.images[each], labels[each].astype(np.int32), np.float32(self.eps)) for each in rows]
            margins, lower, upper = map(np.concatenate, zip(*parts, strict=True))
            proved = ((margins > 0) | (np.arange(code.classes) == labels[:, None])).all(axis=1)
        if ((decisions.logits < lower) | (decisions.logits > upper)).any():
            raise UnsuitedModelError(
                "The model's logits lie outside their bounds, so it computes something that its layers don't show, "
                "and can't be certified. Use the adaptive attack instead."
            )
        doubtful = ~np.where(code.signs[labels] > 0, lower > 0, upper < 0)
        return {"correct": proved, "doubtful_bits": doubtful.sum(axis=1) * (not code.decoding.joint)}

    def summarise(self, outcomes: Arrays) -> Figures:
        corrected = outcomes["correct"] & (outcomes["doubtful_bits"] > 0)
        return super().summarise(outcomes) | {"by_error_correction": int(corrected.sum())}

    @classmethod
    def details(cls, record: Figures) -> list[str]:
        if record["by_error_correction"]:
            return [
                f"{record['by_error_correction']:,} of the {record['proved']:,} proofs owe it to error correction: "
                "some bit may flip, and the class still wins."
            ]
        loose = "Intervals are loose unless a model is trained on them. Leave out --method to try tighter bounds."
        return [] if record["proved"] else [loose]


def proved_cheaply(batch: Batch, eps: float) -> np.ndarray:
    """Which examples need no attack. The last few are tried first, and if none is proved, the rest aren't tried."""
    from ecoc_keras.proofs.interval.ranges import pixel_box

    nothing, last = np.zeros(len(batch.labels), bool), batch.take(np.arange(len(batch.labels))[-_TRIED_FIRST:])
    try:
        bounds, code = batch.classifier.kept(bounds_of), batch.classifier.code
        rows = max(1, _MOST_VALUES // bounds.values_per_example(code))
        margins = bounds.margins(pixel_box(last.images[-rows:], eps), last.labels[-rows:], code)[0]
        return (
            Intervals(eps=eps).run(batch)["correct"]
            if ((np.asarray(margins) > 0).sum(axis=1) >= code.classes - 1).any()
            else nothing
        )
    except UnsuitedModelError:
        return nothing

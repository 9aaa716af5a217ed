"""Proofs about a `Classifier`, each checked against what the model really outputs. Importing this starts no Keras."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.errors import UnsuitedModelError

if TYPE_CHECKING:
    from ecoc_keras.bounds.interval_bounds import IntervalBounds
    from ecoc_keras.bounds.linear.network import AffineNetwork
    from ecoc_keras.models.classifier import Classifier

# A softmax's margins need many differences of weights for each example. One batch may hold this many.
_MOST_VALUES = 2**24
# `prove_cheaply` tries this many examples before it spends the time to compile the bounds.
_TRIED_FIRST = 8


class Verifier:
    """The bounds of one classifier, which are built on first use. Get it with `Verifier.of`.

    The methods take float32 `images` of shape (count, height, width, channels), their true `labels`, and `eps`, the
    most that any pixel may change.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier

    @staticmethod
    def of(classifier: Classifier) -> Verifier:
        """Return the verifier of the classifier's current weights. Ask again after anything that may change them."""
        # Bounds are slow to build, so they are kept. They hold copies of the weights, so they can't outlast those.
        kept, digest = classifier.kept(_verifiers_by_weights), _weights_digest(classifier)
        if digest not in kept:
            kept.clear()
            kept[digest] = Verifier(classifier)
        return kept[digest]

    @cached_property
    def intervals(self) -> IntervalBounds:
        from ecoc_keras.bounds.interval_bounds import IntervalBounds

        self.classifier.code.decoding.require_own_bound()
        return IntervalBounds(self.classifier.network)

    @cached_property
    def affine_network(self) -> AffineNetwork:
        from ecoc_keras.bounds.linear.network import AffineNetwork

        return AffineNetwork(self.intervals, self.classifier.code)

    @property
    def batch_size(self) -> int:
        """The number of images whose interval bounds are computed together."""
        most = max(1, _MOST_VALUES // self.intervals.values_per_example(self.classifier.code))
        return min(limits.fit_batch(100, self.classifier.image_shape), most)

    def _margins(self, images: Tensor, labels: Tensor, eps: Tensor) -> tuple[Tensor, ...]:
        margins, logits = self.intervals.margins(pixel_box(images, eps), labels, self.classifier.code)
        return margins, logits.lower, logits.upper

    @cached_property
    def _compiled_margins(self) -> Callable[..., list[np.ndarray]]:
        # Run it once before compiling, so that a refusal isn't buried in the compiler's traceback.
        self._margins(ops.zeros((1, *self.classifier.image_shape)), ops.zeros(1, "int32"), 0.0)
        return backend.compile_batched(self._margins, self.classifier.network)

    def prove_by_intervals(
        self, images: np.ndarray, labels: np.ndarray, eps: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return whether interval bounds prove each example, and the lower and upper ends of its logits."""
        bound, size = self._compiled_margins, self.batch_size
        decisions = self.classifier.forward(images)
        if not eps:
            # The box is one point, so the forward pass is the proof.
            return decisions.correct(labels), decisions.logits, decisions.logits
        batches = (slice(start, start + size) for start in range(0, len(labels), size))
        by_batch = [bound(images[rows], labels[rows].astype(np.int32), np.float32(eps)) for rows in batches]
        margins, lower, upper = map(np.concatenate, zip(*by_batch, strict=True))
        if ((decisions.logits < lower) | (decisions.logits > upper)).any():
            raise UnsuitedModelError(
                "The model's logits lie outside their bounds, so it computes something that its layers don't show, "
                "and can't be certified. Use the adaptive attack instead."
            )
        is_own_class = np.arange(self.classifier.code.classes) == labels[:, None]
        return ((margins > 0) | is_own_class).all(axis=1), lower, upper

    def prove_by_linear_bounds(
        self, images: np.ndarray, labels: np.ndarray, eps: float, *, steps: int, subproblems: int, neurons: int | None
    ) -> Iterator[str]:
        """Try the images in turn. Yield "linear" or "branch" for the method that proves each, or "" if neither does."""
        from ecoc_keras.bounds.linear.proving import prove

        network = self.affine_network
        boxes = zip(*network.input_box(pixel_box(images, np.float32(eps))), strict=True)
        for box, logits, label in zip(boxes, self.classifier.forward(images).logits, labels, strict=True):
            yield prove(network, box, logits, label, steps=steps, subproblems=subproblems, neurons=neurons)

    def prove_cheaply(self, images: np.ndarray, labels: np.ndarray, eps: float, rng: np.random.Generator) -> np.ndarray:
        """Return which examples interval bounds prove, so that an attack can skip them.

        If bounds can't handle the model, nothing is proved.
        Put the safest examples last. The last few are tried first, and if none is proved, the rest aren't tried.
        """
        nothing = np.zeros(len(labels), bool)
        try:
            first = slice(-min(_TRIED_FIRST, self.batch_size), None)
            margins = np.asarray(self._margins(images[first], labels[first], eps)[0])
            if not ((margins > 0).sum(axis=1) >= self.classifier.code.classes - 1).any():
                return nothing
            with backend.full_precision():
                proved = self.prove_by_intervals(images, labels, eps)[0]
                is_refuted = finds_mistake(self.classifier, images[proved], labels[proved], eps, rng)
            return nothing if is_refuted else proved
        except UnsuitedModelError:
            return nothing


def finds_mistake(
    classifier: Classifier, images: np.ndarray, labels: np.ndarray, eps: float, rng: np.random.Generator
) -> bool:
    """Say whether the model gets any of these images wrong, as it stands or at a random corner of its box."""
    # The step falls just short of eps, so that rounding can't carry it outside the box.
    step = np.float32(eps * (1 - 1e-4)) * rng.choice(np.array([-1, 1], np.float32), images.shape)
    if not len(labels):
        return False
    candidates = (images, np.clip(images + step, 0, 1))
    return any(not classifier.forward(points).correct(labels).all() for points in candidates)


def _verifiers_by_weights(_: Classifier) -> dict[bytes, Verifier]:
    """Return the empty cache that `Classifier.kept` then holds for `Verifier.of`."""
    return {}


def _weights_digest(classifier: Classifier) -> bytes:
    digest = hashlib.sha256()
    for weight in classifier.network.weights:
        digest.update(np.asarray(weight).tobytes())
    return digest.digest()

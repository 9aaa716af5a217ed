"""The progressive search for bits to flip in a network's weights (Rakin et al., 2019 and 2021), and its losses.

In each round the gradient picks one bit in every layer. Those flips are tried for real, and the best one is kept.

The published loss passes through the code's activation, where a saturated tanh hides the gradient. The other losses
read the logits of the bits that separate two codewords, as the adaptive attack on pixels does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ecoc_keras import backend
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.graphs.quantised import BITS_PER_WEIGHT, IncrementalPass, QuantisedNetwork, flip_bits

# A round flips 1 + (flips so far // 50) bits. A model that withstands so many flips is changed so little by each that
# one gradient serves for several.
_FLIPS_PER_LARGER_ROUND = 50
# If those flips don't help, the search tries a single one, and then these multiples of their number.
_LARGER_GROUPS = (2, 4, 8, 16)
# In each kernel, only the bits of this many weights are considered: those with the largest gradient.
_WEIGHTS_CONSIDERED = 256
# A layer's flip isn't tried if another has really gained this many times what the gradient promises for it.
_HOPELESS = 2
# To halve the accuracy, the search works on the 60% of the images that are nearest to a mistake, or on those that are
# wrong already and another 20%, whichever is more.
_EASIEST_SHARE, _NEXT_SHARE = 0.6, 0.2
# The best wrong class's score is taken as a smooth maximum, which is this sharp.
_SHARPNESS = 4
_MEMORY_BYTES = 2**28


@dataclass(frozen=True)
class Aim:
    """The attacker's images, and what they should be taken for.

    Attributes:
        code: The model's code.
        images: The images, as float32.
        classes: A class for each image.
        towards: True if each image should be taken for its class in `classes`, and False if for any other.
    """

    code: Code
    images: np.ndarray
    classes: np.ndarray
    towards: bool


# A loss maps the logits to a value for each image, which the search lowers.
type Loss = Callable[[Tensor], Tensor]


def _published_loss(aim: Aim, _present: np.ndarray) -> Loss:
    """Return the cross-entropy or, for a code of -1 and +1, the L1 distance from the activations to the codeword."""
    decoding, signs = aim.code.decoding, aim.code.signs[aim.classes]

    def loss(logits: Tensor) -> Tensor:
        if decoding.signed:
            distance = ops.mean(ops.abs(decoding.activate(logits) - signs), axis=1)
        else:
            distance = decoding.cross_entropy(signs, logits)
        return distance if aim.towards else -distance

    return loss


def _lead_loss(aim: Aim, present: np.ndarray, counted: Callable[[Tensor], Tensor], steepness: float) -> Loss:
    """Return a loss on the lead of each image's class over the best other class, given the `present` logits.

    Only the bits in which two codewords differ add to a lead, and each adds its `counted` logit. The loss fades for an
    image whose lead has the wanted sign, and the greater `steepness` is, the sooner.
    """
    signs, scale = aim.code.signs, present.std() or 1
    is_own = (np.arange(len(signs)) == aim.classes[:, None]).astype(np.float32)

    def unwanted_lead(logits: Tensor) -> Tensor:
        scores = ops.matmul(counted(logits / scale), signs.T * np.float32(2 / aim.code.min_distance))
        best_other = ops.logsumexp(_SHARPNESS * scores - 1e9 * is_own, axis=1) / _SHARPNESS
        lead = ops.sum(scores * is_own, axis=1) - best_other
        return -lead if aim.towards else lead

    leads = np.asarray(unwanted_lead(ops.convert_to_tensor(present)))
    share = 1 if aim.towards else np.clip(np.mean(leads < 0) + _NEXT_SHARE, _EASIEST_SHARE, 1)
    is_worked_on = (leads <= np.quantile(leads, share)).astype(np.float32)
    return lambda logits: is_worked_on * ops.softplus(steepness * unwanted_lead(logits) + 1)


_LOSSES: dict[str, Callable[[Aim, np.ndarray], Loss]] = {
    "linear": partial(_lead_loss, counted=lambda logits: logits, steepness=4),
    "softsign": partial(_lead_loss, counted=lambda logits: ops.softsign(logits), steepness=12),
    "published": _published_loss,
}


def losses_for(code: Code) -> list[str]:
    """Return the names of the losses that are worth trying on this code."""
    return [name for name in _LOSSES if name != "softsign" or not code.decoding.counts_exactly]


class _Trial(NamedTuple):
    """Some bits of one kernel, and by how much the gradient says that flipping them would lower the loss."""

    kernel: int
    bits: np.ndarray
    promised_gain: float


class ProgressiveSearch:
    """One search, with one loss. Each call of `advance` makes a round of it.

    Attributes:
        flips: The flips so far, in order. Each is a kernel's index, and a bit's number as `flip_bits` takes it.
    """

    def __init__(self, network: QuantisedNetwork, kernels: list[int], aim: Aim, loss_name: str) -> None:
        """Begin with no bit flipped. Only bits in the kernels with the indices `kernels` may be flipped."""
        self.network, self.kernels, self.aim, self.loss_name = network, kernels, aim, loss_name
        self.levels = network.levels.copy()
        self.forward = IncrementalPass(network, aim.images, _MEMORY_BYTES)
        self.flips: list[tuple[int, int]] = []

    def logits(self) -> np.ndarray:
        """Return the logits of the attacker's images, after all flips so far."""
        return np.asarray(self.forward.logits())

    def advance(self) -> bool:
        """Flip the bit that lowers the loss most, or a few together if none does alone. Return False if that fails."""
        logits = self.logits()
        loss = _LOSSES[self.loss_name](self.aim, logits)
        present_loss, by_logit = backend.with_gradient(lambda point: (ops.sum(loss(point)),), logits)
        gradient = self.network.gradient(self.levels, self.aim.images, np.asarray(by_logit))
        ranked = {kernel: self._promising_bits(kernel, gradient) for kernel in self.kernels}
        usual_size = 1 + len(self.flips) // _FLIPS_PER_LARGER_ROUND
        for size in dict.fromkeys([usual_size, 1, *(usual_size * factor for factor in _LARGER_GROUPS)]):
            trials = [
                _Trial(kernel, bits[:size], gains[:size].sum())
                for kernel, (bits, gains) in ranked.items()
                if len(bits) >= size
            ]
            if best := self._best_trial(trials, loss, float(present_loss)):
                flip_bits(self.levels, best.bits)
                self.forward.change(self.levels, best.kernel)
                self.flips += [(best.kernel, int(bit)) for bit in best.bits]
                return True
        return False

    def _promising_bits(self, kernel: int, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bits of a kernel whose flip should lower the loss, and by how much, with the most promising first.

        Each weight is represented by its best bit. A bit that has been flipped already isn't flipped back.
        """
        span = self.network.spans[kernel]
        count = min(_WEIGHTS_CONSIDERED, span.stop - span.start)
        weights = span.start + np.argpartition(-np.abs(gradient[span]), count - 1)[:count]
        masks = (1 << np.arange(BITS_PER_WEIGHT)).astype(np.uint8).view(np.int8)
        levels = self.levels[weights, None]
        gains = -gradient[weights, None] * ((levels ^ masks).astype(np.float32) - levels)
        gains[(levels ^ self.network.levels[weights, None]) & masks != 0] = 0
        best_gains = gains.max(axis=1)
        order = np.argsort(-best_gains, kind="stable")[: np.count_nonzero(best_gains > 0)]
        return (BITS_PER_WEIGHT * weights + gains.argmax(axis=1))[order], best_gains[order]

    def _best_trial(self, trials: list[_Trial], loss: Loss, present_loss: float) -> _Trial | None:
        """Make each trial's flips for a moment, and return the one that really lowers the loss most, if any does."""
        best, best_gain = None, 0.0
        for trial in sorted(trials, key=lambda each: -each.promised_gain):
            if best_gain > _HOPELESS * trial.promised_gain:
                break
            flip_bits(self.levels, trial.bits)
            gain = present_loss - float(ops.sum(loss(self.forward.logits_if_changed(self.levels, trial.kernel))))
            flip_bits(self.levels, trial.bits)
            if gain > best_gain:
                best, best_gain = trial, gain
        return best

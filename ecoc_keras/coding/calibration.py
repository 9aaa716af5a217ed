"""Probabilities to act on: a softmax of the decoder's evidence, which never changes the order of the classes."""

import hashlib
import json
import math
from typing import Any, Literal

import numpy as np

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import Positive, Settings, Share, Whole, described

# Without a fit, a perfect codeword gets odds of about a thousand to one.
_PERFECT_LOG_ODDS = 7.0
_POWERS = (0.3, 3.0)


class Calibration(Settings):
    """A class that trails the best by a gap g is less probable by the factor exp(((1 + t g)^power - 1) / power)."""

    temperature: Positive  # t; with a power of 1, this is softmax(t x evidence)
    power: Positive = 1.0
    floor: Share = 0.0  # spread evenly over the classes
    examples: Whole = 0  # that it was fitted on

    def probabilities(self, evidence: Tensor, xp: Any = ops) -> Tensor:
        gaps = xp.max(evidence, axis=-1, keepdims=True) - evidence
        odds = xp.exp((1 - xp.power(1 + self.temperature * gaps, self.power)) / self.power)
        return (1 - self.floor) * odds / xp.sum(odds, axis=-1, keepdims=True) + self.floor / evidence.shape[-1]


# A fit, the paper's decoder, or neither.
Choice = Calibration | Literal["paper"] | None


def as_choice(given: Any) -> Choice:
    if isinstance(given, dict):
        return Calibration(**given)
    if given is None or isinstance(given, Calibration) or (isinstance(given, str) and given == "paper"):
        return given  # type: ignore[return-value]
    raise EcocError(f'calibration is "paper", or None; got {described(given)}. `calibrate` fits one.')


def in_effect(choice: Choice, code: Code) -> Calibration | None:
    """None where the activation's own formula stands, as the paper has it."""
    if choice is not None:
        return choice if isinstance(choice, Calibration) else None
    if not code.decoding.signed or type(code.decoding).probabilities is not Decoding.probabilities:
        return None
    # The paper's formula ignores the size of the correlations, and so is as sure of faint bits as of clear ones.
    return Calibration(temperature=(_PERFECT_LOG_ODDS + math.log(code.classes - 1)) / (2 * code.min_distance))


def decoded(logits: Tensor, code: Code, choice: Choice) -> Tensor:
    if (calibration := in_effect(choice, code)) is None:
        return code.probabilities(logits)
    return calibration.probabilities(code.decoding.evidence(ops.cast(ops.convert_to_tensor(logits), "float32"), code))


def decoder_name(choice: Choice, *, signed: bool) -> str | None:
    """What results call the decoder that they were measured with. The paper's has no name."""
    if isinstance(choice, Calibration):
        return f"calibrated-{hashlib.sha256(json.dumps(choice.to_json()).encode()).hexdigest()[:8]}"
    return "uncalibrated" if choice is None and signed else None


def fit(evidence: np.ndarray, labels: np.ndarray, independent: float | None = None) -> Calibration:
    """Return the calibration with the least log loss.

    As in Platt's method, n images can't show a probability above (n + 1) / (n + 2). Where some images are related,
    n is `independent`, the number of independent images that they are worth.
    """
    from scipy.optimize import minimize

    evidence, (count, classes) = evidence.astype(np.float64), evidence.shape
    independent = independent or count
    doubt = 1 / (independent + 2)
    wanted = np.where(np.arange(classes) == labels[:, None], 1 - doubt, doubt / (classes - 1))
    usual_gap = float(np.median(evidence.max(axis=1) - evidence.mean(axis=1))) or 1.0

    def at(logs: np.ndarray) -> Calibration:
        # A floor of all the doubt would leave the temperature free to grow without end, where no image is wrong.
        temperature, power = np.exp(logs) / (usual_gap, 1)
        return Calibration(temperature=temperature, power=power, floor=doubt / 2, examples=count)

    def loss(logs: np.ndarray) -> float:
        # The last term keeps the power near 1 until there are mistakes enough to show another.
        log_loss = -(wanted * np.log(at(logs).probabilities(evidence, np))).sum()
        return float(log_loss * (independent / count) + 8 * logs[1] ** 2)

    start = min((np.array([first, 0.0]) for first in range(-2, 5)), key=loss)
    return at(minimize(loss, start, method="L-BFGS-B", bounds=[(-5, 8), tuple(np.log(_POWERS))]).x.round(4))

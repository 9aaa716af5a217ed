"""From class scores to probabilities that can be acted on.

The paper's formula only compares the scores with each other, so it is as sure of faint bits as of clear ones. A
calibrated decoder takes a softmax of the scores instead, which never changes the order of the classes. This file holds
that formula, and `ecoc_keras.calibration` fits its parameters.
"""

import hashlib
import json
import math
from typing import Any, Literal, NamedTuple

from pydantic import Field

from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.codes import Code, as_float32
from ecoc_keras.coding.decodings import Decoding
from ecoc_keras.errors import EcocError
from ecoc_keras.settings import Positive, Settings, Share, Whole, described

# The default temperature gives a perfect codeword these log-odds, which are about a thousand to one.
_PERFECT_LOG_ODDS = 7.0


class Threshold(NamedTuple):
    """What happened on the held-out images when only those with at least this top probability were answered."""

    least_probability: float
    answered: float  # This share of the images was answered.
    independent: float  # Those are worth this many unrelated images.
    accuracy: float  # This share of them was right.


class Calibration(Settings):
    """The parameters that turn `Decoding.evidence` into probabilities.

        gap = (the largest evidence of any class) - evidence
        odds = exp((1 - (1 + temperature * gap) ** power) / power)
        probabilities = (1 - floor) * odds / sum(odds) + floor / classes

    With a power of 1 and no floor, this is `softmax(temperature * evidence)`.

    Attributes:
        temperature: The factor on the evidence. A larger one makes the model more confident.
        power: Below 1, classes that trail far behind keep more probability than a softmax would leave them.
        floor: The share of the probability that is spread evenly over all classes.
        examples: The number of images that the parameters were fitted on.
        thresholds: How accurate the surest answers on those images were, from the highest threshold down to 0.

    >>> import numpy as np
    >>> Calibration(temperature=np.log(3)).probabilities(np.array([[1.0, 0.0]]), np).round(2).tolist()
    [[0.75, 0.25]]
    """

    temperature: Positive
    power: Positive = 1.0
    floor: Share = 0.0
    examples: Whole = 0
    thresholds: tuple[Threshold, ...] | None = Field(default=None, repr=False)

    def probabilities(self, evidence: Tensor, xp: Any = ops) -> Tensor:
        """Return probabilities in the shape of `evidence`, (batch, classes). Pass NumPy as `xp` to work on arrays."""
        gaps = xp.max(evidence, axis=-1, keepdims=True) - evidence
        odds = xp.exp((1 - xp.power(1 + self.temperature * gaps, self.power)) / self.power)
        return (1 - self.floor) * odds / xp.sum(odds, axis=-1, keepdims=True) + self.floor / evidence.shape[-1]


# How a model makes probabilities: by a fitted `Calibration`, by the paper's formula, or by default (None).
DecoderChoice = Calibration | Literal["paper"] | None


def as_decoder_choice(given: Any) -> DecoderChoice:
    """Return a `Calibration`, "paper" or None, from what a user passed or a model file stored as `calibration`."""
    if isinstance(given, dict):
        return Calibration(**given)
    if given is None or isinstance(given, Calibration):
        return given
    if isinstance(given, str) and given == "paper":
        return "paper"
    raise EcocError(f'calibration must be "paper" or None; got {described(given)}. To fit one, call `calibrate`.')


def effective_calibration(choice: DecoderChoice, code: Code) -> Calibration | None:
    """Return the calibration to decode with, or None if the probabilities are to be `code.probabilities`.

    With a choice of None, a code of -1/+1 gets a default temperature. One-hot codes, and decodings that define their
    own `probabilities`, keep their formula.
    """
    if isinstance(choice, Calibration):
        return choice
    has_own_formula = type(code.decoding).probabilities is not Decoding.probabilities
    if choice is not None or not code.decoding.signed or has_own_formula:
        return None
    # A perfect codeword leads each of the other classes by at least twice the minimum distance.
    return Calibration(temperature=(_PERFECT_LOG_ODDS + math.log(code.classes - 1)) / (2 * code.min_distance))


def class_probabilities(logits: Tensor, code: Code, choice: DecoderChoice) -> Tensor:
    """Turn logits of shape (batch, bits) into probabilities of shape (batch, classes), in the chosen way."""
    calibration = effective_calibration(choice, code)
    if calibration is None:
        return code.probabilities(logits)
    return calibration.probabilities(code.decoding.evidence(as_float32(logits), code))


def decoder_name(choice: DecoderChoice, *, signed: bool) -> str | None:
    """Return the name that stored results use for this way to make probabilities, or None for the paper's formula.

    `signed` says whether the codewords are -1/+1. The name includes a hash of any fitted parameters, so that a result
    about probabilities isn't reused after the model is calibrated again.
    """
    if isinstance(choice, Calibration):
        return f"calibrated-{hashlib.sha256(json.dumps(choice.to_json()).encode()).hexdigest()[:8]}"
    return "uncalibrated" if choice is None and signed else None

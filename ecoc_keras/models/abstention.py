"""When a model declines to answer. `predict`, `evaluate` and exported files all decide it by this one rule."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.probabilities import Calibration, Threshold
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.models.familiarity import Familiarity
from ecoc_keras.progress import Progress
from ecoc_keras.settings import within

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

Rate = Annotated[float, within(0, 1, why=", such as 0.05 for 5%")]
WantedAccuracy = Annotated[float, within(0, 0.9999, above=True, why=", such as 0.95 for 95%")]
# With this confidence, the answers that a threshold lets through are at least as accurate as was asked for.
CONFIDENCE = 0.9
# The search is made twice: from the first threshold with enough answers to prove the accuracy, and from the first with
# three times as many.
_STARTS = (1, 3)


@dataclass(frozen=True)
class Abstention:
    """The two reasons to decline an image: that it is unfamiliar, and that the model isn't sure enough of its class.

    Attributes:
        rate: The share of ordinary images to decline as the least familiar, or 0 to decline none for that.
        familiarity: The model's test for unfamiliar images, if `rate` is above 0.
        threshold: The least top probability at which the model answers, with what that gave on the held-out images.
    """

    rate: float = 0.0
    familiarity: Familiarity | None = None
    threshold: Threshold | None = None

    @classmethod
    def of(cls, classifier: Classifier, rate: float | None, accuracy: float | None, remedy: str) -> Abstention | None:
        """Return the rule that the options `--abstain` and `--accuracy` ask for, or None if neither is given.

        `remedy` is the command that calibrates this model, in case it lacks what the rule needs.
        """
        if rate is None and accuracy is None:
            return None
        thresholds = classifier.calibration.thresholds if isinstance(classifier.calibration, Calibration) else None
        if (rate and classifier.familiarity is None) or (accuracy and thresholds is None):
            raise EcocError(f"The model has no threshold to abstain by. `{remedy}` finds one.")
        threshold = threshold_for(thresholds or (), accuracy) if accuracy else None
        return cls(rate or 0.0, classifier.familiarity if rate else None, threshold)

    def describe(self) -> str:
        """Return a sentence on what the threshold on the probability means, or nothing if there is none."""
        if self.threshold is None:
            return ""
        least_probability, answered, _, accuracy = self.threshold
        return (
            f"For that accuracy, the model answers only if its top probability is at least {least_probability:.3f}. "
            f"Of the held-out images it then answers {answered:.1%}, and is right on {accuracy:.1%} of those."
        )

    def decide(
        self, classifier: Classifier, images: np.ndarray, progress: Progress | None = None
    ) -> tuple[Decisions, np.ndarray]:
        """Return the model's decisions on checked images, and whether each image is declined."""
        decisions = classifier.assess(images, progress) if self.rate else classifier.forward(images, progress=progress)
        return decisions, self.declined(decisions.probabilities, decisions.evidence, decisions.features, np)

    def declined(self, probabilities: Tensor, evidence: Tensor, features: Tensor, xp: Any, slack: float = 0) -> Tensor:
        """Return whether each image is declined. `xp` is NumPy for arrays, or Keras's `ops` for tensors.

        A positive `slack` lowers the probability that is needed by that much, and allows ten times as much more doubt.
        """
        least_probability = self.threshold.least_probability if self.threshold else 0
        answered = xp.max(probabilities, axis=1) >= least_probability - slack
        if self.familiarity is not None:
            doubt = self.familiarity.doubt(features, evidence, xp)
            answered = xp.logical_and(answered, doubt <= self.familiarity.doubt_at(self.rate) + 10 * slack)
        return xp.logical_not(answered)  # A comparison with NaN is false, so an image that gives NaN is declined.


def threshold_for(thresholds: tuple[Threshold, ...], accuracy: float) -> Threshold:
    """Return the lowest threshold whose answers can be trusted to have this accuracy, or say why there is none.

    The thresholds are tested from high to low, and testing stops at the first that fails. Such a fixed sequence needs
    no correction for its length (Angelopoulos et al., "Learn then test", 2021). Each start gets a share of the risk.
    """
    from scipy.special import betaincinv

    risk = (1 - CONFIDENCE) / len(_STARTS)
    fewest = math.log(risk) / math.log(accuracy)  # With fewer images, not even a perfect record would pass.

    def passes(each: Threshold) -> bool:
        """Return whether Clopper and Pearson's lower limit on the accuracy is high enough."""
        right = each.accuracy * each.independent
        return bool(right and betaincinv(right, each.independent - right + 1, risk) >= accuracy)

    passed = []
    for start in _STARTS:
        first = next((index for index, each in enumerate(thresholds) if each.independent >= start * fewest), -1)
        for each in thresholds[first:]:
            if not passes(each):
                break
            passed.append(each)
    if passed:
        return min(passed, key=lambda each: each.least_probability)
    available = thresholds[-1].independent
    cause = "Even its surest answers on the held-out images were wrong too often."
    if available < fewest:
        cause = f"That takes at least {math.ceil(fewest)} unrelated held-out images, and it had {available:.0f}."
    raise EcocError(
        f"An accuracy of {100 * accuracy:.4g}% can't be promised for this model with {CONFIDENCE:.0%} confidence. "
        f"{cause} Ask for less, or give `ecoc-keras calibrate` more labelled images."
    )

"""Certification by randomised smoothing (Cohen, Rosenfeld and Kolter, 2019), which suits networks of any size."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Summary
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.models.smoothing import ABSTAINED, Smoothing
from ecoc_keras.proofs.base import Certifier
from ecoc_keras.settings import Amount, Count, Positive, within
from ecoc_keras.store.results import Arrays

_RADII = (0.5, 1, 1.5, 2, 2.5)  # The accuracy is reported at these multiples of sigma.


class RandomisedSmoothing(Certifier):
    """Certifies an L2 radius for the smoothed model, which answers with the class that wins most often under noise.

    If that class wins with a probability of at least p under Gaussian noise, no image within sigma * Phi^-1(p) gets
    another answer. Phi is the standard normal distribution function. Since p is estimated from `samples` noisy copies,
    a certificate is wrong with a chance of up to `alpha`. It says nothing about the model without smoothing.
    """

    name = "smoothing"
    description = "randomised smoothing, in L2, for networks of any size"
    measure = "certified accuracy of the smoothed model"
    revision = 2
    evidence = None  # The model itself may well have mistakes within the radius.
    needs_fixed_answers = False  # A random model can be smoothed. `Smoothing` refuses one that depends on its batch.
    default_examples = 500
    batch_size = 25

    norm: Literal["l2"] = "l2"  # type: ignore[assignment]
    eps: Amount | None = None
    sigma: Positive | None = Field(
        default=None, description="The standard deviation of the noise. Default: that of training, or else half of eps."
    )
    samples: Count = Field(
        default=Smoothing.samples, description="The number of noisy copies of each image. Default: 2000."
    )
    alpha: Annotated[float, within(1e-12, 0.5)] = Field(
        default=Smoothing.alpha, description="The chance that a certificate is wrong. Default: 0.001."
    )

    def suited(self, subject: Subject) -> Self:
        """Fill in the radius `eps` and the noise `sigma`, and refuse a radius that so few samples can't certify."""
        from scipy.special import ndtri

        trained_sigma = subject.run and subject.run.settings.get("smoothing")
        eps = self.eps
        if eps is None:
            eps = self.sigma or trained_sigma or subject.budget("l2")
        chosen = self.filled(eps=eps, sigma=trained_sigma or (eps or subject.budget("l2")) / 2)
        # Even if every noisy copy is right, the samples show only that p is at least alpha ** (1 / samples).
        largest_radius = (chosen.sigma or 0) * ndtri(self.alpha ** (1 / self.samples))
        if eps > largest_radius:
            raise EcocError(
                f"{self.samples:,} samples at sigma {chosen.sigma:g} certify a radius of at most "
                f"{max(largest_radius, 0):.3g}, not {eps:g}. Raise --sigma or --samples, or lower --eps."
            )
        return chosen

    @property
    def passes(self) -> int:
        return self.samples

    def run(self, batch: Batch) -> Arrays:
        """Return each example's certified `radius`, which is -1 where the smoothed model is wrong or abstains."""
        found = Smoothing(self.sigma or 0, self.samples, self.alpha).decide(batch.classifier, batch.images, batch.rng)
        radius = np.where(found.predicted == batch.labels, found.radius, -1.0)
        return {"correct": radius >= self.eps, "radius": radius, "predicted": found.predicted}

    def summarise(self, outcomes: Arrays) -> Summary:
        radii = (0, *(each * (self.sigma or 0) for each in _RADII))
        return super().summarise(outcomes) | {
            "abstained": int((outcomes["predicted"] == ABSTAINED).sum()),
            "by_radius": [{"radius": r, "accuracy": float((outcomes["radius"] >= r).mean())} for r in radii],
        }

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        settings = record["settings"]
        curve = [f"{point['radius']:.3g}: {point['accuracy']:.1%}" for point in record["by_radius"]]
        return [
            f"By L2 radius: {', '.join(curve)}. It abstained on {record['abstained']:,}.",
            f"That is for `predict --smoothing {settings['sigma']:g}`, not for the model itself. Each certificate "
            f"has {settings['samples']:,} samples, and a confidence of {100 * (1 - settings['alpha']):.12g}%.",
        ]

    @classmethod
    def note(cls, record: Summary) -> str:
        settings = record["settings"]
        return (
            f"Smoothed at sigma {settings['sigma']:g}, it has a certified accuracy of {record['accuracy']:.1%} at "
            f"L2 {settings['eps']:g} (n={record['examples']:,}; {settings['samples']:,} samples of each image, "
            f"alpha {settings['alpha']:g})."
        )

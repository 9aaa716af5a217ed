"""The distributionally adversarial attack (DAA-BLOB; Zheng, Chen and Ren, 2019), which the authors' poster reports.

It is PGD in which the M examples of a batch pull on one another. With g_i the gradient of example i's cross-entropy:

    h^2  = median of all squared distances between two examples / (2 ln M)
    K_ij = exp(-|x_i - x_j|^2 / (2 h^2))
    x_i += step_size * sign(g_i + coupling / M * sum over j of K_ij * (g_j - (x_i - x_j) / h^2))

Like the paper's PGD, it follows the paper's probabilities, and so can stall on a model that isn't robust at all.
"""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecoc_keras.attacks.base import Attack, StepsSetting
from ecoc_keras.attacks.losses import one_hot, papers_loss
from ecoc_keras.attacks.paper.base import PaperAttack, TrueLabelsSetting
from ecoc_keras.attacks.region import Region, sign
from ecoc_keras.attacks.search_loop import BestPoints, Goal, evaluate_once
from ecoc_keras.coding.decodings import LINEAR
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount, PixelChange

# This many examples pull on one another, and they are drawn anew after this many steps.
_COUPLED_EXAMPLES, _STEPS_BETWEEN_SHUFFLES = 200, 10
# The published step is 0.01 for a budget of 0.3.
_STEPS_TO_CROSS_THE_BUDGET = 30


class DistributionallyAdversarial(PaperAttack, Attack):
    """The poster's DAA column. Any image that fools the model on the way counts, and not only the last."""

    name = "daa"
    description = "the distributionally adversarial attack of the authors' poster: PGD on coupled examples"
    default_examples = 1000
    # `search` divides a batch evenly, so its groups have the published size only if the batch is a multiple of that.
    # Two groups are the most that fit into the memory limit of a batch with CIFAR-10's images.
    batch_size = 2 * _COUPLED_EXAMPLES
    norms = ("linf",)

    true_labels: TrueLabelsSetting = None
    steps: StepsSetting = 200
    step_size: PixelChange | None = Field(
        default=None, description="How far each iteration moves a pixel. Default: a thirtieth of eps."
    )
    coupling: Amount = Field(
        default=1.1, description="How strongly the examples pull on one another. With 0, this is PGD. Default: 1.1."
    )

    @model_validator(mode="after")
    def _check_what_the_attack_is_defined_for(self) -> Self:
        if self.norm != "linf" or self.target_class is not None:
            raise EcocError(
                "The daa attack works only in the norm linf, and can't aim at a class. "
                "For l2 or a target class, use the adaptive attack."
            )
        return self

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        return {"true_labels": False}

    def suited(self, subject: Subject) -> Self:
        attack = super().suited(subject)
        return attack.filled(step_size=attack.budget / _STEPS_TO_CROSS_THE_BUDGET)

    @property
    def passes(self) -> int:
        return 2 * self.steps

    def search(self, batch: Batch) -> np.ndarray:
        true_classes, count = one_hot(batch.labels, batch.classifier.code), len(batch.labels)
        goal = Goal(papers_loss, true_classes, 1 - true_classes, LINEAR)
        region = Region.around(batch.images, "linf", self.budget)
        points = region.project(batch.images + batch.rng.uniform(-self.budget, self.budget, batch.images.shape))
        best = BestPoints.starting_at(points)
        # The last round only judges the images that the last step has reached.
        for step in range(self.steps + 1):
            if step % _STEPS_BETWEEN_SHUFFLES == 0:
                groups = np.array_split(batch.rng.permutation(count), math.ceil(count / _COUPLED_EXAMPLES))
                batch.report(f"step {step} of {self.steps}")
            for rows in groups:
                found = evaluate_once(batch.classifier, goal.take(rows), points[rows])
                best.offer(rows, points[rows], found.loss, found.merit)
                direction = sign(coupled_gradient(points[rows], found.gradient, self.coupling))
                points[rows] = region.take(rows).project(points[rows] + (self.step_size or 0) * direction)
        return best.points


def coupled_gradient(points: np.ndarray, gradients: np.ndarray, coupling: float) -> np.ndarray:
    """Return each example's gradient plus the pull of the others. Both arrays have a row for each example."""
    count = len(points)
    # One example's gradient of NaN would otherwise spread to all the others.
    x, g = points.reshape(count, -1).astype(float), np.nan_to_num(gradients.reshape(count, -1)).astype(float)
    products = x @ x.T
    squares = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)
    width = np.median(squares) / (2 * math.log(count)) if count > 1 else 0
    if not width:  # A single example, or examples that nearly all coincide, have nothing to pull on.
        return g.reshape(points.shape)
    kernel = np.exp(-squares / (2 * width))
    pull = kernel @ g - (kernel.sum(axis=1, keepdims=True) * x - kernel @ x) / width
    return (g + coupling / count * pull).reshape(points.shape)

"""Projected gradient descent (PGD; Madry et al., 2018), as the paper runs it.

From a random image within the budget, it repeats

    x = clip(x + step_size * sign(gradient of the cross-entropy at x))

where the clip keeps x within eps of the clean image in each pixel, and within [0, 1]. The cross-entropy is that of the
paper's probabilities. Those saturate, so this attack often stalls on a model that isn't robust at all.
"""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecoc_keras.attacks.base import Attack
from ecoc_keras.attacks.hidden_gradients import PAPERS_LOSS, check_gradients, unusable_gradient_signs
from ecoc_keras.attacks.paper.base import COLUMN_LEGEND, PaperAttack, TrueLabelsSetting, cleverhans
from ecoc_keras.attacks.region import Region, sign
from ecoc_keras.attacks.search_loop import BestPoints, Goal, Iteration, State, run_search
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Count, PixelChange

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


class Pgd(PaperAttack, Attack):
    """The paper's PGD column. CleverHans runs the attack, and returns the image that its last step reaches."""

    name = "pgd"
    description = "the paper's projected gradient descent, run by CleverHans"
    evaluation_order = 70
    norms = ("linf",)
    table_column = TableColumn("pgd", "PGD", 40, COLUMN_LEGEND)

    true_labels: TrueLabelsSetting = None
    steps: Count | None = Field(default=None, description="The number of iterations in each search.")
    step_size: PixelChange | None = Field(
        default=None, description="How far each iteration moves a pixel. Default: 0.05, but at most 2/3 of eps."
    )

    @model_validator(mode="after")
    def _check_what_cleverhans_requires(self) -> Self:
        if self.norm != "linf":
            raise EcocError(f"The pgd attack's norm is linf; got {self.norm!r}. For l2, use the adaptive attack.")
        if self.eps is not None and (self.step_size or 0) > self.eps:
            raise EcocError(f"step_size {self.step_size:g} exceeds eps {self.eps:g}. Choose a smaller one.")
        return self

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        return {"true_labels": False, "step_size": 2 / 3 * self.budget}

    def suited(self, subject: Subject) -> Self:
        attack = super().suited(subject)
        return attack.filled(steps=subject.profile.pgd_steps, step_size=_default_step_size(attack.budget))

    @property
    def passes(self) -> int:
        return 2 * (self.steps or 1)

    def search(self, batch: Batch) -> np.ndarray:
        parameters = {"eps": self.eps, "eps_iter": self.step_size, "nb_iter": self.steps}
        return cleverhans().pgd(batch, self.target_labels(batch), **parameters)

    def inspect(self, batch: Batch) -> Summary:
        return check_gradients(self.script_decoder.applied_to(batch), [PAPERS_LOSS])

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        return unusable_gradient_signs(record.get("checks", {}))


def _default_step_size(eps: float) -> float:
    """Return CleverHans's default step, or for a budget too small for that, the step of the authors' script."""
    return min(0.05, 2 / 3 * eps)


def pgd_on_any_backend(
    classifier: Classifier, goal: Goal, region: Region, steps: int, rng: np.random.Generator
) -> BestPoints:
    """Run the paper's PGD without CleverHans, and return each example's best point in place of its last.

    The adaptive attack uses this for its "pgd" stage, and so doesn't need TensorFlow.
    """
    eps = float(region.eps.max())
    start = region.project(region.centre + rng.uniform(-eps, eps, region.centre.shape))
    schedule = {"step_size": np.full(steps + 1, _default_step_size(eps), np.float32)}
    return run_search(classifier, _step, goal, region, {"point": start}, schedule, gradient=True)


def _step(iteration: Iteration) -> State:
    point = iteration.state["point"]
    gradient = iteration.evaluate(point).gradient
    return {"point": iteration.region.project(point + iteration.scheduled["step_size"] * sign(gradient))}

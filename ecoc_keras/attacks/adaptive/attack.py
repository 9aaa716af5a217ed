"""The adaptive attack as a measurement: its settings, and what its result says. `cascade` does the searching."""

from collections import Counter
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.cascade import Cascade, Effort
from ecoc_keras.attacks.adaptive.standard_effort import run_standard
from ecoc_keras.attacks.base import Attack, Candidates, StepsSetting, TargetsSetting
from ecoc_keras.attacks.hidden_gradients import BIT_LOGITS, PAPERS_LOSS, check_gradients, unusable_gradient_signs
from ecoc_keras.attacks.region import unlimited_budget
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Whole
from ecoc_keras.store.results import Arrays

EffortLevel = Literal["standard", "thorough"]
# The Square attack nearly always breaks a few examples that gradients missed. Only more than this share is a warning.
_NOTABLE_SQUARE_SHARE = 0.02


class Adaptive(Attack):
    """The attack behind the robust accuracy: a cascade of searches that a saturated decoder doesn't stop.

    Its outcomes include `broken_by`: the stage that broke each example, "clean" if the model was wrong about it from
    the start, or "" if it survived.
    """

    name = "adaptive"
    description = "the strongest: a cascade of APGD on the logits, the Square attack and the paper's PGD"
    revision = 4
    gives_robust_accuracy = True
    batch_size = 500
    evaluation_order = 50
    table_column = TableColumn("robust", "Robust", 10, "survives every attack at this budget, PGD included")

    effort: EffortLevel = Field(
        default="standard",
        description="With standard, only the examples that come closest to a mistake get the full search. "
        "With thorough, all do.",
    )
    steps: StepsSetting = 100
    targets: TargetsSetting = 9
    restarts: Whole = Field(default=2, description="How many times to try again where a search came closest.")
    queries: Whole = Field(default=5000, description="The most forward passes for each image in the Square attack.")
    pgd_steps: Whole | None = Field(
        default=None, description="The number of iterations in the last stage, which is the paper's PGD."
    )

    def suited(self, subject: Subject) -> Self:
        return super().suited(subject).filled(pgd_steps=subject.profile.pgd_steps)

    def stronger(self) -> Self:
        return self.but(effort="thorough")

    @staticmethod
    def is_full(settings: Summary, defaults: Summary) -> bool:
        """Say whether a stored result's settings ask for at least as much work as `defaults` do, in every respect."""
        return all(settings[name] >= defaults[name] for name in Effort._fields)

    @property
    def full_effort(self) -> Effort:
        return Effort(self.steps, self.targets, self.restarts, self.queries, self.pgd_steps or 0)

    @property
    def passes(self) -> int:
        thorough = 4 * self.steps * self.targets + self.queries
        return thorough // (5 if self.effort == "standard" else 1) + 2

    def search(self, batch: Batch) -> Candidates:
        cascade = Cascade(batch, self.region(batch), self.full_effort, self.target_labels(batch))
        if self.budget > 0:
            # The standard effort's brief searches are untargeted, so an attack on one class is always thorough.
            if self.effort == "standard" and self.target_class is None:
                run_standard(cascade)
            else:
                cascade.run_thorough()
            cascade.repeat_while_it_helps(lambda: cascade.bypass_stage(self.steps))
        outcomes = {"broken_by": cascade.broken_by, "gradient_free": self._needed_square(batch, cascade)}
        return Candidates(cascade.points, outcomes)

    def _needed_square(self, batch: Batch, cascade: Cascade) -> np.ndarray:
        """Return which examples the Square attack helped to break, where gradients alone can't."""
        # "polish" follows gradients like any restart, so it counts only where Square had got further than they had.
        needed = (cascade.broken_by == "square") | ((cascade.broken_by == "polish") & cascade.square_led)
        # The standard effort tries Square before the full gradient search. If that broke enough examples for a warning,
        # the gradients get their full chance at those.
        if self.effort == "standard" and needed.mean() > _NOTABLE_SQUARE_SHARE:
            suspects = batch.take(np.flatnonzero(needed))
            by_gradients = Cascade(suspects, self.region(suspects), self.full_effort, self.target_labels(suspects))
            by_gradients.gradient_stages()
            needed[needed] = by_gradients.broken_by == ""
        return needed

    def inspect(self, batch: Batch) -> Summary:
        """Check the gradients, and count the examples that survive the gradient stages when any image is allowed."""
        unlimited = self.but(eps=unlimited_budget(batch.images, self.norm))
        cascade = Cascade(batch, unlimited.region(batch), self.full_effort)
        cascade.gradient_stages()
        return check_gradients(batch, (PAPERS_LOSS, BIT_LOGITS)) | {"unlimited_survivors": len(cascade.survivors)}

    def summarise(self, outcomes: Arrays) -> Summary:
        stages = Counter(stage for stage in outcomes["broken_by"].tolist() if stage)
        summary = super().summarise(outcomes) | {"broken_by": dict(stages)}
        if "gradient_free" in outcomes:
            summary["gradient_free"] = int(outcomes["gradient_free"].sum())
        return summary

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        stages = ", ".join(f"{stage} {count}" for stage, count in record["broken_by"].items())
        return [f"Broken by: {stages or 'nothing'}", *super().details(record)]

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        """Return a warning for each sign in this stored result that the model's gradients mislead attacks."""
        checks = record["checks"]
        signs = unusable_gradient_signs(checks)
        count = record.get("gradient_free", record["broken_by"].get("square", 0))
        if count > _NOTABLE_SQUARE_SHARE * record["examples"]:
            signs.append(
                f"Gradient-free search led to mistakes on {count} of {record['examples']} examples that gradients "
                "alone did not, so they mislead here. More --queries and --restarts may lower the figure further."
            )
        if count := checks["unlimited_survivors"]:
            signs.append(
                f"With an unlimited budget, {count} of {checks['examples']} examples still survive the gradient "
                "stages. None should: the gradients are useless there, or the model ignores its input. "
                "Take the figure as too high."
            )
        return signs

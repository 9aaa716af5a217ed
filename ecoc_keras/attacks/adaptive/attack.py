"""The adaptive attack: its settings, and what its result says."""

import math
from collections import Counter
from typing import Literal, Self

from pydantic import Field

from ecoc_keras.attacks import hidden_gradients
from ecoc_keras.attacks.adaptive.cascade import Cascade, Effort
from ecoc_keras.attacks.adaptive.triage import triage
from ecoc_keras.attacks.base import Attack, Candidates
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Count, Whole
from ecoc_keras.store.results import Arrays

Level = Literal["standard", "thorough"]
# Square nearly always finds a few that gradients missed; beyond this share of the examples it is a sign.
_SQUARE_NOTABLE = 0.02


class Adaptive(Attack):
    name = "adaptive"
    description = "a cascade on the bit logits, then Square, then the paper's PGD"
    revision = 2
    is_thorough = True
    batch_size = 500
    evaluation_order = 50
    table_column = TableColumn("robust", "Robust", 10, "survives every attack at this budget, PGD included")

    effort: Level = Field(default="standard", description="thorough gives every survivor the full search.")
    steps: Count = Field(default=100, description="Iterations of each search.")
    targets: Count = Field(default=9, description="Wrong codewords to aim at.")
    restarts: Whole = Field(default=2, description="Further rounds where it came closest.")
    queries: Whole = Field(default=5000, description="The Square attack's budget.")
    pgd_steps: Whole | None = Field(default=None, description="Iterations of its last stage, the paper's PGD.")

    def suited(self, subject: Subject) -> Self:
        return super().suited(subject).filled(pgd_steps=subject.profile.pgd_steps)

    def stronger(self) -> Self:
        return self.but(effort="thorough")

    @staticmethod
    def is_full(settings: Summary, defaults: Summary) -> bool:
        return all(settings[name] >= defaults[name] for name in Effort._fields)

    @property
    def full_effort(self) -> Effort:
        return Effort(self.steps, self.targets, self.restarts, self.queries, self.pgd_steps or 0)

    @property
    def passes(self) -> int:
        return (4 * self.steps * self.targets + self.queries) // (5 if self.effort == "standard" else 1) + 2

    def search(self, batch: Batch) -> Candidates:
        """Notes which stage broke each example: "clean" if it was wrong already, "" if none did."""
        cascade = Cascade(batch, self.region(batch), self.full_effort, self.wanted_classes(batch))
        if self.budget > 0:
            (triage if self.effort == "standard" and self.target_class is None else Cascade.run)(cascade)
        return Candidates(cascade.points, {"broken_by": cascade.broken_by})

    def inspect(self, batch: Batch) -> Summary:
        """Unusable gradients, and survivors when any image is allowed."""
        everything = self.but(eps=1.0 if self.norm == "linf" else math.sqrt(batch.images[0].size))
        unlimited = Cascade(batch, everything.region(batch), self.full_effort)
        unlimited.gradient_stages()
        counts = hidden_gradients.check_gradients(batch, (hidden_gradients.PAPERS_LOSS, hidden_gradients.BIT_LOGITS))
        return counts | {"unlimited_survivors": len(unlimited.alive)}

    def summarise(self, outcomes: Arrays) -> Summary:
        return super().summarise(outcomes) | {"broken_by": dict(Counter(filter(None, outcomes["broken_by"].tolist())))}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        stages = ", ".join(f"{stage} {count}" for stage, count in record["broken_by"].items())
        return [f"Broken by: {stages or 'nothing'}", *super().details(record)]

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        checks = record["checks"]
        signs = hidden_gradients.unusable_gradient_signs(checks)
        count = sum(record["broken_by"].get(stage, 0) for stage in ("square", "polish"))
        if count > _SQUARE_NOTABLE * record["examples"]:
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

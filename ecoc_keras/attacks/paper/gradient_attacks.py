"""The paper's PGD, CW and BSA, with its settings as defaults."""

from dataclasses import replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecoc_keras import backend
from ecoc_keras.attacks.base import Attack, Search
from ecoc_keras.attacks.hidden_gradients import PAPERS_LOSS, check_gradients, unusable_gradient_signs
from ecoc_keras.attacks.paper.base import ALONE, PaperAttack
from ecoc_keras.attacks.paper.pgd_steps import paper_step_size
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount, Count, PixelChange
from ecoc_keras.store.results import Arrays

_STEPS = "Iterations of each search."


def _cleverhans() -> Any:
    backend.require_tensorflow("CleverHans", "Install it and set KERAS_BACKEND=tensorflow, or use the adaptive attack.")
    return import_module("ecoc_keras.attacks.paper.cleverhans3")


class _ByCleverHans(PaperAttack, Search):
    true_labels: bool | None = Field(default=None, description="--no-true-labels attacks the model's predictions.")

    def as_released(self, subject: Subject) -> dict[str, Any]:
        return super().as_released(subject) | {"true_labels": False}

    @property
    def attacks_predictions(self) -> bool:
        return self.true_labels is False


class Pgd(_ByCleverHans, Attack):
    name = "pgd"
    description = "the paper's PGD, by CleverHans"
    evaluation_order = 70
    norms = ("linf",)
    table_column = TableColumn("pgd", "PGD", 40, ALONE)

    steps: Count | None = Field(default=None, description=_STEPS)
    step_size: PixelChange | None = Field(default=None, description="The step.")

    @model_validator(mode="after")
    def _as_cleverhans_allows(self) -> Self:
        if self.norm != "linf":
            raise EcocError(f"The pgd attack's norm is linf; got {self.norm!r}. The adaptive attack has both.")
        if self.eps is not None and (self.step_size or 0) > self.eps:
            raise EcocError(f"step_size {self.step_size:g} exceeds eps {self.eps:g}. Choose a smaller one.")
        return self

    def as_released(self, subject: Subject) -> dict[str, Any]:
        return super().as_released(subject) | {"step_size": 2 / 3 * self.budget}

    def suited(self, subject: Subject) -> Self:
        budgeted = super().suited(subject)
        return budgeted.filled(steps=subject.profile.pgd_steps, step_size=paper_step_size(budgeted.budget))

    @property
    def passes(self) -> int:
        return 2 * (self.steps or 1)

    def search(self, batch: Batch) -> np.ndarray:
        parameters = {"eps": self.eps, "eps_iter": self.step_size, "nb_iter": self.steps}
        return _cleverhans().pgd(batch, self.wanted_classes(batch), **parameters)

    def inspect(self, batch: Batch) -> Summary:
        return check_gradients(self.as_decoded(batch), [PAPERS_LOSS])

    @classmethod
    def hidden_gradient_signs(cls, record: Summary) -> list[str]:
        return unusable_gradient_signs(record.get("checks", {}))


class CarliniWagner(_ByCleverHans):
    name = "cw"
    description = "Carlini-Wagner L2, by CleverHans"
    revision = 2
    default_examples = 100
    batch_size = 50
    draws_by_batch = False
    evaluation_order = 80
    is_slow = True
    table_column = TableColumn("cw", "CW", 50, ALONE, extra_keys=("median_l2",))

    steps: Count = Field(default=1000, description=_STEPS)
    learning_rate: Amount = Field(default=1e-3, description="Adam's rate.")
    search_steps: Count = Field(default=10, description="Binary search steps.")

    @property
    def passes(self) -> int:
        return self.steps * self.search_steps // 2 + 2

    @property
    def parameters(self) -> dict[str, Any]:
        """By CleverHans's names."""
        return {
            "max_iterations": self.steps,
            "learning_rate": self.learning_rate,
            "binary_search_steps": self.search_steps,
        }

    def search(self, batch: Batch) -> np.ndarray:
        return _cleverhans().carlini_wagner(batch, self.wanted_classes(batch), **self.parameters)

    def figures(self, outcomes: Arrays) -> Summary:
        successes = outcomes["l2"][outcomes["clean_correct"] & ~outcomes["correct"]]
        median = float(np.median(successes)) if len(successes) else None
        return super().figures(outcomes) | {"successes": len(successes), "median_l2": median}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        median = [f"Median L2 of the {record['successes']} successes: {record['median_l2'] or 0:.3f}"]
        return [*(median if record["successes"] else []), *super().details(record)]


class BlindSpot(CarliniWagner):
    name = "bsa"
    description = "blind spot: CW on dimmed images"
    evidence = None  # it starts from another image than the test image
    evaluation_order = 90
    table_column = TableColumn("bsa", "BSA", 60, ALONE, extra_keys=("median_l2",))

    scale: PixelChange = Field(default=0.8, description="The factor on the pixels.")
    centre: PixelChange | None = Field(default=None, description="The grey that it scales about. [default: 0]")

    def as_released(self, subject: Subject) -> dict[str, Any]:
        return super().as_released(subject) | {"centre": 0.5}

    def run(self, batch: Batch) -> Arrays:
        offset = np.float32((1 - self.scale) * (self.centre or 0))
        return super().run(replace(batch, images=batch.images * np.float32(self.scale) + offset))

"""The Carlini-Wagner L2 attack (CW; 2017), and the blind-spot attack (BSA; Zhang et al., 2019) that is built on it.

CW has no budget. It looks for the smallest change that causes a mistake, by using Adam to minimise

    |change|^2 + c * max(log p(true class) - log p(best wrong class), 0)

A binary search finds the smallest constant c for which that succeeds.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.base import StepsSetting, TargetClassSetting
from ecoc_keras.attacks.paper.base import COLUMN_LEGEND, PaperAttack, TrueLabelsSetting, cleverhans
from ecoc_keras.measurement.base import Batch, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.settings import Amount, Count, PixelChange
from ecoc_keras.store.results import Arrays


class CarliniWagner(PaperAttack):
    """The paper's CW column: the accuracy under the attack, and the median L2 distance of its successes."""

    name = "cw"
    description = "the paper's Carlini-Wagner L2 attack, run by CleverHans"
    revision = 2
    default_examples = 100
    batch_size = 50
    draws_by_batch = False
    evaluation_order = 80
    is_slow = True
    table_column = TableColumn("cw", "CW", 50, COLUMN_LEGEND, extra_keys=("median_l2",))

    target_class: TargetClassSetting = None
    true_labels: TrueLabelsSetting = None
    steps: StepsSetting = 1000
    learning_rate: Amount = Field(default=1e-3, description="The learning rate of the attack's Adam optimiser.")
    search_steps: Count = Field(default=10, description="The number of steps in the binary search for CW's constant.")

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        return {"true_labels": False}

    @property
    def passes(self) -> int:
        return self.steps * self.search_steps // 2 + 2

    @property
    def parameters(self) -> dict[str, Any]:
        """The settings, under the names that CleverHans has for them."""
        return {
            "max_iterations": self.steps,
            "learning_rate": self.learning_rate,
            "binary_search_steps": self.search_steps,
        }

    def search(self, batch: Batch) -> np.ndarray:
        return cleverhans().carlini_wagner(batch, self.target_labels(batch), **self.parameters)

    def column_figures(self, outcomes: Arrays) -> Summary:
        distances = outcomes["l2"][outcomes["clean_correct"] & ~outcomes["correct"]]
        median = float(np.median(distances)) if len(distances) else None
        return super().column_figures(outcomes) | {"successes": len(distances), "median_l2": median}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        lines = super().details(record)
        if record["successes"]:
            return [f"Median L2 of the {record['successes']} successes: {record['median_l2'] or 0:.3f}", *lines]
        return lines


class BlindSpot(CarliniWagner):
    """The paper's BSA column: CW on a dimmed copy of each image, which is unlike those that the model learnt from."""

    name = "bsa"
    description = "the paper's blind-spot attack, which is CW on dimmed images"
    evidence = None  # Its distances are from the dimmed image, so its mistakes can't count in the robust accuracy.
    evaluation_order = 90
    table_column = TableColumn("bsa", "BSA", 60, COLUMN_LEGEND, extra_keys=("median_l2",))

    scale: PixelChange = Field(default=0.8, description="The factor by which the images are dimmed.")
    centre: PixelChange | None = Field(
        default=None, description="The grey level that dimming moves the pixels towards. Default: 0, which is black."
    )

    def released_settings(self, subject: Subject) -> dict[str, Any]:
        return super().released_settings(subject) | {"centre": 0.5}

    def run(self, batch: Batch) -> Arrays:
        offset = np.float32((1 - self.scale) * (self.centre or 0))
        return super().run(replace(batch, images=batch.images * np.float32(self.scale) + offset))

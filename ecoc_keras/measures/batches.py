"""One batch of a measurement, as a task that can run anywhere."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ecoc_keras import backend
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError, UnsuitedModelError
from ecoc_keras.measures.measurement import Batch, Figures, Measurement
from ecoc_keras.measures.subject import SharedModel
from ecoc_keras.store.results import Arrays


@dataclass(frozen=True)
class Portion:
    measurement: Measurement
    examples: Split
    given: np.ndarray | None
    entropy: tuple[int, ...]
    report: Callable[[str], None] | None = field(default=None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "report": None}  # progress is shown by the process that hands tasks out


def _batch(model: SharedModel, portion: Portion) -> Batch:
    backend.start_deterministic()
    from ecoc_keras.models.inspection import instability

    classifier, images = model.classifier, as_floats(portion.examples.images)
    if portion.measurement.needs_fixed_answers:
        if "instability" not in model.cache:
            model.cache["instability"] = instability(classifier, images)
        if cause := model.cache["instability"]:
            raise UnsuitedModelError(
                f"{cause}. Attacks and proofs would overstate its robustness, so none is made. "
                "Call its layers without training=True, or fix its randomness."
            )
    batch = Batch(classifier, images, portion.examples.labels, np.random.default_rng(portion.entropy), portion.given)
    return replace(batch, report=portion.report) if portion.report else batch


def run_portion(model: SharedModel, portion: Portion) -> tuple[Arrays, dict[str, str]]:
    """The outcomes, and the software and hardware that made them."""
    batch, started = _batch(model, portion), time.perf_counter()
    with backend.full_precision():  # an attack stops just past the boundary, which a GPU's rounding would move
        outcomes = portion.measurement.run(batch)
    for name in (name for name, values in outcomes.items() if np.shape(values)[:1] != batch.labels.shape):
        raise EcocError(f"{portion.measurement.title()} must give {name!r} a row for each example of the batch.")
    return outcomes | {"seconds": np.array([time.perf_counter() - started])}, backend.environment()


def inspect_portion(model: SharedModel, portion: Portion) -> tuple[Figures, dict[str, str]]:
    return portion.measurement.inspect(_batch(model, portion)), backend.environment()

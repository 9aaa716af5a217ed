"""What the plots read from a run."""

import statistics
from functools import cached_property

import numpy as np

from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.evaluation.probabilities import Probabilities
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.statistics import reliability
from ecoc_keras.measurement.subject import Subject, as_subject

Point = tuple[float, Summary]
Curve = list[tuple[int, float]]  # by epoch
PGD, WORST_CASE = "The paper's PGD", "Worst case"


class PlotData:
    """A run's results, and those that stand for it at its own budget."""

    def __init__(self, name: str, subject: Subject) -> None:
        assert subject.run is not None
        self.name, self.run, self.results = name, subject.run, RunResults(subject)
        self.chosen = self.results.chosen("linf", subject.eps)
        self.probabilities = Probabilities(self.results, self.chosen)

    def curves(self, norm: str) -> dict[str, list[Point]]:
        """Accuracy with no attack, and at each budget that has been attacked."""
        results = self.results
        lines: dict[str, list[Point]] = {PGD: [], WORST_CASE: []}
        for eps in (eps for own, eps in results.budgets() if own == norm):
            if pgd := results.representative(results.at(Pgd.name, norm, eps)):
                lines[PGD].append((eps, pgd.record))
            if cascade := results.cascade(norm, eps):
                lines[WORST_CASE].append((eps, results.robust_accuracy(cascade)))
        start = [(0.0, benign.record)] if (benign := self.chosen[Benign.name]) else []
        return {name: [*start, *points] for name, points in lines.items() if points}

    @cached_property
    def by_epoch(self) -> dict[str, list[Point]]:
        """Accuracy at the run's budget, of each snapshot that has been attacked and of the finished model."""
        lines: dict[str, list[Point]] = {}
        for stored in (*(PlotData(self.name, as_subject(run)) for run in self.run.snapshots()), self):
            epoch = stored.run.facts.snapshot_of_epoch or self.run.settings.get("epochs", 0)
            for name, points in stored.curves("linf").items():
                lines.setdefault(name, []).extend((epoch, f) for eps, f in points if eps == self.results.subject.eps)
        return {name: points for name, points in lines.items() if len(points) > 1}

    def reliability(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        benign = self.chosen[Benign.name]
        return reliability(benign.outcomes[self.probabilities.column], benign.outcomes["correct"]) if benign else None

    @cached_property
    def losses(self) -> list[Curve]:
        """One for each member."""
        return [[(epoch.epoch, epoch.loss) for epoch in member.epochs] for member in self.run.facts.history]

    def mean_over_members(self, quantity: str) -> Curve:
        values: dict[int, list[float]] = {}
        for epoch in (epoch for member in self.run.facts.history for epoch in member.epochs):
            if (value := getattr(epoch, quantity)) is not None:
                values.setdefault(epoch.epoch, []).append(value)
        return [(epoch, statistics.fmean(each)) for epoch, each in values.items()]

    @cached_property
    def validation(self) -> dict[str, Curve]:
        """In per cent: the whole model's accuracy, and what a robust recipe validates its members by."""
        clean = [
            (epoch, value)
            for epoch, value in enumerate(self.run.facts.validation_accuracy or [], 1)
            if value is not None
        ]
        curves = {"Accuracy": clean}
        if self.run.settings.get("training_eps"):
            unit = "examples" if len(self.run.facts.history) == 1 else "bits"
            curves[f"Robust {unit}"] = self.mean_over_members("validation")
        return {name: [(epoch, 100 * value) for epoch, value in curve] for name, curve in curves.items() if curve}

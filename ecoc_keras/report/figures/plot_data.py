"""The numbers that the figures show of one run, read from its record and its stored results."""

import statistics
from functools import cached_property

import numpy as np

from ecoc_keras.attacks.paper import Pgd
from ecoc_keras.evaluation.figure_needs import stored_pgd
from ecoc_keras.evaluation.probabilities import Probabilities, confusion
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.base import Summary
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.statistics import reliability, share_of
from ecoc_keras.measurement.subject import Subject, as_subject
from ecoc_keras.store.results import Result

# Pairs of a budget or an epoch, and the accuracy there with its interval.
type AccuracyPoints = list[tuple[float, Summary]]
# Pairs of an epoch, and a value that training recorded for it.
type EpochPoints = list[tuple[int, float]]

# The curves of accuracy under attack have these lines.
PGD = "The paper's PGD"
WORST_CASE = "Worst case"
PROVED = "Proved"
_CURVE_POINTS = 300


class PlotData:
    """What the figures need to know about one run.

    Attributes:
        name: What the figures call the run.
        chosen: The result to show for each measurement, at the run's own budget.
        benign: The result on the clean test images, or None if there is none.
    """

    def __init__(self, name: str, subject: Subject, examples: int | None = None) -> None:
        """Read a run's stored results. The figures of adversarial images need at least `examples` to choose from."""
        assert subject.run is not None
        self.name = name
        self.run = subject.run
        self.eps = subject.eps
        self.results = RunResults(subject)
        self.chosen = self.results.chosen("linf", self.eps)
        self.benign = self.chosen[Benign.name]
        self.probabilities = Probabilities(self.results, self.chosen)
        self.examples = examples

    def pgd_with_images(self) -> Result | None:
        """Return the PGD result that Figures S3 and S4 take their images from."""
        return stored_pgd(self.results, self.examples, with_images=True)

    def by_eps(self, norm: str) -> dict[str, AccuracyPoints]:
        """Return the lines of accuracy against the budget.

        If the smallest perturbations are stored, `WORST_CASE` is the whole curve on their images, and `PROVED` has the
        certified accuracy of those same images. Otherwise there are only the budgets that were attacked.
        """
        lines, smallest = self._attacked_budgets(norm), self.results.smallest(norm)
        if smallest is None:
            return lines
        outcomes = smallest.outcomes
        distances = self.results.nearest_mistakes(norm)[outcomes["indices"]]
        found = distances[np.isfinite(distances)]
        # The curve ends before the last few images, whose distances can be many times the others'.
        end = max(1.1 * np.quantile(found, 0.98) if len(found) else 0, 1.1 * smallest.settings["first_budget"])
        lines[WORST_CASE] = [(eps, share_of(outcomes, distances > eps)) for eps in np.linspace(0, end, _CURVE_POINTS)]
        for budget_norm, eps in self.results.budgets():
            certificate = self.results.certificate(norm, eps) if budget_norm == norm else None
            if certificate and np.isin(outcomes["indices"], certificate.outcomes["indices"]).all():
                proved = certificate.outcomes["indices"][certificate.outcomes["correct"]]
                lines.setdefault(PROVED, []).append((eps, share_of(outcomes, np.isin(outcomes["indices"], proved))))
        return lines

    def _attacked_budgets(self, norm: str) -> dict[str, AccuracyPoints]:
        """Return the lines `PGD` and `WORST_CASE`, with a point at each attacked budget and one without attack."""
        results = self.results
        lines: dict[str, AccuracyPoints] = {PGD: [], WORST_CASE: []}
        for budget_norm, eps in results.budgets():
            if budget_norm != norm:
                continue
            if pgd := results.representative(results.at(Pgd.name, norm, eps)):
                lines[PGD].append((eps, pgd.record))
            if adaptive := results.cascade(norm, eps):
                lines[WORST_CASE].append((eps, results.robust_accuracy(adaptive)))
        without_attack = [(0.0, self.benign.record)] if self.benign else []
        return {name: [*without_attack, *points] for name, points in lines.items() if points}

    @cached_property
    def by_epoch(self) -> dict[str, AccuracyPoints]:
        """The accuracy under PGD and in the worst case, at the run's budget, for each snapshot and the final model."""
        snapshots = [PlotData(self.name, as_subject(run)) for run in self.run.snapshots()]
        lines: dict[str, AccuracyPoints] = {}
        for data in (*snapshots, self):
            epoch = data.run.facts.snapshot_of_epoch or self.run.settings.get("epochs", 0)
            for name, points in data._attacked_budgets("linf").items():
                lines.setdefault(name, []).extend((epoch, summary) for eps, summary in points if eps == self.eps)
        return {name: points for name, points in lines.items() if len(points) > 1}

    @cached_property
    def confusion(self) -> np.ndarray | None:
        return confusion(self.benign, len(self.run.class_names))

    def reliability(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Bin the test images by top probability, and return each bin's count, mean top probability and accuracy."""
        if self.benign is None:
            return None
        return reliability(self.benign.outcomes[self.probabilities.outcome_name], self.benign.outcomes["correct"])

    @cached_property
    def losses(self) -> list[EpochPoints]:
        """The training loss of each member."""
        return [[(epoch.epoch, epoch.loss) for epoch in member.epochs] for member in self.run.facts.history]

    def mean_over_members(self, quantity: str) -> EpochPoints:
        """Return the mean of a field of the members' records of each epoch, such as "loss"."""
        values: dict[int, list[float]] = {}
        for member in self.run.facts.history:
            for epoch in member.epochs:
                if (value := getattr(epoch, quantity)) is not None:
                    values.setdefault(epoch.epoch, []).append(value)
        return [(epoch, statistics.fmean(each)) for epoch, each in values.items()]

    @cached_property
    def validation(self) -> dict[str, EpochPoints]:
        """The curves of validation scores against the epoch, in per cent, by their labels in the legend.

        "Accuracy" is the whole model's. A robust recipe adds the share of examples or bits that it found robust.
        """
        accuracies = enumerate(self.run.facts.validation_accuracy or [], start=1)
        lines = {"Accuracy": [(epoch, value) for epoch, value in accuracies if value is not None]}
        if self.run.settings.get("training_eps"):
            unit = "examples" if len(self.run.facts.history) == 1 else "bits"
            lines[f"Robust {unit}"] = self.mean_over_members("validation")
        return {name: [(epoch, 100 * value) for epoch, value in points] for name, points in lines.items() if points}

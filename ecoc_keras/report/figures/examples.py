"""The paper's Figures S3 and S4: one adversarial example for each true class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from ecoc_keras.drawing import wrapped
from ecoc_keras.errors import listed
from ecoc_keras.report.figures.style import add_caption, letter
from ecoc_keras.store.results import Result

_COLUMNS = 5
_MOST_PANELS = 40
_MOST_NAMED_CLASSES = 40  # A caption names at most this many of the classes that have no example.


@dataclass(frozen=True)
class ConfidenceRange:
    """The mistakes that a figure shows: those whose top probability is above a threshold, or those below it."""

    title: str
    above: bool
    threshold: float

    def contains(self, confidence: np.ndarray) -> np.ndarray:
        return confidence > self.threshold if self.above else confidence < self.threshold


# The keys are the figures' numbers in the paper's supplement.
CONFIDENCE_RANGES = {
    "s3": ConfidenceRange("High-confidence", above=True, threshold=0.9),
    "s4": ConfidenceRange("Low-confidence", above=False, threshold=0.25),
}


def pick_examples(pgd: Result, wanted: ConfidenceRange) -> dict[int, int]:
    """Pick at random one of PGD's mistakes in the wanted range, for each true class that has any.

    The result gives each picked example's row in `pgd.outcomes`, by its true class.
    """
    outcomes = pgd.outcomes
    mistakes = np.flatnonzero(~outcomes["correct"] & wanted.contains(outcomes["confidence"]))
    rows = np.intersect1d(mistakes, np.fromiter(pgd.pictures, int))
    shuffled = np.random.default_rng(pgd.settings["seed"]).permutation(rows)
    return dict(sorted({int(outcomes["labels"][row]): int(row) for row in shuffled}.items()))


def _caption(
    name: str, pgd: Result, wanted: ConfidenceRange, class_names: Sequence[str], picked: dict[int, int]
) -> str:
    text = (
        f"{wanted.title} adversarial examples for {name}: for each true class, one drawn at random from those "
        f"misclassified with probability {'above' if wanted.above else 'below'} {wanted.threshold} under PGD "
        f"(eps {pgd.settings['eps']:.3g}, {pgd.settings['steps']} steps, {pgd.examples:,} test images)."
    )
    missing = [class_name for label, class_name in enumerate(class_names) if label not in picked]
    if missing:
        classes = "classes" if len(missing) > 1 else "class"
        text += f" None was found for {classes} {listed(missing, _MOST_NAMED_CLASSES)}."
    if not wanted.above and 1 / len(class_names) >= wanted.threshold:
        text += f" With {len(class_names)} classes, the top probability is never that low."
    if len(picked) > _MOST_PANELS:
        text += f" The first {_MOST_PANELS} of {len(picked)} classes are shown."
    return text


def adversarial_examples(name: str, pgd: Result, wanted: ConfidenceRange, class_names: Sequence[str]) -> Figure:
    """Draw one adversarial image for each true class, from a PGD result that has its images. `name` is the run's."""
    picked = pick_examples(pgd, wanted)
    panels = list(picked.items())[:_MOST_PANELS]
    caption = _caption(name, pgd, wanted, class_names, picked)
    rows = math.ceil(len(panels) / _COLUMNS)
    caption_lines = len(caption) / 110
    figure = Figure((7, 1.85 * rows + 0.45 + 0.13 * caption_lines), layout="constrained")
    add_caption(figure, caption)
    cells = figure.add_gridspec(max(rows, 1), _COLUMNS)
    for index, (label, row) in enumerate(panels):
        axes = figure.add_subplot(cells[divmod(index, _COLUMNS)])
        image = pgd.pictures[row]
        axes.imshow(
            image[..., 0] if image.shape[-1] == 1 else image, cmap="gray", vmin=0, vmax=1, interpolation="nearest"
        )
        axes.set(xticks=[], yticks=[], frame_on=False)
        lines = (
            f"({letter(index)}) True: {class_names[label]}",
            f"Predicted: {class_names[pgd.outcomes['predicted'][row]]}",
            f"p = {pgd.outcomes['confidence'][row]:.3f}",
        )
        axes.set_xlabel("\n".join(wrapped(line, 22) for line in lines))
    return figure

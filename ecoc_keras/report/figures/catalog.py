"""The figures by name, with the results that each needs and the function that draws it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from ecoc_keras.drawing import figure_style
from ecoc_keras.evaluation.figure_needs import Need
from ecoc_keras.progress import Progress
from ecoc_keras.report.figures import curves, examples, mistakes, probabilities
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.figures.style import save


@dataclass(frozen=True)
class FigureKind:
    """One of the figures that a user can ask for. Its drawing functions return None if they have nothing to show.

    Attributes:
        name: The name that the user asks for, which is also in the names of its files.
        needs: The results that are made for it if they are missing.
        draw: Draws a panel for each of the runs.
        draw_overlay: Draws the runs on shared axes, as a second figure.
        is_for_one_run: Whether each run gets a figure of its own, in place of a panel.
        remedy: What to tell a user who asks for this figure if no run has anything to show in it.
    """

    name: str
    needs: tuple[Need, ...]
    draw: Callable[[Sequence[PlotData]], Figure | None]
    draw_overlay: Callable[[Sequence[PlotData]], Figure | None] | None = None
    is_for_one_run: bool = False
    remedy: str = "The results that it shows couldn't be measured."

    def write(self, runs: dict[str, PlotData], folder: Path, *, captions: bool = True) -> list[Path]:
        """Draw this figure of the runs into a folder, and return the files. `runs` are keyed by their names."""
        if self.is_for_one_run:
            drawings = {f"{name}-{self.name}": partial(self.draw, [data]) for name, data in runs.items()}
        else:
            drawings = {self.name: partial(self.draw, list(runs.values()))}
        if self.draw_overlay:
            drawings[f"overlay-{self.name}"] = partial(self.draw_overlay, list(runs.values()))
        paths = []
        with figure_style(), Progress(f"Drawing {self.name}", len(drawings)) as progress:
            for file_name, draw in progress.counting(drawings.items()):
                if figure := draw():
                    paths += save(figure, folder, file_name, caption=captions)
        return paths


def _adversarial_examples(name: str) -> FigureKind:
    """Return the kind of figure that shows one run's PGD images on which the model's confidence is in some range.

    `name` is the figure's number in the paper's supplement, such as "s3", and chooses that range.
    """

    def draw(runs: Sequence[PlotData]) -> Figure | None:
        [data] = runs
        pgd = data.pgd_with_images()
        if pgd is None:
            return None
        return examples.adversarial_examples(data.name, pgd, examples.CONFIDENCE_RANGES[name], data.run.class_names)

    return FigureKind(name, (Need.PGD_IMAGES,), draw, is_for_one_run=True)


# The figures are drawn in this order, so that the quick ones are written before any attack starts.
_KINDS = (
    FigureKind("confusion", (Need.BENIGN,), mistakes.confusion_matrices),
    FigureKind(
        "training",
        (),
        curves.training_curves,
        curves.training_overlay,
        remedy="Only a run that ecoc-keras trained has a record of its training.",
    ),
    FigureKind("reliability", (Need.BENIGN,), probabilities.reliability_diagrams, probabilities.reliability_overlay),
    FigureKind("bit-errors", (Need.BENIGN,), mistakes.bit_errors),
    *map(_adversarial_examples, examples.CONFIDENCE_RANGES),
    FigureKind("top-probability", (Need.BENIGN, Need.PGD), probabilities.top_probability_histograms),
    FigureKind(
        "accuracy-against-eps",
        (Need.BENIGN, Need.PGD, Need.SWEEP),
        curves.accuracy_against_eps,
        curves.accuracy_against_eps_overlay,
    ),
    FigureKind(
        "accuracy-against-epoch",
        (Need.SNAPSHOTS,),
        curves.accuracy_against_epoch,
        remedy="It needs a run that was trained with --snapshots, and --no-sweep keeps those from being attacked.",
    ),
    # This one needs no attack. It comes last because its worst case counts the mistakes of all the attacks above.
    FigureKind(
        "accuracy-against-eps-l2",
        (Need.BENIGN,),
        partial(curves.accuracy_against_eps, norm="l2"),
        partial(curves.accuracy_against_eps_overlay, norm="l2"),
        remedy="It shows the results that `ecoc-keras evaluate RUN --norm l2 --sweep` stores.",
    ),
)
FIGURES = {kind.name: kind for kind in _KINDS}

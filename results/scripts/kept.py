"""The runs behind the manual's results. Some are shipped in the package, and the rest are in results/runs."""

from functools import cache
from pathlib import Path

from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.store.runs import SHIPPED, run_folders, shipped_models

ROOT = Path(__file__).parent.parent.parent
NOT_SHIPPED = ROOT / "results/runs"
# These are the paper's models without robust training, in the order of its tables.
PLAIN = ("Softmax", "Logistic", "Tanh16", "LogisticEns10", "TanhEns16", "TanhEns32", "TanhEns64")
MADRY = "mnist-madry-adversarial"
CIFAR10 = {model: f"cifar10-{model.lower()}-short" for model in PLAIN}


@cache
def kept_runs() -> dict[str, Path]:
    """Return the folder of each of the project's runs, by its name."""
    return {
        folder.name: folder for folder in (*(SHIPPED / name for name in shipped_models()), *run_folders(NOT_SHIPPED))
    }


def stored(name: str) -> PlotData:
    """Return the stored results of the project's run of this name."""
    return PlotData(name, as_subject(kept_runs()[name]))

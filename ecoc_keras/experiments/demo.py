"""The demo, which shows without any download that a model can look robust under PGD and not be."""

from pathlib import Path

from ecoc_keras.data.named.catalog import SAMPLE
from ecoc_keras.evaluation.evaluating import evaluate
from ecoc_keras.evaluation.rows import TableRow
from ecoc_keras.experiments.figures import figures
from ecoc_keras.progress import say
from ecoc_keras.report.page import write_report
from ecoc_keras.report.table import table_rows
from ecoc_keras.settings import PathLike
from ecoc_keras.store.runs import SHIPPED
from ecoc_keras.training.train import train

# With these, the whole demo takes under two minutes on a CPU.
_EPOCHS = 6
_EXAMPLES = 100
_SLOW_MEASUREMENTS = ("cw", "bsa", "certify", "confident")
# Hiding gradients takes the paper's 150 epochs, and real robustness takes longer still, so these two come trained.
_SEEMS_ROBUST, _IS_ROBUST = SHIPPED / "mnist-tanhens16-released", SHIPPED / "mnist-adversarial"


def demo(out: PathLike = "ecoc-demo") -> tuple[list[TableRow], list[Path], Path]:
    """Train and attack a TanhEns16 on the package's sample of MNIST, and compare it with two shipped models.

    Returns:
        The table's rows for the new model, for one that only seems robust, and for one that is. Then the paths of the
        figures, and the path of the report. The run, the figures and the report go into `out`.
    """
    folder = Path(out).expanduser()
    say(f"The demo trains on {SAMPLE}, a tenth of MNIST, so its accuracy is lower than with the full data.")
    run = train(SAMPLE, "tanhens16", recipe="quick", epochs=_EPOCHS, out=folder / f"{SAMPLE}-tanhens16")
    evaluate(run, examples=_EXAMPLES, skip=_SLOW_MEASUREMENTS)
    runs = [run.path, _SEEMS_ROBUST, _IS_ROBUST]
    paths = figures(_SEEMS_ROBUST, only=["s3", "s4", "top-probability"], out=folder / "figures")
    return table_rows(runs), paths, write_report(runs, out=folder / "report.html", images=True)

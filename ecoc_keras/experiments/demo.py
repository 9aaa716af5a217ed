"""The demo, which trains, attacks and draws one small model without downloading anything."""

from pathlib import Path

from ecoc_keras.data.named.catalog import SAMPLE
from ecoc_keras.evaluation.evaluating import evaluate
from ecoc_keras.evaluation.rows import TableRow
from ecoc_keras.experiments.figures import figures
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike
from ecoc_keras.training.train import train

# With these, the whole demo takes about two minutes on a CPU.
_EPOCHS = 6
_EXAMPLES = 100
_CURVE_EXAMPLES = 10
_SLOW_MEASUREMENTS = ("cw", "bsa", "certify", "confident")


def demo(out: PathLike = "ecoc-demo") -> tuple[TableRow, list[Path]]:
    """Train, attack and draw a TanhEns16 on the sample of MNIST that is inside the package.

    Return the run's row of the results table, and the paths of its figures. The run and the figures go into `out`.
    """
    folder = Path(out).expanduser()
    say(f"The demo trains on {SAMPLE}, a tenth of MNIST, so its accuracy is lower than with the full data.")
    run = train(SAMPLE, "tanhens16", recipe="quick", epochs=_EPOCHS, out=folder / f"{SAMPLE}-tanhens16")
    row = evaluate(run, examples=_EXAMPLES, skip=_SLOW_MEASUREMENTS)
    return row, figures(run, examples=_CURVE_EXAMPLES, out=folder / "figures")

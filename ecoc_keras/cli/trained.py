"""What a command prints once it has made a run."""

import shlex

from ecoc_keras.cli import options
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.probabilities import by_class
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import printable, say
from ecoc_keras.report.classes import describe_classes
from ecoc_keras.report.table import describe
from ecoc_keras.store.runs import Run


def report_trained(run: Run, as_json: bool) -> None:
    benign = measure(as_subject(run), Request(Benign()))
    figure, classes = benign.record, by_class(benign, run.class_names)
    if cause := figure.get("checks", {}).get("unstable"):
        say(f"{cause}. This is the accuracy of one try, and no robustness will be measured.")
    warnings = caveats(run)
    document = {"run": str(run.path), "settings": run.settings, "min_distance": run.code.min_distance}
    lines = [describe_classes(classes), f"Test accuracy: {describe(figure)}", *map(printable, warnings)]
    text = "\n\n".join(filter(None, lines)) + f"\nNext: ecoc-keras evaluate {printable(shlex.quote(str(run.path)))}"
    document |= {key: figure[key] for key in ("accuracy", "interval", "examples", "groups") if key in figure}
    options.emit(as_json, document | classes | {"notes": warnings}, text)

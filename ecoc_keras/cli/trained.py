"""What a command prints once it has made a run."""

import shlex

from ecoc_keras.cli import options
from ecoc_keras.evaluation.probabilities import by_class
from ecoc_keras.measures.pending import Request
from ecoc_keras.measures.running import measure
from ecoc_keras.measures.subject import as_subject
from ecoc_keras.measures.unattacked import Benign
from ecoc_keras.progress import printable, say
from ecoc_keras.report.classes import describe_classes
from ecoc_keras.report.table import describe
from ecoc_keras.store.runs import Run


def report_trained(run: Run, data_dir: str | None, as_json: bool) -> None:
    benign = measure(as_subject(run, data_dir=data_dir), Request(Benign()))
    figure, classes = benign.record, by_class(benign, run.class_names)
    if cause := figure.get("checks", {}).get("unstable"):
        say(f"{cause}. This is the accuracy of one try, and no robustness will be measured.")
    document = {"run": str(run.path), "settings": run.settings, "min_distance": run.code.min_distance}
    lines = [describe_classes(classes), f"Test accuracy: {describe(figure)}"]
    text = "\n\n".join(filter(None, lines)) + f"\nNext: ecoc-keras evaluate {printable(shlex.quote(str(run.path)))}"
    options.emit(as_json, document | {key: figure[key] for key in ("accuracy", "interval", "examples")} | classes, text)

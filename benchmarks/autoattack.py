"""The adaptive attack against AutoAttack's standard preset, on the same network and examples. Pin it to one core."""

import time
from importlib import metadata
from pathlib import Path
from typing import Any

import click
import numpy as np

import ecoc_keras
from ecoc_keras.attacks.region import Region
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.measurement.subject import as_subject
from recording import record


def run_autoattack(
    classifier: ecoc_keras.Classifier, images: np.ndarray, labels: np.ndarray, eps: float
) -> tuple[np.ndarray, float, dict[str, int]]:
    """Return which examples survive AutoAttack, as judged by the real decoder, and its seconds and passes."""
    import pyautoattack
    import torch

    from in_torch import Scores

    torch.set_num_threads(1)
    model, inputs = Scores(classifier).eval(), torch.tensor(images.transpose(0, 3, 1, 2))
    assert (model(inputs).argmax(1).numpy() == classifier.predict(images)).all()
    model.passes.clear()
    started = time.perf_counter()
    attack = pyautoattack.AutoAttack(model, norm="Linf", eps=eps, seed=0, version="standard", device="cpu")
    found = attack.run_standard_evaluation(inputs, torch.tensor(labels), batch_size=250)[0]
    seconds = time.perf_counter() - started
    points = Region.around(images, "linf", eps).project(found.detach().numpy().transpose(0, 2, 3, 1))
    return classifier.decide(points).correct(labels), seconds, dict(model.passes)


def count_passes(classifier: ecoc_keras.Classifier) -> dict[str, Any]:
    """Make the classifier count the images that go forward and backward through it, and return the two counters."""
    import tensorflow as tf

    counters, logits_of = {way: tf.Variable(0, trainable=False) for way in ("forward", "backward")}, classifier.logits

    def counted(values: Any, way: str) -> Any:
        with tf.control_dependencies([counters[way].assign_add(tf.shape(values)[0])]):
            return tf.identity(values)

    @tf.custom_gradient
    def count_gradient(logits: Any) -> Any:
        return logits, lambda gradient: counted(gradient, "backward")

    vars(classifier)["logits"] = lambda images: count_gradient(counted(logits_of(images), "forward"))
    return counters


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True)
@click.option("--examples", default=200, show_default=True)
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(runs: tuple[str, ...], examples: int, data_dir: str | None, out: Path) -> None:
    for run in runs:
        subject = as_subject(run, data_dir=data_dir)
        classifier, sample = (
            subject.model.classifier,
            subject.test().take(sample_indices(subject.test_examples, examples, 0)),
        )
        images, labels = as_floats(sample.images), sample.labels
        counters, started = count_passes(classifier), time.perf_counter()
        result = ecoc_keras.attack(
            classifier, "adaptive", images, labels, eps=subject.eps, pgd_steps=subject.profile.pgd_steps, workers=1
        )
        our_seconds = time.perf_counter() - started
        our_passes = {way: int(counter) for way, counter in counters.items()}
        ours = result.outcomes["correct"][np.argsort(result.outcomes["indices"])]
        theirs, peer_seconds, peer_passes = run_autoattack(classifier, images, labels, subject.eps)
        figures = {
            "run": Path(run).name,
            "eps": subject.eps,
            "examples": len(labels),
            "seed": 0,
            "survive_ours": int(ours.sum()),
            "survive_peer": int(theirs.sum()),
            "only_peer_breaks": int((ours & ~theirs).sum()),
            "only_we_break": int((theirs & ~ours).sum()),
            "our_seconds": our_seconds,
            "peer_seconds": peer_seconds,
            "our_passes": our_passes,
            "peer_passes": peer_passes,
            "peer": f"pyautoattack {metadata.version('pyautoattack')}",
        }
        record(f"autoattack-{Path(run).name}", figures, out)


if __name__ == "__main__":
    main()

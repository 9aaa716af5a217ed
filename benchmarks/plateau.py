"""Where a run with snapshots loses its gradient. `ecoc-keras figures RUN` must have attacked the snapshots first."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import keras
import numpy as np

import ecoc_keras
from ecoc_keras.attacks.adaptive.momentum_attack import momentum_attack
from ecoc_keras.attacks.hidden_gradients import plateau_share
from ecoc_keras.attacks.losses import one_hot
from ecoc_keras.attacks.region import Region
from ecoc_keras.attacks.search_loop import Goal
from ecoc_keras.cli.failures import plain_errors
from ecoc_keras.data.dataset import Split, sample_indices
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.graphs.graph import GraphStep, call_operation, flat_graph
from ecoc_keras.measurement.base import Batch
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.models.classifier import Classifier
from ecoc_keras.report.figures.plot_data import PGD, WORST_CASE, PlotData
from ecoc_keras.store.runs import open_run
from recording import record

EXAMPLES, STEPS = 100, 30


def up_to_each_depth(classifier: Classifier) -> dict[str, keras.Model]:
    """Return a model for each depth, which outputs that layer of all branches side by side.

    The first depth is the output of the convolutions. The others are the dense layers, named by their width.
    """
    found, graph, images = defaultdict(list), flat_graph(classifier.network), keras.Input(classifier.image_shape)
    assert graph is not None

    def call(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if step.kind == "Identity":  # It has the same name in every member, which one Keras model doesn't allow.
            return args[0]
        outputs = call_operation(step, args, kwargs)
        if step.kind in ("Flatten", "Dense"):
            found["convolutions" if step.kind == "Flatten" else f"dense {outputs.shape[1]}"].append(outputs)
        return outputs

    graph.run(images, call)
    return {name: keras.Model(images, keras.ops.concatenate(parts, axis=1)) for name, parts in found.items()}


def attack_through(layers: keras.Model, batch: Batch, train: Split, eps: float) -> dict[str, float]:
    """Attack only these layers, by pushing their output from the true class's mean towards the next class's.

    Return the whole model's accuracy on the attacked images, and the share of these layers' outputs that are saturated.
    """
    features = np.asarray(layers(as_floats(train.images)))
    centres = np.stack([features[train.labels == label].mean(axis=0) for label in range(batch.classifier.code.classes)])
    readout = keras.layers.Dense(len(centres), use_bias=False)
    probe = Classifier(keras.Model(layers.input, readout(layers.output)), pixel_scale=1)
    readout.set_weights([centres.T])
    true, aims = (one_hot(labels % len(centres), probe.code) for labels in (batch.labels, batch.labels + 1))
    region = Region.around(batch.images, "linf", eps)
    points = momentum_attack(probe, Goal(lead_of_aim, true, aims, 0), region, region.sample(batch.rng), STEPS).points
    correct = batch.classifier.forward(points).correct(batch.labels)
    return {"accuracy": float(correct.mean()), "saturated": float((np.abs(features + 1) < 1e-3).mean())}


def lead_of_aim(_code: Any, logits: Any, true: Any, aims: Any, _: Any) -> tuple[Any, Any, Any]:
    lead = keras.ops.sum(logits * (aims - true), axis=1)
    return lead, -keras.ops.ones_like(lead), keras.ops.zeros_like(lead, "bool")


@click.command(help=__doc__)
@click.argument("run")
@click.option("--data-dir")
@click.option("--out", type=Path, default="results/benchmarks", show_default=True)
@plain_errors()
def main(run: str, data_dir: str | None, out: Path) -> None:
    opened, rows = open_run(run), []
    data, curves = opened.load_data(data_dir), PlotData(opened.name, as_subject(opened)).by_epoch
    test = data.test.take(sample_indices(len(data.test), EXAMPLES, 0))
    for each in (*opened.snapshots(), opened):
        batch = Batch(ecoc_keras.load(each), as_floats(test.images), test.labels, np.random.default_rng(0))
        row: dict[str, Any] = {"epoch": each.facts.snapshot_of_epoch or opened.settings["epochs"]}
        for name, title in (("pgd", PGD), ("robust", WORST_CASE)):
            if figure := dict(curves.get(title, ())).get(row["epoch"]):
                row[name] = {key: figure[key] for key in ("accuracy", "interval", "examples")}
        sizes = np.abs(batch.classifier.forward(batch.images).logits)
        rows.append(row | {"median_logit": float(np.median(sizes)), "plateau": plateau_share(batch)})
    train, eps = data.train.take(np.arange(500)), opened.facts.settings.eps
    depths = {
        name: attack_through(layers, batch, train, eps) for name, layers in up_to_each_depth(batch.classifier).items()
    }
    figures = {"run": opened.name, "examples": EXAMPLES, "steps": STEPS, "seed": 0, "epochs": rows, "layers": depths}
    record(f"plateau-{opened.name}", figures, out)


if __name__ == "__main__":
    main()

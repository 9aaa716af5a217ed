"""From trained members to a saved model and its record."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras import backend, files
from ecoc_keras.calibration.fitting import calibrated, covers_the_classes
from ecoc_keras.data.dataset import Dataset, Split
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.models.keras_files import save_model
from ecoc_keras.progress import say
from ecoc_keras.store.records import Epoch, MemberHistory
from ecoc_keras.store.runs import Run
from ecoc_keras.store.writing import clear_checkpoints
from ecoc_keras.training import snapshots
from ecoc_keras.training.collapse import CONSTANT_MARGIN, collapse, constant_score
from ecoc_keras.training.coordinator import Trainee
from ecoc_keras.training.state import logits_path

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def save_finished(
    run: Run, inherited: Sequence[backend.Model], trainees: Sequence[Trainee], data: Dataset
) -> Classifier:
    history = [*run.facts.history, *map(_history, trainees)]
    backend.start()
    from ecoc_keras.models.building import join_members
    from ecoc_keras.models.classifier import of_logits

    held = _calibration_images(run, data)

    def saved(as_run: Run, weights: Sequence[list[np.ndarray]]) -> Classifier:
        trained = (each.job.trained_member(each.index, own) for each, own in zip(trainees, weights, strict=True))
        network = join_members([*inherited, *trained], run.code)
        classifier = of_logits(network, run.code, run.class_names).with_decoder(run.facts.settings.decoder)
        if held is not None:
            classifier = calibrated(classifier, held, data.train)
        save_model(classifier.model, as_run.model_path)
        as_run.but(finished=True, versions=backend.environment(), **classifier.sizes()).save()
        return classifier

    run = run.but(history=history, validation_accuracy=None if inherited else _validation_curve(run, trainees))
    for snapshot, weights in snapshots.kept(run, [each.index for each in trainees]):
        saved(snapshot, weights)
    classifier = saved(run, [each.state.best_weights or each.state.model_weights for each in trainees])
    clear_checkpoints(run.path)
    return classifier


def _calibration_images(run: Run, data: Dataset) -> Split | None:
    """Return the images to calibrate on, or None if the run isn't meant to be calibrated or can't be."""
    if run.facts.settings.decoder or not run.facts.settings.validation:
        return None
    held = data.calibration
    if held is not None and covers_the_classes(held.labels, data.class_counts):
        return held
    say(
        "The model is not calibrated, since too few classes have held-out images that it has never learnt from. "
        "To calibrate it, give `calibrate` new images."
    )
    return None


def _history(trainee: Trainee) -> MemberHistory:
    job, member, epochs = trainee.job, trainee.index, [Epoch(**entry) for entry in trainee.state.history]
    kept = max(reversed(epochs), key=lambda epoch: epoch.validation or 0) if job.method.objective.robust else epochs[-1]
    if reason := collapse(job, member, trainee.state):
        if (kept.validation or 0) <= constant_score(job, member) + CONSTANT_MARGIN:
            raise EcocError(
                f"Member {member} collapsed: {reason}. Train with a smaller --eps, more --epochs (a slower ramp), "
                "or a model made for this recipe, such as tanhramp32 or tanhsteps32."
            )
        say(f"Member {member} collapsed and was stopped: {reason}. Its best epoch, {kept.epoch}, is kept.")
    return MemberHistory(member=member, kept_epoch=kept.epoch, epochs=epochs, collapsed=reason)


def _validation_curve(run: Run, trainees: Sequence[Trainee]) -> list[float | None] | None:
    """The members pass each epoch at different times, so their logits are put together only now."""
    if (validation := trainees[0].job.validation) is None:
        return None

    def accuracy(epoch: int) -> float | None:
        paths = [logits_path(run.path, each.index, min(epoch, len(each.state.history))) for each in trainees]
        if not all(path.exists() for path in paths):
            return None
        parts = [files.read_arrays(path)["logits"] for path in paths]
        logits = np.mean(parts, axis=0) if run.code.decoding.joint else np.hstack(parts)
        scores = np.asarray(run.code.scores(logits))
        return float(Decisions(logits, scores, scores).correct(validation.labels).mean())

    return [accuracy(epoch + 1) for epoch in range(max(len(each.state.history) for each in trainees))]

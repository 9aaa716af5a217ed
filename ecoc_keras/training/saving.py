"""Joining a run's trained members into one model, and saving it with its record and its snapshots."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras import backend, files
from ecoc_keras.calibration.fitting import calibrate_classifier
from ecoc_keras.calibration.held_out import covers_the_classes
from ecoc_keras.data.dataset import Dataset, Split
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.models.keras_files import save_model
from ecoc_keras.progress import Progress, say
from ecoc_keras.store.records import Epoch, MemberHistory
from ecoc_keras.store.runs import Run
from ecoc_keras.store.writing import clear_checkpoints
from ecoc_keras.training.checkpoints import load_checkpoint, logits_path, snapshot_path
from ecoc_keras.training.members import MemberInTraining

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier


def save_trained_model(
    run: Run,
    kept_members: Sequence[backend.Model],
    members: Sequence[MemberInTraining],
    data: Dataset,
    parents_weights: Sequence[list[np.ndarray]] = (),
) -> Classifier:
    """Calibrate and save the model, mark the run as finished, and delete its checkpoints.

    The model is an ensemble of the `kept_members`, which were taken from another run, and then the trained `members`.
    If `parents_weights` are given for those, and are more accurate on the held-out images, they are saved instead.
    """
    history = [*run.facts.history, *map(_history, members)]
    backend.start()
    from ecoc_keras.models.building import join_members
    from ecoc_keras.models.classifier import classifier_from_logits

    held_out = _calibration_images(run, data)

    def with_weights(weights: Sequence[list[np.ndarray]]) -> Classifier:
        trained = [each.inputs.trained_member(each.index, own) for each, own in zip(members, weights, strict=True)]
        network = join_members([*kept_members, *trained], run.code)
        return classifier_from_logits(network, run.code, run.class_names).with_decoder(run.facts.settings.decoder)

    def save(target: Run, classifier: Classifier) -> Classifier:
        if held_out is not None:
            classifier = calibrate_classifier(classifier, held_out, data.train)
        save_model(classifier.model, target.model_path)
        target.but(finished=True, versions=backend.environment(), **classifier.sizes()).save()
        return classifier

    run = run.but(history=history, validation_accuracy=None if kept_members else _validation_accuracies(run, members))
    if epochs := _snapshot_epochs(run, members):
        with Progress("Saving snapshots", len(epochs)) as progress:
            for epoch in progress.counting(epochs):
                paths = [snapshot_path(run.path, member.index, epoch) for member in members]
                save(_snapshot_run(run, epoch), with_weights([load_checkpoint(path).weights for path in paths]))
    classifier = with_weights([member.state.best_weights or member.state.model_weights for member in members])
    if parents_weights and data.calibration is not None:
        parent = with_weights(parents_weights)
        if _is_better(parent, classifier, data.calibration):
            classifier, run = parent, run.but(history=[each.but(kept_epoch=0) for each in history])
    classifier = save(run, classifier)
    clear_checkpoints(run.path)
    return classifier


def _is_better(parent: Classifier, trained: Classifier, held_out: Split) -> bool:
    """Return whether the parent is right on more of these images than the model that was trained from it."""
    before, after = (each.forward(held_out.images).correct(held_out.labels).mean() for each in (parent, trained))
    verdict = "so the earlier weights are kept" if before > after else "and the new weights are kept"
    say(f"On {len(held_out):,} held-out images, the accuracy went from {before:.1%} to {after:.1%}, {verdict}.")
    return bool(before > after)


def _history(member: MemberInTraining) -> MemberHistory:
    """Return the record of a member's epochs. If it collapsed before it learnt anything, raise an error."""
    epochs = [Epoch(**entry) for entry in member.state.history]
    kept = epochs[-1]
    if member.config.objective.robust:  # The best epoch is kept, and of equally good ones the last.
        kept = max(reversed(epochs), key=lambda epoch: epoch.validation or 0)
    if reason := member.collapse():
        if not member.beats_a_constant(kept.validation or 0):
            raise EcocError(
                f"Member {member.index} collapsed: {reason}. Train with a smaller --eps, with more --epochs so that "
                "the budget grows more slowly, or a model made for this recipe, such as tanhramp32 or tanhsteps32."
            )
        say(f"Member {member.index} collapsed and was stopped: {reason}. Its best epoch, {kept.epoch}, is kept.")
    return MemberHistory(member=member.index, kept_epoch=kept.epoch, epochs=epochs, collapsed=reason)


def _calibration_images(run: Run, data: Dataset) -> Split | None:
    """Return the images to calibrate on, or None if the run isn't meant to be calibrated or can't be."""
    if run.facts.settings.decoder or not run.facts.settings.validation:
        return None
    held_out = data.calibration
    if held_out is not None and covers_the_classes(held_out.labels, data.class_counts):
        return held_out
    say(
        "The model is not calibrated, since too few classes have held-out images that it has never learnt from. "
        "To calibrate it, give `calibrate` new images."
    )
    return None


def _validation_accuracies(run: Run, members: Sequence[MemberInTraining]) -> list[float | None] | None:
    """Return the whole model's accuracy on the held-out images after each epoch, or None if there are no such images.

    The members pass an epoch at different times, so each has stored its logits, and these are decoded together here.
    """
    validation = members[0].inputs.validation
    if validation is None:
        return None

    def accuracy(epoch: int) -> float | None:
        # A member that was stopped early counts with its last epoch.
        paths = [logits_path(run.path, each.index, min(epoch, len(each.state.history))) for each in members]
        if not all(path.exists() for path in paths):
            return None
        by_member = [files.read_arrays(path)["logits"] for path in paths]
        logits = np.mean(by_member, axis=0) if run.code.decoding.joint else np.hstack(by_member)
        return float(Decisions.of_logits(logits, run.code).correct(validation.labels).mean())

    return [accuracy(epoch + 1) for epoch in range(max(len(each.state.history) for each in members))]


def _snapshot_epochs(run: Run, members: Sequence[MemberInTraining]) -> list[int]:
    """Return the epochs, apart from the last, after which every member has kept its weights."""
    epochs = range(1, run.settings["epochs"])
    return [epoch for epoch in epochs if all(snapshot_path(run.path, each.index, epoch).exists() for each in members)]


def _snapshot_run(run: Run, epoch: int) -> Run:
    """Return the run as it was after an epoch. Its folder is `snapshots/epoch-N`, inside the run's own."""
    data = run.facts.data
    if data.relative_path:
        data = data.but(relative_path=Path("../..", data.relative_path).as_posix())
    history = [each.but(epochs=each.epochs[:epoch], kept_epoch=epoch) for each in run.facts.history]
    record = run.facts.but(data=data, history=history, validation_accuracy=None, snapshot_of_epoch=epoch)
    return Run(run.path / "snapshots" / f"epoch-{epoch}", record)

"""Calibrating a classifier: running it on held-out images, and fitting its temperature and its familiarity."""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.calibration.temperature import fit_temperature
from ecoc_keras.calibration.unfamiliar_images import fit_familiarity
from ecoc_keras.coding.probabilities import Threshold
from ecoc_keras.data.dataset import Split, sample_indices, shuffled_classes
from ecoc_keras.data.groups import independent_count
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.progress import Progress

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_MAX_HELD_OUT = 10_000
_THRESHOLDS = 50
# About this many training images describe the classes. With many classes, each still gets the second number.
_TRAINING_SAMPLE, _MIN_PER_CLASS = 3000, 20


def calibrate_classifier(classifier: Classifier, held_out: Split, training: Split | None) -> Classifier:
    """Return a classifier with the same network, fitted probabilities, and a fitted test for unfamiliar images.

    Args:
        classifier: The model to calibrate, which stays as it is.
        held_out: Images that the model hasn't learnt from.
        training: The model's training images, which show what its classes look like. Without them, half of `held_out`
            is used for that.
    """
    held_out = held_out.take(np.sort(sample_indices(len(held_out), _MAX_HELD_OUT, 0)))
    groups = np.arange(len(held_out)) if held_out.groups is None else held_out.groups
    outputs = _outputs_with_features(classifier, held_out, "Calibrating on held-out images")
    calibration = fit_temperature(outputs.evidence, held_out.labels, independent_count(len(held_out), groups))
    confidence = calibration.probabilities(outputs.evidence, np).max(axis=1)
    calibration = calibration.but(thresholds=answer_thresholds(confidence, outputs.correct(held_out.labels), groups))

    # The `reference` images show how unfamiliar an ordinary image seems. They must not be those that describe the
    # classes, since an image lies too close to a class mean that was made from it.
    if training is None:
        describing = _every_other_group(groups)
        reference = describing if describing.all() else ~describing  # A single group has to serve for both.
        features, labels = outputs.features[describing], held_out.labels[describing]
    else:
        training = training.take(_sample_of_each_class(training.labels))
        reference = np.ones(len(held_out), bool)
        features = _outputs_with_features(classifier, training, "Calibrating on training images").features
        labels = training.labels
    independent = independent_count(int(reference.sum()), groups[reference])
    familiarity = fit_familiarity(
        features, labels, outputs.features[reference], outputs.evidence[reference], independent
    )
    return classifier.with_decoder(calibration, familiarity)


def answer_thresholds(confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray) -> tuple[Threshold, ...]:
    """Return how accurate the answers are above each of some thresholds. The labels play no part in choosing those."""
    levels = np.unique(confidence.astype(np.float64).round(4))
    # Halfway between two rounded values, a threshold isn't at the very probability that many sure answers share.
    between = (levels[1:] + levels[:-1]) / 2
    quantiles = np.quantile(confidence, np.arange(1, _THRESHOLDS) / _THRESHOLDS)
    chosen = np.union1d(np.append(0, between)[np.searchsorted(between, quantiles)], [0])
    found = []
    for least in chosen[::-1].round(5).tolist():
        answered = confidence >= least
        if answered.any():
            independent = independent_count(int(answered.sum()), groups[answered])
            found.append(Threshold(least, float(answered.mean()), independent, float(correct[answered].mean())))
    return tuple(found)


def _outputs_with_features(classifier: Classifier, examples: Split, label: str) -> Decisions:
    with Progress(label, len(examples)) as progress:
        outputs = classifier.forward(examples.images, features=True, progress=progress)
    if not (np.isfinite(outputs.evidence).all() and np.isfinite(outputs.features).all()):
        raise EcocError("The model outputs NaN on these images, so it can't be calibrated. Check its weights.")
    return outputs


def _every_other_group(groups: np.ndarray) -> np.ndarray:
    """Return whether each image is in the first, third, fifth... group, in the order in which the groups appear."""
    first_rows = np.sort(np.unique(groups, return_index=True)[1])
    return np.isin(groups, groups[first_rows][::2])


def _sample_of_each_class(labels: np.ndarray) -> np.ndarray:
    """Return the indices of a random sample that has equally many images of each class, as far as there are enough."""
    classes = shuffled_classes(labels)
    per_class = max(_MIN_PER_CLASS, _TRAINING_SAMPLE // len(classes))
    return np.sort(np.concatenate([rows[:per_class] for rows in classes]))

"""Fitting a classifier's decoder, and what it needs to say "I don't know"."""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.coding import calibration
from ecoc_keras.coding.familiarity import Familiarity
from ecoc_keras.data.dataset import Split, draw
from ecoc_keras.data.groups import independent_count
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_KNOWN, _LEAST_OF_A_CLASS = 3000, 20
_MOST_HELD = 10_000
# Images must show at least this share of the classes that as many images drawn at random would show.
_LEAST_CLASSES = 0.7


def calibrated(classifier: Classifier, held: Split, known: Split | None) -> Classifier:
    """`held` are images that the model hasn't learnt from. `known` are others, which show what its classes are like."""
    held = held.take(np.sort(draw(len(held), _MOST_HELD, 0)))
    groups = np.arange(len(held)) if held.groups is None else held.groups
    found = _assessed(classifier, held)
    fitted = calibration.fit(found.evidence, held.labels, independent_count(len(held), groups))
    if known is None:
        # A distance is too small on the images that it was made from, so each half of the groups gets one job.
        in_order = groups[np.sort(np.unique(groups, return_index=True)[1])]
        shaping = np.isin(groups, in_order[::2])
        judging = shaping if shaping.all() else ~shaping
        features, labels = found.features[shaping], held.labels[shaping]
    else:
        known, judging = known.take(_some_of_each_class(known.labels)), np.ones(len(held), bool)
        features, labels = _assessed(classifier, known).features, known.labels
    independent = independent_count(int(judging.sum()), groups[judging])
    familiarity = Familiarity.fit(features, labels, found.features[judging], found.evidence[judging], independent)
    return classifier.with_decoder(fitted, familiarity)


def covers_the_classes(labels: np.ndarray, class_counts: np.ndarray) -> bool:
    """Return whether images with these labels show enough classes to calibrate on.

    A fit on a few easy classes would make the model as sure of all the others. `class_counts` says how common each
    class is, so that a small sample isn't expected to hold every class, nor any sample the rarest.
    """
    expected = (1 - (1 - class_counts / class_counts.sum()) ** len(labels)).sum()
    return bool(len(np.unique(labels)) >= _LEAST_CLASSES * expected)


def _assessed(classifier: Classifier, examples: Split) -> Decisions:
    found = classifier.forward(examples.images, features=True)
    if not (np.isfinite(found.evidence).all() and np.isfinite(found.features).all()):
        raise EcocError("The model outputs NaN on these images, so it can't be calibrated. Check its weights.")
    return found


def _some_of_each_class(labels: np.ndarray) -> np.ndarray:
    order, classes = draw(len(labels), len(labels), 0), np.unique(labels)
    most = max(_LEAST_OF_A_CLASS, _KNOWN // len(classes))
    return np.sort(np.concatenate([order[labels[order] == label][:most] for label in classes]))

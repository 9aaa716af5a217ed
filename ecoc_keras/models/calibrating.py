"""Fitting a classifier's decoder, and what it needs to say "I don't know"."""

from typing import TYPE_CHECKING

import numpy as np

from ecoc_keras.coding import calibration
from ecoc_keras.coding.familiarity import Familiarity
from ecoc_keras.data.dataset import Split, draw
from ecoc_keras.errors import EcocError
from ecoc_keras.models.decisions import Decisions

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_KNOWN, _LEAST_OF_A_CLASS = 3000, 20
_MOST_HELD = 10_000
# Of accuracy. A model that is this much better on its training images would be calibrated to be too sure.
_MEMORISED = 0.02


def calibrated(classifier: "Classifier", held: Split, known: Split | None) -> "Classifier":
    """`held` are images that the model hasn't learnt from. `known` are others, which show what its classes are like."""
    held = held.take(np.sort(draw(len(held), _MOST_HELD, 0)))
    found = _assessed(classifier, held)
    fitted = calibration.fit(found.evidence, held.labels)
    features, evidence = found.features, found.evidence
    if known is None:  # a distance is too small on the images that it was made from, so each half gets one job
        first, second = slice(0, None, 2), slice(min(1, len(held) - 1), None, 2)
        familiarity = Familiarity.fit(features[first], held.labels[first], features[second], evidence[second])
    else:
        known = known.take(_some_of_each_class(known.labels))
        familiarity = Familiarity.fit(_assessed(classifier, known).features, known.labels, features, evidence)
    return classifier.with_decoder(fitted, familiarity)


def has_memorised(classifier: "Classifier", seen: Split, test: Split) -> bool:
    """The test images only decide whether `seen` may stand in for held-out ones. Nothing is fitted to them."""
    samples = (each.take(draw(len(each), _MOST_HELD, 0)) for each in (seen, test))
    on_seen, on_test = (classifier.forward(each.images).correct(each.labels).mean() for each in samples)
    return bool(on_seen > on_test + _MEMORISED)


def _assessed(classifier: "Classifier", examples: Split) -> Decisions:
    found = classifier.forward(examples.images, features=True)
    if not (np.isfinite(found.evidence).all() and np.isfinite(found.features).all()):
        raise EcocError("The model outputs NaN on these images, so it can't be calibrated. Check its weights.")
    return found


def _some_of_each_class(labels: np.ndarray) -> np.ndarray:
    order, classes = draw(len(labels), len(labels), 0), np.unique(labels)
    most = max(_LEAST_OF_A_CLASS, _KNOWN // len(classes))
    return np.sort(np.concatenate([order[labels[order] == label][:most] for label in classes]))

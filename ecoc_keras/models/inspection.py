"""What every figure assumes about a model, checked on the images that it is measured on."""

import math
from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.backend import Model
from ecoc_keras.data.dataset import Split, draw
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError
from ecoc_keras.models.classifier import Classifier
from ecoc_keras.models.inputs import divides_bytes
from ecoc_keras.models.logits import agree, outputs_of

IS_RANDOM = "The model is random: it answers differently each time, as Dropout called with training=True does"
DEPENDS_ON_BATCH = "The model's answer depends on the rest of the batch, as BatchNormalization with training=True does"
_EXAMPLES = 32
_SCALE_EXAMPLES = 300
_CLEARLY_BETTER = 0.1
_BEYOND_GUESSING = 0.2


def seed_variables(model: Model) -> list[Any]:
    """The states of its random generators."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def instability(classifier: Classifier, images: np.ndarray) -> str | None:
    """Return `IS_RANDOM` or `DEPENDS_ON_BATCH` if the model's answer for an image is not fixed, and otherwise None."""
    network = classifier.network
    images = as_floats(images[: limits.fit_batch(_EXAMPLES, classifier.image_shape)])
    others = np.random.default_rng(0).random((2, *images.shape[1:]), np.float32)
    images = np.concatenate([images, others])
    seeds = [(variable, variable.numpy()) for variable in seed_variables(network)]
    first, second = outputs_of(network, images), outputs_of(network, images)
    drew = any((variable.numpy() != before).any() for variable, before in seeds)
    if drew or not np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True):
        return IS_RANDOM
    # Most, not all: where a model rounds, the last bit can change one example's answer.
    regrouped = outputs_of(network, np.concatenate([others[:1], images[: len(images) // 2]]))[1:]
    if agree(regrouped, first[: len(regrouped)], network).mean() < 0.5:
        return DEPENDS_ON_BATCH
    return None


def require_faithful(classifier: Classifier, images: np.ndarray) -> None:
    sample = images[draw(len(images), limits.fit_batch(4 * _EXAMPLES, classifier.image_shape), 0)]
    if not classifier.is_faithful(sample) and not instability(classifier, sample):
        raise EcocError(
            "On these images, the logits that were found in the model don't give its own outputs. Pass a model that "
            "ends before its last activation; or, if it has changed since it was wrapped, make a new Classifier."
        )


def require_same_logits(saved: Classifier, classifier: Classifier) -> None:
    images = np.random.default_rng(0).random((4, *classifier.image_shape), np.float32)
    same = agree(saved.forward(images).logits, classifier.forward(images).logits, classifier.original).all()
    if not same and not instability(classifier, images):
        raise EcocError("Saved and opened again, the model answers differently. Check its own layers' get_config.")


def require_pixel_scale(classifier: Classifier, examples: Split) -> None:
    """Refuse a model that does clearly better on pixels of another usual range than on those it is given."""
    sample = examples.take(draw(len(examples), _SCALE_EXAMPLES, 0))
    images, scale = as_floats(sample.images), classifier.inlet.pixel_scale
    now = classifier.forward(images).correct(sample.labels)
    guess = np.bincount(sample.labels).max() / len(sample)
    for low, high in ((0, 255), (0, 1), (-1, 1)):
        if (low, high) == (0, scale):
            continue
        then = classifier.forward((low + (high - low) * images) / np.float32(scale)).correct(sample.labels)
        gained, lost = (then & ~now).sum(), (now & ~then).sum()
        clear = gained - lost >= max(_CLEARLY_BETTER * len(sample), 3 * math.sqrt(gained + lost))
        # Without biases a network decides alike at any scale, but its first layer can still show what it expects.
        built_for_it = (high, scale) == (255, 1) and gained >= lost and divides_bytes(classifier.original)
        if (clear or built_for_it) and then.mean() > guess + _BEYOND_GUESSING * (1 - guess):
            remedy = f"Pass --pixel-scale {high}, or use Classifier(model, pixel_scale={high})."
            raise EcocError(
                f"The model seems to expect pixels from {low} to {high}: it gets {then.mean():.0%} of {len(sample)} "
                f"images right that way, and {now.mean():.0%} from 0 to {scale:g}. "
                + ("Put keras.layers.Rescaling(2, offset=-1) in front of it." if low else remedy)
            )

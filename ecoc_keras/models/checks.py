"""Checks of what every measurement assumes about a model, made on the images that it is measured on.

A model must give each image one fixed answer, its logits must be the ones that we found in it, and it must get its
pixels in the form that it learnt from. Otherwise an accuracy or a proof would be wrong without anyone noticing.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ecoc_keras import limits
from ecoc_keras.backend import Model
from ecoc_keras.data.dataset import Split, sample_indices
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError
from ecoc_keras.graphs.inputs import Standardisation
from ecoc_keras.graphs.logits import agree, outputs_of
from ecoc_keras.models.classifier import Classifier
from ecoc_keras.progress import say

# These are the two reasons why a model may have no fixed answer for an image, worded for messages.
IS_RANDOM = "The model is random: it answers differently each time, as Dropout called with training=True does"
DEPENDS_ON_BATCH = "The model's answer depends on the rest of the batch, as BatchNormalization with training=True does"

# These are the numbers of images that the checks use.
_STABILITY_EXAMPLES, _FAITHFULNESS_EXAMPLES, _SCALE_EXAMPLES = 32, 128, 300
# Every input convention is tried on a few images first, and only the most promising ones are tried on the rest.
_SCREENING_EXAMPLES, _FINALISTS = 40, 3
# A gain in accuracy of this many standard errors is not put down to luck.
_SIGNIFICANT = 3
# A model is refused if another convention raises its accuracy by this much.
_CLEARLY_BETTER = 0.1
# A convention counts only if it puts right this share of the mistakes of always guessing the commonest class.
_BEYOND_GUESSING = 0.2


def seed_variables(model: Model) -> list[Any]:
    """Return the variables that hold the states of the model's random generators."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def instability(classifier: Classifier, images: np.ndarray) -> str | None:
    """Return `IS_RANDOM` or `DEPENDS_ON_BATCH` if the model's answer for an image is not fixed, and otherwise None."""
    network = classifier.network
    images = as_floats(images[: limits.fit_batch(_STABILITY_EXAMPLES, classifier.image_shape)])
    noise = np.random.default_rng(0).random((2, *images.shape[1:]), np.float32)
    images = np.concatenate([images, noise])

    # A model that draws random numbers is random, even if they happen not to change these outputs.
    seeds = [(variable, variable.numpy()) for variable in seed_variables(network)]
    first, second = outputs_of(network, images), outputs_of(network, images)
    drew_numbers = any((variable.numpy() != before).any() for variable, before in seeds)
    if drew_numbers or not np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True):
        return IS_RANDOM

    # Run half of the images again in other company. A few answers may differ: where a model rounds its values, the last
    # bit can change one.
    regrouped = outputs_of(network, np.concatenate([noise[:1], images[: len(images) // 2]]))[1:]
    if agree(regrouped, first[: len(regrouped)], network).mean() < 0.5:
        return DEPENDS_ON_BATCH
    return None


def require_faithful(classifier: Classifier, images: np.ndarray) -> None:
    """Refuse a model whose outputs on these images don't follow from the logits that were found in it."""
    sample = images[sample_indices(len(images), limits.fit_batch(_FAITHFULNESS_EXAMPLES, classifier.image_shape), 0)]
    if not classifier.is_faithful(sample) and not instability(classifier, sample):
        raise EcocError(
            "On these images, the logits that were found in the model don't give its own outputs. Pass a model that "
            "ends before its last activation; or, if it has changed since it was wrapped, make a new Classifier."
        )


def require_same_logits(saved: Classifier, classifier: Classifier) -> None:
    """Refuse a model that answers differently once it has been saved and opened again as `saved`."""
    images = np.random.default_rng(0).random((4, *classifier.image_shape), np.float32)
    same = agree(saved.forward(images).logits, classifier.forward(images).logits, classifier.original).all()
    if not same and not instability(classifier, images):
        raise EcocError("Saved and opened again, the model answers differently. Check its own layers' get_config.")


# These are the usual ways to prepare a model's input.
_RANGES = {
    Standardisation(): "pixels from 0 to 1",
    Standardisation(255): "pixels from 0 to 255",
    Standardisation(2, (1,)): "pixels from -1 to 1",
}
_IN_RGB = _RANGES | {
    Standardisation(1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)): "ImageNet's mean and standard deviation",
    Standardisation(255, (123.68, 116.779, 103.939)): "pixels from 0 to 255 less Caffe's means",
}
_IN_COLOUR = _IN_RGB | {replace(each, bgr=True): f"{name}, in BGR order" for each, name in _IN_RGB.items()}


def _remedy(convention: Standardisation) -> str:
    """Return the instructions for giving the model its input in this convention."""
    if convention == Standardisation(convention.white):
        return f"Pass --pixel-scale {convention.white}, or use Classifier(model, pixel_scale={convention.white})."
    mean, std = (",".join(f"{each:g}" for each in values) for values in (convention.mean, convention.std))
    return (
        f"Adopt it with `--pixel-scale {convention.white} --mean {mean} --std {std}{' --bgr' * convention.bgr}`, or "
        "with the values that it was trained with if you know them. In Python, `save_run` takes the same options."
    )


def _accuracy_beyond_guessing(labels: np.ndarray) -> float:
    """Return the accuracy above which a model does clearly better than always guessing the commonest class."""
    guessing = np.bincount(labels).max() / len(labels)
    return guessing + _BEYOND_GUESSING * (1 - guessing)


def warn_if_near_chance(classifier: Classifier, examples: Split) -> None:
    """Name the likely causes if the model does hardly better than always guessing the commonest class."""
    sample = examples.take(sample_indices(len(examples), _SCALE_EXAMPLES, 0))
    accuracy = classifier.forward(sample.images).correct(sample.labels).mean()
    # If nearly all images are of one class, even a good model can't beat guessing, so 90% is always enough.
    if accuracy < min(0.9, _accuracy_beyond_guessing(sample.labels)):
        say(
            f"The model gets only {accuracy:.0%} of {len(sample)} images right, which is near chance. Most likely its "
            "pixels aren't prepared as they were in training (--mean, --std, --pixel-scale, --bgr), its classes are "
            "in another order (--class-names), or it learnt from other images than these."
        )


def require_pixel_scale(classifier: Classifier, examples: Split) -> None:
    """Refuse a model that does clearly better under another usual input convention than on the pixels it is given.

    A gain that is small, but too large to be luck, gets a notice instead.
    """
    sample = examples.take(sample_indices(len(examples), _SCALE_EXAMPLES, 0))
    baseline = classifier.forward(sample.images).correct(sample.labels)
    if (~baseline).sum() < _SIGNIFICANT**2:
        return  # Putting all of so few mistakes right would still not be significant.
    tried = _promising_conventions(classifier, sample, baseline)
    if not tried:
        return
    best, improved = max(tried.items(), key=lambda item: item[1].sum())
    beats_guessing = improved.mean() > _accuracy_beyond_guessing(sample.labels)
    if not beats_guessing or _gain_in_standard_errors(baseline, improved) < _SIGNIFICANT:
        return
    adapter = classifier.input_adapter
    evidence = (
        f"it gets {improved.mean():.0%} of {len(sample)} images right that way, and {baseline.mean():.0%} on pixels "
        f"from 0 to {adapter.pixel_scale:g}. {_remedy(best)}"
    )
    if improved.sum() - baseline.sum() >= _CLEARLY_BETTER * len(sample):
        raise EcocError(f"The model seems to expect {_IN_COLOUR[best]}: {evidence}")
    say(f"The figures may be too low, because the model may expect {_IN_COLOUR[best]}: {evidence}")


def _promising_conventions(
    classifier: Classifier, sample: Split, baseline: np.ndarray
) -> dict[Standardisation, np.ndarray]:
    """Return which images the model gets right under each convention that might beat the one that it has.

    `baseline` says which images it gets right as it is.
    """
    scale, count = classifier.input_adapter.pixel_scale, _SCREENING_EXAMPLES

    def correct(convention: Standardisation, start: int, stop: int) -> np.ndarray:
        if start >= len(sample):
            return np.zeros(0, bool)
        # The classifier multiplies its input by its pixel scale, which the convention is to replace.
        images = np.asarray(convention(as_floats(sample.images[start:stop]))) / np.float32(scale)
        return classifier.forward(images).correct(sample.labels[start:stop])

    conventions = _IN_COLOUR if classifier.image_shape[2] == 3 else _RANGES
    others = [each for each in conventions if each != Standardisation(scale)]
    screened = {each: correct(each, 0, count) for each in others}
    finalists = sorted(screened, key=lambda each: -screened[each].sum())[:_FINALISTS]
    return {
        each: np.concatenate([screened[each], correct(each, count, len(sample))])
        for each in finalists
        if _gain_in_standard_errors(baseline[:count], screened[each]) > -2  # Anything lower is plainly worse already.
    }


def _gain_in_standard_errors(before: np.ndarray, after: np.ndarray) -> float:
    """Compare two sets of right and wrong answers on the same images, as McNemar's test does."""
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return (gained - lost) / math.sqrt(max(gained + lost, 1))

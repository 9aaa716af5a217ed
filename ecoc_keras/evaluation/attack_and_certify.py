"""Running one attack or one certifier. A run stores each result, and asking again returns the stored one."""

from collections.abc import Callable
from typing import Any

from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.attacks.external import FunctionAttack
from ecoc_keras.measurement.base import Request
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import Examples, Target, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.proofs.base import DEFAULT_METHOD, Certifier
from ecoc_keras.settings import Amount, Count, PathLike, Whole, check_arguments, without_none
from ecoc_keras.store.results import Result


@check_arguments
def attack(
    target: Target,
    name: str | BaseAttack | Callable[..., Any],
    images: Examples | None = None,
    labels: Examples | None = None,
    *,
    examples: Count | None = None,
    seed: Whole = 0,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Result:
    """Run one attack, and return its result.

    The attack only proposes images. They are clipped to the budget, and the model's real decoder then judges them.

    Args:
        target: A run, which stores the result; or a `Classifier` or Keras model, with `images` and `labels`.
        name: An attack's name, such as "pgd" or "adaptive"; an `Attack`; or a function of
            `(classifier, images, labels, eps)` that returns adversarial images. The function is called on batches of
            float32 images in [0, 1], and receives all `options` but `eps`, `norm` and `target_class` as keywords.
        images: Test images of shape (count, height, width, channels), in [0, 1] or from 0 to 255; or a
            `tf.data.Dataset` of images and labels.
        labels: Class numbers or class names, of shape (count,).
        examples: How many test images to attack. Each attack has its own default.
        seed: The seed that draws those images.
        data_dir: Where the run's data is, if it has moved since training.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on, in place of local processes.
        **options: The attack's own settings, such as `eps`, `norm` and `target_class`. The option `--from` is `from_`.

    Returns:
        A `Result` with the `accuracy` and its `interval`, the `outcomes` for each example, and the images in `arrays`.

    >>> import ecoc_keras
    >>> test = ecoc_keras.load_dataset("mnist-sample").test
    >>> result = attack(ecoc_keras.load("mnist-adversarial"), "noise", test.images, test.labels, examples=10)
    >>> result.arrays["adversarial"].shape
    (10, 28, 28, 1)
    """
    chosen = find_attack(name, options)
    request = Request(chosen, examples, seed, with_images=chosen.makes_images)
    placement = Placement(workers=workers, scheduler=scheduler)
    return measure(as_subject(target, images, labels, data_dir), request, placement)


def find_attack(name: object, options: dict[str, Any]) -> BaseAttack:
    """Return the attack that a name, a class, an object or a user's function stands for, with these settings."""
    given = without_none(options)
    if callable(name) and not isinstance(name, type | BaseAttack):
        attack_settings = {key: given.pop(key) for key in ("norm", "eps", "target_class") if key in given}
        return FunctionAttack(function=name, keywords=given, **attack_settings)
    return BaseAttack.of(name, **given)


@check_arguments
def certify(
    target: Target,
    images: Examples | None = None,
    labels: Examples | None = None,
    *,
    eps: Amount | None = None,
    examples: Count | None = None,
    seed: Whole = 0,
    method: str | Certifier = DEFAULT_METHOD,
    data_dir: PathLike | None = None,
    workers: Count | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Result:
    """Prove for as many test images as possible that no attack within the budget can make the model misclassify them.

    Args:
        target: A run, which stores the result; or a `Classifier` or Keras model, with `images` and `labels`.
        images: Test images of shape (count, height, width, channels), in [0, 1] or from 0 to 255; or a
            `tf.data.Dataset` of images and labels.
        labels: Class numbers or class names, of shape (count,).
        eps: The budget, which is the most that each pixel may change. By default it is the run's, or 8/255 for a
            model in memory.
        examples: How many test images to certify. By default all are.
        seed: The seed that draws those images.
        method: A certifier's name, or a `Certifier`. "auto" tries "interval", "linear" and "branch" in turn, each on
            the images that are still undecided. "smoothing" certifies the smoothed model, with an L2 budget.
        data_dir: Where the run's data is, if it has moved since training.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster to work on, in place of local processes.
        **options: The certifier's own settings.

    Returns:
        A `Result` whose `accuracy` is the share of images that are proved. `outcomes["correct"]` says which they are.
        With "auto", the `record` also counts the images that are `proved`, `broken` and `undecided`.

    >>> certify("mnist-certified").accuracy
    0.9182
    """
    request = Request(Certifier.from_options(options | {"method": method, "eps": eps}), examples, seed)
    placement = Placement(workers=workers, scheduler=scheduler)
    return measure(as_subject(target, images, labels, data_dir), request, placement)

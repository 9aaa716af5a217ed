"""Finding a measurement by its name, and running one attack or one certifier. Results are stored and reused."""

from collections.abc import Callable
from typing import Any

from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.attacks.submitted import Function
from ecoc_keras.errors import unknown
from ecoc_keras.measurement import benign as benign  # Importing it makes its measurements known.
from ecoc_keras.measurement.base import Measurement, Request, TableColumn
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import Examples, Target, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.proofs.base import DEFAULT_METHOD, Certifier
from ecoc_keras.settings import Amount, Count, PathLike, Whole, checked, without_none
from ecoc_keras.store.results import Result


def known_measurements() -> dict[str, type[Measurement]]:
    """Return every measurement, ours and the user's, by the name that `evaluate` and experiment files know it by."""
    classes = [*Measurement.known().values(), *Perturbation.known().values(), Certifier.named(DEFAULT_METHOD)]
    return {each.result_kind(): each for each in classes}


def measurement_named(name: str) -> type[Measurement]:
    known = known_measurements()
    if name.lower() not in known:
        raise unknown("measurement", name, known)
    return known[name.lower()]


def default_measurements() -> list[type[Measurement]]:
    """Return those that `evaluate` makes by default. Quick ones come first, so an interrupted run has most to show."""
    defaults = [each for each in known_measurements().values() if each.evaluation_order is not None]
    return sorted(defaults, key=lambda each: each.evaluation_order or 0)


def table_columns() -> dict[str, TableColumn]:
    """Return the columns that every table has, from left to right, by the name of the measurement that fills each."""
    columns = {name: each.table_column for name, each in known_measurements().items() if each.table_column}
    return dict(sorted(columns.items(), key=lambda item: item[1].position))


@checked
def attack(
    target: Target,
    name: str | Perturbation | Callable[..., Any],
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
    """Run one attack. Whatever it finds is clipped to the budget, and judged by the real decoder.

    Args:
        target: A run, which stores the result; or a `Classifier` or Keras model, with `images` and `labels`.
        name: Such as "pgd" or "adaptive"; an `Attack`; or a function of (classifier, images, labels, eps) that returns
            adversarial images. That is called on batches of float32 images in [0, 1], with any options unknown to us.
        images: Of shape (count, height, width, channels), in [0, 1] or from 0 to 255; or a `tf.data.Dataset`.
        labels: Class numbers or class names, of shape (count,).
        examples: The size of the sample, which `seed` draws.
        data_dir: Where a run's data is now.
        workers: Local processes; or `scheduler`, the address of a Dask cluster.
        **options: The attack's own settings, such as `eps`, `norm` and `target_class`. `--from` is `from_`.

    Returns:
        The `accuracy` with its `interval`, the `outcomes` for each example, and the images as `arrays`.

    >>> import ecoc_keras
    >>> test = ecoc_keras.load_dataset("mnist-sample").test
    >>> result = attack(ecoc_keras.load("mnist-adversarial"), "noise", test.images, test.labels, examples=10)
    >>> result.arrays["adversarial"].shape
    (10, 28, 28, 1)
    """
    request = Request(find_attack(name, options), examples, seed, with_images=True)
    placement = Placement(workers=workers, scheduler=scheduler)
    return measure(as_subject(target, images, labels, data_dir), request, placement)


def find_attack(name: object, options: dict[str, Any]) -> Perturbation:
    """Return the attack that a name, a class, an object or a user's function stands for, with these settings."""
    given = without_none(options)
    if callable(name) and not isinstance(name, type | Perturbation):
        ours = {key: given.pop(key) for key in ("norm", "eps", "target_class") if key in given}
        return Function(function=name, keywords=given, **ours)
    return Perturbation.of(name, **given)


@checked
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
    """The share of examples that are proved to be classified correctly under every L-inf attack.

    Args:
        target, images, labels, seed, data_dir, workers, scheduler: As for `attack`.
        eps: The budget. By default the run's, or 8/255 for a model in memory.
        examples: The size of the sample. By default the whole test set.
        method: "auto" escalates through "interval", "linear" and "branch". "smoothing" certifies the smoothed model,
            in L2. Or a `Certifier`. Its settings are the `options`.

    Returns:
        The `accuracy` with its `interval`, and in `outcomes["correct"]` whether each example is proved. From
        "auto", the `record` counts those that are `proved`, `broken` and `undecided`.

    >>> certify("mnist-certified").accuracy
    0.9169
    """
    request = Request(Certifier.from_options(options | {"method": method, "eps": eps}), examples, seed)
    placement = Placement(workers=workers, scheduler=scheduler)
    return measure(as_subject(target, images, labels, data_dir), request, placement)

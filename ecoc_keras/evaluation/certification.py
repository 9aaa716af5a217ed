"""Proving that no image within eps of a test image is misclassified."""

from typing import Any

from ecoc_keras.measures.pending import Request
from ecoc_keras.measures.running import measure
from ecoc_keras.measures.subject import Examples, Target, as_subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.proofs.certifier import Certifier
from ecoc_keras.settings import Amount, Count, PathLike, Whole, checked, without_none
from ecoc_keras.store.results import Result

DEFAULT_METHOD = "auto"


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
    chosen, placement = find_certifier(method, options | {"eps": eps}), Placement(workers=workers, scheduler=scheduler)
    return measure(as_subject(target, images, labels, data_dir), Request(chosen, examples, seed), placement)


def find_certifier(method: object, options: dict[str, Any]) -> Certifier:
    return Certifier.of(method, **without_none(options))

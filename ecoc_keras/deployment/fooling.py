"""Changing one picture as little as possible, so that a model gets it wrong even after it has been saved as a PNG."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ecoc_keras import files
from ecoc_keras.attacks import losses
from ecoc_keras.attacks.adaptive.apgd import apgd
from ecoc_keras.attacks.region import Region
from ecoc_keras.attacks.search_loop import Goal
from ecoc_keras.attacks.smallest import Smallest, SmallestSearch
from ecoc_keras.backend import keras, ops
from ecoc_keras.coding.decodings import WEAKEST_FIRST
from ecoc_keras.data.images.image_files import ImageReader, upright_size
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.data.resizing import as_image, resizing_matrix, with_channels
from ecoc_keras.deployment.prediction import Prediction, predict_with
from ecoc_keras.errors import EcocError
from ecoc_keras.measurement.base import Batch
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.progress import say
from ecoc_keras.settings import PathLike, Whole, check_arguments
from ecoc_keras.store.loading import load
from ecoc_keras.store.runs import RunLike, open_run

if TYPE_CHECKING:
    from ecoc_keras.models.classifier import Classifier

_POLISHING_STEPS = 40
_COMPARISON_HEIGHT = 320


@dataclass(frozen=True)
class Fooled:
    """What `fool` found.

    Attributes:
        before: The model's answer for the original file.
        after: Its answer for the file that was written.
        linf: The largest change to any pixel of the picture at its own size, with pixels running from 0 to 1.
        l2: The L2 norm of that change.
    """

    before: Prediction
    after: Prediction
    linf: float
    l2: float


@check_arguments
def fool(
    run: RunLike,
    image: PathLike,
    out: PathLike,
    *,
    target_class: str | int | None = None,
    comparison: PathLike | None = None,
    seed: Whole = 0,
    overwrite: bool = False,
) -> Fooled:
    """Write a slightly changed copy of a picture, for which `predict` gives another answer than for the original.

    The copy has the picture's own size and 8 bits for each colour. Its largest change to any pixel is as small as our
    attacks can make it.

    Args:
        run: A finished run.
        image: The picture's file.
        out: The PNG file to write.
        target_class: The name or number of the class that the model is to answer. By default any other class will do.
        comparison: A further PNG file to write, with the original, the magnified change and the result side by side.
        seed: The seed of the search.
        overwrite: Whether to replace output files that exist.

    >>> fool("mnist-tanhens16", "seven.png", "fooled.png", target_class="2").after.class_name  # doctest: +SKIP
    '2'
    """
    opened, source = open_run(run), Path(image).expanduser()
    outputs = [Path(each).expanduser() for each in (out, comparison) if each is not None]
    _check_outputs(source, outputs, overwrite)
    attack = Smallest(target_class=None if target_class is None else str(target_class)).suited(as_subject(opened))
    size, options = upright_size(source), opened.facts.data.reading
    classifier = load(opened)
    [before] = predict_with(classifier, opened, [source])
    if before.class_name == attack.target_class:
        raise EcocError(f"The model answers {before.class_name} for {source} already. Choose another --target-class.")

    [photo] = ImageReader(options, size).read_all([source])
    height, width, channels = classifier.image_shape
    [model_input] = ImageReader(options, (height, width)).read_all([source])
    photo = with_channels(photo, max(channels, photo.shape[2]))
    changeable, start = _with_resizing(classifier, photo, with_channels(model_input, channels))
    label = np.array([classifier.class_names.index(before.class_name or "")])
    say(f"Searching for the smallest change that moves the answer from {before.class_name}.")

    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.png")
        for change in _growing_changes(attack, Batch(changeable, start, label, np.random.default_rng(seed))):
            fooled = np.clip(photo + _enlarged(change, size), 0, 255).astype(np.uint8)
            as_image(fooled).save(trial, compress_level=1)
            # Only the real reader, on the real file, can tell whether the change survives rounding and resizing.
            [after] = predict_with(classifier, opened, [trial])
            has_changed = after.class_name != before.class_name
            if has_changed and attack.target_class in (None, after.class_name):
                break
        else:
            raise EcocError(f"No change to {source} was found that gives the wanted answer. Try another --seed.")

    pictures = [as_image(fooled)] if comparison is None else [as_image(fooled), _side_by_side(photo, fooled)]
    for path, picture in zip(outputs, pictures, strict=True):
        with files.replacing(path) as temporary:
            picture.save(temporary, "PNG")
    difference = (fooled.astype(np.float32) - photo) / 255
    after = Prediction(str(outputs[0]), after.class_name, after.probability)
    return Fooled(before, after, float(np.abs(difference).max()), float(np.linalg.norm(difference)))


def _check_outputs(source: Path, outputs: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in (source, *outputs)}) <= len(outputs):
        raise EcocError("The picture, --out and --comparison must be different files. Choose other names.")
    for path in outputs:
        if path.suffix.lower() != ".png":
            raise EcocError(f"{path} must end in .png, since lossy compression could undo the change.")
        if path.exists() and not overwrite:
            raise EcocError(f"{path} exists already. Choose another name, or pass --overwrite.")


def _with_resizing(classifier: Classifier, photo: np.ndarray, model_input: np.ndarray) -> tuple[Classifier, np.ndarray]:
    """Return a classifier that includes the photo's resizing, and a reduced copy of the photo to attack it on.

    The copy is a batch of one image, at most twice as large as the model's input, since resizing would average away any
    finer change. So a large photo costs no more than a small one, and each pixel of the copy covers a block of its own.
    """
    from ecoc_keras.models.classifier import classifier_from_logits

    if photo.shape[:2] == model_input.shape[:2]:
        return classifier, as_floats(model_input[None])
    sides = list(zip(photo.shape[:2], model_input.shape[:2], strict=True))
    height, width = (min(own, 2 * models) for own, models in sides)
    small_photo = np.atleast_3d(np.asarray(as_image(photo).resize((width, height), Image.Resampling.BOX)))
    start = as_floats(with_channels(small_photo, model_input.shape[2])[None])
    # Each matrix enlarges the change to the photo's size along one axis, and then resizes it to the model's.
    down, across = (
        resizing_matrix(own, models) @ np.eye(small, dtype=np.float32)[_blocks(small, own)]
        for small, (own, models) in zip((height, width), sides, strict=True)
    )
    images = keras.Input(start.shape[1:])
    change = ops.einsum("xw,nywc->nyxc", across, ops.einsum("yh,nhwc->nywc", down, images - start))
    network = keras.Model(images, classifier.network(change + as_floats(model_input[None])))
    return classifier_from_logits(network, classifier.code, classifier.class_names), start


def _growing_changes(attack: Smallest, batch: Batch) -> Iterator[np.ndarray]:
    """Yield changes to the batch's one image in whole levels of 255, from the smallest that may work upwards."""
    classifier, target = batch.classifier, attack.target_labels(batch)
    search = SmallestSearch(batch, "linf", target)
    search.run(attack.first_budget or 1 / 255)
    if np.isinf(search.distance[0]):
        return
    # The nearest mistake is a narrow one, so each budget is used in full to make it as clear as possible.
    if target is None:
        target = classifier.forward(search.nearest).judged(batch.labels)
    true_class, target_class = (losses.one_hot(each, classifier.code) for each in (batch.labels, target))
    goal = Goal(losses.clearest_win, true_class, target_class, WEAKEST_FIRST)
    levels, point = max(1, math.ceil(255 * search.distance[0])), search.nearest
    while levels <= 255:
        yield np.rint(255 * (point - batch.images))[0].astype(np.int16)
        region = Region.around(batch.images, "linf", levels / 255, classifier.live_range)
        point = apgd(classifier, goal, region, region.project(point), _POLISHING_STEPS, step_size=0.25).points
        levels = math.ceil(1.05 * levels)


def _blocks(small: int, large: int) -> np.ndarray:
    """Return, for each of `large` pixels along an axis, which of `small` equal blocks it lies in."""
    return np.arange(large) * small // large


def _enlarged(change: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return change[_blocks(change.shape[0], size[0])][:, _blocks(change.shape[1], size[1])]


def _side_by_side(photo: np.ndarray, fooled: np.ndarray) -> Image.Image:
    """Show the original, the change stretched to full contrast around mid-grey, and the result."""
    change = fooled.astype(np.float32) - photo
    stretched = np.rint(127.5 + 127.5 * change / max(np.abs(change).max(), 1)).astype(np.uint8)
    gap = np.full((len(photo), max(1, photo.shape[1] // 30), photo.shape[2]), 255, np.uint8)
    row = as_image(np.hstack([photo, gap, stretched, gap, fooled]))
    zoom = max(1, _COMPARISON_HEIGHT // row.height)
    return row.resize((zoom * row.width, zoom * row.height), Image.Resampling.NEAREST)

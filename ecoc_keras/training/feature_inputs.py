"""Training only a network's last layer, on features that the layers before it compute once. Those are the trunk."""

import math
import tempfile
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.backend import Model, Tensor, keras, layers, ops
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.progress import Progress
from ecoc_keras.training.inputs import TrainingInputs
from ecoc_keras.training.stage_choice import stage_shares

_DROPOUT = 0.2
# A stage that a parent run's last layer reads keeps at least this share. With none, that part of the parent's layer
# would be lost, and training wouldn't start from the parent's predictions.
_LEAST_INHERITED_SHARE = 0.02
# The features' variance is summed over this many rows at a time, so that they are never copied whole.
_ROWS_AT_ONCE = 4096


class FeatureInputs(TrainingInputs):
    """The inputs for training only the last layer: the examples are features, and a member is one dense layer.

    Each training image has a few views. The first is the image itself, and the others are augmented.

    Attributes:
        mean: What is subtracted from each feature.
        scale: What each feature is then multiplied by. It is zero for the stages of the trunk that weren't chosen.
        initial_weights: The last layer of the weights that were given, as it acts on standardised features. Without
            such weights it is empty, and the layer starts from zeros.
    """

    def __init__(self, images: TrainingInputs, index: int, weights: list[np.ndarray]) -> None:
        """Compute and standardise the features of all `images`.

        They come from all but the last layer of member `index`, with these `weights`, or its initial ones if empty.
        """
        self.images, self.weights = images, weights
        trunk, last_layer = _trunk_and_last_layer(self._whole_member(index))
        features = _compute_features(trunk, images)
        labels = np.tile(images.labels, images.config.view_count)
        train, held_out = features[: len(labels)], features[len(labels) :]

        self.mean = train.mean(axis=0, dtype=np.float64).astype(np.float32)
        features -= self.mean
        kernel, bias = last_layer.get_weights()
        stages = _stage_columns(trunk) if images.config.earlier_stages else [slice(0, len(kernel))]
        shares = stage_shares(train, stages, images.train)
        if weights:
            least = _LEAST_INHERITED_SHARE * shares.sum()
            shares = np.maximum(shares, [least * kernel[stage].any() for stage in stages])
        self.scale = _scale(train, stages, shares)
        features *= self.scale
        inverse_scale = np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)
        self.initial_weights = [kernel * inverse_scale[:, None], bias + self.mean @ kernel] if weights else []
        validation = None if images.validation is None else Split(held_out, images.validation.labels)
        super().__init__(images.config.but(architecture=_LastLayer()), Split(train, labels), validation)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"images": None, "weights": None}

    def _whole_member(self, index: int) -> Model:
        return self.images.trained_member(index, self.weights) if self.weights else self.images.new_member(index)

    def trained_member(self, index: int, weights: list[np.ndarray]) -> Model:
        """Put the trained layer on top of its trunk, with the standardisation folded into its weights."""
        network, kernel = self._whole_member(index), weights[0] * self.scale[:, None]
        _, last_layer = _trunk_and_last_layer(network)
        last_layer.set_weights([kernel, weights[1] - self.mean @ kernel])
        return network


class _LastLayer(BuiltIn):
    def logits(self, features: Tensor, member: Member) -> Tensor:
        return layers.Dense(member.bits, kernel_initializer="zeros")(layers.Dropout(_DROPOUT)(features))


def _trunk_and_last_layer(network: Model) -> tuple[Model, layers.Dense]:
    """Split a network into the layers that compute its features, and the dense layer that makes logits of them."""
    from ecoc_keras.graphs.last_step import find_last_step

    last = find_last_step(network)
    if not last or last.step.kind != "Dense" or not last.is_linear or len(last.step.layer.weights) != 2:
        raise EcocError("This recipe trains only a last dense layer, and the network has none. Use --recipe fast.")
    return last.without_step(), last.step.layer


def _compute_features(trunk: Model, inputs: TrainingInputs) -> np.ndarray:
    """Return the features of the first view of every training image, then the second, and last the held-out images'.

    They are mapped from a temporary file, since those of a large folder may not fit in memory.
    """
    from ecoc_keras.graphs.batch_size import working_size

    backend.start_deterministic()
    size = limits.fit_batch(200, working_size(trunk, trunk.input_shape[1:]))
    forward = backend.compile_batched(lambda x: (ops.cast(trunk(x, training=False), "float32"),), trunk)
    count = inputs.config.view_count * len(inputs.labels) + len(inputs.validation or ())
    with tempfile.TemporaryFile() as file, Progress("Computing features", count) as progress:
        for images in _batches_of_views(inputs, size):
            file.write(forward(images)[0].tobytes())
            progress.advance(len(images))
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+")).reshape(count, -1)


def _batches_of_views(inputs: TrainingInputs, size: int) -> Iterator[np.ndarray]:
    """Yield the images whose features `_compute_features` returns, as float32 batches of at most `size`."""
    from ecoc_keras.training.augmentation import augment

    settings = inputs.config.augmentation.but(flips_alternate=True)
    random = keras.random.SeedGenerator(inputs.config.seed % 2**31)
    held_out = [] if inputs.validation is None else [(inputs.validation, 0)]
    for split, view in [*((inputs.train, view) for view in range(inputs.config.view_count)), *held_out]:
        for start in range(0, len(split), size):
            images = split.images[start : start + size]
            rows, turns = np.arange(len(images)), np.full(len(images), view)
            yield np.asarray(augment(images, rows, turns, settings, random)) if view else as_floats(images)


def _stage_columns(trunk: Model) -> list[slice]:
    """Return which features come from each stage of the trunk. It has several if it ends by concatenating them."""
    from ecoc_keras.graphs.last_step import find_last_step

    last = find_last_step(trunk)
    is_joined = last and last.step.kind == "Concatenate" and len(last.step.outputs[0].shape) == 2
    widths = [source.shape[1] for source in last.step.sources] if last and is_joined else [trunk.output_shape[1]]
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def _scale(centred: np.ndarray, stages: list[slice], shares: np.ndarray) -> np.ndarray:
    """Return a factor for each feature, which gives each stage its share of the variance.

    If the shares add up to one, the features of the stages that have a share then have a mean variance of one.
    """
    parts = np.array_split(centred, math.ceil(len(centred) / _ROWS_AT_ONCE))
    variances = np.sum([np.square(part).sum(axis=0, dtype=np.float64) for part in parts], axis=0) / len(centred)
    widths = np.array([stage.stop - stage.start for stage in stages])
    totals = np.array([variances[stage].sum() or 1 for stage in stages])
    return np.sqrt(shares * widths[shares > 0].sum() / totals).astype(np.float32).repeat(widths)

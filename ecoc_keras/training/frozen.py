"""Training only the last layer. All before it gives an image the same features in every epoch, so it runs once."""

from dataclasses import replace

import numpy as np

from ecoc_keras import backend, limits
from ecoc_keras.backend import Model, Tensor, layers
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError
from ecoc_keras.models.architecture import BuiltIn, Member
from ecoc_keras.progress import Progress
from ecoc_keras.training.job import Job

_DROPOUT = 0.2


class _Head(BuiltIn):
    def logits(self, features: Tensor, member: Member) -> Tensor:
        return layers.Dense(member.bits, kernel_initializer="zeros")(layers.Dropout(_DROPOUT)(features))


class HeadJob(Job):
    """Its examples are features, and its members dense layers."""

    def __init__(self, whole: Job, index: int, weights: list[np.ndarray]) -> None:
        """On the trunk of member `index`, with these weights if there are any."""
        self.whole, self.weights = whole, weights
        trunk = _trunk_and_head(self._whole_member(index))[0]
        mirrors = [False, True] if whole.plan.augmentation.flip else [False]
        views = [(whole.train, mirrored) for mirrored in mirrors]
        held = [] if whole.validation is None else [(whole.validation, False)]
        found = _features(trunk, views + held)
        features = np.concatenate(found[: len(views)])
        self.mean, self.spread = features.mean(axis=0), float(np.sqrt(features.var(axis=0).mean())) or 1.0
        train = Split((features - self.mean) / self.spread, np.tile(whole.labels, len(views)))
        validation = Split((found[-1] - self.mean) / self.spread, held[0][0].labels) if held else None
        method = replace(whole.method, architecture=_Head())
        super().__init__(whole.plan, method, whole.code, whole.seed, train, validation)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"whole": None, "weights": None}

    def _whole_member(self, index: int) -> Model:
        return self.whole.trained_member(index, self.weights) if self.weights else self.whole.new_member(index)

    def trained_member(self, index: int, weights: list[np.ndarray]) -> Model:
        member, (kernel, bias) = self._whole_member(index), weights
        _trunk_and_head(member)[1].set_weights([kernel / self.spread, bias - self.mean @ kernel / self.spread])
        return member


def _trunk_and_head(member: Model) -> tuple[Model, layers.Dense]:
    from ecoc_keras.graphs.trunks import find_ending

    ending = find_ending(member)
    if not ending or ending.step.kind != "Dense" or not ending.is_linear or len(ending.step.layer.weights) != 2:
        raise EcocError("This recipe trains only a last dense layer, and the network has none. Use --recipe fast.")
    return ending.without_step(), ending.step.layer


def _features(trunk: Model, views: list[tuple[Split, bool]]) -> list[np.ndarray]:
    """Of each set of images, mirrored or not."""
    from ecoc_keras.graphs.batch_size import working_size

    backend.start_deterministic()
    size = limits.fit_batch(200, working_size(trunk, trunk.input_shape[1:]))
    run = backend.compile_batched(lambda x: (backend.ops.cast(trunk(x, training=False), "float32"),), trunk)
    with Progress("Computing features", sum(len(split) for split, _ in views)) as progress:

        def of_batch(images: np.ndarray, mirrored: bool) -> np.ndarray:
            progress.advance(len(images))
            return run(as_floats(images[:, :, ::-1] if mirrored else images))[0]

        return [
            np.concatenate([of_batch(split.images[at : at + size], mirrored) for at in range(0, len(split), size)])
            for split, mirrored in views
        ]

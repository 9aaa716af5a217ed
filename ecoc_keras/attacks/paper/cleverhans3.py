"""Running CleverHans 3.0.1, as it was released, on a Keras 3 model."""

import hashlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import tensorflow as tf

from ecoc_keras import backend
from ecoc_keras.graphs.activation_swaps import quick_elu
from ecoc_keras.measurement.base import Batch

# When each example of a batch ends a step of CW's binary search. CleverHans decides by the batch's summed loss. One
# stubborn example then cuts the others' searches short, or keeps them running for nothing. The same rule, applied to
# each example's own loss, gives each the search that it would have alone.


_FIRST_LOSS = 1e6
_PROGRESS = 0.9999
_CHECKS = 10


class SearchStep:
    def __init__(self, constants: np.ndarray, one_hot: np.ndarray, iterations: int, *, targeted: bool) -> None:
        self.direction = -1 if targeted else 1
        self.constants, self.true = constants.astype(np.float32), one_hot > 0
        self.interval, self.iteration = max(iterations // _CHECKS, 1), 0
        self.running = np.ones(len(constants), bool)
        self.previous = np.full(len(constants), _FIRST_LOSS, np.float32)

    def observe(self, squared_distances: np.ndarray, logits: np.ndarray) -> None:
        """Take note of one iteration, and stop the examples that have stalled."""
        if self.iteration % self.interval == 0:
            leads = logits[self.true] - np.where(self.true, -np.inf, logits).max(axis=1)
            losses = self.constants * np.maximum(self.direction * leads, 0) + squared_distances
            self.running &= ~(losses > self.previous * _PROGRESS)
            self.previous = losses
        self.iteration += 1


# The same PGD for less work. Its steps all have one size, so most examples end up circling among a few points.


_REMEMBERED = 64
_SIZE_STEP = 4  # few batch sizes, since oneDNN compiles kernels for each


class GradientMemory:
    """The gradient's signs, which are all that a step uses, at the latest points of each example."""

    def __init__(self, examples: int) -> None:
        self.signs: list[dict[bytes, np.ndarray]] = [{} for _ in range(examples)]
        self.points: list[bytes] = []

    def rows_to_run(self, images: np.ndarray) -> np.ndarray:
        """Those at a new point, and a few more."""
        self.points = [hashlib.sha256(image.tobytes()).digest() for image in images]
        known = np.array([point in signs for point, signs in zip(self.points, self.signs, strict=True)])
        count = max(1, int((~known).sum()))
        return np.sort(np.argsort(known, kind="stable")[: count + -count % _SIZE_STEP]).astype(np.int32)

    def completed(self, gradients: np.ndarray) -> np.ndarray:
        """Signs for every row, from the gradients of those that ran."""
        found = []
        for signs, point, gradient in zip(self.signs, self.points, gradients, strict=True):
            if point not in signs:
                if len(signs) == _REMEMBERED:
                    del signs[next(iter(signs))]
                signs[point] = np.sign(gradient).astype(np.float16)
            found.append(signs[point])
        return np.array(found, np.float32)


tf1 = tf.compat.v1
Logits = Callable[[Any], Any]
# CW waits in one of the session's threads while it calls the session again.
_NESTED_CALLS = tf1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel("ERROR")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


@cache
def _cleverhans() -> Any:
    """CleverHans binds `tensorflow` when it is imported, so for that moment the name means version 1."""
    import_module("setuptools")  # CleverHans imports distutils, which only setuptools provides.
    sys.modules["tensorflow"] = tf1
    try:
        return import_module("cleverhans.attacks")
    finally:
        sys.modules["tensorflow"] = tf


def _on_rows(batch: Batch, logits: Logits, rows: Any, images: Any) -> Any:
    """The logits of these rows, and zeros for the others."""
    found = logits(tf.gather(images, rows))
    return tf.scatter_nd(rows[:, None], found, (len(batch.labels), batch.classifier.code.classes))


def _only_at_new_points(batch: Batch, logits: Logits) -> Logits:
    memory = GradientMemory(len(batch.labels))

    @tf.custom_gradient
    def remembering(images: Any) -> tuple[Any, Any]:
        def signs(gradients: Any) -> Any:
            found = tf.numpy_function(memory.completed, [tf.convert_to_tensor(gradients)], tf.float32)
            return tf.ensure_shape(found, images.shape)

        return tf.identity(images), signs

    def wrapped(images: Any) -> Any:
        rows = tf.ensure_shape(tf.numpy_function(memory.rows_to_run, [images], tf.int32), [None])
        return _on_rows(batch, logits, rows, remembering(images))

    return wrapped


class _CarliniWagnerSession(tf.compat.v1.Session):
    """Follows CleverHans's search by its calls, and takes the examples that have stalled out of the network."""

    def __init__(self, batch: Batch, steps: int, targeted: bool) -> None:
        super().__init__(config=_NESTED_CALLS)
        self.new_step = partial(SearchStep, iterations=steps, targeted=targeted)
        self.batch, self.steps_begun = batch, 0
        self.rows = tf1.placeholder(tf.int32, [None])

    def run(self, fetches: Any, feed_dict: dict[Any, Any] | None = None) -> Any:
        if isinstance(fetches, list) and feed_dict is None:
            return self._iterate(fetches)
        fed = {placeholder.op.name: value for placeholder, value in (feed_dict or {}).items()}
        if "assign_const" in fed:
            self.step = self.new_step(fed["assign_const"], fed["assign_tlab"])
            self.steps_begun += 1
        return super().run(fetches, feed_dict)

    def _iterate(self, fetches: list[Any]) -> tuple[Any, ...]:
        step = self.step
        if step.running.any():
            if step.iteration % 50 == 0:
                self.batch.report(f"search step {self.steps_begun}, iteration {step.iteration:,}")
            rows = np.sort(np.argsort(~step.running, kind="stable")[: backend.padded_size(step.running.sum())])
            self.latest = super().run(fetches, {self.rows: rows})
            step.observe(*self.latest[2:4])
        update, loss, distances, logits, images = self.latest
        # CleverHans keeps the nearest success, so it ignores whatever is infinitely far.
        return update, loss, np.where(step.running, distances, np.inf), logits, images


@contextmanager
def _own_graph(batch: Batch) -> Iterator[Logits]:
    """Makes a new graph the default, and gives log p in it."""
    network, code = batch.classifier.network, batch.classifier.code
    weights = [[v.numpy() for v in group] for group in (network.trainable_variables, network.non_trainable_variables)]
    seed = int(batch.rng.integers(2**31 - 1))

    def log_probabilities(logits: Any, images: Any) -> Any:
        # The last term is zero. It gives CleverHans a gradient of zero where a network has none at all.
        nothing = 0 * tf.reduce_sum(images, axis=(1, 2, 3))[:, None]
        return code.decoding.log_probabilities(tf.cast(logits, tf.float32) + nothing, code)

    def on_constants(images: Any) -> Any:
        constants = ([tf.constant(value) for value in group] for group in weights)
        with quick_elu(network):
            return log_probabilities(network.stateless_call(*constants, images, training=False)[0], images)

    @tf.function(input_signature=[tf.TensorSpec((None, *batch.images.shape[1:]))], autograph=False)
    def outside(images: Any) -> Any:
        return log_probabilities(network(images, training=False), images)

    def calling_out(images: Any) -> Any:
        return tf.ensure_shape(tf.py_function(outside, [images], tf.float32), (images.shape[0], code.classes))

    with _quiet(), tf.Graph().as_default():
        tf1.set_random_seed(seed)
        try:
            with tf.Graph().as_default():
                on_constants(tf.zeros_like(batch.images[:2]))
        except RuntimeError:
            # A layer such as Normalization holds tensors that such a graph can't take in.
            yield calling_out
        else:
            yield on_constants


def _generate(
    name: str, batch: Batch, wanted: np.ndarray | None, session: Any, logits: Logits, **parameters: Any
) -> np.ndarray:
    attacks = _cleverhans()
    attack = getattr(attacks, name)(attacks.CallableModelWrapper(logits, "logits"), sess=session)
    images = tf1.placeholder(tf.float32, batch.images.shape)
    rows = tf.constant(np.eye(batch.classifier.code.classes, dtype="f")[batch.labels if wanted is None else wanted])
    found = attack.generate(
        images, **{"y" if wanted is None else "y_target": rows}, clip_min=0.0, clip_max=1.0, **parameters
    )
    return session.run(found, {images: batch.images})


def pgd(batch: Batch, wanted: np.ndarray | None, **parameters: Any) -> np.ndarray:
    with _own_graph(batch) as logits, tf1.Session() as session:
        remembering = _only_at_new_points(batch, logits)
        return _generate("ProjectedGradientDescent", batch, wanted, session, remembering, **parameters)


def carlini_wagner(batch: Batch, wanted: np.ndarray | None, **parameters: Any) -> np.ndarray:
    parameters |= {"batch_size": len(batch.labels), "abort_early": False}
    with (
        _own_graph(batch) as logits,
        _CarliniWagnerSession(batch, parameters["max_iterations"], wanted is not None) as session,
    ):
        return _generate(
            "CarliniWagnerL2", batch, wanted, session, partial(_on_rows, batch, logits, session.rows), **parameters
        )


def carlini_wagner_alone(batch: Batch, wanted: np.ndarray | None, **parameters: Any) -> np.ndarray:
    """CleverHans at its default batch of one: the slow reference for `carlini_wagner`."""
    with _own_graph(batch) as logits, tf1.Session(config=_NESTED_CALLS) as session:
        return _generate("CarliniWagnerL2", batch, wanted, session, logits, **parameters)

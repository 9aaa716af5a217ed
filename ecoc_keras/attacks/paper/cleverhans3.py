"""Running CleverHans 3.0.1, which was written for TensorFlow 1, on a Keras 3 model.

None of its files is changed. Each attack gets a graph and a session of its own, so TensorFlow stays in eager mode for
everything else. As in the paper, CleverHans is given log p, the logarithm of the probabilities, as the model's logits.

Two shortcuts save most of the work, and change the results only by rounding: `GradientMemory` for PGD, and
`_CarliniWagnerSession` for CW.
"""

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

tf1 = tf.compat.v1
# This is the model as CleverHans sees it: a function from a tensor of images to one of log p.
type GraphModel = Callable[[Any], Any]
# CW waits in one of the session's threads while it calls the session again, so the session needs several threads.
_ALLOW_NESTED_CALLS = tf1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True)


def pgd(batch: Batch, target_labels: np.ndarray | None, **parameters: Any) -> np.ndarray:
    """Return the images that CleverHans's PGD ends at. `parameters` are passed to its `generate`."""
    with _model_in_new_graph(batch) as model, tf1.Session() as session:
        model = _with_gradient_memory(batch, model)
        return _generate("ProjectedGradientDescent", batch, target_labels, session, model, **parameters)


def carlini_wagner(batch: Batch, target_labels: np.ndarray | None, **parameters: Any) -> np.ndarray:
    """Return the nearest mistakes that CleverHans's CW finds, or the clean image where it finds none."""
    parameters |= {"batch_size": len(batch.labels), "abort_early": False}
    with (
        _model_in_new_graph(batch) as model,
        _CarliniWagnerSession(batch, parameters["max_iterations"], target_labels is not None) as session,
    ):
        model = partial(_on_rows_only, batch, model, session.rows)
        return _generate("CarliniWagnerL2", batch, target_labels, session, model, **parameters)


def carlini_wagner_alone(batch: Batch, target_labels: np.ndarray | None, **parameters: Any) -> np.ndarray:
    """Run CW on one image at a time, with no shortcut. Tests and benchmarks compare `carlini_wagner` with this."""
    with _model_in_new_graph(batch) as model, tf1.Session(config=_ALLOW_NESTED_CALLS) as session:
        return _generate("CarliniWagnerL2", batch, target_labels, session, model, **parameters)


def _generate(
    name: str, batch: Batch, target_labels: np.ndarray | None, session: Any, model: GraphModel, **parameters: Any
) -> np.ndarray:
    """Build the graph of the CleverHans attack with this class name, and run it on the batch."""
    attacks = _import_cleverhans_attacks()
    attack = getattr(attacks, name)(attacks.CallableModelWrapper(model, "logits"), sess=session)
    images = tf1.placeholder(tf.float32, batch.images.shape)
    keyword, labels = ("y", batch.labels) if target_labels is None else ("y_target", target_labels)
    parameters[keyword] = tf.constant(np.eye(batch.classifier.code.classes, dtype="f")[labels])
    return session.run(attack.generate(images, clip_min=0.0, clip_max=1.0, **parameters), {images: batch.images})


@cache
def _import_cleverhans_attacks() -> Any:
    """CleverHans binds `tensorflow` when it is imported, so for that moment the name is made to mean version 1."""
    import_module("setuptools")  # CleverHans imports distutils, which only setuptools provides.
    sys.modules["tensorflow"] = tf1
    try:
        return import_module("cleverhans.attacks")
    finally:
        sys.modules["tensorflow"] = tf


@contextmanager
def _model_in_new_graph(batch: Batch) -> Iterator[GraphModel]:
    """Make a new, seeded graph the default, and yield a function that computes the batch's model in that graph."""
    network, code = batch.classifier.network, batch.classifier.code
    weights = [[v.numpy() for v in group] for group in (network.trainable_variables, network.non_trainable_variables)]
    seed = int(batch.rng.integers(2**31 - 1))

    def log_probabilities(logits: Any, images: Any) -> Any:
        # Adding this zero gives CleverHans a gradient of zero, and not an error, if the network has no gradient at all.
        zero = 0 * tf.reduce_sum(images, axis=(1, 2, 3))[:, None]
        return code.decoding.log_probabilities(tf.cast(logits, tf.float32) + zero, code)

    def inside_the_graph(images: Any) -> Any:
        constants = ([tf.constant(value) for value in group] for group in weights)
        with quick_elu(network):
            return log_probabilities(network.stateless_call(*constants, images, training=False)[0], images)

    @tf.function(input_signature=[tf.TensorSpec((None, *batch.images.shape[1:]))], autograph=False)
    def on_the_real_weights(images: Any) -> Any:
        return log_probabilities(network(images, training=False), images)

    def outside_the_graph(images: Any) -> Any:
        found = tf.py_function(on_the_real_weights, [images], tf.float32)
        return tf.ensure_shape(found, (images.shape[0], code.classes))

    with _without_warnings(), tf.Graph().as_default():
        tf1.set_random_seed(seed)
        model = inside_the_graph
        try:
            with tf.Graph().as_default():
                inside_the_graph(tf.zeros_like(batch.images[:2]))
        except RuntimeError:
            # A layer such as Normalization holds eager tensors, which a TensorFlow 1 graph can't take in.
            model = outside_the_graph
        yield model


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence the deprecation warnings that CleverHans's use of TensorFlow 1 causes."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel("ERROR")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _on_rows_only(batch: Batch, model: GraphModel, rows: Any, images: Any) -> Any:
    """Run the model on only these rows of `images`, and return zeros for the other rows."""
    found = model(tf.gather(images, rows))
    return tf.scatter_nd(rows[:, None], found, (len(batch.labels), batch.classifier.code.classes))


class GradientMemory:
    """Remembers the gradient's signs at each example's latest points. The signs are all that a step of PGD uses.

    PGD's steps all have one size, so most examples end up circling among a few points. The network needn't run again
    for a point that has been visited.
    """

    REMEMBERED_POINTS = 64
    # The network runs on a multiple of this many rows, since oneDNN compiles its kernels anew for each batch size.
    ROW_MULTIPLE = 4

    def __init__(self, examples: int) -> None:
        self.signs_by_point: list[dict[bytes, np.ndarray]] = [{} for _ in range(examples)]
        self.points: list[bytes] = []  # This holds a digest of each example's present image.

    def rows_to_run(self, images: np.ndarray) -> np.ndarray:
        """Return the rows whose image is new, and enough others to make up a multiple of `ROW_MULTIPLE`."""
        self.points = [hashlib.sha256(image.tobytes()).digest() for image in images]
        is_known = np.array([point in known for point, known in zip(self.points, self.signs_by_point, strict=True)])
        count = max(1, int((~is_known).sum()))
        return np.sort(np.argsort(is_known, kind="stable")[: count + -count % self.ROW_MULTIPLE]).astype(np.int32)

    def all_signs(self, gradients: np.ndarray) -> np.ndarray:
        """Return the gradient's signs for every row: from `gradients` at a new point, and otherwise from memory."""
        signs = []
        for known, point, gradient in zip(self.signs_by_point, self.points, gradients, strict=True):
            if point not in known:
                if len(known) == self.REMEMBERED_POINTS:
                    del known[next(iter(known))]  # The oldest point is forgotten.
                known[point] = np.sign(gradient).astype(np.float16)
            signs.append(known[point])
        return np.array(signs, np.float32)


def _with_gradient_memory(batch: Batch, model: GraphModel) -> GraphModel:
    """Return a model that runs only at new points, and whose gradient is the signs that a `GradientMemory` gives."""
    memory = GradientMemory(len(batch.labels))

    @tf.custom_gradient
    def remembering(images: Any) -> tuple[Any, Any]:
        def signs(gradients: Any) -> Any:
            found = tf.numpy_function(memory.all_signs, [tf.convert_to_tensor(gradients)], tf.float32)
            return tf.ensure_shape(found, images.shape)

        return tf.identity(images), signs

    def at_new_points_only(images: Any) -> Any:
        rows = tf.ensure_shape(tf.numpy_function(memory.rows_to_run, [images], tf.int32), [None])
        return _on_rows_only(batch, model, rows, remembering(images))

    return at_new_points_only


class _EarlyStopping:
    """Decides when each example ends one step of CW's binary search.

    CleverHans checks ten times whether the loss has fallen, and ends the step if it hasn't. But it checks the sum over
    the batch, so one stubborn example cuts the others' searches short, or keeps them running for nothing. This applies
    the same rule to each example's own loss, which gives each the search that it would have alone.
    """

    def __init__(self, constants: np.ndarray, one_hot: np.ndarray, iterations: int, *, targeted: bool) -> None:
        """Start one step of the binary search, with each example's constant and its true or target class."""
        self.constants = constants.astype(np.float32)
        self.is_given_class = one_hot > 0
        self.direction = -1 if targeted else 1
        self.check_interval = max(iterations // 10, 1)
        self.iteration = 0
        self.running = np.ones(len(constants), bool)
        self.previous_losses = np.full(len(constants), 1e6, np.float32)

    def observe(self, squared_distances: np.ndarray, logits: np.ndarray) -> None:
        """Count one iteration. At every `check_interval`, stop the examples whose Carlini-Wagner loss has stalled."""
        if self.iteration % self.check_interval == 0:
            leads = logits[self.is_given_class] - np.where(self.is_given_class, -np.inf, logits).max(axis=1)
            losses = self.constants * np.maximum(self.direction * leads, 0) + squared_distances
            self.running &= ~(losses > self.previous_losses * 0.9999)
            self.previous_losses = losses
        self.iteration += 1


class _CarliniWagnerSession(tf.compat.v1.Session):
    """A session that follows CW's progress by the calls that it gets, and runs the network only on running examples."""

    def __init__(self, batch: Batch, iterations: int, targeted: bool) -> None:
        super().__init__(config=_ALLOW_NESTED_CALLS)
        self.batch = batch
        self.new_stopping = partial(_EarlyStopping, iterations=iterations, targeted=targeted)
        self.search_step = 0
        self.rows = tf1.placeholder(tf.int32, [None])

    def run(self, fetches: Any, feed_dict: dict[Any, Any] | None = None) -> Any:
        """Run as any session does, but intercept CleverHans's calls so that each example can stop early by itself."""
        if isinstance(fetches, list) and feed_dict is None:  # CleverHans asks for one iteration in this way.
            return self._iterate(fetches)
        fed = {placeholder.op.name: value for placeholder, value in (feed_dict or {}).items()}
        if "assign_const" in fed:  # It starts each step of the binary search by setting the constants.
            self.stopping = self.new_stopping(fed["assign_const"], fed["assign_tlab"])
            self.search_step += 1
        return super().run(fetches, feed_dict)

    def _iterate(self, fetches: list[Any]) -> tuple[Any, ...]:
        """Run one iteration of the attack on the examples that haven't stopped, and return what CleverHans expects."""
        stopping = self.stopping
        if stopping.running.any():
            if stopping.iteration % 50 == 0:
                self.batch.report(f"search step {self.search_step}, iteration {stopping.iteration:,}")
            count = backend.padded_size(stopping.running.sum())
            rows = np.sort(np.argsort(~stopping.running, kind="stable")[:count])
            self.latest = super().run(fetches, {self.rows: rows})
            stopping.observe(*self.latest[2:4])
        update, loss, distances, logits, images = self.latest
        # CleverHans keeps the nearest success, so an infinite distance makes it ignore a stopped example.
        return update, loss, np.where(stopping.running, distances, np.inf), logits, images

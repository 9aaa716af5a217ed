"""The paper's PGD and CW, run by CleverHans 3.0.1 as it was released. Only this module knows TensorFlow 1."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import tensorflow as tf

from ecoc_keras.attacks.contract import Batch, Candidates
from ecoc_keras.attacks.surrogates import log_probabilities

tf1 = tf.compat.v1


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
    import_module("setuptools")  # provides distutils on Python 3.12+
    sys.modules["tensorflow"] = tf1
    try:
        return import_module("cleverhans.attacks")
    finally:
        sys.modules["tensorflow"] = tf


class _ReportingSession(tf.compat.v1.Session):
    """CW runs the session once an iteration, which is the only sign of its progress."""

    def __init__(self, report: Callable[[str], None]) -> None:
        # The attack waits in one of the session's threads while it calls the session again.
        super().__init__(config=tf1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True))
        self.report, self.calls = report, 0

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        if self.calls % 50 == 0:
            self.report(f"iteration {self.calls:,}")
        return super().run(*args, **kwargs)


def _generate(name: str, batch: Batch, **parameters: Any) -> Candidates:
    network, code = batch.classifier.network, batch.classifier.code
    weights = [[v.numpy() for v in group] for group in (network.trainable_variables, network.non_trainable_variables)]
    with _quiet():
        attacks = _cleverhans()
        with tf.Graph().as_default(), _ReportingSession(batch.report) as session:
            tf1.set_random_seed(int(batch.rng.integers(2**31 - 1)))
            constants = [[tf.constant(value) for value in group] for group in weights]

            def logits(images: Any) -> Any:
                return log_probabilities(network.stateless_call(*constants, images, training=False)[0], code)

            attack = getattr(attacks, name)(attacks.CallableModelWrapper(logits, "logits"), sess=session)
            images = tf1.placeholder(tf.float32, batch.images.shape)
            labels = tf.constant(np.eye(code.classes, dtype=np.float32)[batch.labels])
            found = attack.generate(images, y=labels, clip_min=0.0, clip_max=1.0, **parameters)
            return Candidates(session.run(found, {images: batch.images}))


def pgd(batch: Batch) -> Candidates:
    settings = batch.settings
    return _generate(
        "ProjectedGradientDescent",
        batch,
        eps=settings["eps"],
        eps_iter=settings["step_size"],
        nb_iter=settings["steps"],
    )


def carlini_wagner(batch: Batch, together: int | None = None) -> Candidates:
    return _generate(
        "CarliniWagnerL2",
        batch,
        batch_size=together or len(batch.labels),
        learning_rate=batch.settings["learning_rate"],
        binary_search_steps=batch.settings["search_steps"],
        max_iterations=batch.settings["steps"],
    )

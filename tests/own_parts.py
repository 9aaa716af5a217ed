"""A researcher's own file, which adds an architecture, a decoder, an attack and a certifier through --plugin."""

import keras
import numpy as np

import ecoc_keras


class Linear(ecoc_keras.Architecture):
    name = "linear"
    gain: float = 2.0

    def logits(self, images, member):
        return keras.layers.Dense(member.bits)(keras.layers.Flatten()(self.gain * images))


class Clipped(ecoc_keras.Decoding):
    name = "clipped"
    limit: float = 0.5
    margins = ecoc_keras.Decoding.worst_end_margins

    def activate(self, logits):
        return keras.ops.clip(logits, -self.limit, self.limit)


class Invert(ecoc_keras.Attack):
    name = "invert"
    batch_size = 15
    strength: float = 1.0

    def search(self, batch):
        return batch.images + self.strength * (1 - 2 * batch.images)


class OnlyAtZero(ecoc_keras.Certifier):
    """Proves the correct examples at an eps of zero. If `boastful`, it falsely claims to prove every example."""

    name = "only-at-zero"
    boastful: bool = False

    def prove(self, batch):
        right = batch.classifier.predict(batch.images) == batch.labels
        return np.ones_like(right) if self.boastful else right & (self.eps == 0)

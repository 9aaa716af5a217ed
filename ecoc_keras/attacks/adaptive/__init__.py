"""The adaptive attack: a cascade of searches, which gives the robust accuracy."""

from ecoc_keras.attacks.adaptive.attack import Adaptive

__all__ = ["Adaptive"]

"""The paper's attacks, run by CleverHans 3.0.1. Only this package knows TensorFlow 1."""

from ecoc_keras.attacks.paper.gradient_attacks import BlindSpot, CarliniWagner, Pgd
from ecoc_keras.attacks.paper.noise import Noise, RandomPixels

__all__ = ["BlindSpot", "CarliniWagner", "Noise", "Pgd", "RandomPixels"]

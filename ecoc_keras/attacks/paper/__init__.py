"""The attacks in the paper's tables, with the paper's settings as their defaults.

PGD, CW and BSA are run by CleverHans 3.0.1, as in the paper. Only `cleverhans3` deals with that and with TensorFlow 1.
"""

from ecoc_keras.attacks.paper.carlini_wagner import BlindSpot, CarliniWagner
from ecoc_keras.attacks.paper.daa import DistributionallyAdversarial
from ecoc_keras.attacks.paper.noise import Noise, RandomPixels
from ecoc_keras.attacks.paper.pgd import Pgd

__all__ = ["BlindSpot", "CarliniWagner", "DistributionallyAdversarial", "Noise", "Pgd", "RandomPixels"]

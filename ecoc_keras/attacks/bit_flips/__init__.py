"""The attack that flips bits in a model's weights. `attack` runs and scores the searches that `search` defines."""

from ecoc_keras.attacks.bit_flips.attack import BitFlips

__all__ = ["BitFlips"]

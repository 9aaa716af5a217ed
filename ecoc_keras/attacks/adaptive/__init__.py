"""The adaptive attack, which gives the robust accuracy. It is called adaptive because it is made for output codes.

Start with `cascade`, which runs the searches in order. `standard_effort` decides which examples get the longer ones,
`attack` has the settings, and each other file has one search.
"""

from ecoc_keras.attacks.adaptive.attack import Adaptive

__all__ = ["Adaptive"]

"""Linear bounds, and branch and bound. They compute in NumPy, on a model's own matrices."""

from ecoc_keras.proofs.linear.certifiers import Branch, Linear

__all__ = ["Branch", "Linear"]

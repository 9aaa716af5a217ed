"""Bounds on what a network can output when each pixel of an image may move within a range.

`rules` says what each kind of layer computes, and both kinds of bound are built from it: `interval_bounds` is quick and
differentiable, and `linear` is tighter. `verifier` applies them to a `Classifier`, and is the place to start reading.
"""

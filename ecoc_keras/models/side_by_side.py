"""Running a network's alike branches as one."""

from collections.abc import Sequence

import keras
from keras import ops

from ecoc_keras.backend import Tensor


def side_by_side(branches: Sequence[keras.Model], inputs: list[Tensor]) -> Tensor:
    """The one output of each, as columns. They must differ only in their weights, all of them trainable."""
    inputs = [ops.convert_to_tensor(each) for each in inputs]
    stacked = [ops.stack(alike) for alike in zip(*(each.trainable_variables for each in branches), strict=True)]
    outputs = ops.vectorized_map(lambda weights: branches[0].stateless_call(weights, [], inputs)[0], stacked)
    return ops.transpose(outputs[..., 0])

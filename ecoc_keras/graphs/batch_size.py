"""How many images fit through a network at once."""

import math

import keras

from ecoc_keras import limits
from ecoc_keras.graphs.graph import flat_graph
from ecoc_keras.graphs.layers import Enlarge

# A training step may keep this many intermediate values for its backward pass. They take half a gigabyte, and their
# gradients take as much again.
_KEPT_VALUES = 2**27


def working_size(network: keras.Model, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the height and width that decide a network's memory: those of the images, unless it enlarges them."""
    sizes = [image_shape[:2]]
    for layer in network.layers:
        if isinstance(layer, keras.Model):
            sizes.append(working_size(layer, image_shape))
        elif isinstance(layer, keras.layers.Resizing | Enlarge):
            sizes.append((layer.height, layer.width))
    return max(sizes, key=math.prod)


def training_parts(network: keras.Model, batch_size: int) -> int:
    """Return into how many smaller batches a training batch must be cut, so that each fits in memory."""
    shape = network.input_shape[1:]
    images_that_fit = limits.fit_batch(batch_size, working_size(network, shape)) if len(shape) == 3 else batch_size
    if images_that_fit < batch_size:
        # `fit_batch` assumes our widest network. One that shrinks its images early can take more.
        images_that_fit = max(images_that_fit, _images_that_fit_by_count(network))
    return math.ceil(batch_size / images_that_fit)


def _images_that_fit_by_count(network: keras.Model) -> int:
    """Return how many images fit, going by the values that the network computes, or 0 if those can't be counted."""
    graph = flat_graph(network)
    # A layer that can't be looked into may keep far more than it outputs.
    if graph is None or any(step.kind in (None, "Functional", "Sequential") for step in graph.steps):
        return 0
    values = [graph.input, *(value for step in graph.steps for value in step.outputs)]
    return _KEPT_VALUES // sum(math.prod(length or 1 for length in value.shape[1:]) for value in values)

"""How many images fit through a network at once."""

import math

import keras

from ecoc_keras import limits
from ecoc_keras.coding.layers import Enlarge
from ecoc_keras.graphs.graph import flat_graph

# Of the values that a step keeps for its gradient. That is half a gigabyte, and the gradient takes as much again.
_KEPT_VALUES = 2**27


def working_size(network: keras.Model, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height and width of the images, or of the largest that the network makes of them."""
    sizes = [image_shape[:2]]
    for layer in network.layers:
        if isinstance(layer, keras.Model):
            sizes.append(working_size(layer, image_shape))
        elif isinstance(layer, keras.layers.Resizing | Enlarge):
            sizes.append((layer.height, layer.width))
    return max(sizes, key=math.prod)


def training_parts(network: keras.Model, batch_size: int) -> int:
    """Into how many parts a training batch must be cut. A network that shrinks its images early needs few."""
    shape = network.input_shape[1:]
    fitting = limits.fit_batch(batch_size, working_size(network, shape)) if len(shape) == 3 else batch_size
    graph = flat_graph(network) if fitting < batch_size else None
    # A layer that can't be looked into may keep far more than it outputs.
    if graph and all(step.kind not in (None, "Functional", "Sequential") for step in graph.steps):
        outputs = [graph.input, *(value for step in graph.steps for value in step.outputs)]
        fitting = max(fitting, _KEPT_VALUES // sum(math.prod(side or 1 for side in v.shape[1:]) for v in outputs))
    return math.ceil(batch_size / fitting)

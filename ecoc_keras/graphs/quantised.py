"""A network whose kernels are held in 8 bits, as on a small device, so that single bits of them can be flipped.

The network's own weights are never changed. Keras is only told to use other values while it computes.
"""

import math
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.errors import UnsuitedModelError
from ecoc_keras.graphs.graph import Graph, GraphStep, Value, call_operation, flat_graph

BITS_PER_WEIGHT = 8
_LARGEST_LEVEL = 127


class QuantisedNetwork:
    """A network's kernels in 8-bit two's complement. Biases and normalisation constants stay in float32.

    A weight's value is its level, from -128 to 127, times its kernel's step, which is max|weight| / 127. The levels of
    all kernels lie one after another in a single vector.

    Attributes:
        kernels: The Keras variables that are quantised.
        spans: For each kernel, its place in the vector.
        levels: The int8 level of each weight before any bit is flipped.
        steps: For each weight, the value of one level in its kernel.
        graph: The network's layers and other operations, in the order in which they run.
        batch_size: The most images that pass through it at once.
    """

    def __init__(self, network: keras.Model, batch_size: int) -> None:
        self.network, self.batch_size = network, batch_size
        self.kernels = [weight for weight in network.weights if is_a_kernel(weight)]
        if not self.kernels:
            raise UnsuitedModelError("The model has no kernels, so there are no weights to flip bits in.")
        values = [np.asarray(kernel.numpy(), np.float32).ravel() for kernel in self.kernels]
        sizes = [len(each) for each in values]
        self.spans = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]
        self.steps = np.repeat([np.abs(each).max() / _LARGEST_LEVEL for each in values], sizes).astype(np.float32)
        # A kernel of zeros has a step of zero, and keeps its levels at zero.
        self.levels = np.rint(np.concatenate(values) / np.where(self.steps > 0, self.steps, 1)).astype(np.int8)
        self.graph = flat_graph(network) or _as_one_step(network)
        self._values_after: dict[int, set[Value]] = {}
        self._compiled_logits = backend.compile_plain(self._logits, network)
        self._compiled_gradient = backend.compile_plain(self._gradient, network)

    def logits(self, levels: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Return the logits of float32 images, with the kernels at these levels."""
        weights = levels * self.steps
        return np.concatenate([self._compiled_logits(weights, batch) for batch in self.in_batches(images)])

    def gradient(self, levels: np.ndarray, images: np.ndarray, by_logit: np.ndarray) -> np.ndarray:
        """Return a loss's gradient with respect to each level, given its gradient with respect to each logit."""
        weights, batches = levels * self.steps, zip(self.in_batches(images), self.in_batches(by_logit), strict=True)
        return self.steps * sum(np.asarray(self._compiled_gradient(weights, *batch)) for batch in batches)

    def in_batches(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, math.ceil(len(rows) / self.batch_size))

    def kernel_values(self, levels: np.ndarray, kernel: int) -> Tensor:
        """Return the kernel with this index as a tensor, given the levels of all kernels."""
        span = self.spans[kernel]
        return ops.convert_to_tensor((levels[span] * self.steps[span]).reshape(self.kernels[kernel].shape))

    def describe(self, kernel: int, bit: int) -> dict[str, Any]:
        """Say where a bit lies, given its kernel's index and its number as `flip_bits` takes it.

        The result has the "kernel" and its "name", the index of the "weight" in the flattened kernel, and the "bit" of
        that weight, from 0 for the lowest to 7 for the sign.
        """
        weight, place = divmod(bit, BITS_PER_WEIGHT)
        name = self.kernels[kernel].path
        return {"kernel": kernel, "name": name, "weight": weight - self.spans[kernel].start, "bit": place}

    def first_kernels(self) -> list[int]:
        """Return the indices of the kernels that read the image before any other kernel has."""
        if len(self.graph.steps) == 1:  # The graph shows no order, so we go by the order of the weights.
            return [0]
        firsts: list[int] = []
        weighted: set[Value] = set()
        for step in self.graph.steps:
            own = [index for index in range(len(self.kernels)) if self._uses(step, index)]
            if weighted.isdisjoint(step.sources):
                firsts += own
            if own or not weighted.isdisjoint(step.sources):
                weighted.update(step.outputs)
        return firsts

    def values_after(self, kernel: int) -> set[Value]:
        """Return the values in the graph that change when this kernel does."""
        if kernel not in self._values_after:
            changed = self._values_after[kernel] = set()
            for step in self.graph.steps:
                if self._uses(step, kernel) or changed.intersection(step.sources):
                    changed.update(step.outputs)
        return self._values_after[kernel]

    def _uses(self, step: GraphStep, kernel: int) -> bool:
        return any(weight is self.kernels[kernel] for weight in getattr(step.operation, "weights", ()))

    def _logits(self, weights: Tensor, images: Tensor) -> Tensor:
        pieces = ops.split(ops.reshape(weights, self.levels.shape), [span.stop for span in self.spans])[:-1]
        kernels = [(each, ops.reshape(piece, each.shape)) for each, piece in zip(self.kernels, pieces, strict=True)]
        # On JAX, a compiled function is inside a scope already, whose values for the other weights must be passed on.
        with keras.StatelessScope([*((each, each.value) for each in self.network.variables), *kernels]):
            return ops.cast(self.network(images, training=False), "float32")

    def _gradient(self, weights: Tensor, images: Tensor, by_logit: Tensor) -> Tensor:
        return backend.with_gradient(lambda point: (self._logits(point, images) * by_logit,), weights)[-1]


def is_a_kernel(weight: keras.Variable) -> bool:
    """Return whether a weight multiplies a layer's inputs. A frozen kernel counts, since it lies in memory too."""
    return len(weight.shape) > 1 and "bias" not in weight.name and (weight.trainable or "kernel" in weight.name)


def _as_one_step(network: keras.Model) -> Graph:
    """Return a graph that calls the whole network at once, for a network whose own graph can't be read."""
    images, logits = Value(0, (None,), "float32"), Value(1, (None,), "float32")
    return Graph(images, [GraphStep(network, (images,), {"training": False}, (logits,))], logits)


def flip_bits(levels: np.ndarray, bits: Any) -> None:
    """Flip bits of int8 levels in place. Bit number `8 * i + b` is the one with the place value 2**b in `levels[i]`.

    >>> levels = np.array([3, 3], np.int8)
    >>> flip_bits(levels, [0, 15])
    >>> levels.tolist()
    [2, -125]
    """
    weights, places = np.divmod(np.asarray(bits, np.int64), BITS_PER_WEIGHT)
    np.bitwise_xor.at(levels.view(np.uint8), weights, (1 << places).astype(np.uint8))


class IncrementalPass:
    """The logits of some fixed images. After a kernel changes, only the steps that depend on it are run again.

    Args:
        network: The network, which starts with no bit flipped.
        images: The images, as float32.
        memory: The most bytes to spend on keeping the outputs of layers. The smallest outputs are kept first.
    """

    def __init__(self, network: QuantisedNetwork, images: np.ndarray, memory: float) -> None:
        self.network, self.graph = network, network.graph
        self.kernel_values = [network.kernel_values(network.levels, index) for index in range(len(network.kernels))]
        # Each batch of the images has a dictionary of the values that are known for it.
        self.batches = [{self.graph.input: ops.convert_to_tensor(batch)} for batch in network.in_batches(images)]
        self.worth_keeping = {self.graph.output}
        sizes = {
            value: 4 * len(images) * math.prod(side or 1 for side in value.shape)
            for step in self.graph.steps
            for value in step.outputs
        }
        for value in sorted(sizes, key=sizes.__getitem__):
            memory -= sizes[value]
            if memory >= 0:
                self.worth_keeping.add(value)

    def change(self, levels: np.ndarray, kernel: int) -> None:
        """From now on, compute with this kernel's values in `levels`."""
        self.kernel_values[kernel] = self.network.kernel_values(levels, kernel)
        for known, value in product(self.batches, self.network.values_after(kernel)):
            known.pop(value, None)

    def logits(self) -> Tensor:
        """Return the logits, with all changes so far."""
        return ops.concatenate([self._run(known, self.kernel_values, set()) for known in self.batches])

    def logits_if_changed(self, levels: np.ndarray, kernel: int) -> Tensor:
        """Return what `logits` would after `change(levels, kernel)`, without making that change."""
        trial = list(self.kernel_values)
        trial[kernel] = self.network.kernel_values(levels, kernel)
        return ops.concatenate([self._run(known, trial, self.network.values_after(kernel)) for known in self.batches])

    def _run(self, known: dict[Value, Tensor], kernel_values: list[Tensor], on_trial: set[Value]) -> Tensor:
        """Run the steps whose outputs aren't `known` for a batch. Those `on_trial` are run afresh, and aren't kept."""
        values = {value: tensor for value, tensor in known.items() if value not in on_trial}
        missing, steps = {self.graph.output} - values.keys(), []
        for step in reversed(self.graph.steps):
            if missing.intersection(step.outputs):
                missing |= set(step.sources) - values.keys()
                steps.append(step)
        with keras.StatelessScope(list(zip(self.network.kernels, kernel_values, strict=True))):
            for step in reversed(steps):
                outputs = call_operation(step, *step.filled(values.__getitem__))
                values.update(zip(step.outputs, tree.flatten(outputs), strict=True))
        known |= {value: values[value] for value in (self.worth_keeping - on_trial) & values.keys()}
        return ops.cast(values[self.graph.output], "float32")

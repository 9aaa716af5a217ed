"""Compiled functions, search loops and gradients, for batches of any size, on TensorFlow and on JAX."""

import math
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ecoc_keras.backend.starting import Arrays, Model, Tensor, keras, ops, tensorflow

# Ctrl-C can't interrupt a compiled loop, so a search returns to Python after about this long. Its first burst, before
# its speed is known, has a fixed number of steps.
_BURST_SECONDS = 2.0
_FIRST_BURST_STEPS = 32


def compile_batched(function: Callable[..., Any], model: Model) -> Callable[..., list[np.ndarray]]:
    """Compile a function of a batch, so that it runs quickly on batches of any size.

    Args:
        function: Its arguments are tensors with one row for each example. Any but the first may be a scalar instead.
            It returns a sequence of tensors with one row for each example.
        model: The model that the function calls. Its weights are read anew at each call, and must not be changed by it.

    Returns:
        A function with the same arguments, which takes and returns NumPy arrays.
    """
    compiled = compile_plain(function, model)

    def call(*arguments: Any) -> list[np.ndarray]:
        count = len(arguments[0])
        size = padded_size(count)
        if size != count:
            arguments = tuple(each[np.arange(size) % count] if np.ndim(each) else each for each in arguments)
        return [np.asarray(output)[:count] for output in compiled(*arguments)]

    return call


def padded_size(count: int) -> int:
    """Return the batch size at which to run `count` examples. The caller fills the batch up with repeated examples."""
    if tensorflow():
        # For a batch of one, TensorFlow gives oneDNN the kernel in a fixed layout. On a processor without AVX-512 only
        # oneDNN's plain reference convolution takes that, and it is up to a hundred times slower.
        return max(count, 2)
    # JAX compiles anew for each batch size, so we use only a few: 16, 32, 64 and the multiples of 128.
    if count < 128:
        return max(16, 1 << (count - 1).bit_length())
    return 128 * math.ceil(count / 128)


def compile_plain(function: Callable[..., Any], model: Model) -> Callable[..., Any]:
    """Compile a function that reads the current weights of `model`, and changes none. Nothing is padded."""
    return _compiled_by_tensorflow(function) if tensorflow() else _compiled_by_jax(function, model)


def _compiled_by_tensorflow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function as a `tf.function` that is traced once, at its first call, for batches of any size."""
    tf = tensorflow()
    traced = None

    def spec(tensor: Tensor) -> Any:
        # The batch axis may have any length. A tensor of three axes holds a search's random numbers, with a column for
        # each step, so its second axis may have any length too.
        rank = len(tensor.shape)
        free_axes = 2 if rank == 3 else min(rank, 1)
        return tf.TensorSpec((*[None] * free_axes, *tensor.shape[free_axes:]), tensor.dtype)

    def run(*arguments: Any) -> Any:
        nonlocal traced
        if traced is None:
            traced = tf.function(function, input_signature=keras.tree.map_structure(spec, arguments), autograph=False)
        return traced(*arguments)

    return run


def _compiled_by_jax(function: Callable[..., Any], model: Model) -> Callable[..., Any]:
    """Compile a function with the model's weights as arguments, since JAX would otherwise fix them as constants."""
    variables = model.variables

    def pure(values: list[Tensor], *arguments: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*arguments)

    jitted = import_module("jax").jit(pure)
    return lambda *arguments: jitted([variable.value for variable in variables], *arguments)


def search_loop(step: Callable[[Tensor, Arrays, Arrays], Arrays], model: Model) -> Callable[..., list[np.ndarray]]:
    """Compile the loop of an iterative attack, which drops examples from its batch as they are finished.

    Args:
        step: A function `step(index, state, shared)` that returns the next state. Each tensor in `state` has one row
            for each example, and `shared` holds the rest. The function sets `state["done"]` for the examples that are
            finished, and from then on must leave their results unchanged.
        model: The model that `step` calls.

    Returns:
        A function `run(state, shared, steps, names)`. It takes up to `steps` steps, and returns the results, which are
        the entries of the final state that `names` lists.
    """

    def run_burst(first: Tensor, last: Tensor, shrink_at: Tensor, state: Arrays, shared: Arrays) -> Any:
        """Step on the device from index `first` to `last`, or until only `shrink_at` examples are unfinished."""

        def goes_on(index: Tensor, state: Arrays) -> Tensor:
            return (index < last) & (ops.sum(ops.cast(~state["done"], "int32")) > shrink_at)

        def advance(index: Tensor, state: Arrays) -> tuple[Tensor, Arrays]:
            return index + 1, step(index, state, shared)

        if tf := tensorflow():
            return tf.while_loop(goes_on, advance, (first, state), parallel_iterations=1)
        while_loop = import_module("jax").lax.while_loop
        return while_loop(lambda both: goes_on(*both), lambda both: advance(*both), (first, state))

    compiled_burst = compile_plain(run_burst, model)

    def run(state: Arrays, shared: Arrays, steps: int, names: tuple[str, ...]) -> list[np.ndarray]:
        """Run the steps in bursts of a few seconds, and drop finished examples from the batch between bursts."""
        results = [np.array(state[name]) for name in names]
        examples = np.arange(len(results[0]))  # For each row of the batch, this is its row in the results.
        kept = np.arange(len(examples))  # These rows of the batch go on to the next burst.
        state = state | {"done": np.zeros(len(examples), bool)}
        index, burst_steps = 0, _FIRST_BURST_STEPS
        while len(kept) and index < steps:
            padded = np.resize(kept, padded_size(len(kept)))
            if len(padded) != len(state["done"]) or len(kept) < len(examples):
                state = {name: ops.take(values, padded, axis=0) for name, values in state.items()}
                state["done"] = np.arange(len(padded)) >= len(kept)  # Rows that only pad the batch count as finished.
                examples = examples[kept]

            shrink_at = _worth_shrinking_at(len(examples), len(padded))
            started = time.perf_counter()
            limits = np.array([index, min(index + burst_steps, steps), shrink_at], np.int32)
            reached, state = compiled_burst(*limits, state, shared)
            kept = np.flatnonzero(~np.asarray(state["done"]))
            burst_steps = math.ceil((int(reached) - index) * _BURST_SECONDS / (time.perf_counter() - started))
            index = int(reached)

            if len(kept) > shrink_at and index < steps:
                # The loop paused only because its time was up. Keep the whole batch, so that results don't depend on
                # timing.
                kept = np.arange(len(examples))
                continue
            for result, name in zip(results, names, strict=True):
                result[examples] = np.asarray(state[name])[: len(examples)]
        return results

    return run


def _worth_shrinking_at(examples: int, batch_size: int) -> int:
    """Return the number of unfinished examples at which it pays to drop the finished ones from a batch.

    At least a tenth of the examples must be finished, and the rest must fit into a smaller batch once they are padded.
    """
    return next((count for count in range(examples * 9 // 10, 0, -1) if padded_size(count) < batch_size), 0)


def with_gradient(function: Callable[[Tensor], tuple[Tensor, ...]], points: Tensor) -> tuple[Tensor, ...]:
    """Return the outputs of `function(points)`, followed by the gradient of the first output's sum at `points`.

    The gradient is zero if that output doesn't depend on the points.
    """
    if tf := tensorflow():
        points = tf.convert_to_tensor(points)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            outputs = function(points)
        return *outputs, tape.gradient(outputs[0], points, unconnected_gradients="zero")

    def sum_and_outputs(inputs: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        outputs = function(inputs)
        return outputs[0].sum(), outputs

    gradient, outputs = import_module("jax").grad(sum_and_outputs, has_aux=True)(points)
    return *outputs, gradient


@cache
def quick_elu() -> Callable[[Tensor], Tensor]:
    """Return an ELU activation whose gradient is computed from its output, which is faster on TensorFlow.

    TensorFlow's own gradient computes the exponential again, in several passes, and so can't fuse the activation into
    the convolution before it.
    """
    tf = tensorflow()
    if not tf:
        return keras.activations.elu

    @tf.custom_gradient
    def elu(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        outputs = tf.nn.elu(inputs)
        return outputs, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=outputs)

    return elu

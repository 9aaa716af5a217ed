"""Compiled functions, searches, gradients and training loops, for batches of any size."""

import math
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ecoc_keras.backend.starting import Arrays, Model, Tensor, keras, ops, tensorflow

# Compiled functions, searches and gradients, for batches of any size.


_BURST_SECONDS = 2.0  # Ctrl-C waits for a compiled loop


def _compiled(function: Callable[..., Any], model: Model) -> Callable[..., Any]:
    """For any number of rows in each array. The function reads `model`'s current weights, and changes none."""
    if tf := tensorflow():
        traced: list[Callable[..., Any]] = []

        def spec(x: Tensor) -> Any:
            # A search's own random numbers have a column for each step, and aren't images.
            free = min(len(x.shape), 2 if len(x.shape) == 3 else 1)
            return tf.TensorSpec((*[None] * free, *x.shape[free:]), x.dtype)

        def run(*arguments: Any) -> Any:
            if not traced:
                signature = keras.tree.map_structure(spec, arguments)
                traced.append(tf.function(function, input_signature=signature, autograph=False))
            return traced[0](*arguments)

        return run
    variables = model.variables

    def pure(values: list[Tensor], *arguments: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*arguments)

    jitted = import_module("jax").jit(pure)
    return lambda *arguments: jitted([variable.value for variable in variables], *arguments)


def padded_size(count: int) -> int:
    """The batch size to run `count` examples at."""
    if tensorflow():
        # For a batch of one, TensorFlow gives oneDNN the kernel in a fixed layout. On a processor without AVX-512 only
        # oneDNN's plain reference convolution takes that, and it is up to a hundred times slower.
        return max(count, 2)
    return max(16, 1 << (count - 1).bit_length()) if count < 128 else count + -count % 128  # JAX compiles for each


def compile_batched(function: Callable[..., Any], model: Model) -> Callable[..., list[np.ndarray]]:
    """Compile a function of arrays with a row for each example, or scalars, that returns a sequence of such arrays."""
    compiled = _compiled(function, model)

    def call(*arguments: Any) -> list[np.ndarray]:
        count = len(arguments[0])
        if (size := padded_size(count)) != count:
            arguments = tuple(each[np.arange(size) % count] if np.ndim(each) else each for each in arguments)
        return [np.asarray(output)[:count] for output in compiled(*arguments)]

    return call


def search_loop(step: Callable[[Tensor, Arrays, Arrays], Arrays], model: Model) -> Callable[..., list[np.ndarray]]:
    """Compile (state, shared, steps, names) -> those entries of the state, after `step(index, state, shared)` so often.

    The state has a row for each example. `step` sets its entry "done", and must then leave the named ones as they are.
    The loop stays on the device until enough examples are done that dropping them pays, or some seconds have passed.
    """

    def loop(first: Tensor, last: Tensor, fewest: Tensor, state: Arrays, shared: Arrays) -> Any:
        def unfinished(index: Tensor, state: Arrays) -> Tensor:
            return (index < last) & (ops.sum(ops.cast(~state["done"], "int32")) > fewest)

        def advance(index: Tensor, state: Arrays) -> tuple[Tensor, Arrays]:
            return index + 1, step(index, state, shared)

        if tf := tensorflow():
            return tf.while_loop(unfinished, advance, (first, state), parallel_iterations=1)
        return import_module("jax").lax.while_loop(
            lambda both: unfinished(*both), lambda both: advance(*both), (first, state)
        )

    compiled = _compiled(loop, model)

    def run(state: Arrays, shared: Arrays, steps: int, names: tuple[str, ...]) -> list[np.ndarray]:
        results = [np.array(state[name]) for name in names]
        rows = left = np.arange(len(results[0]))
        index, burst, state = 0, 32, state | {"done": np.zeros(len(rows), bool)}
        while len(left) and index < steps:
            kept = np.resize(left, padded_size(len(left)))
            if len(kept) != len(state["done"]) or len(left) < len(rows):
                state = {name: ops.take(values, kept, axis=0) for name, values in state.items()}
                state["done"], rows = np.arange(len(kept)) >= len(left), rows[left]
            fewest = next((n for n in range(len(rows) * 9 // 10, 0, -1) if padded_size(n) < len(kept)), 0)
            started = time.perf_counter()
            reached, state = compiled(*np.array([index, min(index + burst, steps), fewest], np.int32), state, shared)
            left = np.flatnonzero(~np.asarray(state["done"]))
            burst = math.ceil((int(reached) - index) * _BURST_SECONDS / (time.perf_counter() - started))
            index = int(reached)
            if len(left) > fewest and index < steps:
                left = np.arange(len(rows))  # it only came up for air, so the batch must not depend on when
                continue
            for result, name in zip(results, names, strict=True):
                result[rows] = np.asarray(state[name])[: len(rows)]
        return results

    return run


def with_gradient(function: Callable[[Tensor], tuple[Tensor, ...]], points: Tensor) -> tuple[Tensor, ...]:
    """`function`'s outputs, and then the gradient of its first one, in one pass. Where there is none, it is zero."""
    if tf := tensorflow():
        points = tf.convert_to_tensor(points)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            outputs = function(points)
        return *outputs, tape.gradient(outputs[0], points, unconnected_gradients="zero")

    def total(inputs: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        found = function(inputs)
        return found[0].sum(), found

    gradient, outputs = import_module("jax").grad(total, has_aux=True)(points)
    return *outputs, gradient


@cache
def quick_elu() -> Callable[[Tensor], Tensor]:
    """ELU whose gradient reads the exponential off the output.

    TensorFlow's own computes it again, in several passes, and so can't fuse the activation into the convolution.
    """
    if not (tf := tensorflow()):
        return keras.activations.elu

    @tf.custom_gradient
    def elu(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        outputs = tf.nn.elu(inputs)
        return outputs, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=outputs)

    return elu


# Many training steps in one compiled call.


def training_loop(
    make_batch: Callable[[Arrays, Arrays], Arrays],
    loss_of: Callable[[Arrays], Tensor],
    trainable: list[Any],
    others: list[Any],
    optimizer: Any,
) -> Callable[[Arrays, Arrays], np.ndarray]:
    """Compile (data, steps) -> the loss of each step, with no work for the host in between.

    `steps` has arrays with a row for each step. `others` are the variables that the two functions read or change.
    """
    compile_loop = _tensorflow_loop if tensorflow() else _jax_loop
    return compile_loop(make_batch, loss_of, trainable, others, optimizer)


def _tensorflow_loop(make_batch: Any, loss_of: Any, trainable: list[Any], _: list[Any], optimizer: Any) -> Any:
    tf = tensorflow()
    traced: dict[str, Any] = {}

    def loop(data: Arrays, steps: Arrays) -> Tensor:
        def step(row: Arrays) -> Tensor:
            batch = make_batch(data, row)
            with tf.GradientTape() as tape:
                loss = loss_of(batch)
            optimizer.apply(tape.gradient(loss, trainable, unconnected_gradients="zero"), trainable)
            return loss

        return tf.map_fn(step, steps, fn_output_signature=tf.float32, parallel_iterations=1)

    def run(data: Arrays, steps: Arrays) -> np.ndarray:
        if not traced:
            # Without XLA, which halves TensorFlow's speed on a CPU, and varies from run to run on a GPU.
            specs = keras.tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), (data, steps))
            traced["loop"] = tf.function(loop, input_signature=specs, autograph=False)
        return traced["loop"](data, steps).numpy()

    return run


def _jax_loop(make_batch: Any, loss_of: Any, trainable: list[Any], others: list[Any], optimizer: Any) -> Any:
    jax, groups = import_module("jax"), (trainable, others, optimizer.variables)

    def pure(function: Any, weights: list[Tensor], rest: list[Tensor], *arguments: Any) -> tuple[Any, list[Tensor]]:
        with keras.StatelessScope(list(zip(trainable + others, weights + rest, strict=True)), True) as scope:
            outputs = function(*arguments)
        return outputs, [scope.get_current_value(variable) for variable in others]

    @jax.jit
    def loop(values: Any, data: Arrays, steps: Arrays, count: Tensor) -> Any:
        def step(index: Tensor, carried: Any) -> Any:
            (weights, rest, slots), losses = carried
            batch, rest = pure(make_batch, weights, rest, data, {name: rows[index] for name, rows in steps.items()})
            (loss, rest), gradients = jax.value_and_grad(pure, 1, has_aux=True)(loss_of, weights, rest, batch)
            weights, slots = optimizer.stateless_apply(slots, gradients, weights)
            return (weights, rest, slots), losses.at[index].set(loss)

        return jax.lax.fori_loop(0, count, step, (values, jax.numpy.zeros(len(steps["rows"]))))

    longest = [0]

    def run(data: Arrays, steps: Arrays) -> np.ndarray:
        # Padded, so that a new number of steps is seldom a new shape to compile for.
        count = len(steps["rows"])
        longest[0] = max(longest[0], 512, 1 << count.bit_length())
        padded = {name: rows[np.arange(longest[0]) % count] for name, rows in steps.items()}
        values, losses = loop(tuple([variable.value for variable in group] for group in groups), data, padded, count)
        for group, new in zip(groups, values, strict=True):
            for variable, value in zip(group, new, strict=True):
                variable.assign(value)
        return np.asarray(losses)[:count]

    return run

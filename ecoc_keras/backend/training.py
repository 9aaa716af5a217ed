"""Many training steps in one compiled call, so that the device never waits for Python between them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ecoc_keras.backend.starting import Arrays, Tensor, keras, tensorflow

type _BatchMaker = Callable[[Arrays, Arrays], Arrays]
type _BatchLoss = Callable[[Arrays], Tensor]
type _CompiledLoop = Callable[[Arrays, Arrays], np.ndarray]

# On JAX, the arrays that describe the steps are padded to at least this many rows.
_MIN_PADDED_STEPS = 512


def training_loop(
    make_batch: _BatchMaker, loss_of: _BatchLoss, trainable: list[Any], others: list[Any], optimizer: Any
) -> _CompiledLoop:
    """Compile a loop that makes a batch, computes its loss and updates the weights, many times over.

    Args:
        make_batch: A function `make_batch(data, step)` that returns a batch. `step` has one step's row of each array.
        loss_of: A function from a batch to its scalar loss.
        trainable: The variables to train.
        others: Any other variables that the two functions read or change, such as moving averages and random seeds.
        optimizer: The Keras optimiser that updates `trainable`.

    Returns:
        A function `run(data, steps)` that trains, and returns the loss of each step. `data` holds the training set.
        `steps` holds arrays with one row for each step, one of which must be named "rows".
    """
    if tensorflow():
        return _tensorflow_loop(make_batch, loss_of, trainable, optimizer)
    return _jax_loop(make_batch, loss_of, trainable, others, optimizer)


def _tensorflow_loop(
    make_batch: _BatchMaker, loss_of: _BatchLoss, trainable: list[Any], optimizer: Any
) -> _CompiledLoop:
    """Return a function `run(data, steps)` that trains in one compiled call, and returns the loss of each step."""
    tf = tensorflow()
    traced = None

    def loop(data: Arrays, steps: Arrays) -> Tensor:
        def take_step(step: Arrays) -> Tensor:
            batch = make_batch(data, step)
            with tf.GradientTape() as tape:
                loss = loss_of(batch)
            optimizer.apply(tape.gradient(loss, trainable, unconnected_gradients="zero"), trainable)
            return loss

        return tf.map_fn(take_step, steps, fn_output_signature=tf.float32, parallel_iterations=1)

    def run(data: Arrays, steps: Arrays) -> np.ndarray:
        nonlocal traced
        if traced is None:
            specs = keras.tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), (data, steps))
            # We don't use XLA: it halves TensorFlow's speed on a CPU, and its results vary from run to run on a GPU.
            traced = tf.function(loop, input_signature=specs, autograph=False)
        return traced(data, steps).numpy()

    return run


def _jax_loop(
    make_batch: _BatchMaker, loss_of: _BatchLoss, trainable: list[Any], others: list[Any], optimizer: Any
) -> _CompiledLoop:
    """Return a function `run(data, steps)` that trains in one compiled call, and returns the loss of each step.

    `others` are the variables that change without being trained, such as moving averages and random seeds.
    """
    jax = import_module("jax")
    # JAX compiles only pure functions, so the values of these variables go in as arguments and come out as results.
    variable_groups = (trainable, others, optimizer.variables)
    padded_length = _MIN_PADDED_STEPS

    def call_pure(function: Any, weights: list[Tensor], rest: list[Tensor], *arguments: Any) -> tuple[Any, list[Any]]:
        """Call a function with these values for `trainable` and `others`. Return its result and the new `others`."""
        with keras.StatelessScope(list(zip(trainable + others, weights + rest, strict=True)), True) as scope:
            outputs = function(*arguments)
        return outputs, [scope.get_current_value(variable) for variable in others]

    loss_and_gradients = jax.value_and_grad(call_pure, argnums=1, has_aux=True)

    @jax.jit
    def loop(values: Any, data: Arrays, steps: Arrays, count: Tensor) -> Any:
        def take_step(index: Tensor, carried: Any) -> Any:
            (weights, rest, optimizer_state), losses = carried
            step = {name: rows[index] for name, rows in steps.items()}
            batch, rest = call_pure(make_batch, weights, rest, data, step)
            (loss, rest), gradients = loss_and_gradients(loss_of, weights, rest, batch)
            weights, optimizer_state = optimizer.stateless_apply(optimizer_state, gradients, weights)
            return (weights, rest, optimizer_state), losses.at[index].set(loss)

        return jax.lax.fori_loop(0, count, take_step, (values, jax.numpy.zeros(len(steps["rows"]))))

    def run(data: Arrays, steps: Arrays) -> np.ndarray:
        nonlocal padded_length
        # The steps are padded, so that a new number of them is seldom a new shape to compile for.
        count = len(steps["rows"])
        padded_length = max(padded_length, 1 << count.bit_length())
        padded = {name: rows[np.arange(padded_length) % count] for name, rows in steps.items()}

        values = tuple([variable.value for variable in group] for group in variable_groups)
        values, losses = loop(values, data, padded, count)
        for group, new_values in zip(variable_groups, values, strict=True):
            for variable, value in zip(group, new_values, strict=True):
                variable.assign(value)
        return np.asarray(losses)[:count]

    return run

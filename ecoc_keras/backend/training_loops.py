"""Many training steps in one compiled call."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ecoc_keras.backend.starting import Arrays, Tensor, keras, tensorflow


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

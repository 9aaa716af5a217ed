"""The training loop of one member: make a batch, compute its loss, take a step, and validate after each epoch.

The weights depend only on the config, the data and the state that a task starts from. They don't depend on where it
runs, or on how the steps are divided into tasks.
"""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from ecoc_keras import backend
from ecoc_keras.backend import Tensor
from ecoc_keras.data.dataset import Split
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.graphs.activation_swaps import quick_elu
from ecoc_keras.graphs.batch_size import training_parts
from ecoc_keras.graphs.graph import all_layers
from ecoc_keras.graphs.logits import agree
from ecoc_keras.graphs.quantised import is_a_kernel
from ecoc_keras.models.checks import seed_variables
from ecoc_keras.training.augmentation import augment
from ecoc_keras.training.checkpoints import TrainingState
from ecoc_keras.training.config import TrainingConfig
from ecoc_keras.training.inputs import StepRange, TrainingInputs
from ecoc_keras.training.objectives import LossContext, Tensors

# The cosine schedule raises the learning rate from zero over this share of the steps.
_WARMUP_SHARE = 0.05
# Finding the examples that still have a loss costs about a third of a step, so it pays only if at most this share do.
_SHARE_WORTH_SKIPPING = 0.6
# The examples that aren't skipped are filled up to a multiple of this. oneDNN compiles kernels for each batch size,
# and every size must divide into pieces.
_SIZE_MULTIPLE = 8


class Trainer:
    """A member's network and optimiser, with the compiled loop that trains them.

    It keeps no state between calls of `run`, so it can serve every member that has the same layers.

    Attributes:
        network: The network, which has the weights of the member that ran last.
        skips_learnt: Whether examples whose loss is zero are left out of the backward pass.
        context: What the objective computes the loss from.
    """

    def __init__(self, inputs: TrainingInputs, index: int) -> None:
        """Build ensemble member `index` and its optimiser, and compile its training loop and its validation.

        A batch too large for memory is cut into microbatches, whose gradients add up. Otherwise it may be cut into
        `pieces`, which run side by side on a CPU's cores.
        """
        self.inputs, self.config = inputs, inputs.config
        config, is_robust = inputs.config, inputs.config.objective.robust

        # Bounds, and attacks of a few grey levels, need the full precision of float32.
        precision = "float32" if is_robust else config.precision
        with backend.mixed_precision(on_gpu=precision != "float32", on_cpu=precision == "mixed"):
            self.network = inputs.new_member(index)
        _freeze_layers(self.network, config)
        self.microbatches = training_parts(self.network, config.batch_size)

        # Cutting a batch into pieces and skipping examples both save time. They keep the gradient exactly as it is,
        # provided that no example's loss depends on the rest of its batch.
        could_skip = config.loss_function.reaches_zero and not is_robust
        is_independent = (could_skip or inputs.pieces > 1) and treats_examples_independently(self.network)
        self.skips_learnt = could_skip and is_independent and backend.varying_shapes_are_cheap()
        # In the paper's released ensembles, a side path trains on a separately augmented grey copy of each image.
        has_side_view = config.augmentation.as_released and not is_robust
        self.context = LossContext(
            network=self.network,
            code=config.code,
            loss=config.loss_function,
            attack_steps=config.attack_steps,
            training_eps=config.training_eps,
            clean_weight=config.clean_weight,
            joint_bound=bool(config.joint_bound),
            pieces=inputs.pieces if is_independent and self.microbatches == 1 and not backend.has_gpu() else 1,
            with_side_view=config.architecture.with_side_view(self.network) if has_side_view else None,
        )
        if is_robust:
            self._try_the_objective()

        if config.weight_clipping:
            for kernel in filter(is_a_kernel, self.network.trainable_weights):
                kernel.constraint = _Clipping(config.weight_clipping, kernel.constraint)
        self.optimizer = self._make_optimizer()
        self.optimizer.build(self.network.trainable_variables)
        self.initial_optimizer = _values(self.optimizer.variables)
        self.random = keras.random.SeedGenerator(0)
        self.unlearnt_share = keras.Variable(1.0, trainable=False)  # This share of the last batch had a loss.
        self.carried = [*seed_variables(self.network), self.random.state, self.unlearnt_share]
        other_variables = [*self.network.non_trainable_weights, *self.carried]
        self.compiled_loop = backend.training_loop(
            self._batch, self._loss, self.network.trainable_variables, other_variables, self.optimizer
        )
        self.compiled_score = backend.compile_batched(self._score, self.network)

    def run(self, steps: StepRange) -> TrainingState:
        """Take these steps, and return the member's new state."""
        started = time.perf_counter()
        state = self._restore(steps.member, steps.state)
        data, schedule = self.inputs.feed(steps)
        with nullcontext() if self.config.objective.robust else quick_elu(self.network):
            losses = self.compiled_loop(data, _in_parts(schedule, self.microbatches)) / self.microbatches
        state = replace(
            state,
            step=steps.until,
            weights=self.network.get_weights(),
            optimizer=_values(self.optimizer.variables),
            carried=_values(self.carried),
            loss=sum(losses.tolist(), state.loss),
            seconds=state.seconds + time.perf_counter() - started,
        )
        return state if steps.until % self.config.epoch_steps else self._end_epoch(steps.member, state)

    def _batch(self, data: Tensors, step: Tensors) -> Tensors:
        """Make one step's batch from the data and that step's row of the schedule. This runs compiled."""
        objective = self.config.objective
        arguments = (data["images"], step["rows"], step["turns"], self.config.augmentation, self.random)
        images = augment(*arguments)
        labels = ops.take(data["labels"], step["rows"])
        batch = {
            "images": images,
            "labels": labels,
            "signs": ops.take(data["signs"], labels, axis=0),
            "eps": ops.ones((labels.shape[0], 1, 1, 1)) * step["eps"],
            "weight": step["weight"],
        }
        if self.context.with_side_view:  # The network has a second input, for a separately augmented grey copy.
            batch["side_view"] = augment(*arguments, grey=True)
        if self.config.attack_steps:  # The training attack starts from a random point.
            batch["start"] = keras.random.uniform(images.shape, seed=self.random)
        if self.skips_learnt:
            return without_learnt(batch, lambda: objective.losses(self.context, batch, False), self.unlearnt_share)
        return objective.prepared(self.context, batch)

    def _loss(self, batch: Tensors) -> Tensor:
        """Return the number that a step minimises: the batch's mean loss, plus any penalties. This runs compiled."""
        losses = batch["weight"] * self.config.objective.losses(self.context, batch, True)
        # `without_learnt` may have dropped examples whose loss is zero. They still count in the mean, and
        # `unlearnt_share` tells the next step whether dropping is worthwhile. The optimiser averages the microbatches.
        size = self.config.batch_size / self.microbatches
        self.unlearnt_share.assign(ops.sum(ops.cast(losses > 0, "float32")) / size)
        return ops.sum(losses) / size + sum(ops.sum(ops.cast(penalty, "float32")) for penalty in self.network.losses)

    def _end_epoch(self, member: int, state: TrainingState) -> TrainingState:
        """Update the average of the weights, validate, and add the epoch to the history."""
        config = self.config
        epoch = {"epoch": len(state.history) + 1, "loss": state.loss / config.epoch_steps, "seconds": state.seconds}
        if share := config.weight_averaging:
            pairs = zip(state.model_weights, state.weights, strict=True)
            state = replace(state, averaged_weights=[share * old + (1 - share) * new for old, new in pairs])
            self.network.set_weights(state.averaged_weights)
        if self.inputs.validation is not None:
            epoch["validation"], logits = self.validate(member, self.inputs.validation)
            state = replace(state, validation_logits=logits)
            is_best = all(epoch["validation"] >= earlier["validation"] for earlier in state.history)
            if is_best and config.objective.robust:
                state = replace(state, best_weights=state.model_weights)
        return replace(state, history=[*state.history, epoch], loss=0.0, seconds=0.0)

    def validate(self, member: int, validation: Split) -> tuple[float, np.ndarray]:
        """Return the member's mean score on the held-out images, and its logits on them."""
        config, outputs = self.config, []
        rng = np.random.default_rng([config.seed, member, 3])
        batches = math.ceil(len(validation) / math.ceil(config.batch_size / self.microbatches))
        for rows in np.array_split(np.arange(len(validation)), batches):
            images, labels = as_floats(validation.images[rows]), validation.labels[rows].astype(np.int32)
            signs, eps = config.member_signs(member)[labels], np.full((len(rows), 1, 1, 1), config.eps, np.float32)
            outputs.append(self.compiled_score(images, labels, signs, eps, rng.random(images.shape, np.float32)))
        scores, logits = map(np.concatenate, zip(*outputs, strict=True))
        return float(scores.mean(dtype=np.float64)), logits

    def _score(self, images: Tensor, labels: Tensor, signs: Tensor, eps: Tensor, start: Tensor) -> tuple[Tensor, ...]:
        """Return each example's score under the objective's attack or bounds, if it has any, and its plain logits."""
        batch = {"images": images, "labels": labels, "signs": signs, "eps": eps, "start": start}
        return self.config.objective.validation_scores(self.context, batch), self.context.logits(images)

    def _try_the_objective(self) -> None:
        """Score two blank images uncompiled, so that a network that can't be bounded is refused with a plain error."""
        images, signs = ops.zeros((2, *self.network.input_shape[1:])), ops.ones((2, self.network.output_shape[1]))
        self._score(images, ops.zeros(2, "int32"), signs, ops.zeros((2, 1, 1, 1)), images)

    def _make_optimizer(self) -> Any:
        """Return the Keras optimiser, which accumulates gradients if a batch is cut into microbatches."""
        schedule = _learning_rate(self.config)
        rate = schedule
        if self.microbatches > 1 and callable(schedule):
            # Keras would move the schedule on with each microbatch, and not once for the whole batch.
            def rate() -> Tensor:
                return schedule(self.optimizer.iterations)

        optimizer = self.config.optimizer.make(rate, self.config.weight_decay or None, self.network)
        if self.microbatches > 1:
            optimizer.gradient_accumulation_steps = self.microbatches
        return optimizer

    def _restore(self, member: int, state: TrainingState) -> TrainingState:
        """Load a member's state into the variables. What the state lacks, as before the first step, is filled in."""
        if not state.carried:  # These are the random generators' states, and the share of examples that had a loss.
            fresh = self.inputs.new_member(member)
            seed = np.random.SeedSequence([self.config.seed, member, 1, state.step]).generate_state(1)[0] >> 1
            carried: list[Any] = [*_values(seed_variables(fresh)), np.array([seed, 0]), np.float32(1)]
            state = replace(state, weights=state.weights or fresh.get_weights(), carried=carried)
        self.network.set_weights(state.weights)
        for variable, value in zip(self.carried, state.carried, strict=True):
            variable.assign(np.asarray(value, variable.dtype))
        self.optimizer.set_weights(state.optimizer or self.initial_optimizer)
        return state


def _freeze_layers(network: keras.Model, config: TrainingConfig) -> None:
    """Keep the layers that the config names from learning. Only the trainer's own copy of the network is changed."""
    if config.frozen_share:
        weighted = _weighted_layers(network)
        for layer in weighted[: int(config.frozen_share * len(weighted))]:
            layer.trainable = False
    if config.frozen_statistics:
        for layer in all_layers(network):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = False


def _weighted_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers that have weights, in their order, with each nested model replaced by its own layers."""
    if isinstance(layer, keras.Model):
        return [each for inner in layer.layers for each in _weighted_layers(inner)]
    return [layer] if layer.weights else []


class _Clipping(keras.constraints.Constraint):
    """Clips a kernel to a multiple of its root mean square, after applying any constraint that it had already."""

    def __init__(self, factor: float, earlier: Callable[[Tensor], Tensor] | None) -> None:
        self.factor, self.earlier = factor, earlier

    def __call__(self, kernel: Tensor) -> Tensor:
        kernel = self.earlier(kernel) if self.earlier else kernel
        limit = self.factor * ops.sqrt(ops.mean(ops.square(kernel)))
        return ops.clip(kernel, -limit, limit)


def _values(variables: list[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _learning_rate(config: TrainingConfig) -> Any:
    schedules, peak = keras.optimizers.schedules, config.learning_rate
    if config.schedule == "cosine":
        warmup = math.ceil(_WARMUP_SHARE * config.steps)
        return schedules.CosineDecay(0.0, config.steps - warmup, warmup_target=peak, warmup_steps=warmup)
    if config.schedule == "linear":
        return schedules.PolynomialDecay(peak, config.steps, 0.0)
    return peak


def _in_parts(schedule: dict[str, np.ndarray], parts: int) -> dict[str, np.ndarray]:
    """Cut each step's batch into this many equal microbatches. Examples that pad the last get a `weight` of 0."""
    steps, batch_size = schedule["rows"].shape
    places = np.arange(math.ceil(batch_size / parts) * parts)
    padded = {name: schedule[name][:, places % batch_size] for name in ("rows", "turns")}
    padded["weight"] = np.tile(places < batch_size, (steps, 1)).astype(np.float32)
    divided = {name: values.reshape(steps * parts, -1) for name, values in padded.items()}
    return divided | {"eps": schedule["eps"].repeat(parts)}


def treats_examples_independently(network: keras.Model) -> bool:
    """Return whether an example's loss is the same in any batch, by trying the network on random images.

    Batch normalisation, dropout and penalties on the outputs all rule that out. The network is left unchanged.
    """
    images = np.random.default_rng(0).random((4, *network.input_shape[1:]), np.float32)
    before = [(variable, variable.numpy()) for variable in network.non_trainable_variables]
    in_training = ops.cast(network(images, training=True), "float32")
    has_penalties = bool(network.losses)
    changed = [(variable, value) for variable, value in before if (variable.numpy() != value).any()]
    for variable, value in changed:
        variable.assign(value)
    if changed or has_penalties:
        return False
    in_a_smaller_batch = ops.cast(network(images[:2], training=False), "float32")
    return bool(agree(np.asarray(in_training[:2]), np.asarray(in_a_smaller_batch), network).all())


def without_learnt(batch: Tensors, losses: Callable[[], Tensor], last_unlearnt_share: Tensor) -> Tensors:
    """Return the examples of the batch that still have a loss, and a few more to reach a round number.

    An example that is beyond the hinge on every bit has a gradient of exactly zero, so the step is the same without
    it. Late in training that holds for most examples. If it held for too few of the last batch, `losses` isn't called
    and the whole batch is returned.
    """
    size = batch["labels"].shape[0]

    def unlearnt_rows() -> Tensor:
        is_learnt = ops.cast(losses() == 0, "int32")
        count = ops.maximum(size - ops.sum(is_learnt), 1)
        unlearnt_first = ops.argsort(is_learnt * size + ops.arange(size))
        return unlearnt_first[: ops.minimum(count + -count % _SIZE_MULTIPLE, size)]

    rows = ops.cond(last_unlearnt_share <= _SHARE_WORTH_SKIPPING, unlearnt_rows, lambda: ops.arange(size))
    return {name: ops.take(values, rows, axis=0) for name, values in batch.items()}

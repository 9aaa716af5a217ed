"""Interval bound propagation: the range of each logit over a box of images, and the true class's least lead there.

Each tensor's range is computed from the ranges of its inputs, layer by layer (Gowal et al., 2018). That costs about two
forward passes and is differentiable, so a network can be trained on it. The ranges grow with each layer, because the
dependence between values is forgotten, so they are tight only for a network that has been trained in that way.
"""

from typing import Any

import keras
from keras import ops, tree

from ecoc_keras.backend import Tensor
from ecoc_keras.bounds.interval_arithmetic import FUNCTION_ERROR, UNIT_ROUNDOFF, Interval, IntervalArithmetic, sum_error
from ecoc_keras.bounds.rules import read_rules
from ecoc_keras.bounds.rules.moving import IdentityRule
from ecoc_keras.bounds.rules.weighted import BatchNormalizationRule, DenseRule
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Softmax, Tanh
from ecoc_keras.graphs.graph import Graph, GraphStep, Value, call_operation

# These are the mean and the variance of a training batch, at each batch normalisation.
type Moments = dict[GraphStep, tuple[Tensor, Tensor]]
# This is added to the width of a range before dividing by it. In training, the first ranges have no width at all.
_NARROWEST = 1e-4


class IntervalBounds:
    """Differentiable bounds on a network at inference. A network with a layer that no rule covers is refused.

    With `rounding`, the bounds allow for the errors of float32 arithmetic. A proof needs that, and training doesn't.
    """

    def __init__(self, network: keras.Model, *, rounding: bool = True) -> None:
        self.arithmetic = IntervalArithmetic(rounding)
        self.graph, self.rules = read_rules(network, self.arithmetic)
        self.last = self._last_change(self.graph.output)
        self.heads = self._heads()

    def _last_change(self, value: Value) -> GraphStep | None:
        """Return the step that computes this value, looking back past those that only pass it on."""
        step = self.graph.maker(value)
        return self._last_change(step.sources[0]) if step and isinstance(self.rules[step], IdentityRule) else step

    def _heads(self) -> list[DenseRule]:
        """Return the dense layer that gives the logits, or the several whose mean does. Otherwise return nothing."""
        last, ends = self.last, [self.last]
        if last and last.kind == "Average" and len(last.sources) == len(tree.flatten(last.args)):
            ends = [self._last_change(source) for source in last.sources]
        rules = [self.rules[end] for end in ends if end]
        heads = [rule for rule in rules if isinstance(rule, DenseRule) and rule.activation == "linear"]
        return heads if len(heads) == len(ends) and len({head.output_shape for head in heads}) == 1 else []

    def logits(self, box: Interval, moments: Moments | None = None) -> Interval:
        """Return the range of each logit over this box of images. `moments` come from `forward_in_training`."""
        return self._propagate(self.graph, box, moments or {})

    def _propagate(self, graph: Graph, box: Interval, moments: Moments) -> Interval:
        def bound(step: GraphStep, args: tuple[Any, ...], _: dict[str, Any]) -> Any:
            return self.rules[step].interval(*args, *([moments[step]] if step in moments else []))

        return graph.run(self.arithmetic.widened(box), bound)

    def forward_in_training(self, images: Tensor, training: bool) -> tuple[Tensor, Moments]:
        """Return the logits, and this batch's statistics at each batch normalisation that is being trained.

        Certified training normalises the bounds by the statistics of the clean images (Shi et al., 2021).
        """
        moments: Moments = {}

        def call(step: GraphStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            rule = self.rules[step]
            if isinstance(rule, BatchNormalizationRule) and step.layer.trainable:
                moments[step] = rule.batch_moments(args[0])
            return call_operation(step, args, kwargs | ({"training": training} if rule.is_layer else {}))

        return self.graph.run(images, call), moments

    def values_per_example(self, code: Code) -> int:
        """Return how many combined weights `margins` holds for each example, which limits the batch size."""
        if not self._subtracts_columns(code) and not self.bounds_bits_jointly(code):
            return 1
        return max(code.bits, *(head.input_shape[-1] for head in self.heads)) * code.classes

    def bounds_bits_jointly(self, code: Code) -> bool:
        """Say whether `margins` uses the joint bound, which needs tanh bits that all come from one dense layer."""
        return len(self.heads) == 1 and type(code.decoding) is Tanh

    def _subtracts_columns(self, code: Code) -> bool:
        """Say whether each class's lead is a difference of two logits, which can be bounded from the heads' inputs."""
        # A subclass of the softmax that has its own margins may rank the classes in another way.
        is_softmax = type(code.decoding).margins is Softmax.margins
        return bool(self.heads and is_softmax and code.matrix.diagonal().all())

    def margins(
        self, box: Interval, labels: Tensor, code: Code, moments: Moments | None = None
    ) -> tuple[Tensor, Interval]:
        """Return lower bounds on the true class's lead over each class, as (batch, classes), and the logits' range."""
        one_hot = ops.one_hot(labels, code.classes, dtype="float32")
        if self._subtracts_columns(code):
            members = [self._margins_at_head(head, box, one_hot, moments or {}) for head in self.heads]
            return members[0] if len(members) == 1 else self._averaged(members, one_hot)
        if self.bounds_bits_jointly(code):
            features = self._features(self.heads[0], box, moments or {})
            logits = self.heads[0].interval(features)
            gain = self._joint_gain(features, logits, one_hot, code)
        else:
            logits, gain = self.logits(box, moments), 0.0
        margins = code.decoding.margins(logits.lower, logits.upper, one_hot, code)
        return margins + gain - self._tie_allowance(logits, code), logits

    def _features(self, head: DenseRule, box: Interval, moments: Moments) -> Interval:
        """Return the range of a final dense layer's input."""
        return self._propagate(self.graph.up_to(head.step.sources[0]), box, moments)

    def _joint_gain(self, features: Interval, logits: Interval, one_hot: Tensor, code: Code) -> Tensor:
        """Return by how much each class's lead must exceed its value with every bit at the worse end of its range.

        The bits read the same features, so they can't all be at their worst at once. Each bit's signed tanh lies above
        a line that starts at its worst value. With those lines in place of the curves, a lead is linear in the
        features, and a feature that harms one bit but helps another partly cancels.
        """
        signs = ops.matmul(one_hot, code.signs.copy())
        slopes = _slopes_under_tanh(signs * logits.worse_end(signs), logits.upper - logits.lower)
        # This is the weight of each logit in each lead, as (batch, classes, bits). It is 0 where two codewords agree.
        shares = (signs[:, None] - code.signs.copy()) * slopes[:, None]
        kernel, radius = ops.convert_to_tensor(self.heads[0].layer.kernel), (features.upper - features.lower) / 2
        one_by_one = ops.einsum("bkj,bj->bk", ops.abs(shares), ops.matmul(radius, ops.abs(kernel)))
        together = ops.einsum("bki,bi->bk", ops.abs(ops.einsum("bkj,ij->bki", shares, kernel)), radius)
        if not self.arithmetic.rounding:
            return one_by_one - together
        gain = (1 - sum_error(sum(kernel.shape))) * one_by_one - together
        return ops.where(gain > 0, gain, 0.0)  # This also drops the NaN that an infinite range gives.

    def _margins_at_head(
        self, head: DenseRule, box: Interval, one_hot: Tensor, moments: Moments
    ) -> tuple[Tensor, Interval]:
        """Return bounds on the true class's lead over each class, and the logits' range, for one final dense layer."""
        features = self._features(head, box, moments)
        return self._logit_differences(head, features, one_hot), head.interval(features)

    def _averaged(self, members: list[tuple[Tensor, Interval]], one_hot: Tensor) -> tuple[Tensor, Interval]:
        """Combine the ensemble members' leads and logit ranges. The mean's lead is the mean lead, less rounding."""
        leads = ops.stack([lead for lead, _ in members])
        lower = ops.stack([logits.lower for _, logits in members])
        upper = ops.stack([logits.upper for _, logits in members])
        share = sum_error(len(members)) if self.arithmetic.rounding else 0.0
        error = share * ops.mean(Interval(lower, upper).size + ops.abs(leads), axis=0)
        lead = ops.mean(leads, axis=0) - error - ops.sum(one_hot * error, axis=1, keepdims=True)
        assert self.last
        return lead, self.rules[self.last].interval([logits for _, logits in members])

    def _tie_allowance(self, logits: Interval, code: Code) -> Tensor:
        """Return the most by which the decoder's rounding can change a lead, so that a tie is never proved."""
        if not self.arithmetic.rounding:
            return 0.0
        terms = code.bits if code.decoding.signed else 1
        activated = logits if code.decoding.joint else logits.map(code.decoding.activate)
        size = ops.maximum(ops.max(activated.size, axis=1, keepdims=True), 1)
        return 4 * terms * (FUNCTION_ERROR + terms * UNIT_ROUNDOFF) * size

    def _logit_differences(self, head: DenseRule, features: Interval, one_hot: Tensor) -> Tensor:
        """Return a lower bound on the true class's logit minus each logit, given the range of the last layer's input.

        Subtracting two columns of weights before bounding is tighter than subtracting two bounds.
        """
        kernel, bias = ops.convert_to_tensor(head.layer.kernel), head.bias
        centre, radius = (features.upper + features.lower) / 2, (features.upper - features.lower) / 2
        logits = ops.matmul(centre, kernel) + bias
        gaps = ops.abs(ops.matmul(one_hot, ops.transpose(kernel))[:, :, None] - kernel)
        lead = ops.sum(one_hot * logits, axis=1, keepdims=True) - logits - ops.einsum("bi,bik->bk", radius, gaps)
        if not self.arithmetic.rounding:
            return lead
        size = ops.matmul(ops.abs(centre) + radius, ops.abs(kernel)) + ops.abs(bias)
        error = sum_error(kernel.shape[0]) * size + 4 * FUNCTION_ERROR
        return lead - error - ops.sum(one_hot * error, axis=1, keepdims=True)


def _slopes_under_tanh(start: Tensor, width: Tensor) -> Tensor:
    """Return the slope of the steepest line that meets tanh at `start`, and stays under it for `width` from there.

    Tanh is convex and then concave, so that line is either its tangent at the start or its chord. Both slopes are
    lowered a little, to allow for rounding.
    """
    first, last = ops.tanh(start), ops.tanh(start + width)
    tangent = 1 - ops.square(first) - 4 * FUNCTION_ERROR
    chord = (last - first - 4 * FUNCTION_ERROR) / (width + _NARROWEST)
    return ops.relu(ops.minimum(tangent, chord))

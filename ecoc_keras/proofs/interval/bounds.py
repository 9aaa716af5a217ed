"""The range of each logit over a box of images, and the least lead that the true class has there."""

from typing import Any

import keras
from keras import ops, tree

from ecoc_keras.backend import Tensor
from ecoc_keras.coding.codes import Code
from ecoc_keras.coding.decodings import Softmax
from ecoc_keras.models.graph import Graph, Step, Value, call_operation, flat_graph
from ecoc_keras.proofs.interval.ranges import FUNCTION_ERROR, UNIT_ROUNDOFF, Arithmetic, Interval, sum_error
from ecoc_keras.proofs.interval.rules import Unchanged, refusal, rule_for

Moments = dict[Step, tuple[Tensor, Tensor]]


class Bounds:
    """Bounds on a network at inference. One that isn't fully understood is refused."""

    def __init__(self, network: keras.Model, *, rounding: bool = True) -> None:
        graph = flat_graph(network)
        if graph is None or graph.input.dtype != "float32":
            raise refusal(network, "its wiring can't be read (it is subclassed), or its input isn't float32")
        self.graph, self.arithmetic = graph, Arithmetic(rounding)
        self.rules = {step: rule_for(step, self.arithmetic) for step in graph.steps}
        self.last = self._last_change(graph.output)
        self.heads = self._heads()

    def _last_change(self, value: Value) -> Step | None:
        step = self.graph.maker(value)
        return self._last_change(step.sources[0]) if step and isinstance(self.rules[step], Unchanged) else step

    def _heads(self) -> list[Step]:
        """The linear dense layers whose mean is the logits, if there are such: one, or one for each member."""
        last, ends = self.last, [self.last]
        if last and last.kind == "Average" and len(last.sources) == len(tree.flatten(last.args)):
            ends = [self._last_change(source) for source in last.sources]
        heads = [end for end in ends if end and end.kind == "Dense" and end.activation == "linear"]
        return heads if heads == ends and len({head.layer.units for head in heads}) == 1 else []

    def logits(self, box: Interval, moments: Moments | None = None) -> Interval:
        return self._through(self.graph, box, moments or {})

    def _through(self, graph: Graph, box: Interval, moments: Moments) -> Interval:
        def bound(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return self.rules[step](*args, **kwargs, **({"moments": moments[step]} if step in moments else {}))

        return graph.run(self.arithmetic.widened(box), bound)

    def forward_in_training(self, images: Tensor, training: bool) -> tuple[Tensor, Moments]:
        """The logits, and the statistics of this batch at each normalisation that learns (Shi et al., 2021)."""
        moments: Moments = {}

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step.kind == "BatchNormalization" and step.layer.trainable:
                rank = len(args[0].shape)
                moments[step] = ops.moments(args[0], tuple(a for a in range(rank) if a != step.layer.axis % rank))
            is_layer = isinstance(step.operation, keras.Layer)
            return call_operation(step, args, kwargs | ({"training": training} if is_layer else {}))

        return self.graph.run(images, call), moments

    def values_per_example(self, code: Code) -> int:
        return max(head.layer.kernel.shape[0] for head in self.heads) * code.classes if self._subtracts(code) else 1

    def _subtracts(self, code: Code) -> bool:
        return bool(self.heads and isinstance(code.decoding, Softmax) and code.matrix.diagonal().all())

    def margins(
        self, box: Interval, labels: Tensor, code: Code, moments: Moments | None = None
    ) -> tuple[Tensor, Interval]:
        """For each class, a lower bound on the true class's lead over it; and the range of the logits."""
        rows = ops.one_hot(labels, code.classes, dtype="float32")
        if self._subtracts(code):
            members = [self._at_head(head, box, rows, moments or {}) for head in self.heads]
            return members[0] if len(members) == 1 else self._averaged(members, rows)
        logits = self.logits(box, moments)
        return code.decoding.margins(logits.lower, logits.upper, rows, code) - self._tie_allowance(logits, code), logits

    def _at_head(self, head: Step, box: Interval, rows: Tensor, moments: Moments) -> tuple[Tensor, Interval]:
        features = self._through(self.graph.up_to(head.sources[0]), box, moments)
        return self._logit_differences(head.layer, features, rows), self.rules[head](features)

    def _averaged(self, members: list[tuple[Tensor, Interval]], rows: Tensor) -> tuple[Tensor, Interval]:
        """The lead of the mean is the mean of the leads, less the rounding of both means."""
        leads, lower, upper = map(ops.stack, zip(*((lead, *logits) for lead, logits in members), strict=True))
        share = sum_error(len(members)) if self.arithmetic.rounding else 0.0
        error = share * ops.mean(Interval(lower, upper).size + ops.abs(leads), axis=0)
        lead = ops.mean(leads, axis=0) - error - ops.sum(rows * error, axis=1, keepdims=True)
        assert self.last
        return lead, self.rules[self.last]([logits for _, logits in members])

    def _tie_allowance(self, logits: Interval, code: Code) -> Tensor:
        """The decoder's own rounding, so that a tie is never proved."""
        if not self.arithmetic.rounding:
            return 0.0
        terms = code.bits if code.decoding.signed else 1
        activated = logits if code.decoding.joint else logits.map(code.decoding.activate)
        size = ops.maximum(ops.max(activated.size, axis=1, keepdims=True), 1)
        return 4 * terms * (FUNCTION_ERROR + terms * UNIT_ROUNDOFF) * size

    def _logit_differences(self, head: keras.layers.Dense, features: Interval, rows: Tensor) -> Tensor:
        """Subtracting two columns of weights before bounding is tighter than subtracting two bounds."""
        kernel, bias = ops.convert_to_tensor(head.kernel), ops.convert_to_tensor(head.bias if head.use_bias else 0.0)
        centre, radius = (features.upper + features.lower) / 2, (features.upper - features.lower) / 2
        logits = ops.matmul(centre, kernel) + bias
        gaps = ops.abs(ops.matmul(rows, ops.transpose(kernel))[:, :, None] - kernel)
        lead = ops.sum(rows * logits, axis=1, keepdims=True) - logits - ops.einsum("bi,bik->bk", radius, gaps)
        if not self.arithmetic.rounding:
            return lead
        size = ops.matmul(ops.abs(centre) + radius, ops.abs(kernel)) + ops.abs(bias)
        error = sum_error(kernel.shape[0]) * size + 4 * FUNCTION_ERROR
        return lead - error - ops.sum(rows * error, axis=1, keepdims=True)

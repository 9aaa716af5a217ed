"""Reading an ONNX file, converting its graph to a Keras model, and checking the result against ONNX Runtime."""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

from ecoc_keras.errors import EcocError, first_line, listed
from ecoc_keras.graphs.from_onnx.nodes import CHANNELS_LAST, Features, Node, Unsupported
from ecoc_keras.graphs.from_onnx.operators import RULES
from ecoc_keras.graphs.inputs import Shape, is_channels_first

_STANDARD_DOMAINS = ("", "ai.onnx")
_REMEDY = "Export the model without that operator, or rebuild it in Keras and adopt the .keras file."
# Our outputs may differ from ONNX Runtime's by this share of its largest, since the two add in different orders.
_TOLERANCE = 1e-3


class OnnxModel:
    """A classifier in an ONNX file, with one input and one output. Its weights may lie in a file beside it.

    Attributes:
        input_shape: The shape in which the converted model takes one image. It is the file's own, except that
            channels come last and that a flat input has one axis. A side that may have any length is None.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._model = inline_local_functions(onnx.load(path))
        except (OSError, DecodeError, ValueError, onnx.checker.ValidationError) as error:
            raise EcocError(
                f"{path} can't be read as an ONNX model ({first_line(error)}). If its weights are in a file of their "
                "own, keep that in the same folder. Otherwise export the model again."
            ) from error
        graph = self._model.graph
        # Files of ONNX's early versions list their weights among the inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [each for each in graph.input if each.name not in weights]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise EcocError(
                f"{path} has {len(inputs)} inputs and {len(graph.output)} outputs. Export a model that takes images "
                "alone, and returns only the scores of the classes. If it is a Keras model, adopt its .keras file: "
                "tf2onnx can turn the constants of a Normalization layer into further inputs."
            )
        self._input_name, input_type = inputs[0].name, inputs[0].type.tensor_type
        if input_type.elem_type != onnx.TensorProto.FLOAT or len(input_type.shape.dim) not in (2, 3, 4):
            raise EcocError(
                f"{path} takes {onnx.helper.printable_type(inputs[0].type)}. Export a model that takes a batch of "
                "float32 images, and that isn't quantised."
            )
        self._fixed_batch_size, *sides = (dim.dim_value if dim.dim_value > 0 else None for dim in input_type.shape.dim)
        self._declared: Shape = tuple(sides)
        self._is_channels_first = is_channels_first(self._declared)
        self.input_shape: Shape = (*sides[1:], sides[0]) if self._is_channels_first else self._declared
        # Some flat inputs have spare axes of length one, as in (784, 1).
        if None not in sides and sum(side != 1 for side in sides) == 1:
            self.input_shape = (math.prod(side or 1 for side in sides),)

    def to_keras(self, image_shape: tuple[int, ...]) -> keras.Model:
        """Return a Keras model that computes what the file does, for batches of any size.

        Sides that the file leaves open are taken from `image_shape`, which is (height, width, channels).
        """
        fallback = (math.prod(image_shape),) if len(self.input_shape) == 1 else image_shape
        input_shape = [own or other for own, other in zip(self.input_shape, fallback, strict=False)]
        graph, inputs = self._model.graph, keras.Input(input_shape)
        values: dict[str, Any] = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values[self._input_name] = self._as_declared(inputs)
        self._require_known_operators()
        for node in graph.node:
            outputs = self._convert(node, [values[name] if name else None for name in node.input])
            # A rule returns only the outputs that matter at inference. Dropout's mask, for one, is left out.
            values.update(zip(node.output, outputs if isinstance(outputs, list) else [outputs], strict=False))
        scores = values.get(graph.output[0].name)
        if not isinstance(scores, Features) or math.prod(scores.shape) != max(scores.shape):
            raise EcocError(f"{self.path} doesn't return one row of scores for each image. Export a classifier.")
        outputs = scores.tensor if scores.rank == 2 else keras.layers.Flatten()(scores.tensor)
        return keras.Model(inputs, outputs, name="from_onnx")

    def require_same_outputs(self, converted: keras.Model, inputs: np.ndarray) -> None:
        """Refuse a converted model unless it agrees with ONNX Runtime, which is the judge of what the file means."""
        expected = self._run(inputs)
        difference = np.abs(np.asarray(converted(inputs)) - expected).max()
        if not difference <= _TOLERANCE * np.abs(expected).max():
            raise EcocError(
                f"Converted to Keras, {self.path} gives outputs that differ from ONNX Runtime's by up to "
                f"{difference:.3g}, so no figure about it could be trusted. Check that it was exported for inference "
                "and that its outputs are finite. Otherwise rebuild it in Keras, and adopt the .keras file."
            )

    def _as_declared(self, inputs: Any) -> Features:
        if self._is_channels_first and len(inputs.shape) == 4:
            return Features(inputs, CHANNELS_LAST)
        is_flattened = len(inputs.shape) <= len(self._declared)
        return Features.of(keras.layers.Reshape(self._declared)(inputs) if is_flattened else inputs)

    def _require_known_operators(self) -> None:
        """Name every operator that has no rule at once, so that the user needn't find them one by one."""
        varying, unknown = {self._input_name}, set()
        for node in self._model.graph.node:
            # An operator with a graph of its own, such as If, may read the image without naming it as an input.
            has_graph = any(attribute.type == onnx.AttributeProto.GRAPH for attribute in node.attribute)
            reads_image = has_graph or not varying.isdisjoint(node.input)
            if node.domain not in _STANDARD_DOMAINS:
                unknown.add(f"{node.domain}.{node.op_type}")
            elif reads_image and node.op_type not in RULES:
                unknown.add(node.op_type)
            if reads_image and node.op_type != "Shape":
                varying.update(node.output)
        if unknown:
            raise EcocError(
                f"{self.path} can't be converted, as we have no rule for {listed(sorted(unknown))}. {_REMEDY}"
            )

    def _convert(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        try:
            if not any(isinstance(each, Features) for each in inputs):
                # This is arithmetic on weights or shapes, which ONNX's own reference code does once and for all.
                versions = {each.domain: each.version for each in self._model.opset_import}
                return ReferenceEvaluator(node, opsets=versions).run(None, dict(zip(node.input, inputs, strict=True)))
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            return RULES[node.op_type](Node(inputs, attributes, len(node.output), self._fixed_batch_size or 1))
        except (Unsupported, ValueError, RuntimeError) as error:
            reason = error if isinstance(error, Unsupported) else f"its inputs don't fit it ({first_line(error)})"
            raise EcocError(
                f"{self.path} can't be converted at the {node.op_type} node {node.name or node.output[0]!r}, "
                f"because {reason}. {_REMEDY}"
            ) from error

    def _run(self, inputs: np.ndarray) -> np.ndarray:
        """Return ONNX Runtime's outputs for inputs that are laid out for the converted model."""
        if inputs.ndim <= len(self._declared):
            inputs = inputs.reshape(len(inputs), *self._declared)
        elif self._is_channels_first:
            inputs = inputs.transpose(0, 3, 1, 2)
        size = self._fixed_batch_size or 1
        batches = np.resize(inputs, (math.ceil(len(inputs) / size), size, *inputs.shape[1:]))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Any failure comes as an exception too.
        try:
            session = onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
            outputs = [session.run(None, {self._input_name: batch})[0].reshape(size, -1) for batch in batches]
        except Exception as error:  # ONNX Runtime's errors have no other base class.
            raise EcocError(
                f"ONNX Runtime can't run {self.path} ({first_line(error)}), so its conversion can't be checked. "
                "Export the model again, or upgrade onnxruntime."
            ) from error
        return np.concatenate(outputs)[: len(inputs)]

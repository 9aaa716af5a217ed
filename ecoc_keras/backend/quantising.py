"""Turning a float32 TFLite model into one whose large kernels have 8 bits.

TensorFlow's own conversions change several of every hundred predictions of a pretrained network. Three things avoid
that here. The small kernels stay in float32, since they do the most harm and take little room. Values stay in float32
between layers. And each rounding error in a kernel is made up for by the weights that are rounded after it.
"""

import math
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ecoc_keras.backend.exporting import quietly
from ecoc_keras.backend.starting import tensorflow
from ecoc_keras.progress import Progress

# Kernels are rounded from the largest down, until the model has at most this share of its size.
_WANTED_SIZE = 0.295
# Rounding a kernel with fewer weights than this saves next to nothing.
_FEWEST_WEIGHTS = 256
# Each output of a kernel needs a scale and a zero point, which take this many bytes.
_BYTES_PER_OUTPUT = 12
_LARGEST_LEVEL = 127
# A kernel's rounding is fitted to about this many samples of its input.
_SAMPLES = 4000
# With more inputs than this, the fit would take too long, and each weight is simply rounded to the nearest level.
_MOST_INPUTS = 8192
# This share of the inputs' mean square is added to each one's, so that the fit doesn't rely on the samples too much.
_DAMPING = 0.01
# The fit rounds the weights of this many inputs between two matrix products.
_BLOCK = 128
# These operations take their kernel as their second input, with one row for each output. Each can compute in 8 bits
# from this version on. The kernels of the other two operations have their outputs along the last axis.
_VERSIONS_IN_8_BITS = {"CONV_2D": 5, "FULLY_CONNECTED": 12}
_OTHER_OPERATIONS = ("DEPTHWISE_CONV_2D", "BATCH_MATMUL")
_DEQUANTIZE_VERSION = 5


@dataclass(frozen=True, eq=False)
class _Kernel:
    """The constant weights of one operation of the model.

    Attributes:
        step: The operation's place in the model.
        operation: The name of its kind in TFLite.
        source: The number of the tensor that it applies the kernel to.
        weights: The kernel, in TFLite's layout.
        is_plain: Whether each output is the product of one row of the kernel with one window on all of the input.
    """

    step: int
    operation: str
    source: int
    weights: np.ndarray
    is_plain: bool

    @property
    def axis(self) -> int:
        """The axis of the weights that runs over the outputs."""
        return 0 if self.operation in _VERSIONS_IN_8_BITS else self.weights.ndim - 1


class Quantiser:
    """Rounds the large kernels of a TFLite model to 8 bits, in a way that suits images like the given ones."""

    def __init__(self, content: bytes, images: np.ndarray) -> None:
        """Take the bytes of a float32 model, and some float32 images to fit the rounding to."""
        tensorflow()
        self.schema = import_module("tensorflow.lite.python.schema_py_generated")
        self.flatbuffers = import_module("tensorflow.lite.tools.flatbuffer_utils")
        self.content = content
        kernels = self._kernels_to_round()
        inputs = self._sample_inputs(kernels, images)
        self.rounded = {kernel: _rounded(kernel, inputs.pop(kernel, None)) for kernel in kernels}

    def model(self, *, computes_in_8_bits: bool) -> bytes:
        """Return the bytes of the model with its rounded kernels.

        If it `computes_in_8_bits`, each of those layers rounds its input too, with a scale for each image. Many
        processors are faster at that. Otherwise the runtime turns the kernels back into float32 when it loads them.
        """
        model = self._read()
        graph, expansions = model.subgraphs[0], []
        for kernel, (levels, scales) in self.rounded.items():
            step = graph.operators[kernel.step]
            tensor = graph.tensors[step.inputs[1]]
            model.buffers[tensor.buffer].data = levels.ravel().view(np.uint8)
            tensor.type, tensor.quantization = self.schema.TensorType.INT8, self.schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scales, np.zeros(len(scales), np.int64)
            tensor.quantization.quantizedDimension = kernel.axis
            if computes_in_8_bits and kernel.is_plain:
                model.operatorCodes[step.opcodeIndex].version = _VERSIONS_IN_8_BITS[kernel.operation]
                if kernel.operation == "FULLY_CONNECTED":
                    step.builtinOptions.asymmetricQuantizeInputs = True
            else:
                expansions.append(self._expansion(model, step))
        graph.operators = [*expansions, *graph.operators]
        return bytes(self.flatbuffers.convert_object_to_bytearray(model))

    def _read(self) -> Any:
        """Return the float32 model as objects, without the names of its inner tensors, which are long and unused."""
        model = self.flatbuffers.read_model_from_bytearray(bytearray(self.content))
        graph = model.subgraphs[0]
        for number in set(range(len(graph.tensors))) - {*graph.inputs, *graph.outputs}:
            graph.tensors[number].name = b""
        return model

    def _expansion(self, model: Any, step: Any) -> Any:
        """Return a new operation that turns a step's kernel back into float32, and make the step read its output."""
        graph, kind = model.subgraphs[0], self.schema.BuiltinOperator.DEQUANTIZE
        if model.operatorCodes[-1].builtinCode != kind:
            code = self.schema.OperatorCodeT()
            code.builtinCode, code.deprecatedBuiltinCode, code.version = kind, kind, _DEQUANTIZE_VERSION
            model.operatorCodes.append(code)
        expanded, expansion = self.schema.TensorT(), self.schema.OperatorT()
        expanded.shape, expanded.name = graph.tensors[step.inputs[1]].shape, b""
        expansion.opcodeIndex = len(model.operatorCodes) - 1
        expansion.inputs, expansion.outputs = [step.inputs[1]], [len(graph.tensors)]
        step.inputs = [step.inputs[0], len(graph.tensors), *step.inputs[2:]]
        graph.tensors.append(expanded)
        return expansion

    def _kernels_to_round(self) -> list[_Kernel]:
        """Return the largest kernels, as many as must be rounded for the model to be small enough."""
        model, kernels = self._read(), []
        graph = model.subgraphs[0]
        readers = Counter(graph.tensors[number].buffer for step in graph.operators for number in step.inputs)
        for index, step in enumerate(graph.operators):
            operation = self.flatbuffers.opcode_to_name(model, step.opcodeIndex)
            if operation not in (*_VERSIONS_IN_8_BITS, *_OTHER_OPERATIONS):
                continue
            source, tensor = (graph.tensors[number] for number in step.inputs[:2])
            data = model.buffers[tensor.buffer].data
            # A kernel that two operations share can't be fitted to the inputs of both.
            if data is not None and tensor.type == self.schema.TensorType.FLOAT32 and readers[tensor.buffer] == 1:
                weights = np.frombuffer(data, np.float32).reshape(tensor.shape)
                is_plain = operation in _VERSIONS_IN_8_BITS and source.shape[-1] == weights.shape[-1]
                kernels.append(_Kernel(index, operation, int(step.inputs[0]), weights, bool(is_plain)))

        chosen, size = [], len(self.flatbuffers.convert_object_to_bytearray(model))
        for kernel in sorted(kernels, key=lambda each: -each.weights.size):
            if size > _WANTED_SIZE * len(self.content) and kernel.weights.size >= _FEWEST_WEIGHTS:
                chosen.append(kernel)
                size -= 3 * kernel.weights.size - _BYTES_PER_OUTPUT * kernel.weights.shape[kernel.axis]
        return chosen

    def _sample_inputs(self, kernels: list[_Kernel], images: np.ndarray) -> dict[_Kernel, list[np.ndarray]]:
        """Run the float32 model, and return some of the windows that each plain kernel is applied to, as rows."""
        with quietly():
            interpreter = tensorflow().lite.Interpreter(
                model_content=self.content, experimental_preserve_all_tensors=True
            )
            interpreter.allocate_tensors()
        rng, per_image = np.random.default_rng(0), math.ceil(_SAMPLES / len(images))
        samples: dict[_Kernel, list[np.ndarray]] = {
            kernel: [] for kernel in kernels if kernel.is_plain and kernel.weights[0].size <= _MOST_INPUTS
        }
        with Progress("Quantising", len(images)) as progress:
            for image in progress.counting(images):
                interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
                interpreter.invoke()
                for kernel, rows in samples.items():
                    rows.append(_some_windows(interpreter.get_tensor(kernel.source), kernel.weights, per_image, rng))
        return samples


def _some_windows(inputs: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` random windows on one image's `inputs`, each flattened as a row of the kernel is."""
    if weights.ndim == 2:
        return rng.permutation(inputs.reshape(-1, weights.shape[1]))[:count]
    window = weights.shape[1:3]
    padded = np.pad(inputs[0], [*((side // 2, side // 2) for side in window), (0, 0)])
    windows = np.moveaxis(sliding_window_view(padded, window, axis=(0, 1)), 2, -1)
    places = rng.permutation(math.prod(windows.shape[:2]))[:count]
    return windows[np.unravel_index(places, windows.shape[:2])].reshape(len(places), -1)


def _rounded(kernel: _Kernel, inputs: list[np.ndarray] | None) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel as whole numbers, and for each of its outputs the scale that those are multiplied by."""
    by_output = np.moveaxis(kernel.weights, kernel.axis, 0)
    rows = by_output.reshape(len(by_output), -1)
    largest = np.abs(rows).max(axis=1)
    scales = np.where(largest > 0, largest / _LARGEST_LEVEL, 1).astype(np.float32)
    exact = rows / scales[:, None]
    levels = np.round(exact) if inputs is None else compensated_rounding(exact, np.concatenate(inputs))
    return np.moveaxis(levels.reshape(by_output.shape), 0, kernel.axis).astype(np.int8), scales


def compensated_rounding(exact: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Round weights to whole numbers so that the layer's outputs change little (GPTQ; Frantar et al., 2023).

    The weights of one input are rounded at a time. Inputs are correlated, so the weights that are still to be rounded
    can make up for most of the errors so far.

    Args:
        exact: The weights, of shape (outputs, inputs), from -127 to 127.
        inputs: Samples of the layer's input, of shape (samples, inputs).
    """
    from scipy.linalg import cholesky

    products = (inputs.T @ inputs).astype(float)
    products[np.diag_indices_from(products)] += _DAMPING * products.diagonal().mean() or 1
    # Entry (i, j) of this upper triangle is the share of weight i's error that weight j should take on.
    shares = cholesky(products[::-1, ::-1], lower=True)[::-1, ::-1]
    shares = (shares / shares.diagonal()).astype(np.float32)
    weights = exact.T.astype(np.float32, order="C")
    errors = np.zeros_like(weights)
    for start in range(0, len(weights), _BLOCK):  # Working in blocks leaves most of the sums to one matrix product.
        block = slice(start, start + _BLOCK)
        for index, wanted in enumerate(weights[block] + shares[:start, block].T @ errors[:start], start):
            level = np.round(wanted + shares[start:index, index] @ errors[start:index])
            errors[index] = weights[index] - np.clip(level, -_LARGEST_LEVEL, _LARGEST_LEVEL)
    return np.round(weights - errors).T

"""Rules for operations that compute nothing: they pass values on unchanged, or put them in other places."""

import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from keras import ops, tree

from ecoc_keras.bounds.affine import Affine, joined
from ecoc_keras.bounds.interval_arithmetic import Interval
from ecoc_keras.bounds.rules.base import MIXES_EXAMPLES, Activate, LayerRule, batch_axis, example_shape, linear_refusal
from ecoc_keras.graphs.graph import Value

_RANDOM = "seed training"
_AUGMENTING = f"{_RANDOM} data_format bounding_box_format"
_WARPING = f"{_AUGMENTING} fill_mode fill_value interpolation"
# Values are followed by their numbers, and float32 holds whole numbers exactly only up to this one.
_MOST_NUMBERED = 2**24


class IdentityRule(LayerRule):
    """An operation that returns its input at inference. The only cast that gets this far is from float32 to float32."""

    arguments: ClassVar[dict[str, str]] = {
        "Identity": "",
        "Codewords": "code",
        "Dropout": f"rate noise_shape {_RANDOM}",
        "SpatialDropout2D": f"rate data_format {_RANDOM}",
        "GaussianNoise": f"stddev {_RANDOM}",
        "GaussianDropout": f"rate {_RANDOM}",
        "RandomRotation": f"factor {_WARPING}",
        "RandomTranslation": f"height_factor width_factor {_WARPING}",
        "RandomZoom": f"height_factor width_factor {_WARPING}",
        "RandomContrast": f"factor value_range {_AUGMENTING}",
        "RandomBrightness": f"factor value_range {_AUGMENTING}",
        "RandomFlip": f"mode {_AUGMENTING}",
        "ops.StopGradient": "",
        "ops.Cast": "",
    }

    def interval(self, box: Interval) -> Interval:
        return box

    def linear(self, activate: Activate, inputs: Affine) -> Affine:
        return inputs


class RearrangingRule(LayerRule):
    """An operation whose outputs are its inputs or zeros. Both bounds run it, so it reads its own arguments."""

    arguments: ClassVar[dict[str, str]] = {
        "Flatten": "data_format",
        "Reshape": "target_shape",
        "Permute": "dims",
        "ZeroPadding2D": "padding data_format",
        "Cropping2D": "cropping data_format",
        "ops.Transpose": "axes",
        "ops.Squeeze": "axis",
        "ops.ExpandDims": "axis",
    }

    def interval(self, *args: Any) -> list[Interval]:
        return self.at_both_ends(*args)

    def linear_objection(self) -> str | None:
        count = sum(math.prod(example_shape(source)) for source in self.step.sources)
        return "it is too large" if count > _MOST_NUMBERED else None

    def linear(self, activate: Activate, *args: Any) -> list[Affine]:
        """Number the input values from one, and run the operation on those numbers to see where each value goes."""
        sources: list[Affine] = []

        def numbered(leaf: Any) -> Any:
            if not isinstance(leaf, Affine):
                return leaf
            start = 1 + sum(map(len, sources))
            sources.append(leaf)
            return ops.convert_to_tensor(np.arange(start, start + len(leaf)).astype("f").reshape(1, *leaf.shape))

        outputs = [np.asarray(each) for each in tree.flatten(self.step.operation(*tree.map_structure(numbered, args)))]
        if [each.shape for each in outputs] != [(1, *example_shape(value)) for value in self.step.outputs]:
            raise linear_refusal(self.layer, "it gives a batch of one image another shape")
        values = joined(sources)
        return [values.picked(each[0].astype(int) - 1) for each in outputs]


class JoiningRule(RearrangingRule):
    arguments: ClassVar[dict[str, str]] = {
        "Concatenate": "axis",
        "ops.Concatenate": "axis",
        "ops.Stack": "axis",
        "ops.Split": "indices_or_sections axis",
    }

    def objection(self) -> str | None:
        """Object if this join or split takes in a constant, or mixes the values of different examples in the batch."""
        if not all(isinstance(leaf, Value) for leaf in tree.flatten(self.step.args)):
            return "it joins a constant to the batch"
        source = self.step.sources[0]
        if len({batch_axis(each) for each in self.step.sources}) > 1:
            return MIXES_EXAMPLES
        along_batch = self.kind != "ops.Stack" and self.layer.axis % len(source.shape) == batch_axis(source)
        return MIXES_EXAMPLES if along_batch else None


class ReshapeRule(RearrangingRule):
    """Unlike the layer, `ops.reshape` also sets the batch axis, and so can deal one image's values out to another."""

    arguments: ClassVar[dict[str, str]] = {"ops.Reshape": "newshape"}

    def objection(self) -> str | None:
        moves_batch = batch_axis(self.step.sources[0]) or batch_axis(self.step.outputs[0])
        return MIXES_EXAMPLES if moves_batch or math.prod(self.input_shape) != math.prod(self.output_shape) else None


class SliceRule(RearrangingRule):
    """Indexing by numbers and slices, which must keep the whole batch."""

    arguments: ClassVar[dict[str, str]] = {"ops.GetItem": "key"}

    def objection(self) -> str | None:
        """Object unless the index is made of numbers and slices, and takes the whole of the batch axis."""
        key = self.step.args[1]
        entries = [entry for entry in (key if isinstance(key, tuple) else (key,)) if entry is not None]
        if not all(entry is Ellipsis or isinstance(entry, Integral | slice) for entry in entries):
            return "its index is not made of numbers and slices"
        source = self.step.sources[0]
        # An ellipsis, like the end of the index, stands for the whole of each axis that isn't named.
        gap = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
        before, after = entries[:gap], entries[gap + 1 :]
        by_axis = before + [slice(None)] * (len(source.shape) - len(before) - len(after)) + after
        return None if by_axis[batch_axis(source)] == slice(None) else MIXES_EXAMPLES

"""Each layer rule, on generated arguments, against the layer's real outputs on a dense grid."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import ecoc_keras
from ecoc_keras import Code, EcocError
from ecoc_keras.bounds.curves import CURVES
from ecoc_keras.bounds.interval_arithmetic import pixel_box
from ecoc_keras.bounds.interval_bounds import IntervalBounds
from ecoc_keras.bounds.linear.dual import Ascent, lower_bounds
from ecoc_keras.bounds.linear.network import AffineNetwork
from ecoc_keras.bounds.linear.reduction import Reduction
from ecoc_keras.bounds.rules import RULES
from ecoc_keras.errors import NoRuleError, UnsuitedModelError
from ecoc_keras.graphs.layers import PixelRamp
from model_blocks import IMAGES, around

# The layer under test reads a tensor of this shape. It is computed from two pixels, so that a grid can cover them.
SHAPE = (4, 5, 4)
CENTRE = np.array([[0.4, 0.6]], np.float32)
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 25)] * 2), axis=-1).reshape(-1, 2)

one_of = st.sampled_from
FLAG = st.booleans()
AMOUNT = one_of([0.46, 0.0, 0.1, 1.0, 2.5])
PAIR = st.tuples(st.integers(1, 3), st.integers(1, 3))
FORMAT = one_of(["channels_last", "channels_first"])
PADDING = one_of(["same", "valid"])
ACTIVATION = one_of([None, *CURVES])
LORA = one_of([{}, {"lora_rank": 2, "lora_alpha": 3}])
AXIS = one_of([1, 2, 3, -1, -2])
AXES = one_of([1, -1, (1, 2), (1, 3), (1, 2, 3)])
CONSTANT = one_of([-1.5, 0.3, np.array([2, -1, 0.5, -3], "f"), np.linspace(-1, 2, 5, dtype="f")[:, None] + 0.1])
SPACING = one_of([{}, {"strides": 2}, {"dilation_rate": 2}, {"dilation_rate": (1, 2)}])
WINDOW = {"kernel_size": one_of([1, 2, (1, 2)]), "padding": PADDING, "activation": ACTIVATION, "use_bias": FLAG}
POOL = {"pool_size": PAIR, "strides": st.none() | PAIR, "padding": PADDING, "data_format": FORMAT}
RELU = {"threshold": AMOUNT, "negative_slope": AMOUNT, "max_value": one_of([None, 0.0, 0.3, 6.0])}
BORDER = st.tuples(*[st.tuples(st.integers(0, 1), st.integers(0, 2))] * 2)


def layer(cls, *groups, **arguments):
    """Generate layers of this class. Each of `groups` generates a dict of arguments that belong together."""
    chosen = st.tuples(*groups, st.fixed_dictionaries(arguments))
    return chosen.map(lambda dicts: (lambda x, **given: cls(**given)(x), {k: v for d in dicts for k, v in d.items()}))


def call(function, **arguments):
    """Generate calls of `function(x, **arguments)`."""
    return st.tuples(st.just(function), st.fixed_dictionaries(arguments))


def another(x):
    return layers.Dense(x.shape[-1], "tanh")(x)


def merged(cls):
    def merge(x, count, pooled):
        others = [another(x) for _ in range(1 if cls is layers.Subtract else count)]
        return cls()([layers.GlobalMaxPooling2D(keepdims=True)(x) if pooled else x, *others])

    return call(merge, count=st.integers(1, 2), pooled=FLAG)


def combined(function):
    def combine(x, other, swapped):
        other = another(x) if other is None else other
        return function(other, x) if swapped else function(x, other)

    return call(combine, other=st.none() | CONSTANT, swapped=FLAG)


def normalised(x, axis, invert):
    normalisation = layers.Normalization(axis, invert=invert)
    normalisation.adapt(np.random.default_rng(0).normal(1, 2, (3, *SHAPE)).astype("f"))
    return normalisation(x)


CONFIGURATIONS = {
    "Activation": layer(layers.Activation, activation=one_of(["linear", *CURVES])),
    "ReLU": layer(layers.ReLU, **RELU | {"threshold": st.just(0.0)}),
    "ReLU with a threshold": layer(layers.ReLU, **RELU),
    "ops.ReLU": call(keras.activations.relu, **RELU | {"threshold": one_of([0.0, 0.46])}),
    "LeakyReLU": layer(layers.LeakyReLU, negative_slope=AMOUNT),
    "ops.LeakyRelu": call(ops.leaky_relu, negative_slope=AMOUNT),
    "ELU": layer(layers.ELU, alpha=AMOUNT | st.just(300.0)),
    "ops.Elu": call(ops.elu, alpha=AMOUNT),
    "ops.Clip": call(ops.clip, x_min=one_of([-0.3, -np.inf, 0.7]), x_max=one_of([0.1, np.inf])),
    "ops.Relu": call(ops.relu),
    "ops.Relu6": call(lambda x: ops.relu6(4 * x)),
    "ops.Tanh": call(ops.tanh),
    "ops.Sigmoid": call(ops.sigmoid),
    "ops.Softplus": call(ops.softplus),
    "PixelRamp": layer(PixelRamp, ramps=one_of([[(0.2, 0.6)], [(0, 0.1), (-1, 1)]])),
    "Dense": layer(layers.Dense, LORA, units=st.integers(1, 3), activation=ACTIVATION, use_bias=FLAG),
    "EinsumDense": layer(
        layers.EinsumDense,
        LORA,
        one_of(
            [
                {"equation": "abcd,de->abce", "output_shape": (4, 5, 2), "bias_axes": "be"},
                {"equation": "...d,de->...e", "output_shape": 3},
                {"equation": "abcd,bde->aec", "output_shape": (2, 5), "bias_axes": "e"},
            ]
        ),
        activation=ACTIVATION,
    ),
    "Conv2D": layer(
        layers.Conv2D, LORA, SPACING, one_of([{"groups": 2}, {"data_format": "channels_first"}, {}]),
        filters=st.just(4), **WINDOW,
    ),
    "DepthwiseConv2D": layer(layers.DepthwiseConv2D, SPACING, depth_multiplier=st.integers(1, 2), **WINDOW),
    "Rescaling": layer(layers.Rescaling, scale=CONSTANT, offset=CONSTANT),
    "Normalization": call(normalised, axis=st.none() | AXES, invert=FLAG),
    "BatchNormalization": layer(
        layers.BatchNormalization, axis=AXIS, epsilon=one_of([1e-3, 0.5]), center=FLAG, scale=FLAG, renorm=FLAG
    ),
    **{name: merged(getattr(layers, name)) for name in ("Add", "Subtract", "Average")},
    **{name: merged(getattr(layers, name)) for name in ("Multiply", "Maximum", "Minimum")},
    **{f"ops.{name}": combined(getattr(ops, name.lower())) for name in ("Add", "Subtract", "Maximum", "Minimum")},
    "ops.Multiply": combined(ops.multiply),
    "ops.Divide": call(ops.divide, x2=CONSTANT),
    "ops.TrueDivide": call(ops.true_divide, x2=CONSTANT),
    "ops.Negative": call(ops.negative),
    "MaxPooling2D": layer(layers.MaxPooling2D, **POOL),
    "AveragePooling2D": layer(layers.AveragePooling2D, **POOL),
    "GlobalMaxPooling2D": layer(layers.GlobalMaxPooling2D, data_format=FORMAT, keepdims=FLAG),
    "GlobalAveragePooling2D": layer(layers.GlobalAveragePooling2D, data_format=FORMAT, keepdims=FLAG),
    "ops.Mean": call(ops.mean, axis=AXES, keepdims=FLAG),
    "ops.Sum": call(ops.sum, axis=AXES, keepdims=FLAG),
    "ops.Max": call(ops.max, axis=AXES, keepdims=FLAG, initial=one_of([None, 0.5])),
    "ops.Min": call(ops.min, axis=AXES, keepdims=FLAG, initial=one_of([None, -0.5])),
    "Flatten": layer(layers.Flatten, data_format=FORMAT),
    "Reshape": layer(layers.Reshape, target_shape=one_of([(-1, 2), (5, 16)])),
    "Permute": layer(layers.Permute, dims=st.permutations([1, 2, 3])),
    "ZeroPadding2D": layer(layers.ZeroPadding2D, padding=BORDER, data_format=FORMAT),
    "Cropping2D": layer(layers.Cropping2D, cropping=BORDER, data_format=FORMAT),
    "Concatenate": call(lambda x, axis: layers.Concatenate(axis)([x, another(x), x]), axis=AXIS),
    "ops.Concatenate": call(lambda x, axis: ops.concatenate([another(x), x], axis), axis=AXIS),
    "ops.Stack": call(lambda x, axis: ops.stack([another(x), x], axis), axis=AXIS),
    "ops.Split": call(lambda x, at, axis: ops.split(x, at, axis)[1], at=one_of([2, [1, 3]]), axis=one_of([1, -1])),
    "ops.Reshape": call(ops.reshape, newshape=one_of([(-1, 80), (-1, 10, 8)])),
    "ops.Transpose": call(ops.transpose, axes=st.permutations([1, 2, 3]).map(lambda axes: (0, *axes))),
    "ops.ExpandDims": call(ops.expand_dims, axis=AXIS),
    "ops.Squeeze": call(lambda x, axis: ops.squeeze(ops.expand_dims(x, axis), axis), axis=AXIS),
    "ops.GetItem": call(lambda x, key: x[key], key=one_of([np.s_[:, ::-2], np.s_[..., 1], np.s_[:, None, 1:, -1]])),
    "ops.StopGradient": call(ops.stop_gradient),
    "ops.Cast": call(ops.cast, dtype=st.just("float32")),
    "Identity": layer(layers.Identity),
    "Codewords": layer(ecoc_keras.Codewords, code=st.just(Code.identity(4))),
    "Dropout": layer(layers.Dropout, rate=st.just(0.5), noise_shape=one_of([None, (1, 1, 1, 4)])),
    "SpatialDropout2D": layer(layers.SpatialDropout2D, rate=st.just(0.5), data_format=FORMAT),
    "GaussianNoise": layer(layers.GaussianNoise, stddev=st.just(0.5)),
    "GaussianDropout": layer(layers.GaussianDropout, rate=st.just(0.5)),
    "RandomRotation": layer(layers.RandomRotation, factor=st.just(0.3)),
    "RandomTranslation": layer(layers.RandomTranslation, height_factor=st.just(0.3), width_factor=st.just(0.3)),
    "RandomZoom": layer(layers.RandomZoom, height_factor=st.just(0.3)),
    "RandomContrast": layer(layers.RandomContrast, factor=st.just(0.3), value_range=st.just((0, 1))),
    "RandomBrightness": layer(layers.RandomBrightness, factor=st.just(0.3), value_range=st.just((0, 1))),
    "RandomFlip": layer(layers.RandomFlip),
}  # fmt: skip
# Linear bounds may refuse these for some arguments. They must pass all the others.
INTERVALS_ONLY = ("ReLU with a threshold", "ops.ReLU", "ops.Clip", "PixelRamp", "Multiply", "ops.Multiply", "ops.Max")
INTERVALS_ONLY += ("ops.Min",)


def model_around(block, **arguments):
    pixels = keras.Input((2,))
    outputs = block(layers.Reshape(SHAPE)(layers.Dense(int(np.prod(SHAPE)))(pixels)), **arguments)
    model, rng = keras.Model(pixels, layers.Flatten()(outputs)), np.random.default_rng(0)
    for weight in model.weights:
        if weight.dtype == "float32":
            weight.assign(rng.uniform(0.5 if "variance" in weight.name else -1.5, 1.5, weight.shape).astype("f"))
    return model


def interval_ranges(model):
    bounds = IntervalBounds(model)
    return lambda eps: [np.asarray(end)[0] for end in bounds.logits(pixel_box(CENTRE, eps))]


def linear_ranges(model):
    network = AffineNetwork(IntervalBounds(model), Code(np.ones((2, model.output.shape[1])) * [[1], [-1]], "identity"))

    def ranges(eps):
        [lower], [upper] = network.input_box(pixel_box(CENTRE, eps))
        reduction = Reduction(network, lower, upper)
        rows = reduction.rows(network.logits)
        return lower_bounds(reduction.problem, rows, Ascent(2))[0], -lower_bounds(reduction.problem, -rows, Ascent(2))[
            0
        ]

    return ranges


def check_against_grid(model, ranges):
    for eps in (0.3, 1e-5):
        outputs = np.asarray(model((CENTRE + eps * GRID).astype("f"), training=False))
        lower, upper = ranges(eps)
        assert (lower <= outputs).all()
        assert (outputs <= upper).all()
    # Around a tiny box the bounds are narrow too, so they aren't sound merely by being loose.
    assert (upper - lower).max() < 0.01 * (1 + np.abs(outputs).max())


def test_every_kind_in_the_table_has_generated_configurations():
    assert RULES.keys() <= CONFIGURATIONS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONFIGURATIONS)
@settings(max_examples=6)
@given(data=st.data())
def test_both_bounds_hold_on_a_dense_grid(kind, data):
    block, arguments = data.draw(CONFIGURATIONS[kind])
    model = model_around(block, **arguments)
    check_against_grid(model, interval_ranges(model))
    try:
        ranges = linear_ranges(model)
    except NoRuleError:
        assert kind in INTERVALS_ONLY
    else:
        check_against_grid(model, ranges)


def test_a_nested_model_of_open_image_size_is_bounded():
    inner = keras.Sequential([keras.Input((None, None, 4)), layers.Conv2D(2, 2, activation="relu")])
    model = model_around(inner)
    check_against_grid(model, interval_ranges(model))
    check_against_grid(model, linear_ranges(model))


def test_intervals_follow_the_batch_to_another_axis():
    model = model_around(lambda x: ops.mean(ops.stack([x, another(x)]), axis=0))
    check_against_grid(model, interval_ranges(model))
    with pytest.raises(NoRuleError, match="moves the batch"):
        linear_ranges(model)


def model_with_a_notch():
    """Return a model of one pixel that gives class 1 between 0.455 and 0.46, and class 0 everywhere else."""
    pixel = keras.Input((1, 1, 1))
    x = layers.Flatten()(pixel)
    notch = layers.Concatenate()([layers.ReLU()(x), layers.ReLU(threshold=0.46, name="jump")(x)])
    model = keras.Model(pixel, layers.Dense(2)(notch))
    model.set_weights([np.array([[0, 1], [0, -1]]), np.array([0.455, 0])])
    return ecoc_keras.Classifier(model, pixel_scale=1)


@pytest.mark.slow
def test_a_relu_with_a_threshold_is_not_taken_for_a_plain_one():
    classifier, image = model_with_a_notch(), np.full((1, 1, 1, 1), 0.75)
    assert classifier.predict(image) == 0
    assert classifier.predict(image - 0.292) == 1
    assert ecoc_keras.certify(classifier, image, [0], eps=0.3).record["proved"] == 0
    assert ecoc_keras.certify(classifier, image, [0], eps=0.1).record["proved"] == 1
    with pytest.raises(EcocError, match=r"'jump' \(ReLU\): its output jumps at the threshold of 0\.46"):
        ecoc_keras.certify(classifier, image, [0], eps=0.3, method="branch")


@pytest.mark.parametrize(
    ("method", "newer"),
    [
        ("__init__", lambda old: lambda self, sharpness=1, **kwargs: old(self, **kwargs)),
        ("get_config", lambda old: lambda self: old(self) | {"sharpness": 1}),
        ("call", lambda old: lambda self, inputs, sharpness=None: old(self, inputs)),
    ],
)
def test_an_argument_that_a_later_keras_adds_is_refused(method, newer, monkeypatch):
    monkeypatch.setattr(layers.ReLU, method, newer(getattr(layers.ReLU, method)))
    with pytest.raises(UnsuitedModelError, match=r"'newer' \(ReLU\): its rule doesn't know the argument sharpness"):
        IntervalBounds(around(layers.ReLU(name="newer")))


def with_own_convolution(x):
    convolution = layers.Conv2D(2, 1)
    convolution.convolution_op = lambda inputs, kernel: ops.sin(ops.conv(inputs, kernel))
    return convolution(x)


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (layers.Dense(2, layers.ReLU(threshold=0.46)), "not known to be monotone"),
        (layers.Activation(lambda x: keras.activations.relu(x, threshold=0.46)), "not known to be monotone"),
        (lambda x: keras.activations.relu(x, threshold=-0.5), "threshold is below zero"),
        (with_own_convolution, "convolution_op has been replaced"),
        (lambda x: x - ops.mean(x, axis=0, keepdims=True), "mixes the examples"),
        (lambda x: x - ops.max(x), "mixes the examples"),
        (lambda x: x - x[0], "mixes the examples"),
        (lambda x: x[::-1, :], "mixes the examples"),
        (lambda x: ops.concatenate(ops.split(x, 2)[::-1]), "mixes the examples"),
        (lambda x: layers.Concatenate(0)([x, x]), "mixes the examples"),
        (lambda x: ops.reshape(ops.transpose(x), (-1, 72)), "mixes the examples"),
        (lambda x: ops.reshape(x, (-1, 144)), "mixes the examples"),
        (lambda x: x + ops.mean(x, axis=(1, 2)), "mixes the examples"),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_layer_that_its_rule_does_not_cover_is_refused(block, reason):
    with pytest.raises(UnsuitedModelError, match=f"Can't bound layer.*{reason}"):
        IntervalBounds(around(block))


def test_a_fixed_batch_size_is_accepted_unless_the_model_relies_on_it():
    pixels = keras.Input((2,), batch_size=4)
    model = keras.Model(pixels, layers.Dense(3, "relu")(pixels))
    lower, upper = interval_ranges(model)(0.1)
    outputs = np.asarray(model(np.repeat(CENTRE, 4, axis=0)))
    assert (lower <= outputs).all()
    assert (outputs <= upper).all()
    with pytest.raises(UnsuitedModelError, match=r"Can't bound layer.*only for batches of one size"):
        IntervalBounds(keras.Model(pixels, ops.squeeze(pixels[:1, None, :], 0)))


def test_a_softmax_subclass_is_bounded_by_its_own_margins():
    softmax = ecoc_keras.Decoding.named("softmax")

    class Softmin(softmax):
        name = "softmin"

        def activate(self, logits):
            return ops.softmax(-logits)

        def margins(self, lower, upper, rows, code):
            return softmax.margins(self, -upper, -lower, rows, code)

    model = around(layers.Identity())
    labels = np.asarray(model(IMAGES)).argmax(axis=1)
    margins, _ = IntervalBounds(model).margins(pixel_box(IMAGES, 1e-5), labels, Code(np.eye(3), Softmin()))
    assert (np.asarray(margins) <= 0).all()

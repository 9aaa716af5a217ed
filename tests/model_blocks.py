"""Small models that are put together from unusual blocks, to test whatever reads a model's graph."""

import keras
import numpy as np
from keras import layers, ops

from ecoc_keras import Code

IMAGES = np.random.default_rng(0).random((12, 6, 6, 2), np.float32)


def shared(x):
    """Apply one layer twice."""
    layer = layers.Conv2D(x.shape[-1], 1, activation="tanh")
    return layer(layer(x))


def channels_first(x):
    first = layers.Conv2D(x.shape[1], 3, padding="same", data_format="channels_first")(layers.Permute((3, 1, 2))(x))
    return layers.Permute((2, 3, 1))(layers.BatchNormalization(axis=1)(first))


BLOCKS = {
    "conv": lambda x: layers.Conv2D(3, 3, padding="same", activation="relu")(x),
    "dilated": lambda x: layers.Conv2D(2, 2, padding="same", dilation_rate=2, use_bias=False)(x),
    "depthwise": lambda x: layers.DepthwiseConv2D(2, padding="same", activation="elu")(x),
    "residual": lambda x: x + layers.Conv2D(x.shape[-1], 1)(x),
    "constants": lambda x: 0.3 - x * np.linspace(-2, 1, x.shape[-1], dtype="f") / -1.5,
    "gate": lambda x: layers.Multiply()([x, ops.sigmoid(x)]),
    "difference": lambda x: layers.Subtract()([ops.relu(x), layers.LeakyReLU(0.1)(-x)]),
    "same twice": lambda x: layers.Add()([x, x]),
    "split": lambda x: ops.concatenate([*ops.split(ops.concatenate([x, -x], -1), 2, -1)[::-1]], -1),
    "normalised": lambda x: layers.Normalization(mean=0.4, variance=0.1)(layers.BatchNormalization()(x)),
    "pooled": lambda x: layers.AveragePooling2D(2, 1, "same")(layers.MaxPooling2D(2, 1, "same")(x)),
    "centred": lambda x: ops.clip(x - ops.mean(x, axis=(1, 2), keepdims=True), -0.5, 0.5),
    "nested": lambda x: keras.Sequential([layers.Rescaling(-2, 1), layers.Dropout(0.5), layers.ReLU(1.0)])(x),
    "shared": shared,
    "channels first": channels_first,
}
# Each head is a function that applies it, and the code whose bits it outputs, if any.
HEADS = {
    "softmax": (lambda x: layers.Dense(3, "softmax")(x), None),
    "sigmoid": (lambda x: ops.sigmoid(layers.Dense(1)(x)), None),
    "logits": (lambda x: 2 * layers.Dense(3)(x), None),
    "bits": (lambda x: layers.Dense(4, "tanh")(x), Code.hadamard(3, 4)),
}


def composed(blocks, head, seed):
    """Return a model of the named blocks and head. Its biases and statistics are random too, so that they matter."""
    keras.utils.set_random_seed(seed)
    x = images = keras.Input(IMAGES.shape[1:])
    for name in blocks:
        x = BLOCKS[name](x)
    model, rng = keras.Model(images, HEADS[head][0](layers.Flatten()(x))), np.random.default_rng(seed)
    for weight in (weight for weight in model.weights if "kernel" not in weight.name):
        weight.assign(rng.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape).astype(np.float32))
    return model


def around(block):
    """Return a model that applies the function `block`, and then a dense layer."""
    images = keras.Input(IMAGES.shape[1:])
    return keras.Model(images, layers.Dense(3)(layers.Flatten()(block(images))))

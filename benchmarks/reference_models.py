"""Other people's networks with published figures, from their weights in PyTorch's layout."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

import ecoc_keras


def _convolved(x: keras.KerasTensor, weights: dict[str, np.ndarray], name: str, stride: int) -> keras.KerasTensor:
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    layer = layers.Conv2D(kernel.shape[3], kernel.shape[:2], stride)
    outputs = layer(layers.ZeroPadding2D(1)(x) if len(kernel) > 1 else x)
    layer.set_weights([kernel, weights[f"{name}.bias"]])
    return outputs


def _head(x: keras.KerasTensor, weights: dict[str, np.ndarray], names: tuple[str, str]) -> keras.KerasTensor:
    x = layers.Flatten()(layers.Permute((3, 1, 2))(x))
    for name, activation in zip(names, ("relu", None), strict=True):
        x = (layer := layers.Dense(len(weights[f"{name}.bias"]), activation))(x)
        layer.set_weights([weights[f"{name}.weight"].T, weights[f"{name}.bias"]])
    return x


def _small_mnist(weights: dict[str, np.ndarray]) -> keras.Model:
    x = images = keras.Input((28, 28, 1))
    for name in ("0", "2"):
        x = layers.ReLU()(_convolved(x, weights, name, 2))
    return keras.Model(images, _head(x, weights, ("5", "7")))


def _resnet2b(weights: dict[str, np.ndarray]) -> keras.Model:
    images = keras.Input((32, 32, 3))
    x = layers.Normalization(mean=[0.4914, 0.4822, 0.4465], variance=np.square([0.2471, 0.2435, 0.2616]))(images)
    x = layers.ReLU()(_convolved(x, weights, "conv1", 2))
    for block, stride in (("layer1.0", 2), ("layer1.1", 1)):
        inner = _convolved(
            layers.ReLU()(_convolved(x, weights, f"{block}.conv1", stride)), weights, f"{block}.conv2", 1
        )
        x = layers.ReLU()(inner + (_convolved(x, weights, f"{block}.shortcut.0", stride) if stride > 1 else x))
    return keras.Model(images, _head(x, weights, ("linear1", "linear2")))


def reference_model(path: Path) -> ecoc_keras.Classifier:
    """Load an .npz of weights: those of wk17a_mipverify or wong2020_fgsm for MNIST, or of resnet2b for CIFAR-10."""
    weights = dict(np.load(path))
    return ecoc_keras.Classifier((_resnet2b if "conv1.weight" in weights else _small_mnist)(weights), pixel_scale=1)


def dataset_of(classifier: ecoc_keras.Classifier) -> str:
    return "mnist" if classifier.image_shape[2] == 1 else "cifar10"

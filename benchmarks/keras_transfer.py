"""Keras's own recipe for transfer learning, on one of our pretrained trunks. It prints its accuracy on TEST.

The recipe is that of the guide "Transfer learning & fine-tuning": train a new last layer on augmented images, and then
all layers for one epoch at a low rate. The guide's 2 epochs suit its 9,000 images, so here the first part gets as many
epochs as make 300 steps.
"""

import math

import click
import keras
import numpy as np

import ecoc_keras

_BATCH_SIZE, _STEPS = 64, 300


@click.command(help=__doc__)
@click.argument("architecture")
@click.argument("dataset")
@click.argument("test", required=False)
@click.option("--flip", is_flag=True, help="Mirror the images too, as the guide does. Traffic signs can't be mirrored.")
def main(architecture: str, dataset: str, test: str | None, flip: bool) -> None:
    keras.utils.set_random_seed(0)
    data = ecoc_keras.load_dataset(dataset)
    tested = (ecoc_keras.load_dataset(test, all_test=True) if test else data).test
    height, width, channels = data.image_shape
    network = ecoc_keras.build_model("softmax", (height, width, channels), architecture=architecture).network
    trunk = keras.Model(network.input, network.layers[-2].output)
    trunk.trainable = False

    inputs = keras.Input(data.image_shape)
    changed = keras.layers.RandomRotation(0.1)(keras.layers.RandomFlip("horizontal")(inputs) if flip else inputs)
    features = keras.layers.Dropout(0.2)(trunk(changed, training=False))
    model = keras.Model(inputs, keras.layers.Dense(len(data.class_names))(features))
    images, loss = data.train.images[:] / np.float32(255), keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def fit(rate: float, epochs: int) -> None:
        model.compile(keras.optimizers.Adam(rate), loss)
        model.fit(images, data.train.labels, batch_size=_BATCH_SIZE, epochs=epochs, verbose=0)

    fit(1e-3, math.ceil(_STEPS * _BATCH_SIZE / len(images)))
    for layer in trunk.layers:
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    fit(1e-5, 1)
    print(np.mean(model.predict(tested.images[:] / np.float32(255), verbose=0).argmax(axis=1) == tested.labels))


if __name__ == "__main__":
    main()

"""A model file may hold the layers of `keras.applications`, but may not name its functions, which download files."""

import json
import zipfile

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import Code, EcocError
from support import needs_tensorflow

pytestmark = [needs_tensorflow, pytest.mark.slow]


@pytest.fixture(scope="module")
def network():
    """A code head on the first block of a ConvNeXt, which has a layer class of its own."""
    whole = keras.applications.ConvNeXtTiny(include_top=False, weights=None, input_shape=(32, 32, 3))
    [scaling, *_] = (layer for layer in whole.layers if type(layer).__name__ == "LayerScale")
    scaling.set_weights([np.ones_like(scaling.get_weights()[0])])  # It starts near zero, which would hide any fault.
    return ecoc_keras.code_head(keras.Model(whole.input, scaling.output), Code.hadamard(3, 8))


def test_a_convnext_with_a_code_head_opens(network):
    network.save("convnext.keras")
    images = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    # ConvNeXt normalises pixels from 0 to 255 itself.
    np.testing.assert_allclose(ecoc_keras.load("convnext.keras").network(images), network(255 * images), atol=1e-4)


def test_a_file_that_names_a_function_in_place_of_that_layer_is_refused(network):
    network.save("convnext.keras")
    with zipfile.ZipFile("convnext.keras") as source, zipfile.ZipFile("changed.keras", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "config.json":
                content = content.decode().replace(json.dumps("LayerScale"), json.dumps("ConvNeXtTiny"))
            target.writestr(name, content)
    with pytest.raises(EcocError, match="ConvNeXtTiny, which could run code"):
        ecoc_keras.load("changed.keras")

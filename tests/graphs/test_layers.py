"""The layers that we put in front of a network."""

import keras
import numpy as np
import pytest
from PIL import Image

from ecoc_keras.graphs.layers import Enlarge, PixelRamp
from support import python


def test_the_ramp_is_flat_at_its_ends_but_hides_no_gradient():
    ramp, pixels = PixelRamp([(0.25, 0.75)]), keras.ops.array([0.0, 0.25, 0.375, 0.9])
    assert np.asarray(ramp(pixels)).tolist() == [0, 0, 0.25, 1]
    assert np.asarray(keras.ops.grad(ramp)(pixels)) == pytest.approx([2, 2, 2, 2])


def test_enlarging_is_pillows_bicubic():
    image = np.random.default_rng(0).random((5, 7), np.float32)
    wanted = Image.fromarray(image).resize((20, 12), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(np.asarray(Enlarge(12, 20)(image[None, ..., None]))[0, ..., 0], wanted, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["keras, ecoc_keras", "ecoc_keras.graphs.layers, keras"])
def test_keras_knows_the_names_that_saved_files_hold_whichever_is_imported_first(imports):
    registered = python(f"import {imports}; print(*keras.saving.get_custom_objects())").split()
    names = "Codewords Decoder BitHinge BitCrossEntropy SoftmaxCrossEntropy CodeAccuracy PixelRamp Enlarge"
    for name in f"{names} LogProbabilities LogOdds WithoutActivation InferenceByDefault".split():
        assert f"ecoc_keras>{name}" in registered

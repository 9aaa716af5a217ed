"""The named models have the sizes and the structure that the paper's supplement gives them."""

import keras
import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.models.building import split_members


@pytest.mark.parametrize(
    ("name", "parameters", "members"),
    [
        ("Softmax", 325_386, 1),
        ("logistic", 325_386, 1),
        ("TANH16", 325_776, 1),
        ("LogisticEns10", 116_530, 2),
        ("tanhens16", 223_696, 4),
        ("tanhens32", 261_152, 4),
        ("tanhens64", 336_064, 4),
        ("madry", 3_274_634, 1),
    ],
)
def test_mnist_models_have_the_supplements_sizes(name, parameters, members):
    network = ecoc_keras.build_model(name).network
    assert network.count_params() == parameters
    assert len(split_members(network)) == members


@pytest.mark.slow
def test_cifar_models_have_the_supplements_sizes():
    trunk = (27 + 1) * 64 + 8 * (576 + 1) * 64 + 9 * 4 * 64
    dense, branch = 1025 * 128 + 129 * 64 + 65 * 16, 577 * 16 + 257 * 16 + 17 * 8 + 9
    assert ecoc_keras.build_model("tanh16", (32, 32, 3)).network.count_params() == trunk + dense
    assert ecoc_keras.build_model("tanhens16", (32, 32, 3)).network.count_params() == 4 * trunk + 16 * branch


def test_members_share_no_weights_and_start_differently():
    classifier = ecoc_keras.build_model("tanhens16", (8, 8, 1))
    members = split_members(classifier.network)
    images = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    before = np.asarray(classifier.network(images))
    members[1].set_weights([weight + 0.01 for weight in members[1].get_weights()])
    changed_bits = np.flatnonzero((np.asarray(classifier.network(images)) != before).any(axis=0))
    assert changed_bits.tolist() == [4, 5, 6, 7]
    assert not np.allclose(before[:, :4], before[:, 8:12])


def test_fused_branches_equal_a_stack_of_layers_for_each_bit():
    member = ecoc_keras.build_model("logisticens", (16, 16, 1), 3, members=1).network
    rng = np.random.default_rng(0)
    member.set_weights([weight + rng.normal(0, 0.02, weight.shape) for weight in member.get_weights()])
    *_, last_trunk, conv = (layer for layer in member.layers if isinstance(layer, keras.layers.Conv2D))
    dense = [layer.get_weights() for layer in member.layers if isinstance(layer, keras.layers.EinsumDense)]
    images = rng.random((2, 16, 16, 1), np.float32)
    features = keras.Model(member.input, last_trunk.output)(images)
    for bit in range(3):
        branch = keras.Sequential(
            [
                keras.Input((2, 2, 32)),
                keras.layers.Conv2D(4, 3, padding="same", activation="elu"),
                keras.layers.Flatten(),
            ]
            + [keras.layers.Dense(units, activation) for units, activation in ((16, "elu"), (8, "elu"), (1, None))]
        )
        own = [weight[..., 4 * bit : 4 * bit + 4] for weight in conv.get_weights()]
        branch.set_weights(own + [w for k, b in dense for w in (k[bit].reshape(-1, k.shape[-1]), b[bit])])
        np.testing.assert_allclose(branch(features)[:, 0], member(images)[:, bit], atol=1e-5)


def test_a_name_without_a_number_gets_the_shortest_code_for_its_classes():
    assert ecoc_keras.build_model("tanh", (8, 8, 1), 100).code.bits == 128


@pytest.mark.parametrize(
    ("name", "classes", "members", "widths"), [("tanhens4", 2, 4, [1, 1, 1, 1]), ("logisticens", 3, None, [2, 1])]
)
def test_members_share_out_the_bits_as_evenly_as_they_can(name, classes, members, widths):
    network = ecoc_keras.build_model(name, (8, 8, 1), classes, members=members).network
    assert [member.output_shape[1] for member in split_members(network)] == widths


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tanhens16", {"members": 17}, "at most 16"),
        ("softmax", {"members": 65}, "at most 64 members"),
        ("logisticens10", {"classes": 3}, "without a number"),
        ("tanhenz16", {}, "Did you mean tanhens16"),
    ],
)
def test_an_impossible_model_is_refused(name, options, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.build_model(name, **options)

"""A user's own parts work like the built-in ones, in commands and in Python."""

import json
import subprocess

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.user_code import code_digests
from support import COMMAND, ROOT, bar_images

PLUGIN = ["--plugin", ROOT / "tests/own_parts.py"]


@pytest.mark.slow
def test_one_file_adds_an_architecture_a_decoder_an_attack_and_a_certifier(bars, cli):
    parts = ["--architecture", "linear", "--activation", "clipped", "--learning-rate", 0.01]
    cli(*PLUGIN, "train", bars, "tanhens8", *parts, "--epochs", 1, "--members", 2, "--out", "run")
    classifier = ecoc_keras.load("run")
    images = bar_images(6, 1)[0] / 255
    scores = np.clip(classifier.network(images), -0.5, 0.5) @ classifier.code.matrix.T
    np.testing.assert_allclose(classifier.decide(images).correlations, scores, atol=1e-5)

    def accuracy(*arguments):
        return json.loads(cli(*PLUGIN, *arguments, "--json").out)["accuracy"]

    assert accuracy("attack", "run", "invert", "--eps", 1, "--strength", 0) == 1
    assert accuracy("attack", "run", "invert", "--eps", 1, "--workers", 2) == 0
    assert accuracy("certify", "run", "--method", "only-at-zero", "--eps", 0) == 1
    assert accuracy("certify", "run", "--method", "only-at-zero", "--eps", 0.1) == 0
    assert accuracy("certify", "run", "--eps", 0.01) == 1
    false_proof = cli(*PLUGIN, "certify", "run", "--method", "only-at-zero", "--eps", 1, "--boastful", status=1)
    assert "gets wrong" in false_proof.err

    # A new process hasn't loaded the file. It still shows the stored results, but refuses work that needs the code.
    table = subprocess.run(
        [*COMMAND, "table", "run", "--eps", "1", "--json"], capture_output=True, text=True, check=True
    )
    assert json.loads(table.stdout)[0]["other_attacks"]["invert"]["accuracy"] == 0
    refused = subprocess.run([*COMMAND, "attack", "run", "noise"], capture_output=True, text=True)
    assert "Unknown activation 'clipped'" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_decoder_does_not_inherit_the_bound_of_its_base_class(run):
    import keras

    class Wavy(ecoc_keras.Decoding.named("tanh")):
        name = "wavy"

        def activate(self, logits):
            return keras.ops.sin(logits)

    trained = ecoc_keras.load(run)
    wavy = ecoc_keras.Classifier(trained.network, ecoc_keras.Code(trained.code.matrix, Wavy()))
    with pytest.raises(EcocError, match="has no bound"):
        ecoc_keras.certify(wavy, *bar_images(3))


def test_a_users_part_cannot_take_a_built_in_name():
    with pytest.raises(EcocError, match="built in"):
        type("Mine", (ecoc_keras.Attack,), {"name": "pgd", "__module__": "mine"})


def hash_of(source):
    namespace = {"__name__": "mine"}
    exec(source, namespace)
    return code_digests({"part": namespace["part"]})


def test_editing_a_slice_changes_the_hash_of_a_part():
    assert hash_of("def part(x): return x[1:2]") != hash_of("def part(x): return x[1:3]")


def test_a_comment_above_a_class_with_annotations_leaves_its_hash_alone():
    source = "class part:\n    gain: float = 2.0"
    assert hash_of(source) == hash_of(f"# A comment moves the class down a line.\n{source}")

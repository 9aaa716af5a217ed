"""The seams, and the rules that keep the package's floors apart."""

import ast
import graphlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from support import COMMAND, ROOT, bar_images

PACKAGE = ROOT / "ecoc_keras"
FLOORS = [
    ("cli",),
    ("experiments", "report", "workflows"),
    ("training", "evaluation"),
    ("attacks", "proofs", "measures", "store", "parallel"),
    ("bounds",),
    ("coding", "models", "data"),
]


def imports():
    def name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    modules = {name(path): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}
    for module, tree in modules.items():
        only_typed = {
            id(node)
            for test in ast.walk(tree)
            if isinstance(test, ast.If) and "TYPE_CHECKING" in ast.unparse(test.test)
            for node in test.body
        }
        for node in (
            node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and id(node) not in only_typed
        ):
            for alias in node.names:
                target = f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in modules else node.module
                if target in modules and "." in module and "." in target:
                    yield module, target


def test_imports_point_down_and_form_no_circle():
    def floor(module):
        return next((index for index, rooms in enumerate(FLOORS) if module.split(".")[1] in rooms), len(FLOORS))

    edges, order = [edge for edge in imports() if edge[0] != "ecoc_keras.__main__"], graphlib.TopologicalSorter()
    assert len(edges) > 300
    assert [edge for edge in edges if floor(edge[0]) > floor(edge[1])] == []
    assert [edge for edge in edges if {end.split(".")[1] for end in edge} == {"training", "evaluation"}] == []
    assert [edge for edge in edges if [end.split(".")[1] for end in edge] == ["attacks", "proofs"]] == []
    for module, target in edges:
        order.add(module, target)
    order.prepare()


def test_one_module_knows_the_backend():
    pattern = r"backend\.backend\(|import (tensorflow|jax)\b|import_module\(\"(tensorflow|jax)\""
    paths = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text(encoding="utf-8")))
    assert {path.parent.name for path in paths} == {"paper", "backend"}


def test_one_file_of_a_users_adds_an_architecture_a_decoder_an_attack_and_a_certifier(bars, cli):
    plugin = ["--plugin", ROOT / "tests/own_parts.py"]
    parts = ["--architecture", "linear", "--activation", "clipped", "--learning-rate", 0.01]
    cli(*plugin, "train", bars, "tanhens8", *parts, "--epochs", 1, "--members", 2, "--workers", 2, "--out", "run")
    classifier, images = ecoc_keras.load("run"), bar_images(6, 1)[0] / 255
    scores = np.clip(classifier.network(images), -0.5, 0.5) @ classifier.code.matrix.T
    np.testing.assert_allclose(classifier.decide(images).correlations, scores, atol=1e-5)

    def figure(*arguments):
        return json.loads(cli(*plugin, *arguments, "--json").out)["accuracy"]

    assert figure("attack", "run", "invert", "--eps", 1, "--strength", 0) == 1
    assert figure("attack", "run", "invert", "--eps", 1, "--workers", 2) == 0
    assert [figure("certify", "run", "--method", "only-at-zero", "--eps", eps) for eps in (0, 0.1)] == [1, 0]
    assert figure("certify", "run", "--eps", 0.01) == 1
    assert (
        "gets wrong"
        in cli(*plugin, "certify", "run", "--method", "only-at-zero", "--eps", 1, "--boastful", status=1).err
    )

    # Without the file, the figures still count, and what needs the code says so.
    table = subprocess.run(
        [*COMMAND, "table", "run", "--eps", "1", "--json"], capture_output=True, text=True, check=True
    )
    assert json.loads(table.stdout)[0]["other_attacks"]["invert"]["accuracy"] == 0
    refused = subprocess.run([*COMMAND, "attack", "run", "noise"], capture_output=True, text=True)
    assert ("Unknown activation 'clipped'" in refused.stderr, "Traceback" in refused.stderr) == (True, False)


def test_a_decoder_does_not_inherit_a_bound_and_no_one_takes_our_names(run):
    class Wavy(ecoc_keras.Decoding.named("tanh")):
        name = "wavy"

        def activate(self, logits):
            return ecoc_keras.backend.ops.sin(logits)

    ours = ecoc_keras.load(run)
    with pytest.raises(EcocError, match="has no bound"):
        ecoc_keras.certify(
            ecoc_keras.Classifier(ours.network, ecoc_keras.Code(ours.code.matrix, Wavy())), *bar_images(3)
        )
    with pytest.raises(EcocError, match="built in"):
        type("Mine", (ecoc_keras.Attack,), {"name": "pgd", "__module__": "mine"})


def test_mypy_sees_the_public_types():
    lines = [
        "import ecoc_keras",
        "ecoc_keras.train('mnist', 'tanh', epochs='3')",
        "ecoc_keras.certify('a').accuracy.upper()",
    ]
    Path("user.py").write_text("\n".join([*lines, "ecoc_keras.trian", "ecoc_keras.load('a').code.bits + 1"]))
    command = [sys.executable, "-m", "mypy", "--config-file", "setup.cfg", Path("user.py").absolute()]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    assert re.findall(r"user.py:(\d): error", printed) == ["2", "3", "4"]

"""A run or a figure that a user's code made is not reused once that code has changed."""

import json
import sys
from pathlib import Path

import pytest

import ecoc_keras
from ecoc_keras import EcocError, seams
from ecoc_keras.parallel.local import LocalProcesses
from ecoc_keras.parallel.tasks import Shared, Task
from ecoc_keras.user_code import code_digests

PLUGIN = """
import keras
import numpy as np

import ecoc_keras
import neighbour


class Flat(ecoc_keras.Architecture):
    name = "flat"

    def logits(self, images, member):
        return keras.layers.Dense(member.bits)(keras.layers.Flatten()(neighbour.GAIN * images))


class Scaled(ecoc_keras.Decoding):
    name = "scaled"

    def activate(self, logits):
        return keras.ops.tanh(SIGN * logits)


class Blank(ecoc_keras.Attack):
    name = "blank"

    def search(self, batch):
        return batch.images * BRIGHTNESS


class Claim(ecoc_keras.Certifier):
    name = "claim"

    def prove(self, batch):
        return np.full(len(batch.labels), CLAIMS)
"""


@pytest.fixture
def plugin(cli, monkeypatch):
    """A function that writes the plug-in with these constants, and runs a command with it."""
    for seam in (ecoc_keras.Architecture, ecoc_keras.Decoding, ecoc_keras.Attack, ecoc_keras.Certifier):
        seam.known()
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def call(*arguments, gain=1, sign=1, brightness=1, claims=True, status=0):
        Path("neighbour.py").write_text(f"GAIN = {gain}\n")
        Path("parts.py").write_text(f"{PLUGIN}\nSIGN, BRIGHTNESS, CLAIMS = {sign}, {brightness}, {claims}\n")
        done = cli("--plugin", "parts.py", *arguments, "--json", status=status)
        return done.err if status else json.loads(done.out)

    yield call
    forget_the_plugin()


def forget_the_plugin():
    """Make the plug-in's classes unknown again, as they are in a new process."""
    for key in [key for key, part in seams._known.items() if part.__module__ == "ecoc_plugin_parts"]:
        del seams._known[key]


@pytest.mark.slow
def test_an_edited_network_or_decoder_does_not_reuse_the_old_run_or_figure(plugin, bars):
    train = ["train", bars, "tanh4", "--architecture", "flat", "--activation", "scaled", "--epochs", 1, "--out", "run"]
    train += ["--learning-rate", 0.05, "--workers", 1]
    assert plugin(*train)["accuracy"] == 1
    assert plugin(*train, brightness=0)["accuracy"] == 1  # The attack has no part in training.
    assert "the code of your own parts" in plugin(*train, gain=2, status=1)
    assert "the code of your own parts" in plugin(*train, sign=-1, status=1)
    assert plugin("attack", "run", "noise", "--sigma", 0)["accuracy"] == 1
    assert plugin("table", "run", sign=-1)[0]["benign"] is None
    assert plugin("attack", "run", "noise", "--sigma", 0, sign=-1)["accuracy"] == 0


@pytest.mark.slow
def test_an_edited_attack_or_certifier_is_measured_again(plugin, run, cli):
    attack, certify = ["attack", run, "blank", "--eps", 1], ["certify", run, "--method", "claim", "--eps", 0]
    assert [plugin(*attack, brightness=each)["accuracy"] for each in (1, 0)] == [1, pytest.approx(1 / 3)]
    assert plugin(*certify)["accuracy"] == 1
    assert plugin("table", run, "--eps", 0, claims=False)[0]["certified"] is None
    assert plugin(*certify, claims=False)["accuracy"] == 0
    forget_the_plugin()
    assert json.loads(cli("table", run, "--eps", 0, "--json").out)[0]["certified"]["accuracy"] == 0


def digest_of(source):
    namespace = {"__name__": "mine"}
    exec(source, namespace)
    return code_digests({"part": namespace["part"]})


@pytest.mark.parametrize(
    ("source", "edit", "changes"),
    [
        ("def part(x): return x + 1", ("1", "2"), True),
        ("def helper(x): return x + 1\ndef part(x): return helper(x)", ("1", "2"), True),
        ("RATES = {'a': [1]}\ndef part(x): return RATES[x]", ("1", "2"), True),
        ("class Base:\n  def f(self, k=1): return k\nclass part(Base): pass", ("1", "2"), True),
        ("def unused(): return 1\ndef part(x): return x", ("1", "2"), False),
        ("# One.\ndef part(x): return x", ("One.", "Two.\n\n"), False),
    ],
)
def test_the_hash_follows_the_code_that_a_part_reaches(source, edit, changes):
    assert (digest_of(source) != digest_of(source.replace(*edit))) == changes


def test_a_failing_plugin_is_reported_by_its_line():
    Path("broken.py").write_text("\nimport no_such_neighbour\n")
    with pytest.raises(EcocError, match=r"broken\.py, line 2 failed with ModuleNotFoundError"):
        seams.load_plugin(Path("broken.py"))


@pytest.mark.slow
def test_a_worker_reports_the_error_that_it_met_while_unpickling():
    class Unloadable:
        def __reduce__(self):
            return int, ("the real cause",)

    workers = LocalProcesses(1, 1)
    try:
        workers.submit(Task("a test", max, Shared(), Unloadable()))
        assert "the real cause" in str(workers.collect()[1].exception())
    finally:
        workers.close()

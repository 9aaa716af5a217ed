"""The examples in the docstrings of `coding`, which a newcomer reads first, print what they say."""

import doctest
from importlib import import_module

import pytest

# The modules that are left out have examples only on public names, which the tests of the docs run.
MODULES = ["coding", "coding.bit_losses", "coding.codes", "coding.hadamard", "coding.probabilities"]


@pytest.mark.parametrize("name", [*MODULES, "graphs.graph", "graphs.inputs"])
def test_the_examples_run(name):
    results = doctest.testmod(import_module(f"ecoc_keras.{name}"))
    assert results.attempted
    assert not results.failed

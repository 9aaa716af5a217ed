"""A selection of the tests of attacks, proofs and training, run again on JAX with TensorFlow out of reach."""

from pathlib import Path

import pytest

from support import ROOT, needs_tensorflow, python

# A module that is None in `sys.modules` can't be imported.
RUN_PYTEST = """
import sys, pytest
sys.modules.update(dict.fromkeys(["tensorflow", "tensorflow_datasets", "cleverhans"]))
sys.exit(pytest.main(["-q", "-rp", "-p", "no:cacheprovider", "--basetemp", "inner", *sys.argv[1:]]))
"""
# For each file, this is the `-k` expression that chooses its tests.
SELECTIONS = {
    "attacks/test_cascade.py": "(linear_model and 30-softmax-l2) or both_square or own_pgd",
    "proofs/test_real_graphs.py": "(each_block and residual) or precision",
    "proofs/test_smoothing.py": "independent_votes",
    "graphs/test_logits.py": "no_fixed and random0",
    "training/test_options.py": "every_recipe and certified",
    "training/test_fast.py": "muon",
    "training/test_batches.py": "uneven_parts and adamw",
    "training/test_released.py": "side_path",
    "attacks/test_bit_flips.py": "saturated_tanh",
}


@pytest.mark.slow
@needs_tensorflow  # Without it, the whole suite is already running on JAX.
def test_the_selected_tests_pass_on_jax():
    chosen = " or ".join(f"({Path(path).name} and ({words}))" for path, words in SELECTIONS.items())
    on_jax = {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # Compiling takes longer than running.
    printed = python(RUN_PYTEST, *(ROOT / "tests" / path for path in SELECTIONS), "-k", chosen, **on_jax)
    passed = [line for line in printed.splitlines() if line.startswith("PASSED")]
    for path in SELECTIONS:
        assert any(path in line for line in passed), f"No test in {path} matches its selection."

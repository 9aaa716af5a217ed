"""The tests of attacks, proofs and robust training once more, on JAX, with TensorFlow out of reach."""

from pathlib import Path

from support import ROOT, needs_tensorflow, python

SCRIPT = """
import sys, pytest
sys.modules.update(dict.fromkeys(["tensorflow", "tensorflow_datasets", "cleverhans"]))
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--basetemp", "inner", *sys.argv[1:]]))
"""
SELECTIONS = {
    "attacks/test_cascade.py": "(linear_model and 10-softmax) or saturated_tanh or both_square or own_pgd or l2_worst",
    "proofs/test_real_graphs.py": "(each_block and (residual or first)) or precision or overflow",
    "proofs/test_smoothing.py": "independent_votes",
    "models/test_derived_logits.py": "follows_further or (no_fixed and random0)",
    "training/test_options.py": "every_recipe and not quick",
    "training/test_fast.py": "compact_learns and softmax",
    "training/test_batches.py": "uneven_parts and adamw",
    "training/test_released.py": "side_path",
}


@needs_tensorflow
def test_on_jax():
    chosen = " or ".join(f"({Path(path).name} and ({words}))" for path, words in SELECTIONS.items())
    printed = python(SCRIPT, *(ROOT / "tests" / path for path in SELECTIONS), "-k", chosen, KERAS_BACKEND="jax")
    assert "19 passed" in printed

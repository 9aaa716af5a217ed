"""A run stores each result, and reuses it only while it is valid."""

import json

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.report.table import table_rows

pytestmark = pytest.mark.slow


def test_a_result_is_reused_only_for_the_same_settings_and_weights(run, searches):
    first = ecoc_keras.attack(run, "noise")
    # These ask for the same: sigma is 1 by default, and the test set has only 30 images.
    assert ecoc_keras.attack(run, "noise", sigma=1, examples=5000).path == first.path
    assert len(searches) == 1
    for change in ({"sigma": 0.5}, {"seed": 1}, {"examples": 10}):
        ecoc_keras.attack(run, "noise", **change)
    assert len(searches) == 4

    model = ecoc_keras.load(run).model
    model.set_weights([-weight for weight in model.get_weights()])
    model.save(run / "model.keras")
    assert table_rows(run)[0]["noise"] is None
    assert ecoc_keras.attack(run, "noise").path != first.path


def test_an_interrupted_attack_resumes_to_the_same_result(run, searches, monkeypatch):
    monkeypatch.setattr(BaseAttack.named("confident"), "batch_size", 10)
    whole = ecoc_keras.attack(run, "confident", steps=3)
    expected = whole.arrays["adversarial"]
    whole.path.unlink()
    searches.clear()

    with monkeypatch.context() as patch:
        search = BaseAttack.run

        def interrupt_the_third(*given):
            if len(searches) == 2:
                raise KeyboardInterrupt
            return search(*given)

        patch.setattr(BaseAttack, "run", interrupt_the_third)
        with pytest.raises(KeyboardInterrupt):
            ecoc_keras.attack(run, "confident", steps=3)
    assert (ecoc_keras.attack(run, "confident", steps=3).arrays["adversarial"] == expected).all()
    assert len(searches) == 3
    assert not list(run.glob("results/*.partial"))


@pytest.mark.parametrize(
    ("name", "options", "searched"),
    [("pgd", {"eps": 0.3, "steps": 2}, [4, 2]), ("cw", {"steps": 30, "learning_rate": 0.1, "search_steps": 5}, [4])],
)
def test_a_larger_sample_continues_a_smaller_one_to_the_same_result(
    run, searches, monkeypatch, name, options, searched
):
    monkeypatch.setattr(BaseAttack.named(name), "batch_size", 4)
    whole = ecoc_keras.attack(run, name, examples=10, **options)
    expected = whole.arrays | whole.outcomes
    whole.path.unlink()
    ecoc_keras.attack(run, name, examples=6, **options)
    searches.clear()
    continued = ecoc_keras.attack(run, name, examples=10, **options)
    assert [len(batch.labels) for batch in searches] == searched
    for key, values in (continued.arrays | continued.outcomes).items():
        np.testing.assert_allclose(values, expected[key], atol=0.01)


def test_a_damaged_result_or_one_of_a_newer_format_is_refused(run):
    result = ecoc_keras.attack(run, "noise")
    result.path.write_text(json.dumps(result.record | {"format": 2}))
    with pytest.raises(EcocError, match="newer format 2"):
        ecoc_keras.table(run)
    result.path.write_text("{")
    with pytest.raises(EcocError, match=r"noise-\w+\.json is damaged"):
        ecoc_keras.table(run)

import pytest

from ecoc_keras.attacks.base import BaseAttack


@pytest.fixture
def searches(monkeypatch):
    """A list that gets each batch of images that any attack is run on."""
    batches, run = [], BaseAttack.run

    def recording_run(attack, batch):
        batches.append(batch)
        return run(attack, batch)

    monkeypatch.setattr(BaseAttack, "run", recording_run)
    return batches

"""Which stored results a run's row shows, and which notes come with them."""

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras.attacks.base import BaseAttack
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.report.table import table_rows
from ecoc_keras.store.results import ResultKey

pytestmark = pytest.mark.slow


@pytest.fixture
def save(run):
    """A function that stores a made-up result of an attack on `run`.

    It takes the attack's name, the indices of the test images, whether each is still classified correctly, and the size
    of each perturbation.
    """
    subject = as_subject(run)

    def save(kind, indices, correct, linf, revision=None, plateau=0.0, **options):
        made = BaseAttack.of(kind, **options).suited(subject)
        key = ResultKey(kind, revision or made.revision, made.to_json() | {"examples": len(indices), "seed": 0})
        checks = dict.fromkeys([f"{a}_{b}" for a in ("papers_loss", "bit_logits") for b in ("zero", "non_finite")], 0)
        summary = {"accuracy": np.mean(correct), "examples": len(indices), "broken_by": {}, "interval": [0, 1]}
        outcomes = {"indices": indices, "correct": np.array(correct, bool), "linf": linf}
        outcomes |= {"clean_correct": np.ones(len(indices), bool), "confidence": np.ones(len(indices))}
        checks |= {"examples": len(indices), "unlimited_survivors": 0, "plateau": plateau}
        subject.store.save(key, made.evidence, summary | {"checks": checks}, outcomes)

    return save


def test_robust_accuracy_is_never_taken_from_pgd_or_a_weakened_adaptive_attack(run):
    ecoc_keras.attack(run, "pgd", steps=2)
    ecoc_keras.attack(run, "adaptive", eps=0.5)
    [row] = table_rows(run)
    assert row["robust"] is None
    assert row["pgd"]["examples"] == 30
    assert "hasn't run at this budget" in row["notes"][0]
    assert "steps 2" in row["notes"][1]
    assert table_rows(run, eps=0.5)[0]["robust"]["accuracy"] == 0

    ecoc_keras.attack(run, "adaptive", steps=1, queries=0, pgd_steps=0)
    [row] = table_rows(run)
    assert row["robust"] is None
    assert "below its default strength" in row["notes"][0]


def test_robust_accuracy_counts_every_attacks_mistakes_within_the_budget(run, save):
    save("adaptive", [0, 1, 2, 3, 4], [0, 1, 1, 1, 1], [0.1] * 5, eps=0.1)
    save("pgd", [1, 0, 9], [0, 1, 0], [0.1] * 3, eps=0.1)
    save("cw", [2, 3], [0, 0], [0.09, 0.11])  # The mistake on image 3 is beyond the budget.
    save("noise", [4], [0], [0.0])  # Noise is no search for mistakes, so it doesn't count.
    robust = table_rows(run, eps=0.1)[0]["robust"]
    assert robust["accuracy"] == 2 / 5
    assert robust["examples"] == 5


def test_an_older_result_is_marked_and_counts_but_is_never_continued(run, save, searches, cli):
    order = sample_indices(30, 5, 0)
    save("adaptive", order, [1, 1, 1, 1, 0], [0.0] * 5, revision=1, eps=0.01)
    assert "80.0*" in cli("table", run, "--eps", 0.01).out
    assert "earlier algorithm" in table_rows(run, eps=0.01)[0]["notes"][0]

    assert "measured again" in cli("attack", run, "adaptive", "--eps", 0.01, "--examples", 5).err
    assert [len(batch.labels) for batch in searches] == [5]
    [row] = table_rows(run, eps=0.01)
    assert row["adaptive"]["accuracy"] == 1
    assert row["robust"]["accuracy"] == 0.8
    assert not row["robust"]["outdated"]


@pytest.mark.parametrize("revision", [2, 3])
@pytest.mark.parametrize(
    ("plateau", "correct", "is_outdated"), [(0.6, [1, 0], True), (0.6, [0, 0], False), (0.05, [1, 0], False)]
)
def test_an_earlier_adaptive_result_is_outdated_only_if_it_left_survivors_on_a_plateau(
    run, save, revision, plateau, correct, is_outdated
):
    save("adaptive", [0, 1], correct, [0.1] * 2, revision=revision, plateau=plateau, eps=0.1)
    assert table_rows(run, eps=0.1)[0]["robust"]["outdated"] == is_outdated


def test_the_table_says_where_other_budgets_are(run, save, cli):
    save("adaptive", [0], [1], [0.0], eps=4 / 255)
    save("adaptive", [0], [1], [0.0], eps=0.5, norm="l2")
    assert "see --eps 0.5 --norm l2, --eps 4/255." in " ".join(cli("table", run).out.split())


def test_the_warning_about_pgd_quotes_the_worst_case_on_the_examples_of_both(run, save):
    save("adaptive", [0, 1, 2, 3, 4], [1, 1, 1, 1, 0], [0.1] * 5, eps=0.1)
    save("pgd", [9, 3, 2, 1, 0], [1, 1, 1, 1, 0], [0.1] * 5, eps=0.1)
    assert table_rows(run, eps=0.1)[0]["hidden_gradients"] == []
    save("cw", [2], [0], [0.09])
    [sign] = table_rows(run, eps=0.1)[0]["hidden_gradients"]
    assert "it leaves 75.0% of 4 examples, where 50.0% survive" in sign


@pytest.mark.parametrize(
    ("stored", "shown"),  # Each stored certificate is its method, examples, seed and the share that it proved.
    [
        ([("interval", 50, seed, share) for seed, share in enumerate([0.5, 0.4, 0.5, 0.7])], 0.5),
        ([("interval", 2000, 0, 0.9), ("auto", 3, 1, 1.0)], 0.9),
        ([("interval", 2000, 0, 0.9), ("auto", 500, 0, 0.8), ("linear", 1000, 0, 0.95)], 0.8),
    ],
)
def test_the_certificate_of_a_row_is_chosen_without_looking_at_outcomes(run, stored, shown):
    store = as_subject(run).store
    for method, examples, seed, share in stored:
        settings = {"method": method, "norm": "linf", "eps": 0.1, "examples": examples, "seed": seed}
        outcomes = {"indices": np.arange(examples), "correct": np.arange(examples) < share * examples}
        key = ResultKey("certify", ecoc_keras.Certifier.named(method).revision, settings)
        store.save(key, "proofs", {"accuracy": share, "examples": examples, "interval": [0, 1]}, outcomes)
    assert table_rows(run, eps=0.1)[0]["certified"]["accuracy"] == shown

import json
from pathlib import Path

import numpy as np
import pytest

import ecoc_keras
from ecoc_keras import EcocError, workflows
from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.data.dataset import draw
from ecoc_keras.measurement.subject import as_subject
from ecoc_keras.store.results import Key
from support import save_bars


@pytest.fixture
def searches(monkeypatch):
    batches, run = [], Perturbation.run
    monkeypatch.setattr(Perturbation, "run", lambda *given: batches.append(given[1]) or run(*given))
    return batches


def test_a_result_is_reused_only_for_the_same_settings_and_weights(run, searches):
    first = ecoc_keras.attack(run, "noise")
    assert (ecoc_keras.attack(run, "noise", sigma=1, examples=5000).path, len(searches)) == (first.path, 1)
    for change in ({"sigma": 0.5}, {"seed": 1}, {"examples": 10}):
        ecoc_keras.attack(run, "noise", **change)
    assert len(searches) == 4

    model = ecoc_keras.load(run).model
    model.set_weights([-weight for weight in model.get_weights()])
    model.save(run / "model.keras")
    assert workflows.rows(run)[0]["noise"] is None
    assert ecoc_keras.attack(run, "noise").path != first.path


def test_an_interrupted_attack_resumes_to_the_same_result(run, searches, monkeypatch):
    monkeypatch.setattr(Perturbation.named("confident"), "batch_size", 10)
    whole = ecoc_keras.attack(run, "confident", steps=3)
    expected = whole.arrays["adversarial"]
    whole.path.unlink()
    searches.clear()

    with monkeypatch.context() as patch:
        search = Perturbation.run

        def interrupt_the_third(*given):
            if len(searches) == 2:
                raise KeyboardInterrupt
            return search(*given)

        patch.setattr(Perturbation, "run", interrupt_the_third)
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
    monkeypatch.setattr(Perturbation.named(name), "batch_size", 4)
    whole = ecoc_keras.attack(run, name, examples=10, **options)
    expected = whole.arrays | whole.outcomes
    whole.path.unlink()
    ecoc_keras.attack(run, name, examples=6, **options)
    searches.clear()
    continued = ecoc_keras.attack(run, name, examples=10, **options)
    assert [len(batch.labels) for batch in searches] == searched
    for key, values in (continued.arrays | continued.outcomes).items():
        np.testing.assert_allclose(values, expected[key], atol=0.01)


def test_the_headline_is_never_borrowed_from_pgd_or_a_weakened_cascade(run):
    ecoc_keras.attack(run, "pgd", steps=2)
    ecoc_keras.attack(run, "adaptive", eps=0.5)
    [row] = workflows.rows(run)
    assert (row["robust"], row["pgd"]["examples"]) == (None, 30)
    assert "hasn't run at this budget" in row["notes"][0]
    assert "steps 2" in row["notes"][1]
    assert workflows.rows(run, eps=0.5)[0]["robust"]["accuracy"] == 0

    ecoc_keras.attack(run, "adaptive", steps=1, queries=0, pgd_steps=0)
    [row] = workflows.rows(run)
    assert row["robust"] is None
    assert "below its default strength" in row["notes"][0]


@pytest.fixture
def save(run):
    """Stores a made-up result."""
    subject = as_subject(run)

    def save(kind, indices, correct, linf, revision=None, **options):
        made = Perturbation.of(kind, **options).suited(subject)
        key = Key(kind, revision or made.revision, made.to_json() | {"examples": len(indices), "seed": 0})
        checks = dict.fromkeys([f"{a}_{b}" for a in ("papers_loss", "bit_logits") for b in ("zero", "non_finite")], 0)
        summary = {"accuracy": np.mean(correct), "examples": len(indices), "broken_by": {}, "interval": [0, 1]}
        outcomes = {"indices": indices, "correct": np.array(correct, bool), "linf": linf}
        outcomes |= {"clean_correct": np.ones(len(indices), bool), "confidence": np.ones(len(indices))}
        subject.store.save(key, made.evidence, summary | {"checks": checks | {"unlimited_survivors": 0}}, outcomes)

    return save


def test_the_headline_counts_every_attacks_mistakes_within_the_budget(run, save):
    save("adaptive", [0, 1, 2, 3, 4], [0, 1, 1, 1, 1], [0.1] * 5, eps=0.1)
    save("pgd", [1, 0, 9], [0, 1, 0], [0.1] * 3, eps=0.1)
    save("cw", [2, 3], [0, 0], [0.09, 0.11])
    save("noise", [4], [0], [0.0])
    robust = workflows.rows(run, eps=0.1)[0]["robust"]
    assert (robust["accuracy"], robust["examples"]) == (2 / 5, 5)


def test_an_older_result_is_marked_and_counts_but_is_never_continued(run, save, searches, cli):
    order = draw(30, 5, 0)
    save("adaptive", order, [1, 1, 1, 1, 0], [0.0] * 5, revision=Adaptive.revision - 1, eps=0.01)
    assert "80.0*" in cli("table", run, "--eps", 0.01).out
    assert "earlier algorithm" in workflows.rows(run, eps=0.01)[0]["notes"][0]

    assert "earlier algorithm" in cli("attack", run, "adaptive", "--eps", 0.01, "--examples", 5).err
    assert [len(batch.labels) for batch in searches] == [5]
    [row] = workflows.rows(run, eps=0.01)
    assert (row["adaptive"]["accuracy"], row["robust"]["accuracy"], row["robust"]["outdated"]) == (1, 0.8, False)


def test_the_table_says_where_other_budgets_are(run, save, cli):
    save("adaptive", [0], [1], [0.0], eps=4 / 255)
    save("adaptive", [0], [1], [0.0], eps=0.5, norm="l2")
    assert "see --eps 0.5 --norm l2, --eps 4/255." in " ".join(cli("table", run).out.split())


def test_a_part_that_cannot_run_stops_no_other(run, monkeypatch):
    monkeypatch.setattr(Perturbation.named("noise"), "search", lambda *_: 1 / 0)
    row = ecoc_keras.evaluate(run, eps=0.6, examples=3, skip="cw,bsa,pgd")
    assert (row["noise"], row["robust"]["accuracy"], row["random"]["examples"]) == (None, 0, 3)
    assert row["notes"] == ["Not measured: noise. ZeroDivisionError: division by zero."]


def test_the_warning_about_pgd_quotes_the_worst_case_on_the_examples_of_both(run, save):
    save("adaptive", [0, 1, 2, 3, 4], [1, 1, 1, 1, 0], [0.1] * 5, eps=0.1)
    save("pgd", [9, 3, 2, 1, 0], [1, 1, 1, 1, 0], [0.1] * 5, eps=0.1)
    assert workflows.rows(run, eps=0.1)[0]["hidden_gradients"] == []
    save("cw", [2], [0], [0.09])
    [sign] = workflows.rows(run, eps=0.1)[0]["hidden_gradients"]
    assert "it leaves 75.0% of 4 examples, where 50.0% survive" in sign


def test_probability_quality_against_a_named_data_set(run):
    np.savez(
        "other.npz",
        images=np.random.default_rng(0).integers(0, 256, (12, 20, 20, 3), np.uint8),
        labels=np.arange(12) % 2,
    )
    row = ecoc_keras.evaluate(run, eps=0.5, ood="other.npz", skip=("cw", "bsa", "pgd"))
    assert {name: each["examples"] for name, each in row["auroc"].items()} == {
        "random": 30,
        "adversarial": 30,
        "ood other": 12,
    }
    assert row["auroc"]["random"]["auroc"] > 0.8
    # The most confident mistakes are far harder to tell from test images than random pixels are.
    assert row["auroc"]["adversarial"]["auroc"] < row["auroc"]["random"]["auroc"] - 0.2
    same = ecoc_keras.evaluate(run, eps=0.5, ood=save_bars("same.npz"), skip=("cw", "bsa", "pgd"))
    assert same["auroc"]["ood same"]["auroc"] == pytest.approx(0.5, abs=0.02)


def test_damaged_and_newer_results_are_named(run):
    result = ecoc_keras.attack(run, "noise")
    result.path.write_text(json.dumps(result.record | {"format": 2}))
    with pytest.raises(EcocError, match="newer format 2"):
        ecoc_keras.table(run)
    result.path.write_text("{")
    with pytest.raises(EcocError, match=r"noise-\w+\.json is damaged"):
        ecoc_keras.table(run)


@pytest.mark.parametrize(
    ("stored", "shown"),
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
        key = Key("certify", ecoc_keras.Certifier.named(method).revision, settings)
        store.save(key, "proofs", {"accuracy": share, "examples": examples, "interval": [0, 1]}, outcomes)
    assert workflows.rows(run, eps=0.1)[0]["certified"]["accuracy"] == shown


def test_a_sweep_follows_the_protocol_and_the_effort(run, monkeypatch):
    from ecoc_keras.evaluation import evaluating

    asked = []
    monkeypatch.setattr(evaluating, "measure_or_note", lambda _, requests, __: asked.extend(requests) or [])
    ecoc_keras.evaluate(run, sweep=True, protocol="released", effort="thorough")
    attacks = [request.measurement for request in asked]
    assert [each.protocol for each in attacks if each.name == "pgd"] == ["released"] * 4
    assert [each.effort for each in attacks if each.name == "adaptive"] == ["thorough"] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"sweep": True, "skip": "adaptive,pgd"},
        {"effort": "thorough", "skip": "adaptive"},
        {"ood": "mnist-sample", "skip": "ood"},
    ],
)
def test_an_option_for_a_skipped_measurement_is_refused(run, options):
    with pytest.raises(EcocError, match="a setting of none of the measurements"):
        ecoc_keras.evaluate(run, **options)


def test_a_users_measurement_reaches_evaluate_tables_and_experiments_from_its_one_class(run, bars, cli):
    class Dimmed(ecoc_keras.Measurement):
        name = "dimmed"
        factor: float = 0.5

        def run(self, batch):
            return {"correct": batch.classifier.predict(batch.images * self.factor) == batch.labels}

    test = ecoc_keras.load_dataset(bars).test
    expected = np.mean(ecoc_keras.load(run).predict(np.zeros(test.images.shape, np.float32)) == test.labels)
    row = json.loads(cli("evaluate", run, "--only", "dimmed", "--factor", 0, "--json").out)
    assert row["other_measurements"]["dimmed factor=0.0"]["accuracy"] == expected
    assert row["pgd"] is None

    header, _, line = ecoc_keras.table(run, "markdown").splitlines()[:3]
    assert header.endswith("| dimmed factor=0.0 |")
    assert line.endswith(f"| {100 * expected:.1f} |")

    lines = [f"dataset = '{bars}'", "model = 'tanh4'", "epochs = 1", "measure = [{ name = 'dimmed', factor = 0 }]"]
    Path("dimmed.toml").write_text("\n".join(lines))
    assert ecoc_keras.experiment("dimmed.toml").rows[0]["dimmed factor=0"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "pgd", "skip": "cw"}, "Give one of them"),
        ({"only": "pgd", "norm": "l2"}, "can't be measured in the norm l2"),
        ({"only": "wieght-noise"}, "weight-noise"),
        ({"only": "pgd", "noise": 0.1}, "--noise is a setting of none"),
    ],
)
def test_a_choice_of_measurements_that_cannot_be_followed_is_refused(run, options, message):
    with pytest.raises(EcocError, match=message):
        ecoc_keras.evaluate(run, **options)

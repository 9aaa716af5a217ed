"""Calibrated runs from end to end: what they are fitted on, what they decline, and what their tables show."""

import csv
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn import metrics

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.store.runs import open_run
from support import ROOT, bar_images, save_folder

pytestmark = pytest.mark.slow
PAIR = (4, 9)


@pytest.fixture(scope="module")
def sample():
    return ecoc_keras.load_dataset("mnist-sample")


def tiny():
    return keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(32, "relu")])


def digits(split, wanted, *, others=False):
    """Return the images of the wanted digits or, with `others`, of all the rest."""
    return split.take(np.flatnonzero(np.isin(split.labels, wanted) != others))


@pytest.fixture(scope="module")
def pair_run(sample, tmp_path_factory):
    """A calibrated run that knows only the digits in `PAIR`."""
    folder, train, test = tmp_path_factory.mktemp("pair"), digits(sample.train, PAIR), digits(sample.test, PAIR)
    np.savez(folder / "pair.npz", x_train=train.images, y_train=train.labels, x_test=test.images, y_test=test.labels)
    return ecoc_keras.train(folder / "pair.npz", "tanh", architecture="shallow", epochs=5, out=folder / "run").path


def test_two_classes_decline_other_digits_and_few_of_their_own(pair_run, sample, cli):
    own, others = digits(sample.test, PAIR), digits(sample.test, PAIR, others=True).take(np.arange(400))
    for name, split in (("own", own), ("others", others)):
        save_folder(Path(name), split.images, split.labels, list("0123456789"))
    mine, strange = (
        json.loads(cli("predict", pair_run, name, "--abstain", 0.05, "--json").out) for name in ("own", "others")
    )
    own_declined = np.mean([each["class_name"] is None for each in mine])
    others_declined = np.mean([each["class_name"] is None for each in strange])
    assert 0.01 < own_declined < 0.12
    assert others_declined >= 0.7
    assert max(each["probability"] for each in strange) < 0.9999
    assert None not in [each.class_name for each in ecoc_keras.predict(pair_run, "others", abstain=0)]

    np.savez("others.npz", images=others.images, labels=others.labels)
    run = ecoc_keras.share(pair_run, "copy")
    skip = "certify random noise adaptive confident pgd cw bsa"
    row = ecoc_keras.evaluate(run, ood="others.npz", skip=skip, data_dir=pair_run.parent)
    [point] = (point for point in row["coverage"] if point["rate"] == 0.05)
    right = [each["class_name"] == Path(each["path"]).parent.name for each in mine if each["class_name"]]
    assert point["coverage"] == pytest.approx(1 - own_declined)
    assert point["accuracy"] == pytest.approx(np.mean(right))
    assert point["declined"] == pytest.approx({"others": others_declined})


def test_the_row_has_both_decoders_and_every_class(pair_run, cli):
    test, model = open_run(pair_run).load_data().test, keras.saving.load_model(pair_run / "model.keras")
    own, classifier = np.asarray(model(test.images / 255)), ecoc_keras.load(pair_run / "model.keras")
    correlations = np.maximum(np.tanh(classifier.network(test.images / 255)) @ classifier.code.matrix.T, 0) + 1e-6
    papers = correlations / correlations.sum(axis=1, keepdims=True)
    [row] = json.loads(cli("table", pair_run, "--json").out)
    assert classifier.class_names == ["4", "9"]
    assert row["decoder"] == "calibrated"
    assert row["benign"]["log_loss"] == pytest.approx(metrics.log_loss(test.labels, own), rel=1e-3)
    assert row["paper_decoder"]["log_loss"] == pytest.approx(
        -np.log(papers[np.arange(len(test)), test.labels]).mean(), rel=1e-3
    )
    assert row["benign"]["log_loss"] < row["paper_decoder"]["log_loss"] / 2
    assert row["confusion"]["counts"] == metrics.confusion_matrix(test.labels, own.argmax(axis=1)).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(test.labels, own.argmax(axis=1), average=None)
    assert [each["precision"] for each in row["classes"].values()] == precision.tolist()
    assert [each["accuracy"] for each in row["classes"].values()] == recall.tolist()
    lines = [line.split()[:2] for line in cli("table", pair_run, "--quality").out.splitlines()]
    assert ["run", "calibrated"] in lines
    assert ["run", "paper"] in lines

    random = ecoc_keras.attack(ecoc_keras.load(pair_run), "random", test.images, test.labels, examples=50)
    assert (random.outcomes["confidence"] > 0.9999).all()
    assert (random.outcomes["own_confidence"] < 0.9999).all()


def test_top_lists_the_likeliest_classes_in_every_format(run, cli):
    images, labels = bar_images(2, 5)
    save_folder(Path("new"), images, labels)
    probabilities = np.asarray(ecoc_keras.load(run).model(images / 255))
    found = json.loads(cli("predict", run, "new", "--top", 9, "--json").out)
    assert [[int(g["class_name"]) for g in each["top"]] for each in found] == np.argsort(-probabilities).tolist()
    rows = list(csv.DictReader(io.StringIO(cli("predict", run, "new", "--top", 2, "--format", "csv").out)))
    assert [float(row["probability_2"]) for row in rows] == pytest.approx(np.sort(probabilities)[:, 1], abs=1e-5)
    assert set(json.loads(cli("predict", run, "new", "--json").out)[0]) == {"path", "class_name", "probability"}
    assert "from 0 to 1" in cli("predict", run, "new", "--abstain", 5, status=1).err
    assert (
        "ecoc-keras calibrate mnist-tanhens16"
        in cli("predict", "mnist-tanhens16", "new", "--abstain", 0.1, status=1).err
    )


def test_the_fit_never_depends_on_the_test_set(bars):
    arrays = dict(np.load(bars))
    np.savez("other.npz", **arrays | {"x_test": arrays["x_test"] // 2, "y_test": arrays["y_test"][::-1]})
    options = {"architecture": lambda: keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten()]), "epochs": 1}
    first, second = (ecoc_keras.train(data, "tanh", **options).calibration for data in (bars, "other.npz"))
    assert first == second
    assert first.examples == 12


def test_only_the_papers_recipe_on_the_papers_data_keeps_its_decoder_and_all_images(sample, capsys):
    np.savez("mine.npz", images=sample.train.images[:500], labels=sample.train.labels[:500])
    options = {"architecture": tiny, "recipe": "paper", "epochs": 1}
    papers, mine = (ecoc_keras.train(data, "tanh16", **options) for data in ("mnist-sample", "mine.npz"))
    assert "(6,000 images" in capsys.readouterr().err
    model = keras.saving.load_model(papers.model_path)
    images = sample.test.images[:9] / 255
    np.testing.assert_allclose(
        model(images), papers.code.probabilities(ecoc_keras.load(papers).network(images)), atol=1e-6
    )
    assert papers.decoder is None
    assert mine.decoder.startswith("calibrated")


def test_calibrating_an_old_run_keeps_its_results_and_its_predictions(cli):
    shutil.copytree(ROOT / "tests/store/format1", ".", dirs_exist_ok=True)
    images, labels = bar_images(60, 7)
    before, [then] = ecoc_keras.load("finished").decide(images), json.loads(cli("table", "finished", "--json").out)
    assert "held out no images" in cli("calibrate", "finished", status=1).err
    test = open_run("finished").load_data().test
    np.savez("new.npz", images=np.concatenate([images, test.images]), labels=np.concatenate([labels, test.labels]))
    done = cli("calibrate", "finished", "new.npz", "--json")
    assert json.loads(done.out)["calibration"]["examples"] == 60
    assert f"{len(test)} of its test images" in done.err
    after, [now] = ecoc_keras.load("finished").decide(images), json.loads(cli("table", "finished", "--json").out)
    np.testing.assert_array_equal(after.logits, before.logits)
    assert after.confidence.mean() == pytest.approx(61 / 62, abs=0.01)
    for column in ("robust", "certified", "pgd", "cw", "random", "noise"):
        assert now[column] == then[column]
    assert now["cw"] is not None
    assert then["decoder"] == "paper"
    assert now["decoder"] == "calibrated"

    np.savez("test.npz", images=test.images, labels=test.labels)
    assert "the run's test images" in cli("calibrate", "finished", "test.npz", status=1).err
    save_folder(Path("pets"), images, labels, ("cat", "dog", "eel"))
    assert "lacks: cat, dog, eel" in cli("calibrate", "finished", "pets", status=1).err


def test_a_model_is_never_calibrated_on_its_training_images():
    rng = np.random.default_rng(0)
    np.savez("noise.npz", images=rng.integers(0, 256, (100, 28, 28, 1), np.uint8), labels=np.arange(100) % 2)
    run = ecoc_keras.train("noise.npz", "softmax", architecture=tiny, augment=False, epochs=1, validation=0)
    with pytest.raises(EcocError, match="held out no images"):
        ecoc_keras.calibrate(run)
    further = ecoc_keras.train("noise.npz", "softmax", start_from=run, augment=False, epochs=1)
    assert further.calibration is None
    with pytest.raises(EcocError, match="held out no images"):
        ecoc_keras.calibrate(further)
    with pytest.raises(EcocError, match="no images to calibrate on"):
        ecoc_keras.train("noise.npz", "softmax", start_from=run, decoder="calibrated")


def test_a_model_in_memory_is_calibrated_and_stays_so_as_a_run(sample):
    model = keras.Sequential([tiny(), keras.layers.Dense(10), keras.layers.Softmax()])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(sample.train.images[:4000] / 255, sample.train.labels[:4000], epochs=2, verbose=0)
    # Larger logits make the model overconfident, and leave its predictions as they are.
    model.layers[1].set_weights([8 * each for each in model.layers[1].get_weights()])
    held, test = sample.train.take(np.arange(4000, 6000)), sample.test
    classifier = ecoc_keras.calibrate(model, held.images, held.labels)
    before, after = np.asarray(model(test.images / 255)), np.asarray(classifier.model(test.images / 255))
    assert metrics.log_loss(test.labels, after) < metrics.log_loss(test.labels, before) / 2
    again = ecoc_keras.load(ecoc_keras.save_run(classifier, "mnist-sample", "run")).decide(test.images)
    np.testing.assert_allclose(again.probabilities, after, atol=1e-5)
    assert (again.typicality < 0.1).mean() == pytest.approx(0.1, abs=0.03)


def test_a_shipped_model_is_calibrated_in_a_copy(mnist_dir):
    shipped = open_run("mnist-certified")
    run = ecoc_keras.calibrate(shipped.name, data_dir=mnist_dir)
    assert run.path == Path("runs/mnist-certified-calibrated")
    # The same held-out images give the fit that the model was shipped with.
    assert run.calibration.temperature == pytest.approx(shipped.calibration.temperature, rel=0.01)
    copied, own = (ecoc_keras.certify(each, method="interval") for each in (run, shipped))
    assert copied.accuracy == own.accuracy

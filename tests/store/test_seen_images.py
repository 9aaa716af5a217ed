"""No test figure and no calibration uses an image that a model, or any of its ancestors, has learnt from."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.store.runs import open_run
from support import add_images, noise_images, pixels_of, save_folder

pytestmark = pytest.mark.slow

BRIEF = {"epochs": 1, "augment": False, "workers": 1}
NO_RECORD = "we have no record of"


def net():
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(16, "relu")])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("seen")
    # With seed 1 and a larger share, the run holds out other images than a run with the defaults would.
    data = save_folder(root / "d", *noise_images(90))
    run = ecoc_keras.train(data, "tanh4", architecture=net, seed=1, validation=0.2, out=root / "old", **BRIEF)
    return root, run.load_data()


@pytest.fixture
def old(original, own_folder):
    """The run `old` with its data `d`, which has since gained 30 images. Returns the run's own images."""
    shutil.copytree(original[0], ".", dirs_exist_ok=True)
    add_images(Path("d"), *noise_images(30, 1), "new")
    return original[1]


@pytest.fixture
def unseen_test_images(old):
    """Write t.npz, whose test split has the images that `old` has learnt from and nine new ones. Returns those nine."""
    (x_train, y_train), (images, labels) = noise_images(30, 2), noise_images(9, 3)
    x_test = np.concatenate([old.train.images, old.validation.images, images])
    y_test = np.concatenate([old.train.labels, old.validation.labels, labels])
    np.savez("t.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, class_names=list("abc"))
    return {image.tobytes() for image in images}


def test_an_old_run_works_on_a_folder_that_has_grown(old, capsys):
    now = open_run("old").load_data()
    for part in ("train", "validation", "test"):
        assert pixels_of(getattr(now, part)) == pixels_of(getattr(old, part))
    with pytest.raises(EcocError, match="different settings"):
        ecoc_keras.train("d", "tanh4", architecture=net, seed=1, validation=0.2, out="old", **BRIEF)
    Path("d", old.test.file_names[0]).unlink()
    with pytest.raises(EcocError, match="some of the run's images are missing"):
        open_run("old").load_data()


def test_a_child_and_its_extension_neither_test_nor_calibrate_on_learnt_images(old):
    child = ecoc_keras.train("d", "tanh4", start_from="old", validation=0.3, out="child", **BRIEF)
    longer = ecoc_keras.extend(child, 8, "longer", workers=1)
    for run in (child, longer):
        data = run.load_data()
        assert pixels_of(old.test) < pixels_of(data.test)
        assert not pixels_of(data.test) & pixels_of(old.train, old.validation)
        assert not pixels_of(data.validation) & pixels_of(old.train, data.train)
        assert run.calibration.examples == len(data.validation)
        assert NO_RECORD not in ecoc_keras.table(run)


@pytest.mark.parametrize(
    "derive",
    [
        lambda: ecoc_keras.train("t.npz", "tanh4", architecture="old/model.keras", out="new", **BRIEF),
        lambda: ecoc_keras.save_run("old/model.keras", "t.npz", "new"),
        lambda: ecoc_keras.save_run(ecoc_keras.load("old").model, "t.npz", "new"),
        lambda: ecoc_keras.save_run(ecoc_keras.save_run("old/model.keras", "d", "between").model_path, "t.npz", "new"),
    ],
    ids=["as a backbone", "adopted", "from memory", "adopted twice"],
)
def test_a_model_made_from_a_runs_model_is_not_tested_on_that_runs_images(unseen_test_images, derive):
    assert pixels_of(derive().load_data().test) == unseen_test_images


def test_a_model_of_unknown_history_has_a_caveat_in_every_table(old, cli):
    shutil.copy("old/model.keras", "foreign.keras")
    assert NO_RECORD in cli("adopt", "foreign.keras", "d", "--out", "new").out
    ecoc_keras.share("new", "sent")
    for form in ("text", "markdown", "latex", "csv"):
        assert NO_RECORD in " ".join(ecoc_keras.table("sent", form).split())
    vouched = ecoc_keras.save_run("foreign.keras", save_folder(Path("e"), *noise_images(9, 5)), "all", all_test=True)
    assert NO_RECORD not in " ".join(ecoc_keras.table(vouched).split())


def test_an_experiment_takes_groups_and_shows_the_caveat(old):
    shutil.copy("old/model.keras", "foreign.keras")
    settings = ['dataset = "d"', 'model = "tanh4"', 'architecture = "foreign.keras"', r"groups = '\d+'", "epochs = 1"]
    Path("e.toml").write_text("\n".join(settings))
    outcome = ecoc_keras.experiment("e.toml", workers=1)
    assert len(set(outcome.runs[0].load_data().examples.groups.tolist())) == 90  # 7.png goes with 7-new.png.
    for form in ("markdown", "csv"):
        assert NO_RECORD in outcome.table(form)


def test_a_shared_copy_identifies_no_image_and_still_guards_its_descendants(old, unseen_test_images):
    ecoc_keras.share("old", "sent")
    stored = b"".join(array.tobytes() for path in Path("sent").rglob("*.npz") for array in np.load(path).values())
    stored += Path("sent/run.json").read_bytes()
    assert not any(digest.tobytes() in stored for digest in old.examples.digests)
    assert not Path("sent/seen-images.npz").exists()
    assert pixels_of(ecoc_keras.save_run("sent/model.keras", "t.npz", "new").load_data().test) == unseen_test_images


def test_calibration_takes_only_new_images_and_remembers_them(old, cli):
    done = cli("calibrate", "old", "d", "--json")
    assert json.loads(done.out)["calibration"]["examples"] == 30 + len(old.validation)
    assert f"Left out {len(old.train)} images that the model learnt from, and {len(old.test)} of its test" in done.err
    assert pixels_of(ecoc_keras.save_run("old/model.keras", "d", "new").load_data().test) == pixels_of(old.test)


def test_calibration_refuses_copies_of_learnt_images_and_too_few_classes(old):
    def as_jpeg(picture, stem):
        picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(f"{stem}.jpg", quality=98)

    with pytest.raises(EcocError, match="images that the model has used"):
        ecoc_keras.calibrate("old", save_folder(Path("copies"), old.train.images, old.train.labels, save=as_jpeg))
    with pytest.raises(EcocError, match=r"only 1 of the model's 3 classes.* b, c"):
        ecoc_keras.calibrate("old", save_folder(Path("one"), *noise_images(20, 5, classes=1)))


def test_calibration_in_memory_leaves_out_learnt_images_and_is_remembered(old):
    images, labels = (
        np.concatenate([getattr(old.train, part), getattr(old.test, part)[:9]]) for part in ("images", "labels")
    )
    original = ecoc_keras.load("old")
    classifier = ecoc_keras.calibrate(original, images / 255, labels)
    assert classifier.calibration.examples == 9
    assert not pixels_of(ecoc_keras.save_run(classifier, "d", "new").load_data().test) & {x.tobytes() for x in images}
    assert pixels_of(old.test) <= pixels_of(ecoc_keras.save_run(original, "d", "other").load_data().test)


def test_a_given_validation_split_is_used_and_intervals_count_groups(cli):
    for seed, split in enumerate(("train", "val", "test")):
        labels = np.arange(24) % 3
        for shot in range(3):  # Each of the 24 things is photographed three times.
            add_images(Path("d", split), noise_images(24, 10 * seed + shot + 3)[0], labels, f"{split}-{shot}")
    run = ecoc_keras.train("d", "tanh4", architecture=net, groups=r"(\d+-\w+)-", out="run", **BRIEF)
    data = run.load_data()
    assert {name.split("/")[0] for name in data.validation.file_names} == {"val"}
    assert len(data.train) == 72
    assert run.calibration.examples == 72
    assert run.calibration.floor == pytest.approx(1 / (2 * 24 + 4))
    assert len(ecoc_keras.load(run).familiarity.doubts) == 24
    figure = json.loads(cli("table", "run", "--json").out)[0]["benign"]
    assert figure["examples"] == 72
    assert figure["groups"] == 24
    # Wilson's interval is the set of shares within 1.96 standard errors of the one that was measured.
    for end in figure["interval"]:
        assert abs(end - figure["accuracy"]) == pytest.approx(1.96 * np.sqrt(end * (1 - end) / 24), rel=1e-3)


def test_evaluate_refuses_a_data_dir_without_the_runs_images(old, cli):
    other = save_folder(Path("other"), *noise_images(30, 7))
    assert "is not at" in cli("evaluate", "old", "--data-dir", "nowhere", status=1).err
    assert "images are missing" in cli("evaluate", "old", "--data-dir", other, status=1).err
    assert "Check --data-dir" in cli("evaluate", "mnist-certified", "--data-dir", other, status=1).err
    with pytest.raises(EcocError, match="Drop image_shape and pixel_scale"):
        ecoc_keras.load("old", pixel_scale=255)


def test_overwriting_a_run_deletes_only_our_files(old):
    mine = [Path("old", name) for name in ("architecture/notes.txt", "architecture/1st.keras", "checkpoints/mine.npz")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    run = ecoc_keras.train("d", "tanh4", architecture=net, out="old", overwrite=True, **BRIEF)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert len(run.load_data().examples) == 120
    assert len(list(Path("old/results").glob("*.json"))) == 1

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import ecoc_keras
from ecoc_keras import Classifier, EcocError
from support import bar_images, save_folder

pytestmark = pytest.mark.slow
NUMBERS = [str(number) for number in range(1, 11)]


def spots(count, seed=0):
    """Return 4x4 images of ten classes, and their labels. In class k, pixel k is the brightest."""
    labels = np.arange(count) % 10
    images = np.random.default_rng(seed).integers(0, 90, (count, 16)).astype(np.uint8)
    images[np.arange(count), labels] = 250
    return images.reshape(-1, 4, 4, 1), labels


def reader_of_spots(order=range(10), before=(), shape=(4, 4, 1)):
    """Return a model that classifies `spots` perfectly, with the classes in this order, after the layers `before`.

    Its bias makes the first class win if all pixels are too dark, so that a wrong pixel scale ruins its accuracy.
    """
    model = keras.Sequential([keras.Input(shape), *before, layers.Flatten(), layers.Dense(10, "softmax")])
    model.set_weights([8 * np.eye(16)[:, list(order)], np.eye(10)[0]])
    return model


@pytest.fixture
def data():
    np.savez(
        "spots.npz", **dict(zip(("x_train", "y_train", "x_test", "y_test"), spots(60) + spots(20, 1), strict=True))
    )
    return "spots.npz"


def adopted(cli, model, *arguments):
    """Adopt a model as the run "run", and return the JSON that the command prints."""
    model.save("model.keras")
    return json.loads(cli("adopt", "model.keras", *arguments, "--out", "run", "--json").out)


def test_a_model_that_takes_pixels_up_to_255_is_refused_until_its_scale_is_given(cli, data):
    model = reader_of_spots()
    model.set_weights([model.get_weights()[0] / 255, model.get_weights()[1]])
    model.save("model.keras")
    assert "Pass --pixel-scale 255" in cli("adopt", "model.keras", data, "--out", "run", status=1).err
    with pytest.raises(EcocError, match="pixel_scale=255"):
        ecoc_keras.certify(model, *spots(60))
    assert not Path("run").exists()
    assert adopted(cli, model, data, "--pixel-scale", 255)["accuracy"] == 1


def test_a_model_that_divides_by_255_itself_needs_no_option(cli, data):
    assert adopted(cli, reader_of_spots(before=[layers.Rescaling(1 / 255)]), data)["accuracy"] == 1


def test_numbered_folders_need_the_models_order(cli):
    as_keras_sorts = sorted(NUMBERS)
    model = reader_of_spots(map(NUMBERS.index, as_keras_sorts))
    folder = save_folder(Path("photos"), *spots(50), NUMBERS)
    model.save("model.keras")
    assert "--class-names" in cli("adopt", "model.keras", folder, "--out", "run", status=1).err

    Path("names.txt").write_text("\n".join(as_keras_sorts))
    record = adopted(cli, model, folder, "--class-names", "names.txt", "--all-test")
    assert record["accuracy"] == 1
    assert record["examples"] == 50
    assert ecoc_keras.attack("run", "noise", sigma=0).accuracy == 1
    assert all(each.class_name == Path(each.path).parent.name for each in ecoc_keras.predict("run", folder))


def test_a_classifiers_names_are_kept_and_matched(data):
    names = list("jihgfedcba")
    folder = save_folder(Path("photos"), *spots(50), names)
    for dataset in (folder, data):
        run = ecoc_keras.save_run(
            Classifier(reader_of_spots(), class_names=names), dataset, f"run-{Path(dataset).stem}"
        )
        assert run.class_names == names
        assert ecoc_keras.attack(run, "noise", sigma=0).accuracy == 1
    with pytest.raises(EcocError, match="names lack: a"):
        ecoc_keras.save_run(reader_of_spots(), folder, "other", class_names=[*names[:-1], "z"])


def test_a_test_folder_may_lack_classes():
    images, labels = spots(20)
    folder = save_folder(Path("photos"), images[labels > 6], labels[labels > 6], "abcdefghij")
    run = ecoc_keras.save_run(reader_of_spots(), folder, "run", class_names=list("abcdefghij"), all_test=True)
    result = ecoc_keras.attack(run, "noise", sigma=0)
    assert result.accuracy == 1
    assert result.examples == 6


@pytest.mark.parametrize(
    ("shape", "before"),
    [
        ((16,), []),
        ((1, 4, 4), []),
        ((None, None, 1), [layers.Resizing(4, 4)]),
        ((None, None, 3), [layers.Resizing(4, 4), layers.Permute((3, 1, 2)), layers.MaxPooling2D((3, 1))]),
    ],
    ids=["flat", "channels first", "any size", "any size in colour"],
)
def test_a_model_with_an_unusual_input_shape_is_adopted(cli, data, shape, before):
    assert adopted(cli, reader_of_spots(before=before, shape=shape), data)["accuracy"] == 1
    assert ecoc_keras.attack("run", "noise", sigma=0).accuracy == 1


def test_a_test_set_that_the_model_has_seen_is_refused():
    images, labels = spots(30)
    np.savez("seen.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    with pytest.raises(EcocError, match="training images too"):
        ecoc_keras.save_run(reader_of_spots(), "seen.npz", "run")


def test_an_h5_file_is_refused_with_the_way_to_convert_it(cli, data):
    reader_of_spots().save("old.h5")
    assert ".save('new.keras')" in cli("adopt", "old.h5", data, "--out", "run", status=1).err


def test_an_argument_of_the_wrong_type_raises_an_ecoc_error_in_every_public_function(run, bars):
    model, (images, labels) = reader_of_spots(), bar_images(3)
    classifier, dataset = Classifier(model), ecoc_keras.load_dataset(bars)
    right = {
        ecoc_keras.train: {"dataset": bars, "model": "tanh", "epochs": 1, "recipe": "quick", "code": None, "out": "x"},
        ecoc_keras.extend: {"run": run, "bits": 32, "out": "x"},
        ecoc_keras.predict: {"run": run, "paths": "a.png"},
        ecoc_keras.load: {"run": run},
        ecoc_keras.share: {"run": run, "out": "x"},
        ecoc_keras.table: {"runs": run, "format": "text", "eps": 0.1},
        ecoc_keras.figures: {"runs": run, "out": "x", "only": None},
        ecoc_keras.load_dataset: {"dataset": bars, "image_size": 8},
        ecoc_keras.build_model: {"name": "tanh", "image_shape": (8, 8, 1), "classes": 3},
        ecoc_keras.experiment: {"file": "a.toml"},
        ecoc_keras.Code: {"matrix": np.eye(2), "activation": "tanh"},
    }
    for function, arguments in right.items():
        for name in arguments:
            for wrong in (model, classifier, dataset, object()):
                with pytest.raises(EcocError):
                    function(**arguments | {name: wrong})
    for call in (
        lambda: ecoc_keras.attack(dataset, "pgd", images, labels),
        lambda: ecoc_keras.attack(run, images, labels),
        lambda: ecoc_keras.attack(classifier, "pgd", dataset.test, labels),
        lambda: ecoc_keras.evaluate(run, example=3),
        lambda: ecoc_keras.save_run(dataset, bars, "x"),
        lambda: ecoc_keras.code_head(classifier, np.eye(3)),
        lambda: Classifier("model.keras"),
    ):
        with pytest.raises(EcocError):
            call()

"""CSV files of labels, pixels, class names and codes, as people and spreadsheets save them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bar_data import TEST, TRAIN, reference, save_loose
from ecoc_keras import EcocError, load_dataset
from ecoc_keras.coding.codes import read_code
from ecoc_keras.data.class_names import read_class_names


@pytest.fixture
def kaggle():
    """A folder as Kaggle lays it out, with loose files in train/ and test/. Returns the training files' label rows."""
    save_loose("d/train", TRAIN[0])
    save_loose("d/test", TEST[0])
    return [[f"{index:03}.png", "abc"[label]] for index, label in enumerate(TRAIN[1])]


def write(path, rows, separator=",", before="", end="\n"):
    Path(path).write_text(before + "".join(separator.join(map(str, row)) + end for row in rows), "utf-8", newline="")
    return path


def test_kaggles_layout_asks_for_its_labels(kaggle):
    write("d/labels.csv", [["id", "label"], *kaggle])
    with pytest.raises(EcocError, match=r"look like splits.*--labels.*labels\.csv"):
        load_dataset("d")
    assert load_dataset("d", labels="labels.csv").fingerprint == reference(test=False)


SPREADSHEETS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([",", ";", "\t", ", "]),
        "before": st.sampled_from(["", "\ufeff", "My labels\n\n", "\ufeffsep=;\n", "Exported 3 May, by hand\n"]),
        "end": st.sampled_from(["\n", "\r\n", "\n\n", "\r"]),
    }
)


@given(form=SPREADSHEETS, header=st.booleans(), swapped=st.booleans(), name=st.sampled_from([str, "train/{}".format]))
@pytest.mark.slow
def test_labels_as_a_spreadsheet_saves_them(kaggle, form, header, swapped, name):
    rows = [["file", "kind"]] * header + [[name(file), label] for file, label in kaggle]
    table = write("labels.csv", [row[::-1] if swapped else row for row in rows], **form)
    assert load_dataset("d", labels=table).fingerprint == reference(test=False)


@pytest.mark.parametrize(
    "rows",
    [
        lambda rows: [["id", "label"], *([int(file[:3]), f"{'abc'.index(label)}.0"] for file, label in rows)],
        lambda rows: [
            ["", "image", "label", "by"],
            *([i, f"C:\\x\\train\\{f}", c, i % 2] for i, (f, c) in enumerate(rows)),
        ],
        lambda rows: [["image", *"abc"], *([file[:3], *(int(label == c) for c in "abc")] for file, label in rows)],
    ],
    ids=["numbers", "more columns", "one-hot"],
)
def test_labels_may_be_numbers_or_one_hot_or_among_other_columns(kaggle, rows):
    assert load_dataset("d", labels=write("labels.csv", rows(kaggle))).fingerprint == reference(test=False)


def test_labelled_test_images_are_the_test_set(kaggle):
    tests = [[f"{index:03}.png", "abc"[label]] for index, label in enumerate(TEST[1])]
    by_path = [[f"train/{file}", label] for file, label in kaggle] + [[f"test/{file}", label] for file, label in tests]
    by_column = [["file", "class", "split"], *([*row, "train"] for row in kaggle), *([*row, "test"] for row in tests)]
    for rows in (by_path, by_column):
        assert load_dataset("d", labels=write("labels.csv", rows)).fingerprint == reference()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda rows: [*rows, ["999.png", "a"]], "line 13: there is no image '999.png'"),
        (lambda rows: [["999.png", "a"], *rows], "line 1: there is no image"),
        (lambda rows: [*rows, [rows[0][0], "c"]], "line 13: 000.png is listed before"),
        (lambda rows: [*rows[:-1], [rows[-1][0], ""]], "line 12: 011.png has no label"),
        (lambda rows: [[*row, index % 2] for index, row in enumerate(rows)], "which column"),
        (lambda rows: [["x", "y"]], "No column"),
        (lambda rows: [["file", "label"], *([file, ""] for file, _ in rows)], "Fill in its column of labels"),
    ],
)
def test_faulty_labels_are_named(kaggle, rows, message):
    with pytest.raises(EcocError, match=message):
        load_dataset("d", labels=write("labels.csv", rows(kaggle)))


def pixel_rows(examples, last=False):
    rows = [[label, *image.ravel()] for image, label in zip(*examples, strict=True)]
    return [row[1:] + row[:1] for row in rows] if last else rows


@given(form=SPREADSHEETS, header=st.booleans(), last=st.booleans())
@pytest.mark.slow
def test_rows_of_pixels_as_a_spreadsheet_saves_them(form, header, last):
    titles = [*range(64), "label"] if last else ["label", *(f"pixel{index}" for index in range(64))]
    table = write("digits.csv", [titles] * header + pixel_rows(TRAIN, last), **form)
    assert load_dataset(table).fingerprint == reference(test=False)


def test_pixel_columns_go_by_their_titles_and_numpy_may_write_the_labels():
    titles = ["label", *(f"pixel{index}" for index in range(64))]
    order = np.argsort(titles)
    rows = [[*np.array(row)[order], "note"] for row in (titles, *pixel_rows(TRAIN))]
    np.savetxt("numpy.csv", np.array(pixel_rows(TRAIN)), delimiter=",")
    for path in (write("sorted.csv", rows), "numpy.csv"):
        assert load_dataset(path).fingerprint == reference(test=False)


def test_a_row_of_units_below_the_header_is_skipped():
    titles = ["label", *(f"pixel{index}" for index in range(64))]
    table = write("digits.csv", [titles, ["", *["(grey)"] * 64], *pixel_rows(TRAIN)])
    assert load_dataset(table).fingerprint == reference(test=False)


@pytest.mark.parametrize("cell", ["NaN", "inf", "#DIV/0!"])
def test_a_cell_that_is_no_pixel_is_named_with_its_line(cell):
    rows = pixel_rows(TRAIN)
    rows[4][9] = cell
    with pytest.raises(EcocError, match=f"line 5: '{cell}' is not a pixel value"):
        load_dataset(write("digits.csv", rows))


def test_a_folder_may_hold_a_csv_of_pixels_for_each_split():
    Path("d").mkdir()
    write("d/mnist_train.csv", pixel_rows(TRAIN))
    write("d/mnist_test.csv", pixel_rows(TEST))
    assert load_dataset("d").fingerprint == reference()
    write("d/mnist_test.csv", [row[1:] for row in pixel_rows(TEST)])
    assert load_dataset("d").fingerprint == reference(test=False)
    write("d/mnist_train.csv", [*pixel_rows(TRAIN), pixel_rows(TRAIN)[0][:-1]])
    with pytest.raises(EcocError, match="line 13: 64 values where the others have 65"):
        load_dataset("d")


@given(form=SPREADSHEETS, header=st.sampled_from([[], [["a", "b", "c"]], [[0, 1, 2]]]))
def test_a_code_as_a_spreadsheet_saves_it(form, header):
    matrix = [[1, -1, 1], [-1, -1, 1], [1, 1, -1]]
    assert read_code(Path(write("code.csv", header + matrix, **form))).tolist() == matrix


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeffgreat white, shark\r\n\r\n10\r\n2\r\n"),
        ("names.csv", 'class\n"great white, shark"\n10\n2\n'),
        ("names.csv", "great white, shark;10;2\n"),
        ("names.csv", 'id,name,note\n2,2,x\n0,"great white, shark",y\n1,10,z\n'),
        ("names.json", '["great white, shark", 10, "2"]'),
        ("names.json", '{"2": 2, "great white, shark": 0, "10": 1}'),
    ],
)
def test_class_names_in_the_usual_files(name, text):
    Path(name).write_text(text, encoding="utf-8")
    assert read_class_names(Path(name)) == ["great white, shark", "10", "2"]


@pytest.mark.parametrize("text", ["id,name\n0,cat\n1,\n2,dog\n", "id,name\n0,\n1,\n2,\n"], ids=["one", "all"])
def test_missing_class_names_are_refused(text):
    Path("names.csv").write_text(text)
    with pytest.raises(EcocError, match="a row without a class name"):
        read_class_names(Path("names.csv"))


def labels_by_file(data):
    names = data.examples.file_names.tolist()
    return {name: data.class_names[label] for name, label in zip(names, data.examples.labels, strict=True)}


@pytest.fixture
def numbered():
    """The label of each of the files 1.png to 12.png."""
    Path("d").mkdir()
    for index, image in enumerate(TRAIN[0], 1):
        Image.fromarray(image[..., 0]).save(f"d/{index}.png")
    return {f"{index}.png": "abc"[label] for index, label in enumerate(TRAIN[1], 1)}


def test_a_row_number_is_not_taken_for_the_file(numbered):
    rows = [[row, file[:-4], label] for row, (file, label) in enumerate(reversed(numbered.items()), 1)]
    assert labels_by_file(load_dataset("d", labels=write("labels.csv", [["row", "id", "label"], *rows]))) == numbered
    with pytest.raises(EcocError, match=r"which column .* has the labels"):
        load_dataset("d", labels=write("labels.csv", [["row", "id"], *(row[:2] for row in rows)]))
    with pytest.raises(EcocError, match="whether 'n' or 'id'"):
        load_dataset("d", labels=write("labels.csv", [["n", "id", "label"], *rows]))


def test_a_coordinate_is_not_taken_for_the_label(numbered):
    rows = [["file", "x", "y", "species"], *([file, i % 4, i % 2, c] for i, (file, c) in enumerate(numbered.items()))]
    with pytest.raises(EcocError, match="could be 'x', 'y', 'species'"):
        load_dataset("d", labels=write("labels.csv", rows))


@pytest.mark.parametrize(
    ("title", "cells", "validation"),
    [
        ("is_valid", [False] * 9 + [True] * 3, None),
        ("split", ["train"] * 6 + ["val"] * 3 + ["test"] * 3, {"7.png", "8.png", "9.png"}),
    ],
)
def test_a_split_column_is_followed(numbered, title, cells, validation):
    rows = [["file", "label", title], *([*row, cell] for row, cell in zip(numbered.items(), cells, strict=True))]
    data = load_dataset("d", labels=write("labels.csv", rows))
    assert set(data.test.file_names) == {"10.png", "11.png", "12.png"}
    assert (data.validation and set(data.validation.file_names)) == validation


def test_a_row_for_a_test_file_never_labels_a_training_file(kaggle):
    rows = [[f"train/{file}", label] for file, label in kaggle[1:]] + [["test/000.png", "c"]]
    with pytest.raises(EcocError, match=r"no image 'test/000\.png'"):
        load_dataset("d/train", labels=write("labels.csv", rows))

"""Folders of image files: their formats, their stray files and their splits."""

import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from ecoc_keras import EcocError, load_dataset
from ecoc_keras.data.images.image_files import ImageReader
from ecoc_keras.data.read_options import ReadOptions
from ecoc_keras.data.resizing import commonest_size, shrunk_size
from support import bar_images, pixels_of, save_folder

IMAGES, LABELS = bar_images(15)
IMAGES = IMAGES[:, :, :6]  # The images are not square, so that a missed rotation changes their shape.


def rotated(picture, stem, extension):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(f"{stem}.{extension}", exif=exif)


def sixteen_bit(picture):
    return Image.fromarray(np.asarray(picture).astype(np.uint16) * 257)


SAVES = {
    "upper case": lambda picture, stem: picture.save(f"{stem}.PNG"),
    "no extension": lambda picture, stem: picture.save(stem, "PNG"),
    "bmp": lambda picture, stem: picture.save(f"{stem}.bmp"),
    "gif": lambda picture, stem: picture.save(f"{stem}.gif"),
    "grey as rgb": lambda picture, stem: picture.convert("RGB").save(f"{stem}.png"),
    "palette": lambda picture, stem: picture.convert("P").save(f"{stem}.png"),
    "alpha": lambda picture, stem: picture.convert("RGBA").save(f"{stem}.png"),
    "grey alpha": lambda picture, stem: picture.convert("LA").save(f"{stem}.png"),
    "16-bit png": lambda picture, stem: sixteen_bit(picture).save(f"{stem}.png"),
    "16-bit tiff": lambda picture, stem: sixteen_bit(picture).save(f"{stem}.tif"),
    "16-bit pgm": lambda picture, stem: sixteen_bit(picture).save(f"{stem}.pgm"),
    "exif png": lambda picture, stem: rotated(picture, stem, "png"),
    "exif tiff": lambda picture, stem: rotated(picture, stem, "tiff"),
}


@pytest.fixture
def clean(tmp_path):
    return save_folder(tmp_path / "clean", IMAGES, LABELS)


def examples(*splits):
    return sorted((int(y), x.tobytes()) for split in splits for x, y in zip(split.images, split.labels, strict=True))


def test_a_folder_is_split_by_class_and_the_split_is_recorded(clean):
    data = load_dataset(clean)
    assert examples(data.train, data.test) == sorted((int(y), x.tobytes()) for x, y in zip(IMAGES, LABELS, strict=True))
    assert set(np.bincount(data.test.labels, minlength=3).tolist()) <= {1, 2}
    assert data.split == {"kind": "stratified", "test_share": 0.2, "seed": 0}
    assert load_dataset(clean, split_seed=1).fingerprint != data.fingerprint


@pytest.mark.parametrize("kind", SAVES)
def test_ordinary_files_give_the_same_data(clean, tmp_path, kind):
    varied = save_folder(tmp_path / "varied", IMAGES, LABELS, save=SAVES[kind])
    assert load_dataset(varied).fingerprint == load_dataset(clean).fingerprint


def test_stray_files_change_nothing_and_are_reported(clean, capsys):
    expected = load_dataset(clean).fingerprint
    for name in (
        ".DS_Store",
        "a/Thumbs.db",
        "a/._0.png",
        "b/notes.txt",
        "__MACOSX/a/x.png",
        "c/.ipynb_checkpoints/x.png",
    ):
        (clean / name).parent.mkdir(parents=True, exist_ok=True)
        (clean / name).write_text("not an image")
    assert load_dataset(clean).fingerprint == expected
    assert "and 1 more" in capsys.readouterr().err


def test_mixed_sizes_and_colours_become_the_commonest_size_in_colour(clean):
    Image.new("RGB", (300, 200), (10, 20, 30)).save(clean / "a" / "large.png")
    data = load_dataset(clean)
    assert data.image_shape == (8, 6, 3)
    assert (0, bytes([10, 20, 30] * 48)) in examples(data.train, data.test)
    assert (0, np.repeat(IMAGES[0], 3, axis=2).tobytes()) in examples(data.train, data.test)
    assert shrunk_size(commonest_size([(3000, 4000), (3000, 4000), (10, 10)]), None) == (48, 64)


def test_transparent_pixels_are_white_whatever_lies_under_them(tmp_path):
    Image.new("RGBA", (4, 4), (9, 200, 30, 0)).save(tmp_path / "clear.png")
    assert (next(ImageReader(ReadOptions(), (4, 4)).read_all([tmp_path / "clear.png"])) == 255).all()


@pytest.mark.parametrize(("colour", "expected"), [(255, lambda alpha: alpha), (0, lambda alpha: 255 - alpha)])
def test_glyphs_on_transparency_stay_visible(tmp_path, colour, expected):
    glyphs = np.concatenate([np.full_like(IMAGES, colour)] * 3 + [IMAGES], axis=3)
    found = load_dataset(save_folder(tmp_path / "glyphs", glyphs, LABELS))
    assert found.fingerprint == load_dataset(save_folder(tmp_path / "flat", expected(IMAGES), LABELS)).fingerprint


def twelve_bit_grey(picture, stem):
    Image.fromarray(np.rint(np.asarray(picture) * (4095 / 255)).astype(np.uint16)).save(f"{stem}.png")


def twelve_bit_colour(picture, stem):
    """Write the PNG file byte by byte, because Pillow can't write 16-bit colour."""
    pixels = np.rint(np.asarray(picture.convert("RGB")) * (4095 / 255)).astype(">u2")
    header = struct.pack(">IIBBBBB", picture.width, picture.height, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)), b"IEND"]
    body = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    stem.with_suffix(".png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize("save", [twelve_bit_grey, twelve_bit_colour])
def test_twelve_bits_in_a_sixteen_bit_file_need_pixel_max(clean, tmp_path, save):
    deep = save_folder(tmp_path / "deep", IMAGES, LABELS, save=save)
    with pytest.raises(EcocError, match=r"unclear pixel range, 0 to 4095.*--pixel-max"):
        load_dataset(deep)
    assert load_dataset(deep, pixel_max=4095).fingerprint == load_dataset(clean).fingerprint


def test_one_dark_picture_among_sixteen_bit_ones_is_just_dark(tmp_path):
    images = np.concatenate([IMAGES[:-1], IMAGES[-1:] // 20])
    deep = save_folder(tmp_path / "deep", images, LABELS, save=SAVES["16-bit png"])
    assert load_dataset(deep).fingerprint == load_dataset(save_folder(tmp_path / "flat", images, LABELS)).fingerprint


def test_training_images_never_count_as_test_images(tmp_path, capsys):
    save_folder(tmp_path / "d/train", IMAGES, LABELS)
    save_folder(tmp_path / "d/test", IMAGES, LABELS)
    data = load_dataset(tmp_path / "d")
    assert len(data.train) + len(data.test) == 15
    assert data.split["training_copies"] == 15
    assert not pixels_of(data.train) & pixels_of(data.test)
    assert not set(examples(data.train)) & set(examples(data.test))
    save_folder(tmp_path / "d/test", bar_images(4, 1)[0][:, :, :6], LABELS[:4])
    data = load_dataset(tmp_path / "d")
    assert len(data.train) == 15
    assert len(data.test) == 4
    assert "11 of the 15 test images" in capsys.readouterr().err


def test_names_in_any_script_and_a_class_called_train(tmp_path):
    names = (unicodedata.normalize("NFD", "café"), "猫", "train")
    assert load_dataset(save_folder(tmp_path / "d", IMAGES, LABELS, names)).class_names == ["café", "train", "猫"]
    assert load_dataset(save_folder(tmp_path / "n", IMAGES, LABELS, ("9", "10", "2"))).class_names == ["2", "9", "10"]


def test_a_given_test_split_is_kept_and_may_lack_a_class(tmp_path):
    save_folder(tmp_path / "d/Train", IMAGES, LABELS)
    save_folder(tmp_path / "d/test", IMAGES[:2] // 2, [2, 2])
    data = load_dataset(tmp_path / "d")
    assert len(data.train) == 15
    assert data.test.labels.tolist() == [2, 2]
    assert data.split == {"kind": "given"}
    save_folder(tmp_path / "d/test", IMAGES[:1], [0], names=("zebra",))
    with pytest.raises(EcocError, match="'zebra' is in the test split but has no training images"):
        load_dataset(tmp_path / "d")


def test_copies_of_an_image_never_straddle_the_split(tmp_path):
    data = load_dataset(save_folder(tmp_path / "d", np.tile(IMAGES, (3, 1, 1, 1)), np.tile(LABELS, 3)))
    assert len(data.test) == 3 * len(pixels_of(data.test))
    assert not set(examples(data.train)) & set(examples(data.test))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: (d / "a/0.png").write_bytes((d / "a/0.png").read_bytes()[:70]), r"0\.png.*truncated"),
        (lambda d: (d / "a/empty.jpg").touch(), r"empty\.jpg.*not a known image"),
        (lambda d: (d / "a/photo.heic").write_bytes(b"\0\0\0\x18ftypheic"), r"photo\.heic"),
        (lambda d: (d / "nothing").mkdir(), "nothing has no images"),
        (lambda d: Image.new("L", (6, 8)).save(d / "loose.png"), r"loose\.png is in no class folder"),
        (lambda d: Image.new("F", (6, 8), 7.5).save(d / "a/f.tif"), r"f\.tif has an unclear pixel range"),
        (lambda d: Image.new("L", (6, 8)).save(d / "a/m.tif", append_images=[Image.new("L", (6, 8))]), "2 frames"),
        (lambda d: (d / "a/loop").symlink_to(d / "a"), "links back"),
        (lambda d: save_folder(d, IMAGES[:1] // 2, [0], names=("lonely",)), "'lonely' needs two or more"),
    ],
)
def test_a_broken_file_or_folder_is_named_in_the_error(clean, spoil, message):
    spoil(clean)
    with pytest.raises(EcocError, match=message):
        load_dataset(clean)

"""Folders as phones fill them, and the cache of decoded images."""

import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

import ecoc_keras
from ecoc_keras import EcocError, load_dataset
from ecoc_keras.data.images import cache, image_files
from ecoc_keras.data.on_disk import ImagesOnDisk
from ecoc_keras.data.read_options import ReadOptions
from support import bar_images, save_folder, weights_of

SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((1600, 1200))


def read(path):
    return next(image_files.ImageReader(ReadOptions(), (24, 32)).read_all([Path(path)])).astype(int)


def jpegs(root, count=60):
    return save_folder(Path(root), *bar_images(count, channels=3), save=lambda image, path: image.save(f"{path}.jpg"))


def cached():
    """The files of decoded pixels that are in the cache."""
    return sorted(Path(os.environ["ECOC_KERAS_CACHE_DIR"]).rglob("*.bytes"))


@pytest.mark.slow
def test_a_phones_files_are_read_like_the_plain_picture():
    pillow_heif.register_heif_opener()
    wanted, turned = np.asarray(SCENE.resize((32, 24), Image.Resampling.BILINEAR)), SCENE.rotate(90, expand=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned.save("turned.JPG", exif=exif, quality=95)
    turned.reduce(8).save("turned.HEIC", exif=exif.tobytes(), quality=90)
    SCENE.reduce(8).save("burst.heic", save_all=True, append_images=[turned.reduce(8)], quality=90)
    SCENE.save("portrait.jpg", "MPO", save_all=True, append_images=[turned.reduce(8)], quality=95)
    # This profile describes a colour space in which the first channel is blue and the last is red.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tmp!").replace(b"bXYZ", b"rXYZ").replace(b"tmp!", b"bXYZ")
    Image.fromarray(np.asarray(SCENE)[..., ::-1]).save("wide.jpg", icc_profile=swapped, quality=95)
    SCENE.save("odd.jpg", icc_profile=b"not a profile", quality=95)
    for name in ("turned.JPG", "turned.HEIC", "burst.heic", "portrait.jpg", "wide.jpg", "odd.jpg"):
        assert np.abs(read(name) - wanted).mean() < 2, name
    Path("cut.heic").write_bytes(Path("burst.heic").read_bytes()[:900])
    with pytest.raises(EcocError, match=r"Can't read cut\.heic"):
        read("cut.heic")


def test_a_second_command_decodes_nothing_until_a_file_changes(monkeypatch):
    root, opened, open_ = jpegs("photos"), [], Image.open
    (root / "a" / "0.MOV").write_bytes(b"film")
    first = load_dataset(root)
    monkeypatch.setattr(Image, "open", lambda *given, **options: opened.append(1) or open_(*given, **options))
    assert {load_dataset(root, image_size=size).fingerprint for size in (None, 8)} == {first.fingerprint}
    assert opened == []
    assert cached()[0].parents[2].stat().st_mode & 0o077 == 0  # Other users can't read the cache.

    times = (root / "a/0.jpg").stat()
    Image.new("RGB", (8, 8), "red").save(root / "a/0.jpg")
    os.utime(root / "a/0.jpg", ns=(times.st_atime_ns, times.st_mtime_ns))
    changed = load_dataset(root).fingerprint
    [pixels] = cached()
    pixels.write_bytes(b"cut short")
    assert load_dataset(root).fingerprint == changed != first.fingerprint

    shutil.rmtree(root)
    load_dataset(jpegs("others"))
    assert len(cached()) == 1
    assert not pixels.exists()


def test_an_unwritable_cache_is_bypassed_and_a_full_disk_is_explained(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ECOC_KERAS_CACHE_DIR", "file/cache")
    assert len(load_dataset(jpegs("photos")).examples) == 60
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 5000))
    with pytest.raises(EcocError, match="another disk"):
        load_dataset("photos")


@pytest.mark.slow
def test_a_moved_run_works_where_the_decoder_rounds_differently(monkeypatch):
    root = jpegs("here/photos")
    shutil.copy(root / "a/0.jpg", root / "a/copy.jpg")
    small = ecoc_keras.Architecture.named("compact")(widths=(8,))
    before = ecoc_keras.train(root, "tanh", architecture=small, epochs=1, out="here/run").load_data().test
    Path("here").rename("there")
    prepare = image_files.prepare
    monkeypatch.setattr(image_files, "prepare", lambda *given, **options: prepare(*given, **options) ^ 1)
    # A photo manager also adds a comment to one file, which leaves its pixels as they are.
    tagged = Path("there/photos/b/1.jpg")
    tagged.write_bytes(b"\xff\xd8\xff\xfe\x00\x05cat" + tagged.read_bytes()[2:])
    result = ecoc_keras.attack("there/run", "noise", sigma=0)
    np.testing.assert_array_equal(np.rint(255 * result.arrays["images"]), before.images[result.arrays["indices"]] ^ 1)

    Image.open(io.BytesIO(tagged.read_bytes())).rotate(90).save(tagged)
    with pytest.raises(EcocError, match="has changed"):
        ecoc_keras.attack("there/run", "noise")


@pytest.mark.slow
def test_a_folder_that_stays_on_disk_gives_the_same_data_and_run(monkeypatch):
    root = save_folder(Path("photos"), *bar_images(60, channels=3))
    save_folder(root, *bar_images(4, 2), ("a", "a", "a"), lambda image, path: image.save(f"{path}-grey.png"))
    options = {"architecture": ecoc_keras.Architecture.named("compact")(widths=(8,)), "epochs": 1}
    monkeypatch.setattr("ecoc_keras.training.inputs._RESIDENT_BYTES", 0)
    monkeypatch.setattr("ecoc_keras.training.inputs._BLOCK_BYTES", 50_000)
    in_memory, first = load_dataset(root), ecoc_keras.train(root, "tanh", **options, out="first")
    monkeypatch.setattr(cache, "_IN_MEMORY_BYTES", 0)
    on_disk, second = load_dataset(root), ecoc_keras.train(root, "tanh", **options, out="second")
    files = {np.asarray(Image.open(path).convert("RGB")).tobytes() for path in root.rglob("*.png")}
    assert {image.tobytes() for split in (on_disk.train, on_disk.test) for image in split.images} == files
    assert isinstance(on_disk.train.images, ImagesOnDisk)
    np.testing.assert_array_equal(on_disk.train.images / 255, in_memory.train.images / 255)
    np.testing.assert_array_equal(weights_of(second), weights_of(first))


KEYS = st.integers(-4, 3) | st.slices(4) | st.lists(st.integers(0, 3), min_size=1).map(np.array)


@given(KEYS, st.sampled_from([(), (0,), (..., 1), (slice(None), slice(None, None, -1))]))
def test_images_on_disk_are_indexed_like_an_array(key, rest):
    pixels, rows = bar_images(6, channels=3)[0], np.array([5, 0, 3, 3])
    pixels.tofile("pixels")
    with open("pixels", "rb") as file:
        images = ImagesOnDisk(file, (8, 8, 3), rows, 3)
        np.testing.assert_array_equal(
            images[key, *rest], pixels[rows][key][(*[slice(None)] * (np.ndim(key) or isinstance(key, slice)), *rest)]
        )
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(images)), images.astype(int))

"""What a picture's metadata does to the way it is read."""

import io
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from ecoc_keras import EcocError
from ecoc_keras.data.images import image_files
from ecoc_keras.data.read_options import ReadOptions

SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)).resize((128, 96))
SIDEWAYS = SCENE.rotate(90, expand=True)
ORIENTATION = 0x0112

pillow_heif.register_heif_opener()


def distance_from_scene(name):
    [pixels] = image_files.ImageReader(ReadOptions(), (96, 128)).read_all([Path(name)])
    return np.abs(pixels.astype(int) - SCENE).mean()


def exif_of(orientation, *entries):
    """Each further entry is a tag, a type, a count and four bytes, which need not be what the tag calls for."""
    entries = [(ORIENTATION, 3, 1, struct.pack(">H", orientation)), *entries]
    table = b"".join(struct.pack(">HHI4s", *entry) for entry in entries)
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, len(entries)) + table + bytes(4)


def save_with_exif_alone(picture, name, exif):
    """The writers turn an orientation into the container's rotation, so the tag is put in afterwards."""
    placeholder, buffer = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x0f\0\x02\0\0\0\x04cam\0".ljust(200, b"\0"), io.BytesIO()
    picture.save(buffer, "AVIF" if name.endswith("avif") else "HEIF", exif=placeholder, quality=95)
    assert buffer.getvalue().count(placeholder[6:]) == 1
    Path(name).write_bytes(buffer.getvalue().replace(placeholder[6:], exif[6:].ljust(194, b"\0")))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "entry", [(0x011A, 2, 3, b"72"), (0x0128, 2, 3, b"in"), (0x8769, 2, 2, b"x"), (0x010F, 11, 1, b"abcd")]
)
def test_a_tag_of_the_wrong_type_is_harmless(name, entry):
    SIDEWAYS.save(name, exif=exif_of(6, entry), quality=95)
    assert distance_from_scene(name) < 3
    assert image_files.upright_size(Path(name)) == (96, 128)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0not a table", b"Exif\0\0MM\0*\0"])
def test_unreadable_exif_is_harmless(name, exif):
    SCENE.save(name, exif=exif, quality=95)
    assert distance_from_scene(name) < 3
    assert image_files.upright_size(Path(name)) == (96, 128)


def test_any_failure_names_the_file(monkeypatch):
    SCENE.save("a.png")
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", lambda _: {}["odd"])
    with pytest.raises(EcocError, match=r"Can't read a\.png"):
        distance_from_scene("a.png")


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, lambda x: np.rot90(x, 2)), (5, lambda x: x.swapaxes(0, 1)), (6, np.rot90)],
)
@pytest.mark.parametrize("container_too", [False, True])
def test_a_heic_or_avif_is_turned_once(name, orientation, stored, container_too):
    picture, exif = Image.fromarray(stored(np.asarray(SCENE))), exif_of(orientation, (0x010F, 2, 4, b"cam"))
    if container_too:
        picture.save(name, exif=exif, quality=95)
    else:
        save_with_exif_alone(picture, name, exif)
    content = Path(name).read_bytes()
    assert (b"irot" in content or b"imir" in content) == container_too
    assert distance_from_scene(name) < 3
    assert image_files.upright_size(Path(name)) == (96, 128)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_a_tag_that_was_left_on_turned_pixels_is_ignored(name):
    exif = Image.Exif()
    exif[ORIENTATION], exif[0x8769] = 6, {0xA002: SIDEWAYS.width, 0xA003: SIDEWAYS.height}
    save_with_exif_alone(SCENE, name, exif.tobytes())
    assert distance_from_scene(name) < 3


def save_with_transfer(name, transfer):
    if name.endswith("png"):
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([1, transfer, 0, 1]))
        SCENE.save(name, pnginfo=chunks)
    elif name.endswith("heic"):
        SCENE.save(name, quality=95, color_primaries=1, transfer_characteristics=transfer)
    else:
        SCENE.save(name, quality=95)
        content = bytearray(Path(name).read_bytes())
        content[content.index(b"colrnclx") + 11] = transfer
        Path(name).write_bytes(content)


@pytest.mark.parametrize("name", ["a.png", "a.heic", "a.avif"])
def test_hdr_is_refused_by_name_and_srgb_is_read(name):
    for transfer, kind in ((16, "PQ"), (18, "HLG")):
        save_with_transfer(name, transfer)
        with pytest.raises(EcocError, match=rf"{name} is an HDR picture \({kind}\)"):
            distance_from_scene(name)
    save_with_transfer(name, 13)
    assert distance_from_scene(name) < 3


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.heic", "a.avif"])
def test_hdr_is_found_in_a_colour_profile(name):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

    def profile(transfer):
        """The tag that names the transfer function takes the place of the optional one for chromaticity."""
        entry = srgb.index(b"chrm")
        start = int.from_bytes(srgb[entry + 4 : entry + 8])
        content = bytearray(srgb)
        content[entry : entry + 4] = b"cicp"
        content[start : start + 12] = b"cicp" + bytes([0, 0, 0, 0, 1, transfer, 0, 1])
        return bytes(content)

    options = {} if name.endswith("tiff") else {"quality": 95}
    SCENE.save(name, icc_profile=profile(16), **options)
    with pytest.raises(EcocError, match=rf"{name} is an HDR picture \(PQ\)"):
        distance_from_scene(name)
    SCENE.save(name, icc_profile=profile(13), **options)
    assert distance_from_scene(name) < 3


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tiff", "gif", "heic", "avif"])
def test_a_file_that_is_cut_short_is_named(ending):
    path = Path(f"a.{ending}")
    SCENE.save(path)
    content = path.read_bytes()
    for length in (0, 20, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(EcocError, match=rf"Can't read a\.{ending}"):
            distance_from_scene(path)


def test_only_the_main_picture_decides_on_hdr_and_rotation():
    other = SIDEWAYS.copy()
    colours = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9, "full_range_flag": 1}
    other.info |= {"exif": exif_of(6), "nclx_profile": colours}
    SCENE.save("a.heic", save_all=True, append_images=[other], quality=95)
    assert b"nclx\0\x09\0\x10" in Path("a.heic").read_bytes()
    assert distance_from_scene("a.heic") < 3

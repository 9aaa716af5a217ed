"""What an image file's metadata says about the picture: which way is up, and whether it is HDR."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from ecoc_keras.errors import EcocError

UPRIGHT = 1
# HEIC and AVIF files have the same kind of container, which can state a rotation and colours of its own.
_CONTAINER_FORMATS = ("HEIF", "AVIF")
# ITU-T H.273 gives these numbers to the transfer functions of HDR pictures.
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
# A PNG chunk and a tag of an ICC profile both hold the number of the colour primaries, and then that of the transfer.
_PNG_TRANSFER = re.compile(rb"\0\0\0\x04cICP.(.)", re.DOTALL)
_ICC_TRANSFER = re.compile(rb"cicp\0\0\0\0.(.)", re.DOTALL)


def reported_orientation(image: Image.Image) -> Any:
    """Return the EXIF orientation as Pillow reports it, or `UPRIGHT` if the metadata can't be read."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    except Exception:  # Damaged metadata fails with many types of error, and the picture itself may be fine.
        return UPRIGHT


def orientation(image: Image.Image, path: Path) -> Any:
    """Return the EXIF orientation that is still to be applied to the decoded picture.

    The readers of HEIC and AVIF follow the container's rotation and hide EXIF's, which normally repeats it. Some
    programs set only EXIF's, so that one counts where the container doesn't turn the picture.
    """
    reported = reported_orientation(image)
    if reported != UPRIGHT or image.format not in _CONTAINER_FORMATS or not image.info.get("exif"):
        return reported
    for kind, content in _container_properties(path):
        if kind == b"imir" or (kind == b"irot" and any(content)):  # The container mirrors or rotates the picture.
            return UPRIGHT
    try:
        return _hidden_orientation(image, path)
    except Exception:  # Damaged metadata is no reason to refuse the picture here either.
        return UPRIGHT


def _hidden_orientation(image: Image.Image, path: Path) -> Any:
    """Return the orientation in the EXIF data of a HEIC or AVIF file, as it is stored."""
    import pillow_heif

    exif = Image.Exif()
    exif.load(pillow_heif.open_heif(path).info["exif"])
    # A converter may turn the pixels and copy the old tags. Then the width and height that EXIF records are swapped.
    details = exif.get_ifd(ExifTags.IFD.Exif)
    width, height = details.get(ExifTags.Base.ExifImageWidth), details.get(ExifTags.Base.ExifImageHeight)
    if width != height and (height, width) == image.size:
        return UPRIGHT
    return exif.get(ExifTags.Base.Orientation, UPRIGHT)


def refuse_hdr(image: Image.Image, path: Path) -> None:
    """Refuse an HDR picture that isn't decoded yet. It would look grey and dull, as our readers don't convert it."""
    for transfer in _transfer_functions(image, path):
        if transfer in _HDR_TRANSFERS:
            raise EcocError(
                f"{path} is an HDR picture ({_HDR_TRANSFERS[transfer]}), whose colours would be read wrongly. Export "
                "it from a photo editor as an ordinary (SDR) JPEG or PNG in sRGB, or remove it."
            )


def _transfer_functions(image: Any, path: Path) -> Iterator[int]:
    """Yield the number of the picture's transfer function from each place in the file that states it."""
    if isinstance(profile := image.info.get("icc_profile"), bytes):
        yield from map(ord, _ICC_TRANSFER.findall(profile))
    if image.format == "PNG" and image.tile:
        with path.open("rb") as file:
            before_the_pixels = file.read(image.tile[0].offset)
        yield from map(ord, _PNG_TRANSFER.findall(before_the_pixels))
    if image.format in _CONTAINER_FORMATS:
        for kind, content in _container_properties(path):
            if kind == b"colr" and content.startswith(b"nclx"):
                yield int.from_bytes(content[6:8])
    # A HEIC file that is made of tiles may state its colours only on those, and then its reader reports them.
    if image.format == "HEIF" and "nclx_profile" in image.info:
        yield image.info["nclx_profile"]["transfer_characteristics"]


def _container_properties(path: Path) -> list[tuple[bytes, bytes]]:
    """Return the type and the content of each property of the main picture in a HEIC or AVIF file.

    The file is made of nested boxes (ISO/IEC 23008-12), and its previews and gain maps have properties of their own.
    We read the boxes ourselves because pillow-heif has no public way to ask for the rotation, and leaves out the
    transfer function of a picture that also has an ICC profile.
    """
    metadata = _find_box(path.read_bytes(), b"meta")[4:]  # The first four bytes are a version and flags.
    main_picture = int.from_bytes(_find_box(metadata, b"pitm")[4:])
    property_boxes = _find_box(metadata, b"iprp")
    properties = dict(enumerate(_boxes(_find_box(property_boxes, b"ipco")), start=1))
    # This table lists the numbers of the properties that belong to each picture.
    table = io.BytesIO(_find_box(property_boxes, b"ipma"))

    def read_number(length: int) -> int:
        return int.from_bytes(table.read(length))

    version, flags, pictures = read_number(1), read_number(3), read_number(4)
    # The highest bit of a property's number only says whether a reader may ignore the property.
    length, mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
    for _ in range(min(pictures, len(property_boxes))):  # A damaged file may claim billions of pictures.
        picture = read_number(4 if version else 2)
        numbers = [read_number(length) & mask for _ in range(read_number(1))]
        if picture == main_picture:
            return [properties[number] for number in numbers if number in properties]
    return []


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the content of each box, which is a length-prefixed block of a HEIC or AVIF file."""
    start = 0
    while start + 8 <= len(content):
        size, header = int.from_bytes(content[start : start + 4]), 8
        if size == 1:  # The size is too large for its field, and follows the type.
            size, header = int.from_bytes(content[start + 8 : start + 16]), 16
        end = start + size if size >= header else len(content)
        yield content[start + 4 : start + 8], content[start + header : end]
        start = end


def _find_box(content: bytes, wanted: bytes) -> bytes:
    """Return the content of the first box of this type, which is empty if there is no such box."""
    return next((inside for kind, inside in _boxes(content) if kind == wanted), b"")

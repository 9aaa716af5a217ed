"""What a HEIC or AVIF container says about its main picture, as far as Pillow's readers don't pass it on.

Both formats are nested boxes (ISO/IEC 23008-12). Previews and gain maps in the same file have properties of their own.
"""

import io
from collections.abc import Iterator


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and the content of each box."""
    start = 0
    while start + 8 <= len(content):
        size, header = int.from_bytes(content[start : start + 4]), 8
        if size == 1:  # The size is too large for its field, and follows the type.
            size, header = int.from_bytes(content[start + 8 : start + 16]), 16
        end = start + size if size >= header else len(content)
        yield content[start + 4 : start + 8], content[start + header : end]
        start = end


def _first(content: bytes, wanted: bytes) -> bytes:
    return next((inside for kind, inside in _boxes(content) if kind == wanted), b"")


def main_properties(file: bytes) -> list[tuple[bytes, bytes]]:
    """The type and the content of each property of the main picture, such as b"irot" for its rotation."""
    meta = _first(file, b"meta")[4:]
    main, both = int.from_bytes(_first(meta, b"pitm")[4:]), _first(meta, b"iprp")
    properties, table = dict(enumerate(_boxes(_first(both, b"ipco")), 1)), io.BytesIO(_first(both, b"ipma"))

    def number(length: int) -> int:
        return int.from_bytes(table.read(length))

    version, flags = number(1), number(3)
    # The highest bit of a property's number only says whether a reader may ignore it.
    length, mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
    for _ in range(min(number(4), len(both))):
        picture, numbers = number(4 if version else 2), [number(length) & mask for _ in range(number(1))]
        if picture == main:
            return [properties[each] for each in numbers if each in properties]
    return []

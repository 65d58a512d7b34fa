"""Pictures of one colour, to show to a model."""

import base64
import re
import struct
import zlib

PIXELS = {"red": b"\xff\0\0", "blue": b"\0\0\xff"}


def names_only(colour: str, said: object) -> bool:
    return {*re.findall(r"[a-z]+", str(said).lower())} & PIXELS.keys() == {colour}


def plain_picture(pixel: bytes, side: int = 224) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + pixel * side) * side))
    picture = b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"

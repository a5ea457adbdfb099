"""Reads the size and the precision that a JPEG, JPEG-LS or JPEG 2000 codestream declares."""

import struct
from typing import NamedTuple

JPEG_2000_START = b"\xff\x4f\xff\x51"
START_OF_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


class FrameHeader(NamedTuple):
    bits: int
    height: int
    width: int
    channels: int


def parse_frame_header(data: bytes) -> FrameHeader | None:
    """Returns the frame header in the compressed `data`, or None if it has none."""
    if data.startswith(b"\xff\xd8"):
        offset = 2
        while offset + 10 <= len(data) and data[offset] == 0xFF:
            if data[offset + 1] in START_OF_FRAME_MARKERS:
                return FrameHeader(*struct.unpack_from(">BHHB", data, offset + 4))
            offset += 1 if data[offset + 1] == 0xFF else 2 + int.from_bytes(data[offset + 2 : offset + 4])
    elif 0 <= (offset := data.find(JPEG_2000_START)) <= len(data) - 43:
        right, bottom, left, top, channels, precision = struct.unpack_from(">4I16xHB", data, offset + 8)
        return FrameHeader((precision & 0x7F) + 1, bottom - top, right - left, channels)
    return None

"""Reads a DICOM file's header and stored values."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.pixels import get_decoder

from clogcd.data.decoded_image import MAX_PIXELS, DecodedImage, NotAnImageError, UnreadableImageError, check_dimensions
from clogcd.data.decoding.codestreams import parse_frame_header
from clogcd.data.decoding.dicom_display import render_dicom
from clogcd.data.decoding.formats import read_prefix
from clogcd.data.decoding.version_1 import render_dicom_version_1

PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
MAX_INFLATED_BYTES = 4 * MAX_PIXELS
# By whether the value representation is implicit, and whether the byte order is little-endian.
NATIVE_SYNTAXES: dict[tuple, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def decode_dicom(path: Path, is_version_1: bool) -> DecodedImage:
    """Returns the image and the header fields of the DICOM file `path`, by version 1's rules if `is_version_1`.

    Raises:
        NotAnImageError: If the file is valid and has no pixel data.
        UnreadableImageError: If it is damaged, too large, multi-frame, or has an unsupported compression.
    """
    _check_inflated_size(path)
    header = pydicom.dcmread(path, force=True, defer_size="1 MB")
    if not any(name in header for name in PIXEL_ELEMENTS):
        sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
        if not sop_class or "Rows" in header or "Image Storage" in sop_class.name:
            raise UnreadableImageError(path, "a DICOM image without pixel data, probably truncated")
        raise NotAnImageError(path, f"DICOM file without pixel data ({sop_class.name})")
    check_dimensions(path, header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    stored = _read_stored_values(path, header)
    # The pixel data may hold more frames than the header declares.
    check_dimensions(path, 1, 1, stored.size // (header.Rows * header.Columns * header.SamplesPerPixel))
    bits, content = int(header.get("BitsStored") or header.BitsAllocated), None
    if is_version_1:
        with suppress(ValueError, TypeError, AttributeError, OverflowError, NotImplementedError):  # it refused these
            content = render_dicom_version_1(stored, header, bits)
    return DecodedImage(
        content or render_dicom(stored, header, bits),
        bits,
        patient=str(header.get("PatientID") or "").strip(),
        side=str(header.get("ImageLaterality") or header.get("Laterality") or ""),
        view=str(header.get("ViewPosition") or ""),
        study=str(header.get("StudyInstanceUID") or ""),
    )


def _check_inflated_size(path: Path) -> None:
    """Rejects an oversized deflated file, which pydicom would inflate whole before it reads the image's size."""
    prefix = read_prefix(path)
    if uid.DeflatedExplicitVRLittleEndian.encode() in prefix and prefix[128:140] == b"DICM\2\0\0\0UL\4\0":
        with path.open("rb") as stream:
            stream.seek(144 + int.from_bytes(prefix[140:144], "little"))  # the end of the file meta information
            inflater, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
            with suppress(zlib.error):  # pydicom reports damage
                while byte_count <= MAX_INFLATED_BYTES and (chunk := stream.read(4096)):
                    byte_count += len(inflater.decompress(chunk))
        if byte_count > MAX_INFLATED_BYTES:
            raise UnreadableImageError(path, f"inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes")


def _read_stored_values(path: Path, header: pydicom.Dataset) -> np.ndarray:
    if not header.file_meta.get("TransferSyntaxUID"):
        header.file_meta.TransferSyntaxUID = NATIVE_SYNTAXES[header.original_encoding]
    header.SamplesPerPixel = header.get("SamplesPerPixel") or 1
    header.PhotometricInterpretation = header.get("PhotometricInterpretation") or "MONOCHROME2"
    syntax = header.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise UnreadableImageError(path, f"no package decodes its compression ({syntax.name})") from error
    if syntax.is_encapsulated and syntax != uid.RLELossless:
        _check_frame_header(path, header)
    try:
        values = header.pixel_array
    except RuntimeError as error:
        if decoder.is_available and (syntax != uid.JPEGExtended12Bit or header.BitsStored == 8):
            raise UnreadableImageError(path, f"its compressed data is damaged ({syntax.name})") from error
        package = "pylibjpeg-openjpeg" if "2000" in syntax.name else "pylibjpeg-libjpeg"
        raise UnreadableImageError(
            path, f"its compression ({syntax.name}) needs `pip install pylibjpeg {package}`"
        ) from error
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _check_frame_header(path: Path, header: pydicom.Dataset) -> None:
    """Rejects a size that differs from the compressed data's, on which a decoder aborts or scrambles the rows."""
    frame = parse_frame_header(next(encaps.generate_frames(header.PixelData, number_of_frames=1), b""))
    if frame and frame.height and (frame.width, frame.height) != (header.Columns, header.Rows):
        raise UnreadableImageError(
            path,
            f"its Columns and Rows are {header.Columns}×{header.Rows}, "
            f"but its compressed data is {frame.width}×{frame.height}",
        )

"""Decodes the formats that Pillow opens. Where it would reduce the bit depth, another library reads the values."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from clogcd.data.decoded_image import DecodedImage, DeepImage, UnreadableImageError, check_dimensions
from clogcd.data.decoding.codestreams import parse_frame_header

HIGH_BIT_DEPTH_MODES = {"I;16": 16, "I;16L": 16, "I;16B": 16, "I;16N": 16, "I": 32, "F": 32}


def decode_with_pillow(path: Path, is_version_1: bool, page_index: int | None = None) -> DecodedImage:
    """Returns the image in the file `path`, upright.

    Args:
        path: The file.
        is_version_1: Whether to keep Pillow's reduction of deep color to 8 bits.
        page_index: The page of a TIFF file. Any other file must have a single frame.
    """
    # Given a path, Pillow memory-maps a TIFF, which corrupts the pixels if the EXIF orientation is a rotation.
    with path.open("rb") as stream, Image.open(stream) as image:
        if page_index:
            image.seek(page_index)
        # An MPO file is one photograph with previews, and the frames of a PSD file are the layers of one.
        is_single = page_index is not None or image.format in ("MPO", "PSD")
        check_dimensions(path, *image.size, 1 if is_single else getattr(image, "n_frames", 1))
        if not is_version_1 and (values := _read_deep_values(path, image)) is not None:
            # For a PNG file, `getexif` would decode all pixels in search of a trailing chunk.
            has_exif = image.format == "PNG" and b"eXIf" in path.read_bytes()
            orientation = (image.getexif() if has_exif else Image.Image.getexif(image)).get(
                ExifTags.Base.Orientation, 1
            )
            return DecodedImage(DeepImage.from_channels(apply_orientation(values, orientation)), 16)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in HIGH_BIT_DEPTH_MODES:
            bits = 16 if image.format == "PPM" and image.mode == "I" else HIGH_BIT_DEPTH_MODES[image.mode]
            return DecodedImage(DeepImage(np.asarray(image)), bits)
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            composited = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return DecodedImage(composited.convert(mode), 8)
        return DecodedImage(image.convert(mode), 1 if image.mode == "1" else 8)


def decode_deep_jpeg(path: Path) -> DecodedImage | None:
    """Returns the upright image in `path`, or None if it is not a gray or RGB JPEG file of more than 8 bits."""
    header = parse_frame_header(data := path.read_bytes())
    if not header or header.bits <= 8 or header.channels not in (1, 3):
        return None
    check_dimensions(path, header.width, header.height, 1)
    if data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):  # no end marker after the last scan, which libjpeg would pad
        raise UnreadableImageError(path, "damaged or truncated")
    exif = Image.Exif()
    exif.load(data.partition(b"Exif\0\0")[2])
    values = apply_orientation(imagecodecs.jpeg8_decode(data), exif.get(ExifTags.Base.Orientation, 1))
    return DecodedImage(DeepImage.from_channels(values), header.bits)


def apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """Returns the image `values` upright, given its EXIF or TIFF `orientation`."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _read_deep_values(path: Path, image: ImageFile.ImageFile) -> np.ndarray | None:
    """Returns the stored values of a deep PNG, JPEG 2000 or Netpbm `image`, which Pillow may truncate or rescale."""
    arguments = image.tile[0].args if image.tile else None
    if image.format == "PNG" and arguments in ("I;16B", "RGB;16B", "RGBA;16B", "LA;16B"):
        return imagecodecs.png_decode(path.read_bytes())
    if image.format == "JPEG2000":
        header = parse_frame_header(data := path.read_bytes())
        return imagecodecs.jpeg2k_decode(data) if header and header.bits > 8 else None
    if image.format == "PPM" and isinstance(arguments, tuple) and image.mode != "F" and arguments[-1] > 255:
        import cv2

        if (values := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise UnreadableImageError(path, "damaged or truncated")
        return np.atleast_3d(values)[..., ::-1]  # from BGR
    return None

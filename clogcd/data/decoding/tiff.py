"""Selects the image among a TIFF file's pages, and decodes it."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import COMPRESSION_INFO
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from clogcd.data.decoded_image import DecodedImage, DeepImage, UnreadableImageError, check_dimensions
from clogcd.data.decoding.pillow import apply_orientation, decode_with_pillow

GRAY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
# By photometric interpretation and samples per pixel. Reading these needs no second parse of the file by Pillow.
PLAIN_LAYOUTS = ((PHOTOMETRIC.MINISBLACK, 1), (PHOTOMETRIC.RGB, 3))
LOSSLESS_COMPRESSIONS = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)
COMPARISON_SIZE = (16, 16)
MIN_THUMBNAIL_CORRELATION = 0.95

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its messages would repeat the errors raised here


def decode_tiff(path: Path, is_version_1: bool) -> DecodedImage:
    """Returns the full-size page of the TIFF file `path`. With `is_version_1`, Pillow decodes all that it can.

    Raises:
        UnreadableImageError: If it is too large, or has several frames or several channels that are not colors.
    """
    with TiffFile(path) as file:
        page = _select_page(path, file)
        is_inverted = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE  # not if it is missing
        is_gray = page.photometric in GRAY_PHOTOMETRICS
        has_alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        channel_count = (1 if is_gray else 3) + has_alpha
        if page.samplesperpixel > (channel_count if is_gray else 5):
            raise UnreadableImageError(path, f"has {page.samplesperpixel} channels; save it as gray or RGB")
        bits = int(np.max(page.bitspersample))
        orientation = page.tags.valueof("Orientation", 1)
        is_plain = (page.photometric, page.samplesperpixel) in PLAIN_LAYOUTS and bits == 8 and page.dtype == np.uint8
        if is_plain and page.compression in LOSSLESS_COMPRESSIONS:
            values = apply_orientation(_read_page(page), orientation)
            return DecodedImage(Image.fromarray(values[..., 0] if is_gray else values), bits)
        has_pillow_codec = page.compression in COMPRESSION_INFO and page.compression != COMPRESSION.WEBP
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and (bits > 8 or not has_pillow_codec):
            indices = apply_orientation(_read_page(page)[..., 0], orientation)
            return DecodedImage(Image.fromarray((page.colormap.T >> 8).astype(np.uint8)[indices]), 8)
        is_shallow = page.dtype in (np.uint8, np.bool_)
        if (is_shallow and has_pillow_codec) or not (is_gray or page.photometric == PHOTOMETRIC.RGB):
            return decode_with_pillow(path, is_version_1, page.index)
        if is_version_1 and not is_shallow:
            with suppress(UnidentifiedImageError):
                content = decode_with_pillow(path, is_version_1, page.index).content
                return DecodedImage(
                    DeepImage(content.values, is_inverted) if isinstance(content, DeepImage) else content, bits
                )
        if page.dtype is None or page.dtype.kind not in "iuf":
            raise UnreadableImageError(path, f"unsupported format (TIFF with {bits}-bit samples of type {page.dtype})")
        values = apply_orientation(_read_page(page)[..., :channel_count], orientation)
        content = DeepImage.from_channels(values, is_inverted)
        return DecodedImage(content.render_image((0, 2**bits - 1)) if is_shallow else content, bits)


def _select_page(path: Path, file: TiffFile) -> TiffPage:
    pages = [page.aspage() for page in file.pages]
    if not pages or _has_lost_pages(file):
        raise UnreadableImageError(path, f"damaged or truncated (page {len(pages) + 1} is missing)")
    frames = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    first = frames[0]
    if first.is_reduced and first.subifds:
        raise UnreadableImageError(path, "unsupported format (camera raw); convert it to PNG, TIFF or DICOM")
    # A stack may follow a single page.
    stack_size = first.imagedepth * (file.imagej_metadata or {}).get("images", 1)
    if len(pages) == 1 and (first.is_shaped or first.is_stk):
        stack_size = file.series[0].size // first.size
    check_dimensions(path, first.imagewidth, first.imagelength, stack_size)
    check_dimensions(path, first.tilewidth, first.tilelength, 1)
    if not all(_is_thumbnail(page, first) for page in frames[1:]):
        check_dimensions(path, first.imagewidth, first.imagelength, len(frames))
    return first


def _has_lost_pages(file: TiffFile) -> bool:
    """Whether the last readable page of `file` points past the end of the file."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    pointer = file.filehandle.read(file.tiff.offsetsize)
    return int.from_bytes(pointer, "little" if file.byteorder == "<" else "big") >= file.filehandle.size


def _read_page(page: TiffPage) -> np.ndarray:
    """Returns the values of `page`, of shape (height, width, samples)."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _is_thumbnail(page: TiffPage, full_page: TiffPage) -> bool:
    """Whether `page` is a smaller copy of `full_page`. Not every writer marks one."""
    if page.imagewidth >= full_page.imagewidth or page.imagelength >= full_page.imagelength:
        return False
    small, full = (_read_page(each)[..., :3].mean(axis=2, dtype=np.float32) for each in (page, full_page))
    step = round(len(full) / len(small))
    # The writer has either averaged or subsampled.
    reduced = [
        np.asarray(Image.fromarray(values).resize(COMPARISON_SIZE, Image.Resampling.BILINEAR)).ravel()
        for values in (small, full, full[::step, ::step])
    ]
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool((np.corrcoef(reduced)[0, 1:] > MIN_THUMBNAIL_CORRELATION).any())

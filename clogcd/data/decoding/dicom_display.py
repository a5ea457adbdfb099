"""DICOM's display pipeline (PS3.3 C.11): modality LUT, VOI LUT or window, inversion, padding and palettes.

pydicom 3.0's functions overflow on long 8-bit tables, reject packed and 12-bit ones, and ignore functional groups.
"""

from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut

from clogcd.data.decoded_image import DeepImage
from clogcd.data.intensity import rescale_intensity

# The value of padding pixels, and the other end of their range.
PADDING_ELEMENTS = [
    ("PixelPaddingValue", "PixelPaddingRangeLimit"),
    ("FloatPixelPaddingValue", "FloatPixelPaddingRangeLimit"),
    ("DoubleFloatPixelPaddingValue", "DoubleFloatPixelPaddingRangeLimit"),
]


def render_dicom(stored: np.ndarray, header: Dataset, bits: int) -> Image.Image | DeepImage:
    """Returns the `stored` values, of `bits` bits, as `header` displays them. Without a window they may stay deep."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return Image.fromarray(_apply_palette(stored, header))
    if stored.ndim == 3:  # pydicom has already converted YBR to RGB
        return DeepImage(stored) if bits > 8 else Image.fromarray(rescale_intensity(stored, 0, 2**bits - 1))
    is_inverted, is_padding = header.PhotometricInterpretation == "MONOCHROME1", _find_padding(stored, header)
    values = _apply_modality_lut(stored, header)
    displayed = _apply_voi(values, header, stored.dtype.kind == "f")
    if displayed is None:
        if bits > 8 or values is not stored or stored.dtype.kind != "u":
            return DeepImage(values, is_inverted, None if is_padding is None else ~is_padding)
        displayed = rescale_intensity(stored, 0, 2**bits - 1)
    displayed = 255 - displayed if is_inverted else displayed
    if is_padding is not None:
        displayed[is_padding] = 0
    return Image.fromarray(displayed)


def _find_functional_group(header: Dataset, keyword: str) -> Dataset:
    """Returns the item of the sequence `keyword` in an enhanced image's functional groups, or else `header`."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := header.get(name)) and (items := groups[0].get(keyword)):
            return items[0]
    return header


def _get_number(item: Dataset, keyword: str) -> float | None:
    """Returns the first value of the element `keyword`, which may have a decimal comma, or None if it is empty."""
    value = item.get(keyword)
    value = next(iter(value), None) if isinstance(value, MultiValue | list) else value
    return float(str(value).replace(",", ".")) if value is not None and str(value).strip() else None


def _find_padding(stored: np.ndarray, header: Dataset) -> np.ndarray | None:
    for keywords in PADDING_ELEMENTS:
        if limits := [number for name in keywords if (number := _get_number(header, name)) is not None]:
            # The cast corrects a negative value that was written as unsigned.
            typed = np.array(limits, float if stored.dtype.kind == "f" else int).astype(stored.dtype)
            return (stored >= typed.min()) & (stored <= typed.max())
    return None


def _apply_modality_lut(stored: np.ndarray, header: Dataset) -> np.ndarray:
    item = _find_functional_group(header, "PixelValueTransformationSequence")
    if tables := item.get("ModalityLUTSequence"):
        descriptor = tables[0].LUTDescriptor
        return _look_up_values(stored, _read_table(descriptor, tables[0].LUTData, header), descriptor[1])
    slope, intercept = _get_number(item, "RescaleSlope") or 1.0, _get_number(item, "RescaleIntercept") or 0.0
    return stored if (slope, intercept) == (1, 0) else stored * np.float64(slope) + intercept


def _apply_voi(values: np.ndarray, header: Dataset, has_float_pixels: bool) -> np.ndarray | None:
    """Returns `values` as uint8 through the first VOI LUT or window, or None if there is neither."""
    item = _find_functional_group(header, "FrameVOILUTSequence")
    if (tables := item.get("VOILUTSequence")) and tables[0].get("LUTData"):
        descriptor = tables[0].LUTDescriptor
        table = _read_table(descriptor, tables[0].LUTData, header)
        largest = max(int(table.max()), 1)
        white = 2 ** descriptor[2] - 1 if largest.bit_length() == descriptor[2] else largest
        return _look_up_values(values, rescale_intensity(table, 0, white), descriptor[1])
    center, width = _get_number(item, "WindowCenter"), _get_number(item, "WindowWidth")
    if center is None or width is None or not width > 0:
        return None
    function = str(item.get("VOILUTFunction") or "").strip().upper()
    if function == "SIGMOID":
        return rescale_intensity(np.tanh((values - np.float64(center)) * (2 / width)), -1, 1)
    low = center - width / 2
    is_fractional = has_float_pixels or (values.dtype.kind == "f" and not np.array_equal(values, values.round()))
    # LINEAR subtracts 1 from the width, which presumes integers.
    if function == "LINEAR_EXACT" or is_fractional or width < 1:
        return rescale_intensity(values, low, low + width)
    return rescale_intensity(values, low, low + max(width - 1, 1e-6))


def _apply_palette(stored: np.ndarray, header: Dataset) -> np.ndarray:
    descriptor = header.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in header:
        channels = [header.get(f"{color}PaletteColorLookupTableData") for color in ("Red", "Green", "Blue")]
        table = np.column_stack([_read_table(descriptor, data, header) for data in channels])
    else:  # segmented
        table = apply_color_lut(np.arange(descriptor[0] or 2**16) + descriptor[1], header)[:, :3]
    return _look_up_values(stored, rescale_intensity(table, 0, 255 if table.max() < 256 else 65535), descriptor[1])


def _read_table(descriptor: list[int], data: Any, header: Dataset) -> np.ndarray:
    """Returns the entries of a lookup table, whose `data` has one in each 16-bit word, or two if it is packed."""
    entry_count = descriptor[0] % 2**16 or 2**16
    if isinstance(data, bytes):
        data = np.frombuffer(data, "<u2" if header.file_meta.TransferSyntaxUID.is_little_endian else ">u2")
    words = np.atleast_1d(data).astype("<u2")
    table = words.view(np.uint8) if len(words) < entry_count and len(words) == (entry_count + 1) // 2 else words
    return table[:entry_count]


def _look_up_values(values: np.ndarray, table: np.ndarray, first_value: int) -> np.ndarray:
    """Returns the entry of `table` for each of `values`. Its first entry is for `first_value` and all below."""
    if first_value >= 2**15 > values.max() and values.dtype.kind != "u":  # a negative one, written as unsigned
        first_value -= 2**16
    indices = np.nan_to_num(values).round() if values.dtype.kind == "f" else values.astype(np.int64)
    return table[(indices - first_value).clip(0, len(table) - 1).astype(np.intp, copy=False)]

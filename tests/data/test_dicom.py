import os
import signal
from collections import Counter

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid

from clogcd import InputError, read_image
from clogcd.data.decoded_image import NotAnImageError
from clogcd.data.decoding import dicom
from clogcd.data.decoding.isolation import decode_in_subprocess
from clogcd.data.images import decode_image
from clogcd.data.index.directories import find_images

RAMP = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
RAMP_12_BIT = np.array([[0, 819, 1638], [2457, 3276, 4095]], np.uint16)
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def read_gray_image(path):
    return read_image(path)[..., 0]


def write_dicom(path, values, photometric="MONOCHROME2", syntax=None, **elements):
    data = pydicom.Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(values, photometric, values.itemsize * 8)
    data.update(elements)
    if syntax:
        data.compress(syntax)
    data.save_as(path, enforce_file_format=True)
    return path


def test_decode_dicom_rescales_then_windows_then_inverts_once(tmp_path):
    stored = np.array([[0, 450, 501, 525, 2000]], np.uint16)  # -1000, -100, 2, 50 and 3000 after rescaling
    window = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [0.5, 9], "WindowWidth": [201, 9]}
    assert read_gray_image(write_dicom(tmp_path / "a", stored, **window)).tolist() == [[0, 0, 130, 191, 255]]
    inverted = write_dicom(tmp_path / "b.dcm", stored, "MONOCHROME1", PresentationLUTShape="INVERSE", **window)
    assert read_gray_image(inverted).tolist() == [[255, 255, 125, 64, 0]]


def test_decode_dicom_keeps_a_window_wider_than_the_values(tmp_path):
    file = write_dicom(tmp_path / "a.dcm", np.array([[400, 600]], np.uint16), WindowCenter=500.5, WindowWidth=1001)
    assert read_gray_image(file).tolist() == [[102, 153]]


def test_decode_dicom_reads_lookup_tables_color_compression_and_header(tmp_path):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 1, 8])
    table.add_new("LUTData", "US", [10, 30, 200])
    file = write_dicom(tmp_path / "a.dcm", np.array([[0, 2, 9]], np.uint16), VOILUTSequence=[table])
    assert read_gray_image(file).tolist() == [[10, 30, 200]]
    red = write_dicom(tmp_path / "b.dcm", np.full((2, 2, 3), (76, 85, 255), np.uint8), "YBR_FULL")
    np.testing.assert_allclose(read_image(red)[0, 0], (255, 0, 0), atol=2)
    compressed = decode_image(
        write_dicom(tmp_path / "c", RAMP, syntax=uid.RLELossless, PatientID="007", ImageLaterality="L")
    )
    assert (np.asarray(compressed.image).tolist(), compressed.patient, compressed.side) == (RAMP.tolist(), "007", "L")


def test_decode_dicom_rejects_multiple_frames_reports_and_truncated_files(tmp_path):
    with pytest.raises(InputError, match="2 frames"):
        read_image(write_dicom(tmp_path / "frames.dcm", np.stack([RAMP, RAMP])))
    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = uid.BasicTextSRStorage, uid.generate_uid()
    report.save_as(tmp_path / "report.dcm", enforce_file_format=True, implicit_vr=True)
    with pytest.raises(NotAnImageError):
        read_image(tmp_path / "report.dcm")
    file_bytes = write_dicom(tmp_path / "short.dcm", np.ones((64, 64), np.uint16)).read_bytes()
    for length in (140, 400, 3000):
        (tmp_path / "short.dcm").write_bytes(file_bytes[:length])
        with pytest.raises(InputError) as caught:
            read_image(tmp_path / "short.dcm")
        assert not isinstance(caught.value, NotAnImageError)


def make_item(**elements):
    item = pydicom.Dataset()
    item.update(elements)
    return item


def make_table(descriptor, entries, representation="OW"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", descriptor)
    item.add_new("LUTData", representation, entries.tobytes() if representation == "OW" else entries.tolist())
    return [item]


def assert_is_ramp(path):
    np.testing.assert_allclose(read_gray_image(path), RAMP, atol=1)


@pytest.mark.parametrize(
    ("bits", "entries", "representation"),
    [
        (8, (np.arange(4096) // 16).astype("<u2"), "OW"),
        (8, (np.arange(4096) // 16).astype("u1"), "OW"),
        (8, (np.arange(4096) // 16).astype("u1").view("<u2"), "US"),
        (8, (np.arange(4096) // 16 * 256).astype("<u2"), "OW"),
        (16, np.arange(4096, dtype="<u2"), "OW"),
        (16, np.arange(4096, dtype="<u2") * 3 // 4, "US"),
    ],
)
def test_decode_dicom_reads_long_packed_and_narrow_voi_luts(tmp_path, bits, entries, representation):
    table = make_table([4096, 0, bits], entries, representation)
    assert_is_ramp(write_dicom(tmp_path / "x", RAMP_12_BIT, VOILUTSequence=table))


def test_decode_dicom_reads_a_negative_first_lut_value_that_is_written_as_unsigned(tmp_path):
    table = make_table([4096, 2**16 - 1024, 12], np.arange(4096, dtype="<u2"))
    assert_is_ramp(write_dicom(tmp_path / "x", RAMP_12_BIT, VOILUTSequence=table, RescaleIntercept=-1024))


@pytest.mark.parametrize("window", [{}, WINDOW])
def test_decode_dicom_applies_a_12_bit_modality_lut_or_a_negative_slope(tmp_path, window):
    table = make_table([4096, 0, 12], np.arange(4096, dtype="<u2")[::-1])
    assert_is_ramp(write_dicom(tmp_path / "a", 4095 - RAMP_12_BIT, ModalityLUTSequence=table, **window))
    assert_is_ramp(write_dicom(tmp_path / "b", 4095 - RAMP_12_BIT, RescaleSlope=-1, RescaleIntercept=4095, **window))


@pytest.mark.parametrize("keyword", ["VOILUTFunction", "RescaleSlope", "RescaleIntercept", "WindowWidth"])
def test_decode_dicom_ignores_empty_elements(tmp_path, keyword):
    header = pydicom.dcmread(write_dicom(tmp_path / "x", RAMP_12_BIT, RescaleSlope=1, RescaleIntercept=0, **WINDOW))
    setattr(header, keyword, None)
    header.save_as(tmp_path / "x")
    assert_is_ramp(tmp_path / "x")


def test_decode_dicom_applies_a_sigmoid_window(tmp_path):
    file = write_dicom(tmp_path / "x", RAMP_12_BIT, VOILUTFunction="SIGMOID", **WINDOW)
    np.testing.assert_allclose(read_gray_image(file), 255 / (1 + np.exp((2048.0 - RAMP_12_BIT) / 1024)), atol=0.5)


@pytest.mark.parametrize("window", [{}, WINDOW])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("representation", "value"), [("SS", -2000), ("US", 2**16 - 2000)])
def test_decode_dicom_makes_padding_black_and_leaves_it_out_of_the_range(
    tmp_path, window, photometric, representation, value
):
    stored = np.vstack([RAMP_12_BIT, [[-2000, -1995, -1990]]]).astype(np.int16)
    header = pydicom.dcmread(write_dicom(tmp_path / "x", stored, photometric, **window))
    header.add_new("PixelPaddingValue", representation, value)
    header.add_new("PixelPaddingRangeLimit", representation, value + 10)
    header.save_as(tmp_path / "x")
    expected = 255 - RAMP if photometric == "MONOCHROME1" else RAMP
    assert read_gray_image(tmp_path / "x").tolist() == [*expected.tolist(), [0, 0, 0]]


@pytest.mark.parametrize("keyword", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_decode_dicom_reads_functional_groups_except_for_version_1(tmp_path, keyword):
    group = make_item(
        PixelValueTransformationSequence=[make_item(RescaleSlope=2, RescaleIntercept=-800)],
        FrameVOILUTSequence=[make_item(WindowCenter=200.5, WindowWidth=1001)],
    )
    file = write_dicom(tmp_path / "x", np.array([[450, 550]], np.uint16), **{keyword: [group]})
    assert read_gray_image(file).tolist() == [[102, 153]]
    assert np.asarray(decode_image(file, is_version_1=True).image).tolist() == [[0, 255]]


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 0.5, "WindowWidth": 1}])
@pytest.mark.parametrize(("keyword", "dtype"), [("FloatPixelData", "<f4"), ("DoubleFloatPixelData", "<f8")])
def test_decode_dicom_reads_float_pixels(tmp_path, keyword, dtype, window):
    header = pydicom.dcmread(write_dicom(tmp_path / "x", RAMP, **window))
    del header.PixelData, header.BitsStored, header.HighBit, header.PixelRepresentation
    header.update({keyword: (RAMP / 255).astype(dtype).tobytes(), "BitsAllocated": 8 * np.dtype(dtype).itemsize})
    header.save_as(tmp_path / "x")
    assert_is_ramp(tmp_path / "x")


@pytest.mark.parametrize(("bits", "dtype", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 1), (16, "<u2", 257)])
def test_decode_dicom_reads_palettes_of_any_storage(tmp_path, bits, dtype, scale):
    header = pydicom.dcmread(write_dicom(tmp_path / "x", RAMP_12_BIT, "PALETTE COLOR"))
    ramp = np.arange(4096) // 16
    for color, entries in (("Red", ramp), ("Green", 255 - ramp), ("Blue", 0 * ramp)):
        header.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [4096, 0, bits])
        header.add_new(f"{color}PaletteColorLookupTableData", "OW", (entries * scale).astype(dtype).tobytes())
    header.save_as(tmp_path / "x")
    np.testing.assert_array_equal(read_image(tmp_path / "x"), np.dstack([RAMP, 255 - RAMP, 0 * RAMP]))


@pytest.mark.parametrize("name", ["MR.1.2.826.0.1.7", "IM.001", "x.IMA", "x.dicom", "IM1"])
@pytest.mark.parametrize("encoding", ["implicit", "explicit", "big-endian", "with file meta"])
def test_dicom_without_a_preamble_is_listed_and_read(tmp_path, name, encoding):
    file = write_dicom(tmp_path / name, RAMP_12_BIT)
    if encoding == "with file meta":
        file.write_bytes(file.read_bytes()[132:])
    else:
        header = make_item(**{element.keyword: element.value for element in pydicom.dcmread(file)})
        if encoding == "big-endian":
            header.PixelData = RAMP_12_BIT.astype(">u2").tobytes()
        header.save_as(file, implicit_vr=encoding == "implicit", little_endian=encoding != "big-endian")
    assert find_images(tmp_path, Counter()) == [name]
    assert_is_ramp(file)


ENCODERS = {
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=16),
}


def write_compressed_dicom(path, syntax, alter=bytes, **elements):
    header = pydicom.dcmread(write_dicom(path, RAMP_12_BIT))
    header.file_meta.TransferSyntaxUID = syntax
    header.update({"PixelData": encaps.encapsulate([alter(ENCODERS[syntax](RAMP_12_BIT))]), **elements})
    header.save_as(path)
    return path


@pytest.mark.parametrize("syntax", ENCODERS)
def test_decode_dicom_names_a_wrong_size_or_damage_in_compressed_data_and_continues(tmp_path, syntax):
    with pytest.raises(InputError, match=r"a.dcm: its Columns and Rows are 3×40, but its compressed data is 3×2"):
        read_image(write_compressed_dicom(tmp_path / "a.dcm", syntax, Rows=40))
    with pytest.raises(InputError, match=r"b.dcm: its compressed data is damaged"):
        read_image(write_compressed_dicom(tmp_path / "b.dcm", syntax, lambda data: data[:8] + bytes(40)))
    assert_is_ramp(write_compressed_dicom(tmp_path / "c.dcm", syntax))


def test_decode_dicom_rejects_a_deflated_file_past_the_limit(tmp_path, monkeypatch):
    header = pydicom.dcmread(write_dicom(tmp_path / "x", np.full((100, 100), 7, np.uint8)))
    header.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    header.save_as(tmp_path / "x", enforce_file_format=True)
    assert (read_image(tmp_path / "x") == 7).all()
    monkeypatch.setattr(dicom, "MAX_INFLATED_BYTES", 9000)
    with pytest.raises(InputError, match="limit of 9,000 bytes"):
        dicom.decode_dicom(tmp_path / "x", is_version_1=False)


class SignalingArgument:
    """Sends the signal `number` to the process that unpickles it."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return signal.raise_signal, (self.number,)


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGABRT, "crashed.*SIGABRT"), (signal.SIGKILL, "memory")])
def test_decode_in_subprocess_names_the_signal_and_continues(tmp_path, number, reason):
    with pytest.raises(InputError, match=f"x.dcm: .*{reason}"):
        decode_in_subprocess(os.fspath, tmp_path / "x.dcm", SignalingArgument(number))
    assert decode_in_subprocess(os.fspath, tmp_path) == str(tmp_path)


@pytest.mark.parametrize(("width", "version_1_gray"), [(1.9, 215), (2.46, 172), (4.1, 135)])
def test_decode_dicom_windows_fractional_values_exactly_except_for_version_1(tmp_path, width, version_1_gray):
    window = {"RescaleIntercept": 0, "WindowCenter": width / 2, "WindowWidth": width}
    file = write_dicom(tmp_path / "x", RAMP_12_BIT, RescaleSlope=f"{width / 4095:.10f}", **window)
    assert_is_ramp(file)
    assert decode_image(file, is_version_1=True).image.getpixel((2, 0)) == version_1_gray


@pytest.mark.parametrize("center", [2048.5, [2048.5, 9]])
@pytest.mark.parametrize("is_version_1", [False, True])
def test_decode_dicom_reads_a_decimal_comma(tmp_path, center, is_version_1):
    file = write_dicom(tmp_path / "x", RAMP_12_BIT, WindowCenter=center, WindowWidth=4096)
    file.write_bytes(file.read_bytes().replace(b"2048.5", b"2048,5"))
    np.testing.assert_array_equal(decode_image(file, is_version_1).image, RAMP)

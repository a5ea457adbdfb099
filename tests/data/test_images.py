import gzip
import struct
import zlib
from collections import Counter

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from clogcd import InputError, read_image
from clogcd.data.decoded_image import DecodedImage
from clogcd.data.images import decode_files, decode_image
from clogcd.data.index.directories import find_images
from clogcd.data.preprocessing import Preprocessing

RAMP = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)


def read_gray_image(path):
    pixels = read_image(path)
    assert pixels.dtype == np.uint8 and pixels.shape[2] == 3
    return pixels[..., 0]


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("png", RAMP.astype(np.uint16) * 257),
        ("pgm", RAMP.astype(np.uint16) * 257),
        ("png", RAMP.astype(np.uint16) * 2 + 291),
        ("tif", RAMP.astype(np.uint16) * 16),
        ("tif", RAMP.astype(np.int32) * 100_000 - 7),
        ("tif", RAMP.astype(np.float32) / 255 - 0.5),
    ],
)
def test_read_image_rescales_high_bit_depths(tmp_path, suffix, values):
    Image.fromarray(values).save(tmp_path / f"x.{suffix}")
    np.testing.assert_array_equal(read_gray_image(tmp_path / f"x.{suffix}"), RAMP)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("CMYK", "tif"), ("RGB", "bmp")])
def test_read_image_converts_color_modes_to_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (4, 2), (255, 0, 51)).convert(mode).save(tmp_path / f"x.{suffix}")
    assert read_image(tmp_path / f"x.{suffix}")[0, 0].tolist() == [255, 0, 51]


def test_read_image_maps_transparent_pixels_to_black_and_set_bits_to_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 200, 9, 0)).save(tmp_path / "a.png")
    Image.new("1", (2, 2), 1).save(tmp_path / "b.png")
    assert (read_image(tmp_path / "a.png").max(), read_image(tmp_path / "b.png").min()) == (0, 255)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image_applies_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / f"x.{suffix}", exif=exif)
    np.testing.assert_array_equal(read_gray_image(tmp_path / f"x.{suffix}"), RAMP)


def test_read_image_detects_the_format_from_the_content(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "x.jpg", "PNG")
    np.testing.assert_array_equal(read_gray_image(tmp_path / "x.jpg"), RAMP)


def test_read_image_rejects_invalid_files_by_name(tmp_path):
    page = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page, page])
    page.save(tmp_path / "valid.png")
    png_bytes = (tmp_path / "valid.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10_000, 9_000) + png_bytes[24:29]
    huge = png_bytes[:12] + header + struct.pack(">I", zlib.crc32(header)) + png_bytes[33:]
    for name, content in {
        "short.png": png_bytes[:2000],
        "empty.png": b"",
        "text.png": b"hello",
        "huge.png": huge,
    }.items():
        (tmp_path / name).write_bytes(content)
    reasons = {"pages.tif": "3 frames", "short.png": "truncated", "empty.png": "empty", "text.png": "not an image"}
    for name, reason in (reasons | {"huge.png": "limit", "absent.png": "no such file"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{reason}"):
            read_image(tmp_path / name)


def test_preprocessing_antialiases():
    stripes = Image.fromarray(np.tile(np.array([0, 0, 255], np.uint8), (300, 300)))
    resized = Preprocessing((10, 20)).prepare_pixels(DecodedImage(stripes, 8))
    assert resized.shape == (10, 20, 1) and np.abs(resized.astype(int) - 85).max() <= 3


def make_ramp(low, high, dtype=np.uint16, side=64):
    return np.tile(np.linspace(low, high, side), (side, 1)).astype(dtype)


def assert_is_ramp(path, tolerance=1):
    np.testing.assert_allclose(read_gray_image(path), make_ramp(0, 255, float), atol=tolerance)


@pytest.mark.parametrize(("side", "marker"), [(32, 65535), (32, 4095), (64, 3300), (512, 65535), (64, 0)])
def test_read_image_ignores_marker_pixels_in_the_range(tmp_path, side, marker):
    values = make_ramp(1000, 3000, side=side)
    values[:3, 10:13] = marker
    Image.fromarray(values).save(tmp_path / "x.png")
    np.testing.assert_allclose(read_gray_image(tmp_path / "x.png")[3:], make_ramp(0, 255, float, side)[3:], atol=2)


@pytest.mark.parametrize("maximum", [32767, 32768, 65535])
def test_read_image_has_no_jump_at_half_of_16_bits(tmp_path, maximum):
    Image.fromarray(make_ramp(0, maximum)).save(tmp_path / "x.png")
    assert_is_ramp(tmp_path / "x.png")


def test_read_image_keeps_the_contrast_of_a_small_object_on_a_constant_background(tmp_path):
    values = np.zeros((600, 600), np.uint16)
    values[:8, :8] = make_ramp(0, 700, side=8)
    Image.fromarray(values).save(tmp_path / "x.png")
    np.testing.assert_allclose(read_gray_image(tmp_path / "x.png")[0, :7], np.arange(7) * 255 / 6, atol=1)


def test_read_image_maps_non_finite_values_to_black_or_white(tmp_path):
    values = make_ramp(-1, 1, np.float32)
    values[0, 30:33] = np.nan, np.inf, -np.inf
    Image.fromarray(values).save(tmp_path / "x.tif")
    pixels = read_gray_image(tmp_path / "x.tif")
    assert pixels[0, 30:33].tolist() == [0, 255, 0] and pixels[1, [0, 21, 63]].tolist() == [0, 85, 255]


@pytest.mark.parametrize("maximum", [1023, 4095, 65535])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm", "jp2"])
def test_read_image_scales_deep_color_by_one_range_for_all_channels(tmp_path, suffix, maximum):
    ramp, file = make_ramp(0, maximum), tmp_path / f"x.{suffix}"
    values = np.dstack([ramp, ramp // 2, ramp.T])
    if suffix == "ppm":
        file.write_bytes(b"P6 64 64 65535\n" + values.astype(">u2").tobytes())
    else:
        imagecodecs.imwrite(file, values)
    np.testing.assert_allclose(read_image(file), values / maximum * 255, atol=1)
    assert decode_image(file).bits == 16
    if suffix in ("png", "tif"):
        np.testing.assert_array_equal(decode_image(file, is_version_1=True).image, values >> 8)


def test_read_image_leaves_transparent_deep_pixels_out_of_the_range(tmp_path):
    values = np.dstack([make_ramp(0, 4095)] * 3 + [np.full((64, 64), 65535, np.uint16)])
    values[:20] = 60000, 60000, 60000, 0
    imagecodecs.imwrite(tmp_path / "x.png", values)
    pixels = read_gray_image(tmp_path / "x.png")
    assert not pixels[:20].any() and pixels[20, [0, 21, 63]].tolist() == [0, 85, 255]


@pytest.mark.parametrize("dtype", ["f8", "f2", "u4", "i8", "i1", ">i2"])
def test_read_image_reads_every_tiff_sample_type(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "x.tif", make_ramp(0, 126, dtype), compression="zlib")
    assert_is_ramp(tmp_path / "x.tif")


def test_read_image_reads_planar_and_inverted_deep_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", [make_ramp(0, 4095)] * 3, photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "b.tif", make_ramp(4095, 0), photometric="miniswhite", compression="lzw")
    assert_is_ramp(tmp_path / "a.tif")
    assert_is_ramp(tmp_path / "b.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_orients_tiff_and_deep_png_as_pillow_orients_8_bit_png(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RAMP).save(tmp_path / "expected.png", exif=exif)
    Image.fromarray(RAMP.astype(np.uint16)).save(tmp_path / "c.png", exif=exif)
    for name, values in (("a.tif", RAMP), ("b.tif", RAMP / 7)):
        tifffile.imwrite(tmp_path / name, values, extratags=[(274, "H", 1, orientation)])
    for name in ("a.tif", "b.tif", "c.png"):
        np.testing.assert_array_equal(read_image(tmp_path / name), read_image(tmp_path / "expected.png"))


def write_pages(path, pages):
    with tifffile.TiffWriter(path) as writer:
        for values, subfile_type in pages:
            writer.write(values, subfiletype=subfile_type, metadata=None)
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("pages", [[(1, 0), (8, 1)], [(1, 0), (2, 1), (4, 1)], [(8, 1), (1, 0)], [(1, 0), (2, 0)]])
def test_read_image_selects_the_full_size_tiff_page(tmp_path, pages, dtype):
    ramp = make_ramp(0, 255, dtype)
    assert_is_ramp(write_pages(tmp_path / "x.tif", [(ramp[::step, ::step], flag) for step, flag in pages]))


def test_read_image_rejects_tiff_stacks_with_their_frame_count(tmp_path):
    ramp = make_ramp(0, 4095)
    tifffile.imwrite(tmp_path / "imagej.tif", np.stack([ramp] * 5), imagej=True, truncate=True)
    tifffile.imwrite(tmp_path / "shaped.tif", np.stack([ramp] * 6), truncate=True)
    tifffile.imwrite(tmp_path / "volume.tif", np.stack([ramp] * 7), volumetric=True, metadata=None)
    tifffile.imwrite(tmp_path / "bands.tif", np.dstack([ramp] * 8), photometric="minisblack", planarconfig="contig")
    write_pages(tmp_path / "previews.tif", [(ramp, 0), (ramp[::8, ::8], 1)] * 2)
    write_pages(tmp_path / "different.tif", [(ramp, 0), (ramp.T[::2, ::2], 0)])
    counts = {"imagej": 5, "shaped": 6, "volume": 7, "bands": 8, "previews": 2, "different": 2}
    for name, count in counts.items():
        with pytest.raises(InputError, match=f"{name}.tif: has {count} (frames|channels)"):
            read_image(tmp_path / f"{name}.tif")


def test_read_image_rejects_a_tiff_stack_that_is_truncated_after_its_first_page(tmp_path):
    file = write_pages(tmp_path / "x.tif", [(make_ramp(0, 4095), 0)] * 2)
    with tifffile.TiffFile(file) as tiff:
        second_offset = tiff.pages[1].offset
    file.write_bytes(file.read_bytes()[:second_offset])
    with pytest.raises(InputError, match="page 2 is missing"):
        read_image(file)


HEIC_BYTES = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("IMG_1.HEIC", HEIC_BYTES, "HEIC"),
        ("renamed.jpg", HEIC_BYTES, "HEIC"),
        ("no_suffix", HEIC_BYTES, "HEIC"),
        ("slice.nii.gz", gzip.compress(bytes(400)), "NIfTI"),
        ("scan.nrrd", b"NRRD0004", "NRRD"),
        ("slide.svs", b"II*\0" + bytes(8), "whole-slide image"),
        ("x.npy", b"\x93NUMPY\x01\0v\0{'descr': '<f8', 'shape': (64, 64), }", "NumPy array"),
    ],
)
def test_unsupported_formats_are_listed_and_named(tmp_path, name, content, format_name):
    (tmp_path / name).write_bytes(content)
    assert find_images(tmp_path, Counter()) == [name]
    with pytest.raises(InputError, match=rf"{name}: unsupported format \({format_name}\)"):
        read_image(tmp_path / name)


def test_find_images_recognizes_brain_slices_and_images_without_a_suffix(tmp_path):
    for name, key in (("1.mat", "cjdata/image"), ("cvind.mat", "cvind")):
        with h5py.File(tmp_path / name, "w", userblock_size=512) as file:
            file[key] = make_ramp(0, 3000, np.int16).T
    (tmp_path / "2.mat").write_bytes((tmp_path / "1.mat").read_bytes()[:900])
    savemat(tmp_path / "3.mat", {"annotation": [1]})
    np.save(tmp_path / "labels.npy", np.arange(100))
    for name in ("scan", "scan.png.bak"):
        Image.fromarray(RAMP).save(tmp_path / name, "PNG")
    assert find_images(tmp_path, Counter()) == ["1.mat", "2.mat", "scan"]
    assert_is_ramp(tmp_path / "1.mat")


def test_decode_files_names_memory_exhaustion_and_continues(tmp_path, monkeypatch):
    def allocate_or_open(stream):
        return np.empty(2**60, np.uint8) if stream.name.endswith("a.png") else open_image(stream)

    files, open_image = [tmp_path / "a.png", tmp_path / "b.png"], Image.open
    for file in files:
        Image.fromarray(RAMP).save(file)
    monkeypatch.setattr(Image, "open", allocate_or_open)
    error, decoded = decode_files(decode_image, files)
    assert "not enough memory" in error.reason and decoded.image.size == (3, 2)


@pytest.mark.parametrize("compression", ["jpeg2000", "png", "webp"])
@pytest.mark.parametrize("channel_count", [3, 4])
def test_read_image_reads_color_tiff_compressions_that_pillow_lacks(tmp_path, compression, channel_count):
    values = np.dstack([RAMP // 2, RAMP // 3, RAMP // 4, np.full_like(RAMP, 255)])[..., :channel_count]
    options = {"compressionargs": {"lossless": True}} if compression == "webp" else {}
    tifffile.imwrite(tmp_path / "x.tif", values, photometric="rgb", compression=compression, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "x.tif"), values[..., :3])


@pytest.mark.parametrize("compression", ["jpeg2000", "png"])
@pytest.mark.parametrize(("photometric", "expected"), [("minisblack", RAMP // 2), ("miniswhite", 255 - RAMP // 2)])
def test_read_image_reads_gray_tiff_compressions_that_pillow_lacks(tmp_path, compression, photometric, expected):
    tifffile.imwrite(tmp_path / "x.tif", RAMP // 2, photometric=photometric, compression=compression)
    np.testing.assert_array_equal(read_gray_image(tmp_path / "x.tif"), expected)


@pytest.mark.parametrize(("dtype", "scale", "compression"), [(np.uint16, 16, None), (np.uint8, 1, "png")])
def test_read_image_reads_a_palette_tiff_that_pillow_cannot(tmp_path, dtype, scale, compression):
    indices, colormap = RAMP.astype(dtype) * scale, np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    colormap[0, indices] = (255 - RAMP.astype(np.uint16)) * 257
    tifffile.imwrite(tmp_path / "x.tif", indices, photometric="palette", colormap=colormap, compression=compression)
    np.testing.assert_array_equal(read_image(tmp_path / "x.tif"), np.dstack([255 - RAMP, RAMP * 0, RAMP * 0]))


@pytest.mark.parametrize("options", [{"bitspersample": 12, "level": 100}, {"bitspersample": 16, "lossless": True}])
def test_read_image_reads_a_deep_jpeg_upright_unless_it_is_truncated(tmp_path, options):
    data, exif = imagecodecs.jpeg8_encode(RAMP.astype(np.uint16) * 16, **options), Image.Exif()
    (tmp_path / "x.jpg").write_bytes(data)
    np.testing.assert_allclose(read_gray_image(tmp_path / "x.jpg"), RAMP, atol=1)
    exif[0x0112] = 3  # rotated by 180 degrees
    segment = b"\xff\xe1" + struct.pack(">H", len(exif.tobytes()) + 2) + exif.tobytes()
    (tmp_path / "x.jpg").write_bytes(data[:2] + segment + data[2:])
    np.testing.assert_allclose(read_gray_image(tmp_path / "x.jpg"), RAMP[::-1, ::-1], atol=1)
    (tmp_path / "x.jpg").write_bytes(data[:-5])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "x.jpg")

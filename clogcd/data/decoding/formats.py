"""Recognizes image formats, supported or not, by a file's name and first bytes."""

import re
from pathlib import Path

PREFIX_BYTES = 2048
BRAIN_IMAGE_KEY = "cjdata/image"
IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jpc"),
    *(".tif", ".tiff", ".btf", ".bmp", ".dib", ".gif", ".webp", ".avif", ".tga", ".pcx", ".qoi", ".psd", ".fits"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm", ".dcm", ".dicom", ".ima"),
)
BACKUP_SUFFIXES = (".bak", ".orig", ".tmp", ".part", "~")
TIFF_SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
IMAGE_SIGNATURE = re.compile(
    rb"(?s)\x89PNG\r\n|\xff\xd8\xff(?!\xf7)|GIF8[79]a|RIFF....WEBP|BM....\0{4}|P[56]\s+[\d#]|\0\0\0\x0cjP  |\xffO\xffQ"
    rb"|....ftyp(?:.{4}){0,6}avif"
)
# Without a preamble: an early tag of group 0002 or 0008, then a value representation or a short length.
DICOM_SIGNATURE = re.compile(
    rb"(?s).{128}DICM|(?:[\x02\x08]\0.\0|\0\x08\0.)(?:UL|UI|CS|OB|DA|TM|SH|LO|SQ|.\0\0\0|\0\0\0.|\xff{4})"
)
# The suffixes of each format, and its signature if it has a distinctive one.
UNSUPPORTED_FORMATS: dict[str, tuple[tuple[str, ...], bytes | None]] = {
    "HEIC": ((".heic", ".heif", ".hif"), rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    "NIfTI": ((".nii", ".nii.gz"), rb".{344}n[+i]1\0|....n[+i]2\0"),
    "Analyze": ((".img", ".img.gz"), None),
    "NRRD": ((".nrrd", ".nhdr"), rb"NRRD000"),
    "MetaImage": ((".mha", ".mhd"), None),
    "MR volume": ((".mgh", ".mgz", ".mnc", ".rec", ".brik", ".gipl"), None),
    "compressed DICOM file": ((".dcm.gz",), None),
    "whole-slide image": ((".svs", ".ndpi", ".mrxs", ".scn", ".vsi", ".bif", ".vms", ".isyntax", ".qptiff"), None),
    "microscope file": ((".czi", ".lif", ".nd2", ".oib", ".oir", ".lsm", ".zvi", ".ims", ".dm3", ".dm4", ".mrc"), None),
    "OCT scan": ((".e2e", ".fda", ".fds"), None),
    "camera raw": ((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef"), None),
    "JPEG XL": ((".jxl",), rb"\0\0\0\x0cJXL "),
    "JPEG XR": ((".jxr", ".wdp"), None),
    "JPEG-LS outside DICOM": ((".jls",), rb"\xff\xd8\xff\xf7"),
    "lossless JPEG outside DICOM": ((".ljpeg",), None),
    "OpenEXR": ((".exr",), rb"v/1\x01"),
    "NumPy array": ((), rb"\x93NUMPY.*?'shape': \((?:\d+, )*\d\d+, \d\d+"),
}


def read_prefix(path: Path) -> bytes:
    """Returns the first bytes of the file `path`, which identify its format."""
    with path.open("rb", buffering=0) as stream:
        return stream.read(PREFIX_BYTES)


def is_dicom(prefix: bytes) -> bool:
    """Whether a file that starts with `prefix` is DICOM, with or without a preamble."""
    return bool(DICOM_SIGNATURE.match(prefix))


def is_compressed_dicom(prefix: bytes) -> bool:
    """Whether the DICOM file that starts with `prefix` has a JPEG or deflated transfer syntax."""
    return bool(re.search(rb"1\.2\.840\.10008\.1\.2\.(4\.|1\.99)", prefix))


def find_unsupported_format(name: str, prefix: bytes) -> str | None:
    """Returns the name of the unsupported image format of the file `name` that starts with `prefix`, if it has one."""
    if IMAGE_SIGNATURE.match(prefix):  # TIFF's signature is not enough: slides and camera raw files have it too
        return None
    for format_name, (suffixes, signature) in UNSUPPORTED_FORMATS.items():
        if name.lower().endswith(suffixes) or (signature and re.match(signature, prefix, re.DOTALL)):
            return format_name
    return None


def is_image_file(directory: str, name: str) -> bool:
    """Whether the file `name` in `directory` is meant as an image. It may be damaged, or in an unsupported format."""
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    if not (path := Path(directory, name)).is_file():
        return False
    if is_dicom(prefix := read_prefix(path)):
        return True
    if name.lower().endswith(BACKUP_SUFFIXES):
        return False
    if name.lower().endswith(".mat"):
        return _is_brain_slice(path, prefix)
    return bool(IMAGE_SIGNATURE.match(prefix) or TIFF_SIGNATURE.match(prefix) or find_unsupported_format(name, prefix))


def _is_brain_slice(path: Path, prefix: bytes) -> bool:
    import h5py

    try:
        with h5py.File(path) as file:
            return BRAIN_IMAGE_KEY in file
    except OSError:  # a damaged slice, unless it has MATLAB's older format
        return path.stem.isdigit() and not prefix.startswith(b"MATLAB 5")

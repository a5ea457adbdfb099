"""Downloads the named data sets from their publishers, and verifies the checksums."""

import hashlib
import shutil
import zipfile
from pathlib import Path

from clogcd.data.manifests import Manifest
from clogcd.utils.errors import InputError, format_option
from clogcd.utils.locks import create_file_lock
from clogcd.utils.outputs import OutputDirectory, remove_partial_files
from clogcd.utils.progress import logger


def fetch_dataset(manifest: Manifest, cache_directory: Path) -> Path:
    """Downloads and extracts the files of a named data set that are not cached yet.

    Args:
        manifest: The data set.
        cache_directory: The root of the cache.

    Returns:
        The directory of the extracted files.

    Raises:
        InputError: If the data set has no download URL, a download fails, or a checksum differs.
    """
    if not manifest.downloads:
        raise InputError(
            f"{manifest.name} cannot be downloaded automatically. {manifest.source} "
            f"Then pass its directory as {format_option('data_dir')}."
        )
    directory = cache_directory / "data" / manifest.name
    for download in manifest.downloads:
        completion_marker = directory / f".{download['md5']}.done"
        if completion_marker.exists():  # without the lock, so that a read-only cache works
            continue
        with create_file_lock(directory / ".lock"):
            if not completion_marker.exists():
                remove_partial_files(directory)
                _install_download(manifest, download, directory)
                completion_marker.touch()
    return directory


def _install_download(manifest: Manifest, download: dict[str, str], directory: Path) -> None:
    """Extracts or copies the `download` into `directory`. A file that the user saved there is used, and kept."""
    name, temporary_file = download["file"], directory / f".{download['md5']}.download"
    file, output = directory / name, OutputDirectory(directory, "fetch", "cache_dir")
    if not _has_checksum(file, download["md5"]):
        output.check_replaceable([] if name.endswith(".zip") else [name])
        _download_verified_file(manifest, download, file := temporary_file)
    with output.stage_files() as staging_directory:
        if name.endswith(".zip"):
            with zipfile.ZipFile(file) as archive:
                archive.extractall(staging_directory)
        else:
            shutil.copyfile(file, staging_directory / name)
    temporary_file.unlink(missing_ok=True)


def _download_verified_file(manifest: Manifest, download: dict[str, str], file: Path) -> None:
    import requests

    from clogcd.utils.network import download_file

    name, url = download["file"], download["url"]
    logger.info("Downloading %s", name)
    for _ in range(2):  # the bytes of an earlier attempt may be the wrong ones
        try:
            download_file(url, file, name)
        except requests.RequestException as error:
            cause = f"{url} cannot be reached ({error})" if isinstance(error, requests.ConnectionError) else error
            raise InputError(
                f"The {manifest.name} data set is not on this machine and could not be downloaded: {cause}. "
                f"`clogcd fetch --dataset {manifest.name}` resumes the download. Or save {url} as "
                f"{file.with_name(name)}, or pass a copy of the data set as {format_option('data_dir')}."
            ) from error
        if _has_checksum(file, download["md5"]):
            return
        file.unlink()
    raise InputError(f"{name} from {url} does not have its published MD5 checksum, and was deleted.")


def _has_checksum(file: Path, md5: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5

"""The pixel cache's files: shards of bytes, each with an index. Both have checksums."""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from imagecodecs import zlibng_crc32

from clogcd.utils.io import write_atomically, write_text
from clogcd.utils.locks import create_file_lock

CHUNK_BYTES = 2**18


class ShardRecord(NamedTuple):
    """The location of some bytes, and the JSON values that describe them."""

    shard: str  # an absolute path
    offset: int
    fields: list


def read_records(directory: Path, keys: Collection[str]) -> dict[str, ShardRecord]:
    """Returns the records by key of the shards in `directory` that hold any of `keys`, and deletes damaged shards."""
    records = {}
    for index_file in list(directory.glob("[!.]*.json")):
        shard = index_file.with_suffix(".pixels")
        with suppress(OSError):  # a damaged shard may be read-only, or removed by another process
            if hash_bytes(content := index_file.read_bytes()) != index_file.stem:
                _remove_shard(shard)
                continue
            index = json.loads(content)
            if index["records"].keys().isdisjoint(keys):
                continue
            if _compute_checksum(shard) != index["checksum"]:
                _remove_shard(shard)
                continue
            name = str(shard.absolute())
            records.update({key: ShardRecord(name, *record) for key, record in index["records"].items()})
    return records


@contextmanager
def lock_for_writing(directory: Path) -> Iterator[Path]:
    """Yields the directory for new shards: `directory`, locked, or a temporary one if that is read-only."""
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        temporary_directory = tempfile.mkdtemp(prefix="clogcd-pixels-")
        atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
        yield Path(temporary_directory)
        return
    with create_file_lock(directory / ".lock"):
        for shard in list(directory.glob("*.pixels")):
            if not shard.with_suffix(".json").exists():  # from an interrupted process
                shard.unlink(missing_ok=True)
        yield directory


def write_shard(directory: Path, items: Iterable[tuple[str, list, bytes]]) -> dict[str, ShardRecord]:
    """Writes `items`, each a key, JSON fields and bytes, to a new shard in `directory`, and returns their records."""
    unnamed_shard, records, checksum = directory / f"{uuid.uuid4().hex}.pixels", {}, 0
    with write_atomically(unnamed_shard) as temporary_path, temporary_path.open("wb") as stream:
        for key, fields, payload in items:
            records[key] = (stream.tell(), fields)
            stream.write(payload)
            checksum = zlibng_crc32(payload, checksum)
    if not records:
        unnamed_shard.unlink()
        return {}
    # Both files are named by the index's hash, which therefore is its checksum.
    index = json.dumps({"id": unnamed_shard.stem, "checksum": checksum, "records": records})
    shard = unnamed_shard.replace(unnamed_shard.with_stem(hash_bytes(index.encode())))
    write_text(shard.with_suffix(".json"), index)
    return {key: ShardRecord(str(shard.absolute()), *record) for key, record in records.items()}


def hash_bytes(content: bytes) -> str:
    """Returns a hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


def _compute_checksum(shard: Path) -> int | None:
    checksum = 0
    try:
        with shard.open("rb", buffering=0) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                checksum = zlibng_crc32(chunk, checksum)
    except FileNotFoundError:
        return None
    return checksum


def _remove_shard(shard: Path) -> None:
    shard.with_suffix(".json").unlink(missing_ok=True)
    shard.unlink(missing_ok=True)

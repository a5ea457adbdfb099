"""Replaces a file only if it holds nothing but clogcd's own output.

An output directory has a hidden list of the checksums of the files that clogcd wrote there. It moves with the
directory. It is only appended to, before each file is renamed, so concurrent and killed processes leave it valid.
"""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from clogcd.utils.errors import InputError, format_option
from clogcd.utils.io import PARTIAL_PREFIX, hash_file, hash_json
from clogcd.utils.progress import logger

CHECKSUM_FILE = ".clogcd-checksums"


@dataclass(frozen=True)
class OutputDirectory:
    """A directory in which a command writes files. A file's name is its path relative to the directory.

    Attributes:
        path: The directory. It need not exist.
        command: The writer. One command's output is protected from the others.
        option: The setting that selects the location, for messages; None if no one setting does.
    """

    path: Path
    command: str
    option: str | None = "out"

    @property
    def has_checksums(self) -> bool:
        """Whether any output is recorded. Format 1 recorded none."""
        return (self.path / CHECKSUM_FILE).exists()

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raises InputError unless the files `names` can be written without loss. Call it before the work."""
        remedy = f"pass another {format_option(self.option)}" if self.option else "choose another directory"
        ancestor = next(path for path in (self.path, *self.path.absolute().parents) if os.path.lexists(path))
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise InputError(f"{ancestor} is not a writable directory: {remedy}.")
        if protected := self._find_protected_files(names):
            (name, reason), *others = protected.items()
            suffix = f" ({len(others)} more cannot be replaced either)" if others else ""
            raise InputError(f"{self.path / name} {reason}{suffix}. Nothing was replaced. Move it, or {remedy}.")

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yields a temporary directory, and moves the files that the block writes there into this one.

        Raises:
            InputError: If a file whose content would change is not replaceable. Then none is moved.
        """
        self.check_replaceable([])
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=self.path) as temporary_name:
            staging_directory = Path(temporary_name)
            yield staging_directory
            sources = {name: staging_directory / name for name in list_files(staging_directory)}
            changed = [name for name, source in sources.items() if not _has_same_content(source, self.path / name)]
            self.check_replaceable(changed)
            self.record_checksums(sources)
            for path in staging_directory.rglob("*/"):
                (self.path / path.relative_to(staging_directory)).mkdir(parents=True, exist_ok=True)
            for name in changed:
                sources[name].replace(self.path / name)

    def back_up_protected_files(self, names: Iterable[str]) -> None:
        """Renames those of the files `names` that are not replaceable, where refusing would block a run."""
        for name, reason in self._find_protected_files(names).items():
            path = self.path / name
            candidates = (path.with_stem(f"{path.stem}-backup-{number}") for number in count(1))
            backup = path.rename(next(candidate for candidate in candidates if not os.path.lexists(candidate)))
            logger.warning("%s %s. It is kept as %s.", path, reason, backup.name)

    def read_checksums(self, names: Iterable[str]) -> dict[str, set[str]]:
        """Returns the checksums of the versions that the command wrote of each of the files `names`."""
        checksums: dict[str, set[str]] = {}
        with suppress(OSError):
            for line in (self.path / CHECKSUM_FILE).read_text("latin-1").splitlines():
                key, _, checksum = line.partition(" ")
                checksums.setdefault(key, set()).add(checksum)
        return {name: checksums.get(self._get_key(name), set()) for name in names}

    def record_checksums(self, sources: dict[str, Path]) -> None:
        """Records that the command is about to write each name in `sources`, with the content of its source."""
        recorded = self.read_checksums(sources)
        checksums = {name: hash_file(source) for name, source in sources.items()}
        lines = [f"{self._get_key(name)} {each}\n" for name, each in checksums.items() if each not in recorded[name]]
        # In a shared directory the list may be another user's. The files are then written, and never replaced.
        with suppress(PermissionError), (self.path / CHECKSUM_FILE).open("a", encoding="ascii") as stream:
            stream.write("".join(lines))

    def _get_key(self, name: str) -> str:
        return hash_json([self.command, name])

    def _find_protected_files(self, names: Iterable[str]) -> dict[str, str]:
        """Returns those of `names` that may hold other work than the command's, each with the reason."""
        paths = {name: self.path / name for name in names if os.path.lexists(self.path / name)}
        files = {name: path for name, path in paths.items() if path.is_file(follow_symlinks=False)}
        reasons = {name: "already exists and is not a regular file" for name in paths if name not in files}
        # The files are hashed before the list is read, in case another process is replacing them.
        checksums = {name: hash_file(path) for name, path in files.items() if path.stat().st_size}
        for name, recorded in self.read_checksums(checksums).items():
            if not recorded:
                reasons[name] = f"already exists, and is not a recorded output of `{self.command}`"
            elif checksums[name] not in recorded:
                reasons[name] = "has changed since clogcd wrote it"
        return reasons


def check_new_file(file: Path, option: str, suffixes: Sequence[str]) -> None:
    """Raises InputError unless `file`, the value of `option`, is new and has one of `suffixes`."""
    if file.suffix.lower() not in suffixes:
        raise InputError(f"{format_option(option)} must end in {' or '.join(suffixes)}; got {file}.")
    if os.path.lexists(file):
        raise InputError(f"{file} already exists. Pass another path as {format_option(option)}.")


def list_files(directory: Path) -> list[str]:
    """Returns the relative paths of the files at any depth in `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if not path.is_dir())


def remove_partial_files(directory: Path) -> None:
    """Deletes the temporary files that killed processes left at any depth in `directory`, which the caller locks."""
    for path in sorted(directory.rglob(f"{PARTIAL_PREFIX}*"), reverse=True):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _has_same_content(source: Path, target: Path) -> bool:
    return target.is_file() and filecmp.cmp(source, target, shallow=False)

"""The names of a checkpoint's files. Importing this does not load Keras."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from clogcd.utils.io import PARTIAL_PREFIX

STATE_FILE = "state.json"
FILE_PATTERN = re.compile(rf"{re.escape(STATE_FILE)}|(weights|optimizer)-\d+\.npz|{re.escape(PARTIAL_PREFIX)}.*")


def remove_checkpoint_files(directory: Path, retained: Collection[Path] = ()) -> None:
    """Deletes the checkpoint files in `directory` that are not `retained`, then `directory` if it is empty."""
    for path in list(directory.glob("*")):
        if FILE_PATTERN.fullmatch(path.name) and path not in retained:
            path.unlink()
    with suppress(OSError):
        directory.rmdir()

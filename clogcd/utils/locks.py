"""File locks that the operating system releases when their process ends."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from clogcd.utils.errors import InputError

UNSUPPORTED_LOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def create_file_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Holds an exclusive lock on the file `path` within the block.

    Args:
        path: The lock file. It and its directory are created if necessary.
        timeout: The seconds to wait for another holder; negative for no limit.

    Raises:
        InputError: If the file system has no `flock`. A marker file is no substitute: it outlives a killed job.
        TimeoutError: If another holder has the lock after `timeout`.
    """
    try:
        lock = FileLock(path, fallback_to_soft=False).acquire(timeout)
    except OSError as error:
        if error.errno not in UNSUPPORTED_LOCK_ERRORS:
            raise
        raise InputError(
            f"The file system of {path.parent} does not support file locks ({error.strerror}), which prevent two "
            "processes from writing the same files. Use a directory on another file system, or mount this one with "
            "locks (on Lustre, `-o flock`)."
        ) from error
    with lock:
        yield

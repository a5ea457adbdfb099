import errno
import fcntl
import os

import pytest

from clogcd.utils.errors import InputError
from clogcd.utils.locks import create_file_lock


def test_create_file_lock_excludes_second_holder_until_release(tmp_path):
    file = tmp_path / "new" / ".lock"
    with create_file_lock(file), pytest.raises(TimeoutError), create_file_lock(file, timeout=0):
        pass
    with create_file_lock(file, timeout=0):
        assert file.exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_create_file_lock_names_directory_without_flock(tmp_path, monkeypatch, code):
    def reject_lock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    with pytest.raises(InputError, match="does not support file locks") as caught, create_file_lock(tmp_path / ".lock"):
        pass
    assert str(tmp_path) in str(caught.value)

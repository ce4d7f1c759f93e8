import errno
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowrecon.io.lock import InUse, is_held, locked


def test_a_lock_keeps_others_out_and_leaves_no_file(tmp_path):
    path = tmp_path / "lock"
    with locked(path):
        with pytest.raises(InUse, match="in use"), locked(path):
            pass
        assert is_held(path)
    assert not any(tmp_path.iterdir())
    path.touch()  # as a killed run leaves it
    assert not is_held(path) and not path.exists()


def test_those_that_wait_take_turns(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add(_):
        with locked(tmp_path / "lock", wait=True):
            before = int(count.read_text())
            time.sleep(0.001)
            count.write_text(str(before + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(100)))
    assert count.read_text() == "100"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows always has locks")
def test_a_file_system_without_locks_costs_a_warning(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with pytest.warns(UserWarning, match="no locks"), locked(tmp_path / "lock"):
        pass

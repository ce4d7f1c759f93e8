"""Locks between processes, which the system releases if their holder dies."""

import errno
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP
_RETRY_SECONDS = 0.02


class InUse(ValueError):
    """Another run holds the lock."""


@contextmanager
def locked(path: Path, guarded: Path | None = None, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock file ``path``, which exists only meanwhile. Its folder must exist.

    Raises:
        InUse: Another run holds it, and ``wait`` is not set. The message names ``guarded``, which
            by default is the lock's folder.
    """
    while (descriptor := _acquire(path)) is None:
        if not wait:
            raise InUse(f"{guarded or path.parent} is in use by another run. Wait until it ends.")
        time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        if sys.platform != "win32":
            path.unlink(missing_ok=True)
        os.close(descriptor)


def is_held(path: Path) -> bool:
    """Whether a run holds this lock. If none does, a file that a killed run left is removed."""
    try:
        with locked(path):
            return False
    except InUse:
        return True


if sys.platform == "win32":

    def _acquire(path: Path) -> int | None:
        try:  # Windows deletes such a file when it is closed
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            return None

else:
    import fcntl

    def _acquire(path: Path) -> int | None:
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its last holder may have removed the file since it was opened here.
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return descriptor
            except BlockingIOError:
                os.close(descriptor)
                return None
            except FileNotFoundError:
                pass
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                message = f"the file system of {path.parent} has no locks to keep other runs out."
                warnings.warn(message, stacklevel=1)
                return descriptor
            os.close(descriptor)

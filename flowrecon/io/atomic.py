"""Files that appear whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowrecon.io.paths import StrPath, as_path


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield an empty, hidden sibling of ``path`` with the same suffix, to write to.

    If the block succeeds, the sibling is flushed to disk and renamed to ``path``. Otherwise it is
    removed, and ``path`` stays as it was. The folder must exist. A symbolic link is written
    through.
    """
    path = as_path("path", path)
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    temporary = target.with_name(f".partial-{secrets.token_hex(8)}{path.suffix}")
    try:
        # tempfile would make it private to the user; this obeys the umask.
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)

"""Files that appear whole or not at all."""

import errno
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flowrecon.io.paths import StrPath, as_path

_NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
# So much of a file's name stands in that of its temporary, which must not pass 255 bytes.
_LETTERS = 50


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield an empty, hidden sibling of ``path`` to write to.

    If the block succeeds, the sibling is flushed to disk and renamed to ``path``. Otherwise it is
    removed, and ``path`` stays as it was. The folder must exist. A symbolic link is written
    through. The sibling ends in ``.partial``, so that no reader takes it for a result if a killed
    run leaves it behind. A writer must therefore be told its format.
    """
    path = as_path("path", path)
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    temporary = target.with_name(f".{target.name[-_LETTERS:]}.{secrets.token_hex(8)}.partial")
    try:
        # tempfile would make it private to the user; this obeys the umask.
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        names_it = str(error.filename).endswith(temporary.name)  # FFmpeg puts "file:" in front
        if names_it or (error.errno in _NO_ROOM and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def clear_partials(folder: Path, is_ours: Callable[[str], bool]) -> None:
    """Remove what killed runs left in a folder.

    ``is_ours`` gets the name that each was to have, and must say no if a run may be writing it.
    """
    for path in folder.glob(".*partial*"):
        found = re.fullmatch(r"\.(.+)\.[0-9a-f]{16}\.partial", path.name)
        # Releases up to be9e456 kept only the extension, and took no lock.
        if is_ours(found[1]) if found else re.fullmatch(r"\.partial-[0-9a-f]{16}\.\w+", path.name):
            path.unlink(missing_ok=True)


def clear_partials_of(path: Path) -> None:
    """Remove what killed runs left of one file."""
    target = Path(os.path.realpath(path))
    clear_partials(target.parent, target.name[-_LETTERS:].__eq__)

"""Keeps the readers that were used last, so that the next frame need not open its file anew."""

import os
from collections.abc import Hashable
from typing import Any

_MOST = 8
_readers: dict[tuple[int, bytes, Hashable], Any] = {}


class Idle:
    """One object's share of those readers. It holds none itself, so it can be pickled.

    A reader that is taken belongs to its thread alone. A forked process never takes its parent's.
    """

    def __init__(self) -> None:
        self._token = os.urandom(8)

    def take(self, key: Hashable) -> Any:
        return _readers.pop((os.getpid(), self._token, key), None)

    def keep(self, key: Hashable, reader: Any) -> None:
        _readers[os.getpid(), self._token, key] = reader
        for old in list(_readers)[:-_MOST]:
            _readers.pop(old, None)

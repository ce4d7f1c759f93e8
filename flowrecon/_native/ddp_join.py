"""Whether DDP's ``join()`` is under way, which torch has no call to tell.

``model.join()`` and ``Join([...])`` are the same context manager. Importing this module makes it
note when it is entered and left, and changes nothing else about it.
"""

import functools
from typing import Any

from torch.distributed.algorithms.join import Join

from flowrecon._native import torch_state

_entered: list[Join] = []
_enter, _exit = Join.__enter__, Join.__exit__


def some_may_have_left() -> bool:
    """Whether other processes may be out of batches, and so answer no all-reduce but DDP's."""
    return len(_entered) > 0


@functools.wraps(_enter)
def _note_entry(self: Join) -> Any:
    result = _enter(self)
    if torch_state.lets_processes_leave(self):
        _entered.append(self)
    return result


@functools.wraps(_exit)
def _note_exit(self: Join, *arguments: Any, **keywords: Any) -> Any:
    if self in _entered:
        _entered.remove(self)
    return _exit(self, *arguments, **keywords)


Join.__enter__ = _note_entry  # type: ignore[method-assign]
Join.__exit__ = _note_exit  # type: ignore[method-assign]

"""Keeps the C library's allocator warm, so that nobody's time is spent on page faults.

By default glibc hands large freed buffers back to the system, and the next call faults every page
in again. That charges a contestant for its temporaries a second time, and by how much depends on
what the process has freed before.
"""

import ctypes
import platform
import resource

GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def keep_warm() -> None:
    """From now on every buffer comes from the heap, and the heap never shrinks."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)


def keep_cold() -> None:
    """From now on a freed buffer goes straight back, so resident memory is memory in use."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)


def trim() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def page_faults() -> int:
    """Those of all the process's threads so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

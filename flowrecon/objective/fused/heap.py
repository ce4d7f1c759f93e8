"""Keeps glibc from giving a step's memory back to the system, to fault it in again at the next.

glibc keeps twice the largest block that the process has freed. A step frees many small ones.
"""

import functools

from flowrecon.objective.fused.passes import Passes

_BYTES_PER_PIXEL = 48  # two colour frames and three gradients, in float32
_LARGEST_BLOCK = 31 << 20  # glibc learns nothing from one of 32 MiB


@functools.lru_cache(maxsize=256)
def retain(of: Passes, batch: int) -> None:
    """Free one block of a step's size. It is never touched, so it takes no memory."""
    pixels = batch * sum(job.size[0] * job.size[1] for job in of.plan.jobs)
    bytes(min(_BYTES_PER_PIXEL * pixels, _LARGEST_BLOCK))

"""Deals a job's pairs out to the processes, in blocks of consecutive pairs."""

import math
from collections.abc import Callable
from itertools import count, groupby
from typing import NamedTuple

from flowrecon.datasets.scenes import Scene
from flowrecon.motion.job import Job
from flowrecon.motion.windows import pair_starts

# Each block begins with a seek, and fits the pair before it again, so long blocks waste least. But
# a process holds the results of a whole block until it is their turn to be written.
_BLOCK_BYTES = 2**29
_SHORTEST, _LONGEST = 8, 512


class Share(NamedTuple):
    """Consecutive pairs for one process.

    Attributes:
        scene: The place of their scene in the job's ``ranges``.
        start: Their first frame.
        stop: The index after their last frame, or None for the scene's end.
        seeks: Whether to jump to the first frame, and not to pass over all before it.
    """

    scene: int
    start: int
    stop: int | None
    rank: int = 0
    seeks: bool = False


def undivided(job: Job) -> list[Share]:
    """All pairs for the first process. No video is scanned for its length."""
    return [Share(index, start, stop) for index, (_, start, stop) in enumerate(job.ranges)]


def longest_block(pair_bytes: int) -> int:
    """How many pairs a block may have, if the results of each take this many bytes."""
    return min(max(_BLOCK_BYTES // max(pair_bytes, 1), _SHORTEST), _LONGEST)


def dealt(
    job: Job, ranks: int, longest: int, is_stored: Callable[[Scene, int], bool]
) -> list[Share]:
    """Equal amounts of new pairs for all, in turn. The first process also gets the stored ones."""
    scenes = [
        {first: is_stored(scene, first) for first in _firsts(scene, job.gap, start, stop)}
        for scene, start, stop in job.ranges
    ]
    new = sum(not stored for pairs in scenes for stored in pairs.values())
    blocks, number = ranks * math.ceil(new / (ranks * longest)), count()
    shares = []
    for whole, pairs in zip(undivided(job), scenes, strict=True):
        owners = {
            first: 0 if stored else next(number) * blocks // new % ranks
            for first, stored in pairs.items()
        }
        own = []
        for rank, run in groupby(owners, owners.__getitem__):
            firsts = list(run)
            end = firsts[-1] + job.gap + 1
            own.append(Share(whole.scene, firsts[0], end, rank, seeks=firsts[0] > 0))
        # The last share goes on to the range's end, and so finds out if the scene breaks off.
        shares += [*own[:-1], own[-1]._replace(stop=whole.stop)] if own else [whole]
    return shares


def _firsts(scene: Scene, gap: int, start: int, stop: int | None) -> range:
    try:
        length = len(scene.entries) + 1 if scene.entries else scene.frames.whole_length()
    except (ValueError, OSError):  # which the first process will meet too, and report
        return range(0)
    return pair_starts(scene.frames, gap, start, min(length, stop or length))

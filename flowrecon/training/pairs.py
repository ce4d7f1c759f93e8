"""Which pairs of the recordings a run trains on, and which it holds back."""

import math
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np

from flowrecon.datasets import Recordings
from flowrecon.training.crops import FramePair, cut, liveliest, prepared

# One frame in this many is held back, in up to _MOST_HELD pairs. No pair with one is trained on.
_HELD_SHARE, _MOST_HELD = 6, 8
VALIDATED_SIZE = 512, 768


class Pairs:
    """The pairs of a run, by their indices in the recordings.

    Attributes:
        length: The frames of each pair, which are more than two if the recordings' clips are.
        sources: For each source, the pairs that are trained on.
        held: Evenly spread pairs that share no frame with those. It is empty if every source is
            too short to spare one.
        validated: Those pairs, or else some that are trained on.
    """

    def __init__(self, recordings: Recordings) -> None:
        self.recordings, self.length = recordings, len(recordings._steps)
        spans = defaultdict(list)
        for span in recordings._spans:
            spans[span.source].append(np.arange(span.pairs.start, span.pairs.stop))
        sources = [np.concatenate(parts) for parts in spans.values()]
        self.counts = [len(pairs) for pairs in sources]

        share = _HELD_SHARE * self.length
        long = [pairs for pairs in sources if len(pairs) >= share]
        each = -(-_MOST_HELD // max(len(long), 1))
        held = [i for pairs in long for i in _spread(pairs, min(each, len(pairs) // share))]
        self.held = _spread(np.array(held), _MOST_HELD)
        self.validated = self.held or _spread(np.concatenate(sources), _MOST_HELD)
        near = [index + step for index in self.held for step in range(1 - self.length, self.length)]
        self.sources = [np.setdiff1d(pairs, near) for pairs in sources]
        self.has_video = any(span.scene.frames.has_video for span in recordings._spans)

    def read(self, index: int, cursor: int = 0) -> FramePair:
        """A pair. The cursor is that of `Recording.read`."""
        scene, index = self.recordings._locate(index)
        frames = [scene.frames.read(index + t, cursor, keep_bytes=True) for t in range(self.length)]
        for t, frame in enumerate(frames[1:]):
            scene.check_sizes(index + t, frames[0], frame)
        return prepared(*frames)

    def first(self) -> FramePair:
        """The first pair that is trained on."""
        return self.read(int(self.sources[0][0]))

    @cached_property
    def formats(self) -> list[tuple[tuple[int, ...], int]]:
        """For each source, the height and width of its first pair, and the bytes of a sample."""
        firsts = (self.read(int(source[0]))[0] for source in self.sources)
        return [(tuple(frame.shape[1:]), frame.element_size()) for frame in firsts]

    def paths(self) -> list[Path]:
        """The files of each scene in turn. Scenes may share a file."""
        return [path for span in self.recordings._spans for path in span.scene.frames.paths]

    def at_key_frame(self, index: int) -> int:
        """The last pair up to this one that starts at a key frame."""
        scene, within = self.recordings._locate(index)
        return index - (within - scene.frames.key_frame(within)) // scene.frames.pair_starts().step

    def for_validation(self, pixels: float = math.inf) -> list[FramePair]:
        """Of large frames, the part that changes most. Pairs that show nothing are left out.

        The parts have about this many ``pixels`` together, or fewer.
        """
        parts: list[FramePair] = []
        for pair in map(self.read, self.validated):
            size = np.array(pair[0].shape[1:])
            extent = np.minimum(size, VALIDATED_SIZE)
            share = min(pixels / len(self.validated) / extent.prod(), 1)
            extent = np.ceil(extent * math.sqrt(share)).astype(int)
            corners = [(size - extent) * place // 4 for place in np.ndindex(5, 5)]
            corner = liveliest(pair, corners, extent)
            parts.append(
                (cut(pair[0], corner, extent).clone(), cut(pair[1], corner, extent).clone())
            )
        parts = [part for part in parts if not (part[0] + part[1]).isnan().all()]
        if not parts:
            raise ValueError(
                "The pairs that score the run have no pixel that is known in both frames."
            )
        return parts


def _spread(indices: np.ndarray, most: int) -> list[int]:
    """The middles of equal parts."""
    count = min(most, len(indices))
    return [int(indices[(2 * part + 1) * len(indices) // (2 * count)]) for part in range(count)]

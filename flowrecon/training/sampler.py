"""Which pair each clip of a run is cut from, in an order that is cheap to decode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowrecon.training.crops import MARGIN, FramePair
from flowrecon.training.labels import LABEL_BYTES, Labeller
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import learns_from_fits

# Clip i belongs to shard i % SHARDS, however many workers and devices there are.
SHARDS = 8
# A video can be entered only at a key frame, and those often lie 250 frames apart. So one seek
# gives this many pairs, this far apart, and the decoder only ever moves forward between them.
_PAIRS_A_SEEK, _STRIDE = 16, 16
_LEAST_CLIPS_A_PAIR = 16
# For the windows of all shards together, and then in pairs for each.
_WINDOW_BYTES, _LEAST_WINDOW, _MOST_WINDOW = 2**29, 1, 32


class Sampler:
    """Gives the pair for a clip. Its memory does not grow with the recordings.

    Each shard is an endless sequence of pairs, which the seed decides. Its clips draw from a window
    that slides along that sequence. Shards share nothing, so a process that cuts the clips of only
    some shards decodes only their pairs.

    Args:
        pairs: Those of the run.
        plan: Its ``seed``, ``steps``, ``batch`` and ``crop`` are read. If its ``recipe`` needs
            labels, each pair comes with its own.
    """

    def __init__(self, pairs: Pairs, plan: Mapping[str, Any]) -> None:
        self.pairs, self.seed = pairs, plan["seed"]
        sizes = [(math.prod(size), sample_bytes) for size, sample_bytes in pairs.formats]
        pixels, sample_bytes = map(max, zip(*sizes, strict=True))
        self.pixel_bytes = 3 * pairs.length * sample_bytes
        self.read = pairs.read
        if learns_from_fits(plan):
            self.read = Labeller(pairs).read
            self.pixel_bytes += LABEL_BYTES
        # As many clips as would cover a pair, so that larger frames cost no more for each clip.
        covering = pixels // math.prod(side + 2 * MARGIN for side in plan["crop"])
        fitting = _WINDOW_BYTES // (SHARDS * pixels * self.pixel_bytes)
        self.window = min(max(fitting, _LEAST_WINDOW), _MOST_WINDOW)
        self.sources = list(pairs.sources)
        if (turns := math.ceil(len(self.sources) / SHARDS)) > 1:
            order = np.random.default_rng(self.seed).permutation(len(self.sources))
            self.sources = [self.sources[index] for index in order]
            # Large frames would use up the run's clips before each source has had its turn.
            covering = min(covering, plan["steps"] * plan["batch"] // (SHARDS * turns))
        self.clips_a_pair = max(covering, _LEAST_CLIPS_A_PAIR)
        # A short run takes fewer pairs from each seek, rather than leave out a source.
        places = plan["steps"] * plan["batch"] // (SHARDS * self.clips_a_pair) + self.window // 2
        self.pairs_a_seek = min(max(places // turns, 1), _PAIRS_A_SEEK) if pairs.has_video else 1
        # For each shard, the pairs that are in memory by their places in its sequence.
        self.windows: list[dict[int, FramePair]] = [{} for _ in range(SHARDS)]

    def __call__(self, item: int, random: np.random.Generator) -> FramePair:
        turn, shard = divmod(item, SHARDS)
        # The shards' windows advance at different clips, so that they do not all decode at once.
        oldest = (turn + shard * self.clips_a_pair // SHARDS) // self.clips_a_pair
        # The window opens by one pair a clip, so that the first step need not wait for all of it.
        place = oldest + int(random.integers(min(self.window, turn + 1)))
        window = self.windows[shard]
        for old in [old for old in window if not 0 <= old - oldest < self.window]:
            del window[old]
        # A video is read in order, since a step back would cost another seek.
        for due in range(oldest if self.pairs.has_video else place, place + 1):
            if due not in window:
                window[due] = self.read(self._index(shard, due), cursor=shard)
        return window[place]

    def _index(self, shard: int, place: int) -> int:
        """The pair at a place in a shard's sequence. The sources take turns, a seek each."""
        seek, ahead = divmod(place, self.pairs_a_seek)
        source = self.sources[(seek * SHARDS + shard) % len(self.sources)]
        random = np.random.default_rng((self.seed, shard, seek, 1))
        chosen = int(random.integers(len(source)))
        if not self.pairs.has_video:
            return int(source[chosen])
        # In a short source the pairs lie closer, or one seek would bring the same pair again.
        stride = min(math.ceil(len(source) / _PAIRS_A_SEEK), _STRIDE)
        key = int(source.searchsorted(self.pairs.at_key_frame(int(source[chosen]))))
        # Where key frames are rarer than one seek's reach, it starts a whole number of those later.
        start = chosen - (chosen - key) % (stride * _PAIRS_A_SEEK)
        start += int(random.integers(stride))
        # Fewer pairs lie anywhere in that reach, or the frames long after a key frame would never
        # be seen. At first the low shards, which make the first batch, stay near the key frame.
        spare = (_PAIRS_A_SEEK - self.pairs_a_seek) * stride
        start += round(spare * (random.random() if seek else shard / (SHARDS - 1)))
        return int(source[(start + ahead * stride) % len(source)])

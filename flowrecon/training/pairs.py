"""Which pairs of the recordings a run trains on, and which it holds back."""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from flowrecon.datasets import Recordings
from flowrecon.training.crops import Frames, cut, liveliest, to_bytes

# One pair in this many is held back, up to _MOST_HELD. Each costs its two neighbours too.
_HELD_SHARE, _MOST_HELD = 12, 8
_VALIDATED_SIZE = 512, 768
# Training draws from a window of pairs in memory, which slides on by one pair for this many clips.
# Seeking in a video costs far more than opening a picture.
_CLIPS_A_PICTURE, _CLIPS_A_SEEK = 16, 64
_WINDOW_BYTES, _LEAST_WINDOW, _MOST_WINDOW = 2**29, 8, 256


class Pairs:
    """The pairs of a run. Its memory does not grow with the length or the number of recordings.

    Attributes:
        held: Evenly spread pairs that share no frame with those that are trained on. It is empty
            if every source is too short to spare one.
        validated: Those pairs, or else some that are trained on.
    """

    def __init__(self, recordings: Recordings, seed: int) -> None:
        self.recordings, self.seed = recordings, seed
        spans = defaultdict(list)
        for span in recordings._spans:
            spans[span.source].append(np.arange(span.pairs.start, span.pairs.stop))
        sources = [np.concatenate(parts) for parts in spans.values()]
        self.counts = [len(pairs) for pairs in sources]

        long = [pairs for pairs in sources if len(pairs) >= _HELD_SHARE]
        each = -(-_MOST_HELD // max(len(long), 1))
        held = [i for pairs in long for i in _spread(pairs, min(each, len(pairs) // _HELD_SHARE))]
        self.held = _spread(np.array(held), _MOST_HELD)
        self.validated = self.held or _spread(np.concatenate(sources), _MOST_HELD)
        near = [index + step for index in self.held for step in (-1, 0, 1)]
        self.sources = [np.setdiff1d(pairs, near) for pairs in sources]

        seeks = any(span.scene.frames.fps for span in recordings._spans)
        self.stay = _CLIPS_A_SEEK if seeks else _CLIPS_A_PICTURE
        largest = max(2 * self.read(int(pairs[0]))[0].numel() for pairs in sources)
        self.window = min(max(_WINDOW_BYTES // largest, _LEAST_WINDOW), _MOST_WINDOW)

    def read(self, index: int) -> Frames:
        pair = self.recordings[index]
        if not pair.clip.isfinite().all():
            raise ValueError(f"{pair.name}: the frames hold NaN or infinity.")
        return to_bytes(*pair.clip.unbind(1))

    def for_validation(self) -> list[Frames]:
        """Of large frames, the part that changes most."""
        parts = []
        for pair in map(self.read, self.validated):
            size = np.array(pair[0].shape[1:])
            extent = np.minimum(size, _VALIDATED_SIZE)
            corners = [(size - extent) * place // 4 for place in np.ndindex(5, 5)]
            corner = liveliest(pair, corners, extent)
            parts.append(
                (cut(pair[0], corner, extent).clone(), cut(pair[1], corner, extent).clone())
            )
        return parts

    def __call__(self, item: int, random: np.random.Generator) -> Frames:
        """The pair for a clip. The sources take turns in the window."""
        if "_cached" not in vars(self):
            self._cached = lru_cache(self.window * 3 // 2)(self.read)
        place = item // self.stay + int(random.integers(self.window))
        pairs = self.sources[place % len(self.sources)]
        chosen = np.random.default_rng((self.seed, place, 1)).integers(len(pairs))
        return self._cached(int(pairs[chosen]))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cached"}


def _spread(indices: np.ndarray, most: int) -> list[int]:
    """The middles of equal parts."""
    count = min(most, len(indices))
    return [int(indices[(2 * part + 1) * len(indices) // (2 * count)]) for part in range(count)]

"""Looks for brief events, such as a beat or a visitor, which evenly spread pairs may all miss.

A smooth model that suits only the drift between such events is so stiff that it erases them. So a
search gives them a say in the choice. It cannot read all of a long recording, so any pair that
changes far more than those behind the choice also chooses a model of its own.
"""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress

from torch.nn import functional

from flowrecon.io.recording import Recording
from flowrecon.motion.choice import Choice
from flowrecon.motion.scaling import resized, size_of
from flowrecon.motion.windows import Window, equal_parts, pair_starts, spread_pairs, windows

# The search reads this many runs of consecutive pairs. Each has about so many pixels in all, but
# a number of pairs within these limits.
_RUNS, _RUN_PIXELS, _SHORTEST_RUN, _LONGEST_RUN = 5, 2**25, 40, 200
# An event changes some block of this side by that many times the usual squared difference.
_BLOCK, _STANDS_OUT = 16, 1.5
_MOST_EVENTS = 5  # as many as there are spread pairs, so that they carry weight in the vote


def eventful_pairs(recording: Recording, gap: int = 1) -> Iterator[Window]:
    """The pairs that change most, and then the `spread_pairs`. Without an event there are none."""
    changes = dict(_changes(recording, gap))
    bar = _STANDS_OUT * statistics.median(changes.values()) if changes else 0
    events = [first for first, change in changes.items() if change > bar]
    for first in sorted(events, key=changes.__getitem__)[-_MOST_EVENTS:]:
        yield [next(recording.seek(index)) for index in (first, first + gap)]
    if events:
        yield from spread_pairs(recording, gap)


def is_event(pair: Window, choice: Choice, scale: float = 1.0) -> bool:
    """Whether a pair changes far more than those that its recording's model was chosen for."""
    return choice.most_change is not None and change_of(pair, scale) > choice.most_change


def change_of(pair: Window, scale: float = 1.0) -> float:
    """The largest mean squared difference of any block. Unknown pixels add nothing."""
    first, second = (resized(f.image[None], size_of(f.image, scale)) for f in pair[-2:])
    squares = (second - first).nan_to_num_(0, 0, 0).square_()
    block = [min(_BLOCK, side) for side in squares.shape[2:]]
    return functional.avg_pool2d(squares, block, ceil_mode=True).max().item()


def most_change(changes: Sequence[float]) -> float:
    """The change up to which a pair is like those that have these.

    A median keeps a cut or a flash from raising it. It is rounded, so that all machines agree.
    """
    return float(f"{_STANDS_OUT * statistics.median_high(changes):.2g}")


def _changes(recording: Recording, gap: int) -> Iterator[tuple[int, float]]:
    """Each searched pair's first frame and its change. A run ends at a frame that is damaged."""
    for run in _runs(recording, gap):
        with suppress(ValueError, OSError):
            for pair in windows(recording, 2, gap, run[0], run[-1] + gap + 1, seek=True):
                if not any(_begins_group(recording, frame.index) for frame in pair):
                    yield pair[0].index, change_of(pair)


def _runs(recording: Recording, gap: int) -> Iterator[range]:
    with suppress(ValueError, OSError):  # which the stream of flows will report
        firsts = pair_starts(recording, gap, 0, recording.whole_length())
        pixels = next(recording.seek(0)).image[0].numel()
        length = min(max(_RUN_PIXELS // pixels, _SHORTEST_RUN), _LONGEST_RUN)
        for part in equal_parts(len(firsts), _RUNS):
            yield firsts[part][max(len(firsts[part]) - length, 0) // 2 :][:length]


def _begins_group(recording: Recording, index: int) -> bool:
    """Whether this is a key frame among other frames, so that its compression stands out."""
    before = max(index - 1, 0)
    return recording.key_frame(index) == index and recording.key_frame(before) != before

"""The frames that each pair's estimate needs: along a recording, or from all over it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise

from flowrecon._core.checks import check_same_size
from flowrecon.io.recording import Frame, Recording

Window = list[Frame]  # a pair, after the earlier frames that its estimator sees

_SAMPLES = 5
# A sample lies at most this many frames after a key frame, since all between must be decoded.
_MOST_DECODED = 1000


class BrokenRecording(ValueError):
    """A frame cannot be read or paired. The pairs before it have all had their flow."""


def windows(
    recording: Recording,
    length: int,
    gap: int = 1,
    start: int = 0,
    stop: int | None = None,
    seek: bool = False,
) -> Iterator[Window]:
    """The window of up to ``length`` frames for each pair from ``start`` to before ``stop``.

    Frames before ``start`` are read too, so that a range gives the flows of the whole run. If they
    are damaged or have another size, the first pairs do without them.
    """
    recent: deque[Frame] = deque(maxlen=(length - 1) * gap + 1)
    read = recording.seek if seek else recording.stream
    try:
        for frame in _frames(read, max(start - (length - 2) * gap, 0), start, stop):
            if recent and _begins_anew(recording, recent[-1], frame, start):
                recent.clear()
            if recent:
                last = recent[-1]
                name, other = f"{frame.path}: frame {frame.index}", f"frame {last.index}"
                if last.path != frame.path:
                    other += f" ({last.path.name})"
                check_same_size(name, frame.image, other, last.image)
            recent.append(frame)
            if frame.index >= start + gap and len(recent) > gap:
                yield list(recent)[::-gap][::-1]
    except (ValueError, OSError) as error:
        raise BrokenRecording(str(error)) from error


def _frames(
    read: Callable[[int, int | None], Iterator[Frame]], first: int, start: int, stop: int | None
) -> Iterator[Frame]:
    """The frames from ``first`` on. An error before ``start`` only skips to there."""
    reached = first
    try:
        for frame in read(first, stop):
            reached = frame.index + 1
            yield frame
    except (ValueError, OSError):
        if reached >= start:
            raise
        yield from read(start, stop)


def _begins_anew(recording: Recording, last: Frame, frame: Frame, start: int) -> bool:
    if recording.pairs == "double" and frame.index % 2 == 0:
        return True
    follows = frame.index == last.index + 1 and frame.image.shape[1:] == last.image.shape[1:]
    return frame.index <= start and not follows


def pair_starts(recording: Recording, gap: int, start: int, stop: int) -> range:
    """The first frame of each pair from ``start`` to before ``stop``."""
    stride = 2 if recording.pairs == "double" else 1
    return range(start + start % stride, stop - gap, stride)


def count_pairs(recording: Recording, gap: int, start: int, stop: int | None) -> int | None:
    """How many pairs to expect, if the files' headers or the range say."""
    ends = [end for end in (stop, recording.stated_length()) if end is not None]
    return len(pair_starts(recording, gap, start, min(ends))) if ends else None


def equal_parts(length: int, count: int) -> list[slice]:
    """Cut a length into this many parts, or into fewer if some would be empty."""
    edges = sorted({length * part // count for part in range(count + 1)})
    return [slice(*ends) for ends in pairwise(edges)]


def pixels_of(window: Window) -> int:
    return window[0].image.shape[1:].numel()


def is_lone_pair(recording: Recording) -> bool:
    """Whether it is only two pictures, each in a file of its own."""
    return len(recording.paths) == 2 == recording.stated_length()


def spread_pairs(recording: Recording, gap: int = 1) -> Iterator[Window]:
    """A few pairs from all over a recording. Any that cannot be read are left out."""
    try:
        firsts = pair_starts(recording, gap, 0, recording.whole_length())
    except (ValueError, OSError):  # a damaged file that others follow allows no seeking
        with suppress(BrokenRecording):
            yield from windows(recording, 2, gap, stop=gap + _SAMPLES)
        return
    chosen = {_cheap_pair(recording, firsts[part]) for part in equal_parts(len(firsts), _SAMPLES)}
    for first in sorted(chosen):
        with suppress(ValueError, OSError):
            pair = [next(recording.seek(index)) for index in (first, first + gap)]
            if pair[0].image.shape[1:] == pair[1].image.shape[1:]:
                yield pair


def _cheap_pair(recording: Recording, firsts: range) -> int:
    """The middle one of these pairs, or one before it that needs less decoding."""
    middle = firsts[len(firsts) // 2]
    key = recording.key_frame(middle)
    # A key frame is compressed otherwise than the rest, so the pair begins after it.
    latest = key + 2 if key + 2 >= firsts[0] else key + _MOST_DECODED
    return min(middle, latest - latest % firsts.step)

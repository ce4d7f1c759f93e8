"""What the names of a folder's files say: which are channels, planes or double frames, and when."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from flowrecon.io.paths import as_number, natural_key, split_numbers

# The last alternative of each is Micro-Manager's img_TIME_CHANNEL_PLANE.
_CHANNEL = re.compile(
    r"(?<![a-z])(?:(?:c|ch|chan|channel|w)[ _-]?\d+|(?:chan|channel)_?[a-d](?![a-z]))"
    r"|(?<=^img_\d{9}_).+(?=_\d{3}$)"
)
_PLANE = re.compile(
    r"(?<![a-z])(?:z|plane|slice|pos|position|xy)[ _-]?\d+|(?:(?<=^img_\d{9}_\*_))\d{3}$"
)
# The first and the second exposure, as PIV systems end their names.
_EXPOSURES = [
    (re.compile(rf"(.*\d.*?(?<![a-z]){before})({first}|{second})"), first, second)
    for before, first, second in [
        ("(?<!chan_)(?<!channel_)(?<!cam_)(?:l|r|img|image|frame|pulse)?", "a", "b"),
        ("(?:im|img|image|frame|pulse)_?", "1", "2"),
        ("(?:im|img|image|frame|pulse)_?", "0", "1"),
    ]
]
_SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1}
_SECONDS |= {"min": 60, "h": 3600}


class Arrangement(NamedTuple):
    """Which file holds what.

    Attributes:
        files: The files' indices, by time, plane and channel.
        names: For each time, a name without what tells its planes and channels.
        double: Whether times 0 and 1, 2 and 3 and so on are double frames.
        missing: The name of a last time that lacks some of its files, and was left out.
    """

    files: np.ndarray
    names: list[str]
    double: bool = False
    missing: str | None = None


def arrange(paths: list[Path], pages: str | None, pairs: str | None, movies: bool) -> Arrangement:
    """Arrange the files of one folder. ``movies`` says that each holds many times itself."""
    names = [path.stem.casefold() for path in paths]
    in_a_row = Arrangement(np.arange(len(paths)).reshape(-1, 1, 1), names)
    if (len(paths) < 3 or pages == "time") and not movies:
        return in_a_row
    may_be_double = not (movies or pages or pairs == "consecutive")
    if may_be_double and (order := _double_frames(names, paths)):
        return in_a_row._replace(files=in_a_row.files[order], double=True)
    if pairs == "consecutive" and all(map(_EXPOSURES[0][0].fullmatch, names)):
        return in_a_row
    times, channels = _labelled(names, _CHANNEL, movies)
    times, planes = _labelled(times, _PLANE, movies)
    if times != names and len(set(names)) == len(names):
        return _table(paths, times, planes, channels)
    if movies or pairs == "consecutive":
        return in_a_row
    if (found := _series(paths)) is None:
        return in_a_row
    times, labels = found
    if pages:
        none = [""] * len(paths)
        return _table(paths, times, *((none, labels) if pages == "channels" else (labels, none)))
    two = len(set(labels)) == 2
    if pairs:
        table = _table(paths, times, [""] * len(paths), labels)
        return table._replace(files=table.files.reshape(-1, 1, 1)) if two else in_a_row
    same = next(time for time, count in Counter(times).items() if count > 1)
    first, second, *_ = (path.name for path, time in zip(paths, times, strict=True) if time == same)
    raise ValueError(
        f"{paths[0].parent}: {first} and {second} may be two frames of one series, or belong to "
        "one time. Pass --pairs consecutive for one series, "
        + "--pairs double for double frames, " * two
        + "--pages channels or --pages planes, or give a pattern that matches one series."
    )


def _labelled(names: list[str], label: re.Pattern, movies: bool) -> tuple[list[str], list[str]]:
    """Split off a field such as ``ch2``, unless it is the only one that counts the frames."""
    rests = [label.sub("*", name) for name in names]
    if len(set(rests)) < len(set(names)) and (movies or len(set(rests)) > 1):
        return rests, [" ".join(label.findall(name)) for name in names]
    return names, [""] * len(names)


def _table(
    paths: list[Path], times: list[str], planes: list[str], channels: list[str]
) -> Arrangement:
    """Times keep the files' order, and planes and channels take that of their names."""
    axes = [list(dict.fromkeys(times))]
    axes += [sorted(set(x), key=lambda x: natural_key(Path(f"{x}.x"))) for x in (planes, channels)]
    indices = [
        [*map({label: index for index, label in enumerate(axis)}.__getitem__, labels)]
        for axis, labels in zip(axes, (times, planes, channels), strict=True)
    ]
    files = np.full([len(axis) for axis in axes], -1)
    files[tuple(indices)] = np.arange(len(paths))
    partial = np.flatnonzero((files < 0).any((1, 2)))
    if not len(partial):
        return Arrangement(files, axes[0])
    if 0 < partial[0] == len(files) - 1:
        return Arrangement(files[:-1], axes[0][:-1], missing=paths[files[-1].max()].name)
    raise ValueError(
        f"{paths[files[partial[0]].max()]} lacks the file of another channel or plane that other "
        "times have. Give a pattern that matches one series, or pass --pages time."
    )


def _double_frames(names: list[str], paths: list[Path]) -> list[int] | None:
    """The files in the order of their exposures, if their names end as double frames do."""
    for pattern, first, second in _EXPOSURES:
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for index, name in enumerate(names):
            if match := pattern.fullmatch(name):
                found[match[1]][match[2]] = index
        whole = [(both[first], both[second]) for both in found.values() if len(both) == 2]
        order = [index for both in whole for index in both]
        spare = sorted(set(range(len(names))) - set(order))
        named = sum(map(len, found.values())) == len(names)
        if (len(whole) > 1 or named) and 2 * len(order) > len(names):
            if not spare or (spare == [len(names) - 1] and pattern.fullmatch(names[-1])):
                return order + spare  # the recording stopped after a first exposure
            raise ValueError(
                f"{paths[spare[0]]} belongs to no double frame, as the files beside it do. Give a "
                "pattern that leaves it out, or pass --pairs consecutive."
            )
    return None


def _series(paths: list[Path]) -> tuple[list[str], list[str]] | None:
    """Each file's time and its series, if several series seem to share the same times."""
    splits = split_numbers([path.stem for path in paths])
    splits = [[*parts[:-1], parts[-1] + p.suffix] for parts, p in zip(splits, paths, strict=True)]
    places = range(1, max(map(len, splits)), 2)
    for place in [*places, *(-1 - place for place in places)]:
        if not all(-len(parts) <= place < len(parts) for parts in splits):
            continue
        times = [parts[place] for parts in splits]
        labels = ["".join([*parts[:place], "*", *parts[place + 1 :]]) for parts in splits]
        series = defaultdict(list)
        for time, label in zip(times, labels, strict=True):
            series[label].append(time)
        longest = sorted(series, key=lambda label: -len(series[label]))[:2]
        if len(longest) < 2 or len(set(series[longest[0]]) & set(series[longest[1]])) < 2:
            continue
        if len({re.sub(r"[\d.,-]", "", label).casefold() for label in longest}) > 1:
            return times, labels
        if _repeats(times, labels) and (later := _later_numbers(splits, place)):
            return (times, labels) if not _is_counter(later) else None
    return None


def _repeats(times: Sequence[Hashable], labels: Sequence[Hashable]) -> bool:
    """Whether every time but the last has a file of every series."""
    return set(list(Counter(times).values())[:-1]) == {len(set(labels))}


def _later_numbers(splits: list[list[str]], place: int) -> list[float] | None:
    """The values of the last number that varies, if it stands after ``place``."""
    if place > 0 and len(set(map(len, splits))) == 1:
        for later in range(len(splits[0]) - 2, place, -2):
            if len(values := {as_number(parts[later]) for parts in splits}) > 1:
                return sorted(values)
    return None


def _is_counter(values: list[float]) -> bool:
    """Whether numbers that recur are those of frames or of a clock, and not of channels."""
    steps = {second - first for first, second in pairwise(values)}
    step = steps.pop() if len(steps) == 1 else 0
    return (
        len(values) >= 24 or (step == 1 and values[0] > 1) or step * len(values) in (24, 60, 1000)
    )


class Numbering(NamedTuple):
    """How far each name's number lies from the first.

    Attributes:
        steps: In the usual step of the numbers, so that a gap counts.
        ticks: The same, but in the numbers' own unit if they have decimals, as times do.
        seconds: Only if the names state a unit of time.
    """

    steps: np.ndarray
    ticks: np.ndarray
    seconds: np.ndarray | None


def numbering(names: list[str]) -> Numbering | None:
    """None unless the names differ in just one number, which rises."""
    splits = split_numbers(names)
    if len(set(map(len, splits))) > 1:
        return None
    varying = [i for i, column in enumerate(zip(*splits, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or not (place := varying[0]) % 2:
        return None
    numbers = [as_number(parts[place]) for parts in splits]
    offsets = np.array([number - numbers[0] for number in numbers], float)
    gaps = np.diff(offsets).round(9)
    if gaps.min() <= 0 or _is_clock(numbers):
        return None
    steps = (offsets / (1 if gaps.min() == 1 else median_low(gaps))).round(6)
    before, after = splits[0][place - 1], splits[0][place + 1]
    # In t007_s1 the s is no unit, but the label of the next number.
    word = re.match(r"(?:[ _](?=\w\w))?([^\W_]*)", after + "0" * (place + 2 < len(splits[0])))
    unit = word and _SECONDS.get(word[1])
    # In cam1.0007 the dot only joins two parts of the name.
    decimal = float in map(type, numbers) and not re.search(r"[a-z]$(?<!t)(?<!time)", before)
    return Numbering(steps, offsets if decimal else steps, offsets * unit if unit else None)


def _is_clock(numbers: list[float]) -> bool:
    """Whether the numbers are dates or times of day, such as 120059 before 120100."""
    carries = len({number // 100 for number in numbers}) > 1
    return carries and numbers[0] >= 10_000 and all(number % 100 < 60 for number in numbers)

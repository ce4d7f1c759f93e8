"""What the names of a folder's files say: which are channels, planes or double frames."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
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
_TIME_LABEL = re.compile(r"(?<![a-z])(?:t|tp|time|f|frame|sk)[ _-]?$")
# A month, and then as many as there are of day, hour, minute, second and its fraction.
_STAMP = re.compile(
    r"(?<!\d)(?:19|20)\d\d\D?(?:0[1-9]|1[0-2])(?:\D?[0-3]\d(?:(?: at |\D)?[0-2]\d"
    r"(?:\D?[0-5]\d(?:\D?[0-5]\d(?:\D?\d{3,9})?)?)?)?)?(?!\d)"
)
# A number with this many values or fewer more likely tells cameras or channels than times.
_FEW_SERIES = 4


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
    labelled = times != names and len(set(names)) == len(names)
    if not labelled:
        times, planes, channels = names, [""] * len(names), [""] * len(names)
    # Even with those labels gone, the names may hold several series.
    if movies or pairs == "consecutive" or not (series := _series(times, paths, labelled)):
        if not (movies or pairs):
            _check_numbered(paths)
        return _table(paths, times, planes, channels) if labelled else in_a_row
    shared, labels = series
    two = len(set(labels)) == 2
    if pages == "channels":
        return _table(paths, shared, planes, list(map(str.__add__, labels, channels)))
    if pages == "planes":
        return _table(paths, shared, list(map(str.__add__, labels, planes)), channels)
    if pairs:
        if labelled or not two:
            return _table(paths, times, planes, channels) if labelled else in_a_row
        table = _table(paths, shared, planes, labels)
        return table._replace(files=table.files.reshape(-1, 1, 1))
    raise ValueError(
        f"{paths[0].parent}: {_two_of_one_time(paths, shared, labels)} may be two frames of one "
        "series, or belong to one time. Pass --pairs consecutive for one series, "
        + "--pairs double for double frames, " * two
        + "--pages channels or --pages planes, or give a pattern that matches one series."
    )


def _two_of_one_time(paths: list[Path], times: list[str], labels: list[str]) -> str:
    firsts: dict[str, int] = {}
    for index, time in enumerate(times):
        if labels[first := firsts.setdefault(time, index)] != labels[index]:
            break
    return f"{paths[first].name} and {paths[index].name}"


def _check_numbered(paths: list[Path]) -> None:
    """A background, a mask or a thumbnail often lies among the frames.

    A name with which the others start, as ``frame`` before ``frame (2)``, is the first frame's.
    """
    plain = [path for path in paths if not re.search(r"\d", path.stem)]
    for path in plain if len(paths) > 3 * len(plain) else ():
        if not all(other.stem.casefold().startswith(path.stem.casefold()) for other in paths):
            raise ValueError(
                f"{path} has no number as the files beside it do. Give a pattern that leaves it "
                "out, or pass --pairs consecutive if it is a frame."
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


def _series(
    names: list[str], paths: list[Path], labelled: bool
) -> tuple[list[str], list[str]] | None:
    """Each file's time and its series, if several series seem to share the same times.

    If the names were ``labelled``, each stands once for every channel and plane.
    """
    splits = split_numbers(names)
    if not labelled:  # the series may differ only in their extension
        for parts, path in zip(splits, paths, strict=True):
            parts[-1] += path.suffix
    places = range(1, max(map(len, splits)), 2)
    for place in [*places, *(-1 - place for place in places)]:
        if not all(-len(parts) <= place < len(parts) for parts in splits):
            continue
        times, labels = _split_at(splits, place)
        series = defaultdict(set)
        for time, label in zip(times, labels, strict=True):
            series[label].add(time)
        longest = sorted(series, key=lambda label: -len(series[label]))[:2]
        if len(longest) < 2 or len(series[longest[0]] & series[longest[1]]) < 2:
            continue
        if len({re.sub(r"[\d.,-]", "", label) for label in longest}) > 1:
            return times, labels
        if _repeats(times, labels) and (later := _last_varying(splits, place)):
            if _is_clock(splits, later):
                return None
            return _split_at(splits, later) if _is_time(splits, later, place) else (times, labels)
    return None


def _split_at(splits: list[list[str]], place: int) -> tuple[list[str], list[str]]:
    """The number at one place of each name, and the rest of the name."""
    rests = ["".join([*parts[:place], "*", *parts[place + 1 :]]) for parts in splits]
    return [parts[place] for parts in splits], rests


def _repeats(times: list[str], labels: list[str]) -> bool:
    """Whether every time but the last has a file of every series."""
    counts = Counter(time for time, _ in dict.fromkeys(zip(times, labels, strict=True)))
    return set(list(counts.values())[:-1]) == {len(set(labels))}


def _last_varying(splits: list[list[str]], place: int) -> int | None:
    """The place of the last number that varies, if it stands after ``place``."""
    if place > 0 and len(set(map(len, splits))) == 1:
        for later in range(len(splits[0]) - 2, place, -2):
            if len({parts[later] for parts in splits}) > 1:
                return later
    return None


def _is_time(splits: list[list[str]], later: int, earlier: int) -> bool:
    """Whether the later of two numbers counts the times, as in ``s1_t7`` or ``cam0_007``."""
    named = [bool(_TIME_LABEL.search(splits[0][place - 1])) for place in (earlier, later)]
    counts = [len({parts[place] for parts in splits}) for place in (earlier, later)]
    return not named[0] and (named[1] or counts[0] <= _FEW_SERIES < counts[1])


def _is_clock(splits: list[list[str]], place: int) -> bool:
    """Whether the number that recurs at this place is part of a date or of a time of day."""
    values = sorted({as_number(parts[place]) for parts in splits})
    steps = {second - first for first, second in pairwise(values)}
    if steps == {1} and len(values) <= _FEW_SERIES:
        return False
    if len({_STAMP.sub("", "".join(parts)) for parts in splits}) == 1:
        return True
    # Without a date, it must go round a whole day, minute or second in even steps.
    step = steps.pop() if len(steps) == 1 else 0
    rounds = {2: (60,) if step == 1 else (24, 60), 3: (1000,) if step > 1 else ()}
    return step * len(values) in rounds.get(len(splits[0][place]), ())

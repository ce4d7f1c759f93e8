"""Paths as users give them, and the order of their names."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from flowrecon._core.checks import check_kind

StrPath = str | os.PathLike[str]
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pnm", ".tif", ".tiff", ".bmp", ".webp")

SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1}
SECONDS |= {"min": 60, "h": 3600}

_DURATION = re.compile(rf"(\d+(?:[.,]\d+)?)[ _]?({'|'.join(SECONDS)})(?![^\W_])")
_CAMERA_COUNTER = re.compile(r"(\D*)(\d{4})")
# GoPro cuts a long video into chapters, and puts the chapter's number before the video's.
_CHAPTER = re.compile(r"(?:gopr|g[hpx](\d\d))(\d{4})")
_WHOLE = r"\d+"
# A date or a version, such as 2024.01.05, is several whole numbers.
_DECIMAL = r"(?<!\d[.,])\d+(?:[.,]\d+(?![.,]?\d))?(?:e[-+]\d\d(?!\d))?|\d+"
# After a letter or a digit, a hyphen only joins two parts of a name.
_MINUS = r"(?:(?<![^_= ])|(?<=\bt)|(?<=_t))-"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE_FIELDS = {
    "year": r"(?P<year>(?:19|20)\d\d)",
    "month": r"(?P<month>0[1-9]|1[0-2])",
    "word": rf"(?<![a-z])(?P<month>{'|'.join(_MONTHS)})[a-z]*",
    "day": r"(?P<day>[0-2]\d|3[01])",
}
# The dates that do not sort as they are written. The first form that fits all names counts.
_DATES = [
    re.compile(rf"(?<!\d){form.format(**_DATE_FIELDS)}(?!\d)")
    for form in (
        r"{day}\.{month}\.{year}",
        r"{month}[-_.]{day}[-_.]{year}",
        r"{day}[-_]{month}[-_]{year}",
        r"{year}[-_ ]?{word}[-_ ]?{day}",
        r"{day}[-_ ]?{word}[-_ ]?{year}",
        r"{word}[-_ ]?{day}[-_, ]+{year}",
    )
]


def as_path(name: str, value: StrPath) -> Path:
    check_kind(name, value, (str, os.PathLike), "a str or a Path")
    path = Path(os.path.expanduser(value))  # noqa: PTH111, since Path's raises for "~name.png"
    return path.absolute() if path.parts[:1] == ("~",) else path  # from "./~"


def is_listed(value: object) -> bool:
    """Whether this holds several sources, and is not one path."""
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes, os.PathLike))


def is_picture(path: Path) -> bool:
    # A broken link stays in, to raise later: a frame must not go missing in silence.
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def natural_key(path: Path) -> tuple[list[int | str], str]:
    """A key that sorts names without regard to case, and the whole numbers in them by value."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort folder by folder, and the numbers in the files' names by value, with any decimals."""
    paths = list(paths)
    folders = {path.parent for path in paths}
    places = {folder: [natural_key(Path(part)) for part in folder.parts] for folder in folders}
    keys = {}
    for path, parts in zip(paths, split_numbers(list(map(_chapter_last, paths))), strict=True):
        name = [as_number(part) if i % 2 else part for i, part in enumerate(parts)]
        keys[path] = [*places[path.parent], (name, path.name)]
    return sorted(paths, key=keys.__getitem__)


def _chapter_last(path: Path) -> str:
    found = path.suffix.lower() == ".mp4" and _CHAPTER.fullmatch(path.stem.casefold())
    return f"gopro{found[2]}_{found[1] or 0}" if found else path.stem


def split_numbers(names: list[str]) -> list[list[str]]:
    """Split each name into text and numbers in turn. The names together tell what a number is.

    Where ``take1.9`` and ``take1.10`` occur, the dot joins two counters. A hyphen is a minus sign
    only if some names lack it. Dates come with their year first, durations in one unit, and a
    counter that has wrapped round goes on.
    """
    names = _unwrapped(_in_one_unit(_with_year_first([name.casefold() for name in names])))
    fractions = {digits for name in names for digits in re.findall(r"\d[.,](\d+)", name)}
    uneven = len(set(map(len, fractions))) > 1
    counts = uneven and any(re.fullmatch(r"[1-9]0", digits) for digits in fractions)
    pattern = re.compile(f"({_sign(names)}(?:{_WHOLE if counts else _DECIMAL}))")
    return [pattern.split(name) for name in names]


def _sign(names: list[str]) -> str:
    """A pattern for the hyphens that are minus signs."""
    if len({len(re.findall(rf"{_MINUS}\d", name)) for name in names}) > 1:
        return f"(?:{_MINUS})?"
    # High-speed cameras name the frames around their trigger img-00001 and img000000.
    forms = {re.sub(r"\d+", "0", name) for name in names}
    if len(forms) == 2 and len({re.sub(r"(?<!0)-0", "0", form) for form in forms}) == 1:
        return r"(?:(?<!\d)-)?"
    return ""


def _with_year_first(names: list[str]) -> list[str]:
    def reordered(date: re.Match[str]) -> str:
        month = _MONTHS.index(date["month"]) + 1 if date["month"].isalpha() else int(date["month"])
        return f"{date['year']}-{month:02}-{date['day']}"

    for form in _DATES:
        if all(map(form.search, names)):
            return [form.sub(reordered, name, count=1) for name in names]
    return names


def _in_one_unit(names: list[str]) -> list[str]:
    """``500ms`` and ``1s`` as ``500ms`` and ``1000ms``."""
    found = [_DURATION.findall(name) for name in names]
    if any(len(each) != 1 for each in found) or len(units := {each[0][1] for each in found}) < 2:
        return names
    least = min(units, key=SECONDS.__getitem__)

    def converted(duration: re.Match[str]) -> str:
        return f"{as_number(duration[1]) * SECONDS[duration[2]] / SECONDS[least]:.12g}{least}"

    return [_DURATION.sub(converted, name) for name in names]


def _unwrapped(names: list[str]) -> list[str]:
    """A camera goes from ``dsc_9999`` to ``dsc_0001``, which becomes ``dsc_10000``."""
    found = [match for match in map(_CAMERA_COUNTER.fullmatch, names) if match]
    numbers = {int(match[2]) for match in found}
    if not (len(found) == len(names) > 2 and {1, 9999} <= numbers):
        return names
    # The frames of a long recording that did not wrap leave no such hole.
    hole, before = max((high - low, low) for low, high in pairwise(sorted(numbers)))
    if hole < 5000:
        return names
    turn = 9999 + (0 in numbers)
    return [f"{match[1]}{int(match[2]) + turn * (int(match[2]) <= before)}" for match in found]


def as_number(text: str) -> float:
    """The value of a number from `split_numbers`. A whole one stays exact, however long."""
    return int(text) if text.lstrip("-").isdecimal() else float(text.replace(",", "."))


def printable(name: str) -> str:
    """A name with its control characters and stray bytes escaped, for a label or for metadata."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)

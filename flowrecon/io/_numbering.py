"""When each file was taken, by the number in its name: a counter, a time, a clock or a date."""

import re
from contextlib import suppress
from datetime import datetime
from statistics import median_low
from typing import NamedTuple

import numpy as np

from flowrecon.io.paths import SECONDS, as_number, split_numbers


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
    splits = split_numbers(_without_groups(names))
    if len(set(map(len, splits))) > 1:
        return None
    varying = [i for i, column in enumerate(zip(*splits, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or not (place := varying[0]) % 2:
        return None
    numbers = [as_number(parts[place]) for parts in splits]
    before, after = splits[0][place - 1], splits[0][place + 1]
    # In t007_s1 the s is no unit, but the label of the next number.
    word = re.match(r"(?:[ _](?=\w\w))?([^\W_]*)", after + "0" * (place + 2 < len(splits[0])))
    unit = word and SECONDS.get(word[1])
    # In cam1.0007 the dot only joins two parts of the name.
    decimal = float in map(type, numbers) and not re.search(r"[a-z]$(?<!t)(?<!time)", before)
    if not unit:
        clock = _as_dates(numbers) or _as_clock(numbers)
        if not clock and _may_be_dates(numbers):
            return None
        numbers = clock or numbers
    offsets = np.array([number - numbers[0] for number in numbers], float)
    gaps = np.diff(offsets).round(9)
    if gaps.min() <= 0:
        return None
    steps = (offsets / (1 if gaps.min() == 1 else median_low(gaps))).round(6)
    return Numbering(steps, offsets if decimal else steps, offsets * unit if unit else None)


def _without_groups(names: list[str]) -> list[str]:
    """In GoPro's ``g0021000``, only the last four digits count pictures. They run from 0001."""
    if all(re.fullmatch(r"g\d{3}(?!0000)\d{4}", name) for name in names):
        counts = np.unwrap([int(name[4:]) for name in names], period=9999)
        return [f"g{count}" for count in counts] if (np.diff(counts) > 0).all() else names
    return names


def _as_dates(numbers: list[float]) -> list[float] | None:
    """The seconds of numbers such as 20240131 or 20240131235958, if all of them are such."""
    moments = []
    with suppress(ValueError):
        for number in numbers:
            digits, _, fraction = str(number).partition(".")
            if len(digits) < 8 or not digits.startswith(("19", "20")):
                return None
            padded = digits.ljust(14, "0")
            stamp = f"{padded[:8]}T{padded[8:14]}.{padded[14:]}{fraction}0"
            moments.append(datetime.fromisoformat(stamp))
        return [(moment - moments[0]).total_seconds() for moment in moments]
    return None


def _as_clock(numbers: list[float]) -> list[float] | None:
    """Numbers such as 120059 and 120100 without their jumps, if they count as a clock does.

    They may end in a fraction of a second, or in seconds that are all 00. A counter that lost
    frames jumps too, so the step into a new minute must be about as long as the others.
    """
    for second in (1, 100, 1_000, 1_000_000):
        minutes, seconds = zip(*(divmod(number, 100 * second) for number in numbers), strict=True)
        if max(seconds) >= 60 * second or max(minute % 100 for minute in minutes) >= 60:
            continue
        clock = [
            (minute // 100 * 60 + minute % 100) * 60 * second + rest
            for minute, rest in zip(minutes, seconds, strict=True)
        ]
        gaps, carries = np.diff(clock), np.diff(minutes) != 0
        if carries.any() and np.median(gaps[carries]) <= 1.5 * gaps[~carries].max(initial=0):
            return clock
    return None


def _may_be_dates(numbers: list[float]) -> bool:
    """Whether numbers such as 240131 and 240201 jump as a calendar or a slow clock does."""
    ends = {number % 100 for number in numbers}
    carries = len({number // 100 for number in numbers}) > 1
    return carries and numbers[0] >= 10_000 and ends not in ({0}, {0, 50}) and max(ends) < 60

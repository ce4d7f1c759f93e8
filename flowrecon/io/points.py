"""Lists of points, as people type them and as spreadsheets, Fiji and napari save them."""

import csv
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from flowrecon.io._guards import naming

_LARGEST_BYTES = 2**26
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_PIXELS = r"px|pix|pixels?"
_AXIS = re.compile(r"(?:(?:pos|position|centroid|point) ?)?([xy])(?: (.+)|(coord\w*|pos\w*))?")
_NO_UNIT = re.compile(rf"((coord\w*|pos\w*) ?)?(in )?({_PIXELS})?")
# In their order of preference. Fiji's Label is the picture's name, so it comes last.
_NAMES = "point", "name", "point name", "point id", "id", "label"
_FRAMES = "frame", "slice"  # Fiji's Slice is the time only where there is no Frame
_SUMMARIES = "total", "sum", "mean", "average", "sd", "min", "max"


class Points(NamedTuple):
    """What a file says about its points.

    Attributes:
        names: Each point's name, which is its place from 0 unless the file names it.
        positions: Each point's x and y.
        frames: The index of the frame in which they were marked, if the file says. There are two
            if it may count from 0 or from 1.
        may_be_scaled: Whether they are Fiji's results without a unit. For a calibrated picture,
            those are in its own unit.
    """

    names: list[str]
    positions: list[tuple[float, float]]
    frames: tuple[int, ...] = ()
    may_be_scaled: bool = False


class _Columns(NamedTuple):
    x: int
    y: int
    name: int | None = None
    frame: int | None = None
    first_frame: int | None = None  # its number in that column, if the table's program is known
    may_be_scaled: bool = False


def read_points(path: Path) -> Points:
    """Read a table with the columns x and y, or lines of two numbers."""
    with naming(path):
        with path.open("rb") as file:
            content = file.read(_LARGEST_BYTES + 1)
        if len(content) > _LARGEST_BYTES:
            raise ValueError("it has more than 64 MiB, which is too much for a list of points.")
        try:
            return _parsed(content.decode("utf-8-sig").splitlines())
        except (UnicodeDecodeError, csv.Error):
            raise ValueError('it is not a table in UTF-8. Save it as "CSV UTF-8".') from None


def _parsed(lines: Sequence[str]) -> Points:
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;"')]
    for place, (_, line) in enumerate(numbered):
        for delimiter in "\t;,| ":
            header = _cells(line.lstrip("# "), delimiter)
            if columns := _columns(header):
                return _below_header(numbered[place + 1 :], delimiter, header, columns)
    rows = [(n, _two_numbers(n, line)) for n, line in numbered if not _is_comment(line)]
    return _points([(n, "", cells) for n, cells in rows])


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    return [
        cell.strip()
        for cell in next(csv.reader([line], skipinitialspace=True, delimiter=delimiter))
    ]


def _columns(header: Sequence[str]) -> _Columns | None:
    """Where x, y and the names are, if this row is the header."""
    words = [" ".join(re.findall(r"[^\W_]+", _plain(cell))) for cell in header]
    name = next((words.index(each) for each in _NAMES if each in words), None)
    napari = [words.index(word) for word in sorted(words) if re.fullmatch(r"axis \d", word)]
    if len(napari) > 3:
        raise ValueError("its points have more than three axes. Keep only those of time, y and x.")
    if len(napari) > 1:
        *time, y, x = napari
        return _Columns(x, y, name, time[0] if time else None, first_frame=0)
    axes = [(n, found) for n, word in enumerate(words) if (found := _AXIS.fullmatch(word))]
    if {found[1] for _, found in axes} != {"x", "y"}:
        return None
    plain = [(n, found[1]) for n, found in axes if _NO_UNIT.fullmatch(found[2] or "")]
    if sorted(axis for _, axis in plain) != ["x", "y"]:
        given = ", ".join(repr(header[n]) for n, _ in axes)
        raise ValueError(f"it needs one column x and one column y, in pixels, but has {given}.")
    places = {axis: n for n, axis in plain}
    x, y = places["x"], places["y"]
    frame = next((words.index(each) for each in _FRAMES if each in words), None)
    # Fiji numbers its rows in a column without a heading.
    is_fijis = "slice" in words or (not header[0] and header[x].startswith("X"))
    lacks_unit = is_fijis and words[x] == "x"
    return _Columns(x, y, name, frame, 1 if is_fijis else None, lacks_unit)


def _below_header(
    lines: Sequence[tuple[int, str]], delimiter: str, header: Sequence[str], columns: _Columns
) -> Points:
    rows, frames = [], {}
    for number, line in lines:
        cells = _cells(line, delimiter)
        if cells == header or (_is_comment(line) and columns.name != 0):
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {number} has more cells than the header: {line.strip()!r}. Write decimals "
                "with a point."
            )
        cells += [""] * len(header)
        name = "" if columns.name is None else cells[columns.name]
        if any(_plain(cell).rstrip(":") in _SUMMARIES for cell in (name, cells[0])):
            raise ValueError(f"line {number} sums up the others, and is no point. Remove it.")
        if not re.fullmatch(rf"\W*({_PIXELS})\W*", _plain(cells[columns.x])):  # a row of units
            rows.append((number, name, [cells[columns.x], cells[columns.y]]))
            if columns.frame is not None and cells[columns.frame]:
                frames[number] = cells[columns.frame]
    names, positions, *_ = _points(rows)
    return Points(names, positions, _indices(frames, columns.first_frame), columns.may_be_scaled)


def _indices(cells: Mapping[int, str], first: int | None) -> tuple[int, ...]:
    """The indices that the one frame may have which these lines name."""
    numbers = {re.sub(r"[.,]0*$", "", cell): line for line, cell in cells.items()}
    if len(numbers) > 1:
        (one, line), (other, other_line), *_ = numbers.items()
        raise ValueError(
            f"line {line} has frame {one} and line {other_line} has frame {other}, but all points "
            "must be marked in one frame. Give each frame's points a file of their own."
        )
    if not numbers:
        return ()
    ((number, line),) = numbers.items()
    if first is None:  # and the cell may also be a picture's name
        return tuple(range(int(number) + 1)[-2:]) if number.isdecimal() else ()
    if not (number.isdecimal() and int(number) >= first):
        raise ValueError(f"line {line} has {number!r} for its frame, which is no frame's number.")
    return (int(number) - first,)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _two_numbers(number: int, line: str) -> list[str]:
    """The cells of a line without a header, which are parted by the strongest mark that it has."""
    bare = re.sub(r"[()\[\]]", " ", _plain(line)).strip(" \t,;")
    for marks in r"[\t;]", r'"\s*,\s*"?|,\s*"', r",\s", r"\s+", ",":
        if len(cells := re.split(marks, bare)) == 2:
            cells = [cell.strip(' ",') for cell in cells]
            if all(map(_NUMBER.fullmatch, cells)):
                return cells
    raise ValueError(
        f"line {number} is not two numbers: {line.strip()[:60]!r}. If the table has other columns "
        "or a title, head its coordinates x and y."
    )


def _points(rows: Sequence[tuple[int, str, Sequence[str]]]) -> Points:
    """From each line's number, name and coordinates."""
    if not rows:
        raise ValueError("it lists no points.")
    positions = [(_number(n, "x", x), _number(n, "y", y)) for n, _, (x, y) in rows]
    names = [name for _, name, _ in rows]
    if not all(names) or len(set(names)) < len(names):
        names = [str(index) for index in range(len(rows))]
    return Points(names, positions)


def _number(line: int, axis: str, cell: str) -> float:
    digits = re.sub(rf"\s*({_PIXELS})$", "", _plain(cell))
    digits = re.sub(r"(?<=\d),(?=\d{3}\.)", "", digits)  # as in 1,031.5
    if not _NUMBER.fullmatch(digits):
        raise ValueError(f"line {line} has {cell!r} for {axis}, which is not a number of pixels.")
    if re.fullmatch(r"[1-9],\d{3}", digits):
        raise ValueError(
            f"line {line} has {cell!r} for {axis}, whose comma may part thousands or decimals. "
            "Write it without the comma, or with a point."
        )
    return float(digits.replace(",", "."))

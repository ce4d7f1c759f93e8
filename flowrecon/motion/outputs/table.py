"""One row of numbers for each flow and region, to plot against time."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path
from flowrecon.io.recording import Frame
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.outputs.measures import (
    NAMES,
    aspect_of,
    measure_regions,
    metres_a_second,
    seconds_of,
)
from flowrecon.motion.outputs.rows import Cells, Rows
from flowrecon.motion.regions import WHOLE
from flowrecon.motion.step import Step

_COLUMNS = "source", "frame", "time", *NAMES, "region"
_UNRELATED = "unrelated"  # follows the cells of such a pair in the unfinished rows
NO_RATE = "the frames have no times, so the table's time counts frames. Pass --fps for seconds."
_NO_SPEED = " The column speed_m_s needs them too."
_MOST_NOTES = 5
# Besides numbers and formulas, a spreadsheet changes truth values and dates. These are the words,
# and the months' first letters, of English, German, French, Spanish, Portuguese, Italian and Dutch.
_TRUTHS = "true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|falso|vero|waar|onwaar"
_MONTHS = "jan|ene|gen|f[eé][bv]|m[aä]r|mr[zt]|maa|a[pbv]r|ma[yig]|mei|ju[nli]|giu|lug|aug|ago|aoû"
_MONTHS += "|se[pt]|o[ckut]t|nov|d[eéi][cz]"
_DATE = rf"(\w+,? +)?(\d+\W*)?({_MONTHS})[^\W\d_]*\W*\d[\W\dapm]*"
_NO_TEXT = re.compile(rf"({_TRUTHS})\s*|{_DATE}", re.IGNORECASE)


class _Pair(NamedTuple):
    """The ``cells`` of all regions follow each other. They depend on no time and no unit."""

    first: int
    time: float
    seconds: float
    cells: Cells
    unrelated: bool


class Table(Output):
    """Without flow files, it keeps its rows beside it as they come, so that the run can resume."""

    suffixes = (".csv",)
    prepared_bytes = 0

    def check(self, job: Job) -> None:
        super().check(job)
        has_rows = not (job.keeps_flows or job.one_pair)
        self._rows = Rows(self.path, job, _settings(job)) if has_rows else None

    def has(self, scene: Scene, first: int) -> bool:
        return self._rows is not None and scene.flow_name(first) in self._rows.kept

    def had_unrelated_frames(self, scene: Scene, first: int) -> bool:
        return self._rows is not None and _UNRELATED in self._rows.kept.get(
            scene.flow_name(first), ()
        )

    def choices(self, job: Job) -> dict[str, Choice]:
        return self._rows.choices() if self._rows else {}

    def prepare(self, job: Job, scene: Scene, step: Step) -> _Pair:
        frame = step.frame
        is_kept = step.skipped and not job.keeps_flows
        measured = [] if is_kept else measure_regions(scene.frames, step, job.regions)
        cells = [_cell(x) for numbers in measured for x in numbers[: _cells_a_region(scene)]]
        unrelated = not scene.entries and step.unrelated
        return _Pair(frame.index, time_of(frame), seconds_of(step), cells, unrelated)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        rows = self._rows
        # Two pictures need no time, unless their speed is to be in metres a second.
        warned = job.one_pair and not job.pixel_size
        has_units = any(scene.frames.fps and scene.frames.pixel_size for scene in job.scenes)
        regions = [as_name(name) for name in job.regions.names or [WHOLE]]
        with (
            rows.open() if rows else nullcontext(lambda *_: None) as keep,
            atomic_path(self.path) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(",".join([*_COLUMNS, *["speed_m_s"] * has_units]) + "\r\n")

            def add(scene: Scene, pair: _Pair) -> None:
                nonlocal warned
                name, cells, count = scene.flow_name(pair.first), pair.cells, _cells_a_region(scene)
                if rows and name in rows.kept:
                    # Rows from before the last columns were added leave them empty.
                    cells = [*rows.kept[name], *[""] * count]
                else:
                    keep(name, cells + [_UNRELATED] * pair.unrelated)
                if math.isnan(pair.seconds) and not warned:
                    warned = True
                    warnings.warn(NO_RATE + _NO_SPEED * bool(job.pixel_size), stacklevel=1)
                start = [_as_text(scene.name), str(pair.first), str(pair.time)]
                for number, region in enumerate(regions):
                    own = cells[number * count : (number + 1) * count]
                    row = [*start, *own[: len(NAMES)], region]
                    if has_units:
                        widths = float(own[0 if count == len(NAMES) else -1] or math.nan)
                        row.append(_cell(metres_a_second(widths, scene.frames, pair.seconds)))
                    file.write(",".join(row) + "\r\n")
                    if job.regions and not own[0]:
                        self._empty[job.regions.names[number]] += 1

            self._empty: Counter[str] = Counter()
            yield add

    def summary(self) -> str:
        lines = [
            f"The region {name} has empty cells in {count} row{'s' * (count != 1)}, where it was "
            "not found or its flow is unknown."
            for name, count in self._empty.most_common(_MOST_NOTES)
        ]
        return "\n".join([super().summary(), *lines])


def time_of(frame: Frame) -> float:
    """The column ``time``."""
    return round(float(frame.tick if frame.time is None else frame.time), 9)


def _settings(job: Job) -> dict[str, Any]:
    """What changes the stored rows, but not the flows."""
    settings: dict[str, Any] = {"--region": job.regions.describe()} if job.regions else {}
    if (aspects := sorted({aspect_of(scene.frames) for scene in job.scenes})) != [1]:
        settings["pixels whose height over their width is"] = ", ".join(map(str, aspects))
    return settings


def _cells_a_region(scene: Scene) -> int:
    """Where pixels are not square, the speed in their widths is a further cell."""
    return len(NAMES) + (aspect_of(scene.frames) != 1)


def _cell(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.6g}"


def as_name(region: str) -> str:
    """A spreadsheet leaves a short whole number as it is too."""
    return region if re.fullmatch("0|[1-9][0-9]{0,8}", region) else _as_text(region)


def _as_text(name: str) -> str:
    """A cell that a spreadsheet leaves as it is, even if it parts cells at semicolons or tabs."""
    if not (name[:1].isalpha() or name[:1] in ("", "/")) or _NO_TEXT.fullmatch(name):
        name = f"./{name}"
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,;"\s]', name) else name

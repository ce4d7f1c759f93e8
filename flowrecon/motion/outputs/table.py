"""One row of numbers for each flow, to plot against time."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.outputs.measures import NAMES, measure
from flowrecon.motion.outputs.rows import Cells, Rows
from flowrecon.motion.step import Step

_COLUMNS = "source", "frame", "time", *NAMES
_UNRELATED = "unrelated"  # follows the cells of such a pair in the unfinished rows
_NO_RATE = "the frames have no times, so the table's time counts frames. Pass --fps for seconds."
# Besides numbers and formulas, a spreadsheet changes truth values and dates. These are the words,
# and the months' first letters, of English, German, French, Spanish, Portuguese, Italian and Dutch.
_TRUTHS = "true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|falso|vero|waar|onwaar"
_MONTHS = "jan|ene|gen|f[eé][bv]|m[aä]r|mr[zt]|maa|a[pbv]r|ma[yig]|mei|ju[nli]|giu|lug|aug|ago|aoû"
_MONTHS += "|se[pt]|o[ckut]t|nov|d[eéi][cz]"
_DATE = rf"(\w+,? +)?(\d+\W*)?({_MONTHS})[^\W\d_]*\W*\d[\W\dapm]*"
_NO_TEXT = re.compile(rf"({_TRUTHS})\s*|{_DATE}", re.IGNORECASE)


class _Row(NamedTuple):
    first: int
    time: float
    is_in_seconds: bool
    cells: Cells
    unrelated: bool


class Table(Output):
    """Without flow files, it keeps its rows beside it as they come, so that the run can resume."""

    suffixes = (".csv",)
    prepared_bytes = 0

    def check(self, job: Job) -> None:
        super().check(job)
        self._rows = None if job.keeps_flows or job.one_pair else Rows(self.path, job)

    def has(self, scene: Scene, first: int) -> bool:
        return self._rows is not None and scene.flow_name(first) in self._rows.kept

    def had_unrelated_frames(self, scene: Scene, first: int) -> bool:
        return self._rows is not None and _UNRELATED in self._rows.kept.get(
            scene.flow_name(first), ()
        )

    def choices(self, job: Job) -> dict[str, Choice]:
        return self._rows.choices() if self._rows else {}

    def prepare(self, job: Job, scene: Scene, step: Step) -> _Row:
        frame = step.frames[0]
        time = round(float(frame.tick if frame.time is None else frame.time), 9)
        is_kept = step.skipped and not job.keeps_flows
        cells = [] if is_kept else ["" if math.isnan(x) else f"{x:.6g}" for x in measure(step)]
        return _Row(
            step.first, time, frame.time is not None, cells, not scene.entries and step.unrelated
        )

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        rows, warned = self._rows, job.one_pair
        with (
            rows.open() if rows else nullcontext(lambda *_: None) as keep,
            atomic_path(self.path) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(",".join(_COLUMNS) + "\r\n")

            def add(scene: Scene, row: _Row) -> None:
                nonlocal warned
                name, cells = scene.flow_name(row.first), row.cells
                if rows and name in rows.kept:
                    # Rows from before the last columns were added leave them empty.
                    cells = [*rows.kept[name], *[""] * len(NAMES)][: len(NAMES)]
                else:
                    keep(name, cells + [_UNRELATED] * row.unrelated)
                if not (row.is_in_seconds or warned):
                    warned = True
                    warnings.warn(_NO_RATE, stacklevel=1)
                file.write(f"{_as_text(scene.name)},{row.first},{row.time},{','.join(cells)}\r\n")

            yield add


def _as_text(name: str) -> str:
    """A cell that a spreadsheet leaves as it is, even if it parts cells at semicolons or tabs."""
    if not (name[:1].isalpha() or name[:1] in ("", "/")) or _NO_TEXT.fullmatch(name):
        name = f"./{name}"
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,;"\s]', name) else name

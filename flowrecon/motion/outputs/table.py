"""One row of numbers for each flow, to plot against time."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from flowrecon._core.levels import stretch_dim
from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.outputs.rows import Rows
from flowrecon.motion.stream import Step
from flowrecon.ops import in_frame, resample2d

_COLUMNS = "source", "frame", "time", "speed", "top_speed", "direction", "u", "v", "error"
# ``top_speed`` is that of this share of the pixels: an animal fills little of its frame.
_FASTEST = 0.01
_NO_RATE = "the frames have no times, so the table's time counts frames. Pass --fps for seconds."
# Besides numbers and formulas, a spreadsheet changes truth values and dates. These are the words,
# and the months' first letters, of English, German, French, Spanish, Portuguese, Italian and Dutch.
_TRUTHS = "true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|falso|vero|waar|onwaar"
_MONTHS = "jan|ene|gen|f[eé][bv]|m[aä]r|mr[zt]|maa|a[pbv]r|ma[yig]|mei|ju[nli]|giu|lug|aug|ago|aoû"
_MONTHS += "|se[pt]|o[ckut]t|nov|d[eéi][cz]"
_DATE = rf"(\w+,? +)?(\d+\W*)?({_MONTHS})[^\W\d_]*\W*\d[\W\dapm]*"
_NO_TEXT = re.compile(rf"({_TRUTHS})\s*|{_DATE}", re.IGNORECASE)


class Table(Output):
    """Without flow files, it keeps its rows beside it as they come, so that the run can resume."""

    suffixes = (".csv",)

    def check(self, job: Job) -> None:
        super().check(job)
        self._rows = None if job.keeps_flows or job.one_pair else Rows(self.path, job)

    def has(self, scene: Scene, first: int) -> bool:
        return self._rows is not None and scene.flow_name(first) in self._rows.kept

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        rows, warned = self._rows, job.one_pair
        with (
            rows.open() if rows else nullcontext(lambda *_: None) as keep,
            atomic_path(self.path) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(",".join(_COLUMNS) + "\r\n")

            def add(scene: Scene, step: Step) -> None:
                nonlocal warned
                name, frame = scene.flow_name(step.first), step.frames[0]
                if rows and name in rows.kept:
                    cells = rows.kept[name]
                else:
                    cells = ["" if math.isnan(x) else f"{x:.6g}" for x in _measure(step)]
                    keep(name, cells)
                if frame.time is None and not warned:
                    warned = True
                    warnings.warn(_NO_RATE, stacklevel=1)
                time = round(float(frame.tick if frame.time is None else frame.time), 9)
                file.write(f"{_as_text(scene.name)},{step.first},{time},{','.join(cells)}\r\n")

            yield add


def _measure(step: Step) -> list[float]:
    """The columns from ``speed`` on, over the pixels whose flow is known."""
    flow = step.flow
    known = flow[0].isfinite()
    vectors = flow.flatten(1) if known.all() else flow[:, known]
    speeds = torch.hypot(*vectors)
    fastest = speeds.topk(math.ceil(_FASTEST * len(speeds)), sorted=False).values
    u, v = vectors.mean(1, dtype=torch.float64).tolist()
    images = torch.broadcast_tensors(*(frame.image for frame in step.frames))
    first, second = stretch_dim(torch.stack(images)[None])[0].split(1)
    misses = (resample2d(second, flow[None]) - first).abs().mean(1, keepdim=True)
    error = misses[in_frame(flow[None])].nanmean().item()
    speed, top_speed = speeds.mean().item(), fastest.mean().item()
    return [speed, top_speed, math.degrees(math.atan2(v, u)), u, v, error]


def _as_text(name: str) -> str:
    """A cell that a spreadsheet leaves as it is, even if it parts cells at semicolons or tabs."""
    if not (name[:1].isalpha() or name[:1] in ("", "/")) or _NO_TEXT.fullmatch(name):
        name = f"./{name}"
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,;"\s]', name) else name

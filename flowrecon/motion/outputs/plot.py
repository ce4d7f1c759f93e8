"""The plot that comes with a table: its speeds and their uncertainty against time."""

import csv
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from flowrecon.io.atomic import atomic_path, clear_partials_of
from flowrecon.io.paths import printable
from flowrecon.motion.job import Job
from flowrecon.motion.regions import WHOLE

_CREATOR = "flowrecon's plot of a table"
_HEAD_BYTES = 2048  # within which a file names its creator
_MOST_CURVES = 10  # as many as matplotlib has colours
_MOST_BINS = 1000
_MOST_MARKED = 60
_LONGEST_NAME = 32

_Point = tuple[float, float]


class _Curve:
    """The lowest and the highest point of each bin of rows, so a long table keeps its peaks."""

    def __init__(self) -> None:
        self._bins: list[list[_Point]] = []
        self._rows, self._width = 0, 1

    def add(self, point: _Point) -> None:
        if self._rows == _MOST_BINS * self._width:
            pairs = zip(self._bins[::2], self._bins[1::2], strict=True)
            self._bins, self._width = [_extremes(a + b) for a, b in pairs], 2 * self._width
        if self._rows % self._width:
            self._bins[-1] = _extremes([*self._bins[-1], point])
        else:
            self._bins.append([point])
        self._rows += 1

    def points(self) -> list[_Point]:
        return [point for points in self._bins for point in points]


_Curves = dict[tuple[str, str], dict[str, _Curve]]  # by source and region, and then by column


def plot_table(table: Path, job: Job) -> str | None:
    """Draw a finished table beside it. Return a line on what happened, unless there is one row.

    The plot is SVG, since a PNG in a folder of frames or flows would be taken for one of those.
    Nobody has named the file, so even with ``force`` it replaces only an earlier plot.
    """
    path, panels = table.with_suffix(".svg"), _panels(job)
    curves, has_more = _read(table, panels)
    if all(len(columns["uncertainty"].points()) < 2 for columns in curves.values()):
        return None
    if os.path.lexists(path):
        if not _is_plot(path):
            return f"Drew no plot, since another file is named {path}."
        if not job.force:
            return f"Drew no plot, since {path} exists. --force replaces it."
    has_times = all(scene.frames.fps for scene, _, _ in job.ranges)
    try:
        _draw(path, curves, panels, "Time (s)" if has_times else "Frame", has_more)
    except ImportError:
        return "Drew no plot, since matplotlib is not installed."
    return f"Wrote {path}"


def _panels(job: Job) -> dict[str, str]:
    """The label of each column that is drawn."""
    recordings = [scene.frames for scene, _, _ in job.ranges]
    if job.reference is not None:
        panels = {"speed": "Displacement (px)"}
    elif all(frames.fps and frames.pixel_size for frames in recordings):
        panels = {"speed_m_s": "Speed (m/s)"}
    else:
        panels = {"speed": "Speed (px a pair)"}
    if not job.regions:
        panels["top_speed"] = "Fastest 1% (px)"
    return panels | {"uncertainty": "Uncertainty (px)"}


def _read(table: Path, panels: Mapping[str, str]) -> tuple[_Curves, bool]:
    """The first curves, and whether there are more."""
    curves: _Curves = {}
    has_more = False
    with table.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            # The table puts "./" before a name that a spreadsheet would change.
            source, region = (row[name].removeprefix("./") for name in ("source", "region"))
            key = source, "" if region == WHOLE else region
            if key not in curves and len(curves) < _MOST_CURVES:
                curves[key] = {name: _Curve() for name in panels}
            has_more |= key not in curves
            for name, curve in curves.get(key, {}).items():
                curve.add((float(row["time"]), float(row[name] or math.nan)))
    return curves, has_more


def _extremes(points: list[_Point]) -> list[_Point]:
    known = sorted((point for point in points if not math.isnan(point[1])), key=lambda p: p[1])
    return sorted({known[0], known[-1]}) if known else points[:1]


def _is_plot(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return _CREATOR.encode() in file.read(_HEAD_BYTES)


def _draw(
    path: Path, curves: _Curves, panels: Mapping[str, str], time: str, has_more: bool
) -> None:
    from matplotlib.figure import Figure

    names = _names(list(curves))
    figure = Figure((10, 1 + 2 * len(panels)))
    margins = {"left": 0.09, "right": 0.72 if any(names) else 0.97, "top": 0.94, "bottom": 0.1}
    rows = figure.subplots(len(panels), sharex=True, gridspec_kw=margins)
    for axes, (column, label) in zip(rows, panels.items(), strict=True):
        for columns in curves.values():
            points = columns[column].points()
            marker = "." if len(points) <= _MOST_MARKED else ""
            axes.plot(*zip(*points, strict=True), linewidth=1, marker=marker)
        axes.set(ylabel=label, ylim=(0, None))
    rows[-1].set_xlabel(time)
    if any(names):
        title = f"The first {len(names)}" if has_more else None
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        legend = rows[0].legend(rows[0].lines, [" "] * len(names), title=title, **place)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False, usetex=False, fontsize="small")
    clear_partials_of(path)
    with atomic_path(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(temporary, format="svg", metadata={"Creator": _CREATOR, "Date": None})


def _names(keys: list[tuple[str, str]]) -> list[str]:
    """A source is named only if there are several. A long name keeps its end."""
    has_sources = len({source for source, _ in keys}) > 1
    names = [printable(f"{source * has_sources} {region}".strip()) for source, region in keys]
    return [name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}" for name in names]

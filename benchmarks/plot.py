"""One picture: each peer's time, and that of a copy of the bytes, as a multiple of our time."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .run import Result

_STYLES = {
    "eager": ("eager peers", "o", "tab:blue"),
    "compiled": ("torch.compile", "s", "tab:orange"),
    "other": ("OpenCV", "D", "tab:green"),
    "copy": ("a copy of the bytes", "|", "black"),
}


def save(results: Sequence[Result], title: str, path: Path) -> None:
    points: dict[str, list[tuple[float, int]]] = {}
    for row, result in enumerate(results):
        own, *peers = result.entries
        for peer in peers:
            points.setdefault(peer.kind, []).append((peer.seconds / own.seconds, row))
        if result.copy_seconds:
            points.setdefault("copy", []).append((result.copy_seconds / own.seconds, row))

    figure = Figure(figsize=(9, 1.8 + 0.26 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="tab:red", label="flowrecon")
    for kind, places in points.items():
        label, marker, colour = _STYLES[kind]
        ratios, rows = zip(*places, strict=True)
        axes.scatter(ratios, rows, marker=marker, color=colour, alpha=0.75, label=label, zorder=2)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Time, as a multiple of flowrecon's")
    axes.set_yticks(range(len(results)), [result.title for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    figure.suptitle(title)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, format="png", dpi=120)

"""A file of pages, and what its pages are: times, planes or channels."""

import math
from pathlib import Path

import numpy as np

from flowrecon.io.image import read_picture
from flowrecon.io.picture import Picture

PAGES = {"time": "T", "channels": "C", "planes": "Z"}
UNNAMED, LOST = "?", "!"
_WORDS = {"T": "time", "C": "channels", "Z": "planes", UNNAMED: "no name", LOST: "a lost name"}


class Stack:
    """A picture file, which is a stack of one page. TIFF files and arrays have subclasses.

    Attributes:
        files: All that hold its pages. An OME set has several.
        data_set: Its name within an HDF5 file, which may hold several movies.
        grid: The number of the page at each place along the axes, or -1 if it is missing.
        axes: A letter of `_WORDS`, or Y or X, for each axis of the grid. Each is longer than 1.
        loosely_named: Whether the writer gives its names to any pages, as ImageJ does.
        times: The seconds of each page, if the file states them.
        interval: The seconds from one time to the next, if the file states them.
        pixel_size: A pixel's width and height in metres, if the file states them.
        cut: Whether the file ends before its last page.
    """

    grid: np.ndarray = np.array(0)
    axes = data_set = ""
    loosely_named = cut = False
    times: np.ndarray | None = None
    interval: float | None = None
    pixel_size: tuple[float, float] | None = None

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]

    def read(self, page: int) -> Picture:
        return read_picture(self.path)

    def origin(self, page: int) -> Path:
        return self.path

    def lay_out(self, count: int, axes: str, shape: tuple[int, ...], skipped: int = 0) -> None:
        """Fill the axes with ``count`` pages, after ``skipped`` places that other files fill."""
        grid = np.arange(math.prod(shape)) - skipped
        grid[(grid < 0) | (grid >= count)] = -1
        self.grid = grid.reshape(shape).squeeze()
        self.axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)

    def has_time(self, pages: str | None) -> bool:
        """Whether the file is a recording by itself."""
        return "T" in self._named(pages, alone=True)

    def by_axes(self, pages: str | None, alone: bool) -> np.ndarray:
        """The pages by time, plane and channel. Unless it is ``alone``, the file may lack time."""
        axes = self._named(pages, alone)
        if set(self.axes) & set("YX"):
            raise ValueError(
                f"{self.path}: its pages are the rows or columns of its frames. Transpose it, so "
                "that its axes end in YX."
            )
        if set(axes) - set("TZC") or (alone and axes and "T" not in axes and not pages):
            sizes = zip(self.axes, self.grid.shape, strict=True)
            described = " by ".join(f"{size} ({_WORDS[axis]})" for axis, size in sizes)
            advice = "--pages time if they follow each other in time all the same"
            if set(axes) - set("TZC"):
                advice = (
                    "--pages time, --pages channels or --pages planes for the last unnamed axis"
                )
            cause = "which leaves several readings" if "T" in axes else "and none is named as time"
            raise ValueError(f"{self.path}: its pages are {described}, {cause}. Pass {advice}.")
        order = sorted(range(len(axes)), key=lambda i: "TZC".index(axes[i]))
        shape = [math.prod(self.grid.shape[i] for i in order if axes[i] == axis) for axis in "TZC"]
        return self.grid.transpose(order).reshape(shape)

    def _named(self, pages: str | None, alone: bool) -> str:
        """The axes, once the option and the rules have named all that they can."""
        axes = self.axes
        if len(axes) == 1 and (pages or (alone and self.loosely_named)):
            return PAGES[pages or "time"]
        if pages:
            doubtful = max(map(axes.rfind, UNNAMED + LOST))
            if doubtful < 0 and "T" not in axes:
                doubtful = axes.find("Z")
            if doubtful >= 0:
                axes = axes[:doubtful] + PAGES[pages] + axes[doubtful + 1 :]
        return axes.replace(UNNAMED, "T", 1) if "T" not in axes or pages == "time" else axes

"""Pictures and stacks of one folder as frames in time, each with its channels."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from flowrecon.io import _names
from flowrecon.io._numbering import numbering
from flowrecon.io._stack import UNNAMED, Stack
from flowrecon.io.picture import Picture

# Files that each have this many pages or fewer may well hold channels or double frames.
_FEW_PAGES = 4


class Layout:
    """Where each time, plane and channel lies in some files, by their names and their axes."""

    def __init__(self, stacks: list[Stack], pages: str | None, pairs: str | None) -> None:
        self.stacks = stacks
        paged = any(stack.axes for stack in stacks)
        # The option names the pages of the files, or else what their names leave in doubt.
        self.grids = [stack.by_axes(pages, len(stacks) == 1) for stack in stacks] if paged else []
        movies = any(len(grid) > 1 for grid in self.grids)
        paths = [stack.path for stack in stacks]
        self.named = _names.arrange(paths, None if paged else pages, pairs, movies)
        self._depth = self.grids[0].shape[1] if paged else 1
        self.planes = self.named.files.shape[1] * self._depth
        if paged:
            self._check(pages, pairs)

    def _check(self, pages: str | None, pairs: str | None) -> None:
        first, (_, planes, channels) = self.stacks[0], self.grids[0].shape
        for stack, grid in zip(self.stacks, self.grids, strict=True):
            if grid.shape[1:] != (planes, channels) and not (
                stack.cut and stack is self.stacks[-1]
            ):
                raise ValueError(
                    f"{stack.path} has {grid.shape[1]} planes of {grid.shape[2]} channels, but "
                    f"{first.path.name} has {planes} of {channels}. Pass --pages time if their "
                    "pages follow each other in time, or give each as a source of its own."
                )
        if pages or pairs or len(self.stacks) == 1:
            return
        if first.loosely_named and first.axes == "Z":
            warnings.warn(
                f"The files in {first.path.parent} are taken for times, and their ImageJ slices "
                "for planes. Pass --pages time if the slices are times too.",
                stacklevel=1,
            )
        few = {stack.grid.size if stack.axes == UNNAMED else 0 for stack in self.stacks}
        if len(self.stacks) > 2 and len(few) == 1 and 0 < min(few) <= _FEW_PAGES:
            raise ValueError(
                f"{first.path.parent}: the {min(few)} pages of each file have no name. Pass "
                "--pages time, --pages channels, --pages planes or --pairs double."
            )

    def table(self, plane: int) -> tuple[np.ndarray, Path | None]:
        """A plane's stack and page by time and channel, and the file at which they break off."""
        named, within = divmod(plane, self._depth)
        files = self.named.files[:, named]
        blocks: list[np.ndarray] = []
        missing = self.named.missing and self.stacks[0].path.with_name(self.named.missing)
        if not self.grids:
            return np.stack([files, np.zeros_like(files)], -1), missing or None
        for row in files.tolist():
            cut = [self.stacks[file].path for file in row if self.stacks[file].cut]
            if cut and row != files[-1].tolist():
                raise ValueError(f"{cut[0]}: the file is cut short, though others follow it.")
            if self.grids[row[0]].shape[1:] != self.grids[0].shape[1:]:
                return np.concatenate(blocks), cut[0]
            cells = [_whole(self.grids[file][:, within]) for file in row]
            count = min(map(len, cells))
            if not cut and count < max(map(len, cells)):
                names = " and ".join(self.stacks[file].path.name for file in row)
                raise ValueError(f"{names} are named as channels, but differ in length.")
            cells = [
                np.stack([np.full_like(cell[:count], file), cell[:count]], -1)
                for file, cell in zip(row, cells, strict=True)
            ]
            blocks.append(np.concatenate(cells, 1))
        return np.concatenate(blocks), cut[0] if cut else missing or None


def _whole(pages: np.ndarray) -> np.ndarray:
    """The times from the first to the last that has all of its channels."""
    whole = np.flatnonzero((pages >= 0).all(1))
    return pages[whole[0] : whole[-1] + 1] if len(whole) else pages[:0]


class Series:
    """One plane of a `Layout`. It offers what a `Video` does.

    Attributes:
        numbering: What the files' names say about their times, if each holds one.
        damage: What is wrong after the last frame, if the files break off there.
        data_sets: The names of its movies within HDF5 files.
    """

    def __init__(self, layout: Layout, plane: int) -> None:
        self._stacks, (self._table, cut) = layout.stacks, layout.table(plane)
        self.damage = cut and f"{cut}: cannot be read to its end, which is cut short or missing."
        self.stated_length, self.double = len(self._table), layout.named.double
        used = [
            self._stacks[index] for index in dict.fromkeys(self._table[..., 0].ravel().tolist())
        ]
        used = used or self._stacks[:1]
        self.files = [file for stack in used for file in stack.files]
        self.data_sets = [stack.data_set for stack in used if stack.data_set]
        sizes = {stack.pixel_size for stack in used}
        self.pixel_size = sizes.pop() if len(sizes) == 1 else None
        one_each = len(layout.named.names) == len(self) > 1 and not self.double
        self.numbering = numbering(layout.named.names) if one_each else None
        self.times = self._stated_times()
        self.rate = None
        if self.times is not None:
            steps = self.numbering.steps[-1] if self.numbering else len(self) - 1
            self.rate = float(steps / self.times[-1]) if steps else 1 / (used[0].interval or 1)

    def __len__(self) -> int:
        return len(self._table)

    def read(self, index: int, cursor: int = 0, page: int | None = None) -> list[Picture]:
        """A frame's pages, or only one of them."""
        cells = self._table[index] if page is None else self._table[index, page : page + 1]
        if (cells < 0).any():
            raise ValueError(f"{self._stacks[cells[0, 0]].path}: its set lacks a page or a file.")
        return [self._stacks[stack].read(number) for stack, number in cells.tolist()]

    def origin(self, index: int) -> Path:
        stack, page = self._table[index, 0].tolist()
        return self._stacks[stack].path if page < 0 else self._stacks[stack].origin(page)

    def key_frame(self, index: int) -> int:
        return index

    def loaders(self) -> Iterator[tuple[float | None, Callable[..., list[Picture]]]]:
        for index in range(len(self)):
            time = None if self.times is None else float(self.times[index])
            yield time, partial(self.read, index)
        if self.damage:
            raise ValueError(self.damage)

    def _stated_times(self) -> np.ndarray | None:
        """The pages' own times if they rise, or else those of the names, or of an interval."""
        stacks = [self._stacks[index] for index in self._table[:, 0, 0].tolist()]
        if len(self) > 1 and all(stack.times is not None for stack in stacks):
            pages = zip(stacks, self._table[:, 0, 1].tolist(), strict=True)
            times = np.array([stack.times[page] for stack, page in pages])
            if (np.diff(times) > 0).all():
                return times - times[0]
        if self.numbering and self.numbering.seconds is not None:
            return self.numbering.seconds
        intervals = [stack.interval for stack in stacks]
        if not intervals or None in intervals:
            return None
        if len(set(intervals)) > 1:
            return np.cumsum([0, *np.array(intervals[:-1], float)])
        return (self.numbering.steps if self.numbering else np.arange(len(self))) * intervals[0]

"""The flows of one source, and where they go."""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowrecon._core.checks import check_same_size
from flowrecon._driver import journal
from flowrecon.datasets.scenes import Scene, find_scenes, is_numbered
from flowrecon.io import read_flow, write_flow
from flowrecon.io.image import read_picture

Progress = Callable[[float], object]

_PNG_RANGE = (-512, 511.98)


class Estimator(NamedTuple):
    """A way to find flow.

    Attributes:
        estimate: Takes two frames ``(C, H, W)`` on the CPU, of one shape and any finite range,
            and None or a function to call with the share that is done. Returns ``(2, H, W)`` on
            any device.
        settings: All that changes the flow, as JSON can hold it. A resumed run must repeat it.
        defaults: What a flow was made with if its note is older than a setting, and so lacks it.
    """

    estimate: Callable[[Tensor, Tensor, Progress | None], Tensor]
    settings: Mapping[str, Any]
    defaults: Mapping[str, Any] = {}


class Step(NamedTuple):
    """A pair whose flow is now in ``path``. It is ``kept`` if an earlier run wrote it."""

    scene: Scene | None
    number: int  # of the first frame, within its scene
    path: Path
    first: Tensor
    second: Tensor
    flow: Tensor
    kept: bool = False


Watcher = Callable[[Step], object]


def estimate_pair(
    estimator: Estimator, first: Path, second: Path, output: Path, progress: Progress | None = None
) -> Step:
    """Write the flow between two pictures."""
    frames = [read_picture(path).tensor(path) for path in (first, second)]
    check_same_size(second, frames[1], first, frames[0])
    a, b = torch.broadcast_tensors(*frames)  # one may be grey and the other in colour
    flow = estimator.estimate(a, b, progress)
    _write(output, flow)
    return Step(None, 0, output, a, b, flow)


class Job:
    """One flow file in ``folder`` for each pair of a source.

    ``start`` and ``stop`` count frames through all scenes, one after another.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        folder: Path,
        *,
        suffix: str | None = None,
        split: str | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> None:
        self.scenes = find_scenes(sources, benchmark=True, split=split)
        self.folder, self.suffix = folder, suffix
        self._ranges = list(_ranges(self.scenes, start, stop))
        self._journal = journal.Journal()
        self._digest = functools.lru_cache(4)(journal.digest)
        if not any(len(list(islice(s.frames.stream(*r), 2))) == 2 for s, r in self._ranges):
            name = sources[0] if len(sources) == 1 else f"Each scene of {sources[0]} and the rest"
            raise ValueError(f"{name} has fewer than two frames from frame {start} on.")

    def count(self) -> int | None:
        """How many pairs to expect, if the source says."""
        total = 0
        for scene, (start, stop) in self._ranges:
            ends = [end for end in (stop, scene.frames.stated_length()) if end is not None]
            if not ends:
                return None
            total += max(min(ends) - start - 1, 0)
        return total

    def inputs(self) -> list[Path]:
        """The files that no output may replace: the frames, and a data set's truth."""
        truths = [entry.truth for scene in self.scenes for entry in scene.entries if entry.truth]
        return [*truths, *(path for scene in self.scenes for path in scene.frames.paths)]

    def existing(self) -> list[Path]:
        """The files that a run would replace, or keep when it resumes."""
        return [
            self._path(scene, number)
            for scene, (start, stop) in self._ranges
            for number in self._written(scene)
            if number >= start and (stop is None or number < stop - 1)
        ]

    def check_resumable(self, estimator: Estimator) -> None:
        """Require that the flows in the folder are this run's, as far as the journal knows."""
        settings = json.loads(json.dumps(estimator.settings))
        for scene in self.scenes:
            for number in self._written(scene):
                if not (note := self._journal.read(self._path(scene, number))):
                    continue
                note = note._replace(settings={**estimator.defaults, **note.settings})
                if cause := self._conflict(scene, number, note, settings):
                    raise ValueError(
                        f"{self._path(scene, number)} was made {cause}, so --resume cannot keep "
                        "it. Choose another folder, or pass --force without --resume."
                    )

    def steps(self, estimator: Estimator, resume: bool = False) -> Iterator[Step]:
        """Do the work, one pair at a time."""
        for scene, (start, stop) in self._ranges:
            pairs = pairwise(scene.frames.stream(start, stop))
            for number, ((_, first, _, file), (_, second, _, next_file)) in enumerate(pairs, start):
                names = f"{scene.name}: frame {number + 1}", f"frame {number}"
                later, earlier = (next_file, file) if scene.entries else names
                check_same_size(later, second, earlier, first)
                first, second = torch.broadcast_tensors(first, second)
                path = self._path(scene, number)
                if kept := resume and path.exists():
                    flow = read_flow(path)[0]
                    check_same_size(path, flow, earlier, first)
                else:
                    flow = estimator.estimate(first, second, None)
                    digests = [self._digest(file), self._digest(next_file)]
                    note = journal.Note(_absolute(file), digests, estimator.settings)
                    # A server takes no other format, and KITTI's own writers clamp too.
                    clamps = path.suffix == scene.suffix == ".png"
                    _write(path, flow.clamp(*_PNG_RANGE) if clamps else flow)
                    self._journal.write(path, note)
                yield Step(scene, number, path, first, second, flow, kept)

    def _path(self, scene: Scene, number: int) -> Path:
        return self.folder / (scene.flow_name(number) + (self.suffix or scene.suffix))

    def _written(self, scene: Scene) -> list[int]:
        if scene.entries:
            return [n for n in range(len(scene.entries)) if self._path(scene, n).exists()]
        # A video may not say how long it is, so look at every name that it could need.
        paths = (self.folder / scene.folder).glob(f"*{self.suffix or scene.suffix}")
        return sorted(int(path.stem) for path in paths if is_numbered(path.stem))

    def _conflict(
        self, scene: Scene, number: int, note: journal.Note, settings: Mapping[str, Any]
    ) -> str | None:
        if number + 1 >= len(scene.frames):  # left by a longer source, and not this run's to keep
            return None
        files = [scene.frames.origin(number + step) for step in (0, 1)]
        if note.digests != list(map(self._digest, files)):
            same = note.source == _absolute(files[0])
            return f"from {note.source}{', before its frames changed' * same}"
        for name in {**settings, **note.settings}:
            if (then := note.settings.get(name)) != settings.get(name):
                return f"with {name} {then}, not {settings.get(name)}"
        return None


def _ranges(
    scenes: Sequence[Scene], start: int, stop: int | None
) -> Iterator[tuple[Scene, tuple[int, int | None]]]:
    """Each scene with its own share of the range. A lone video is not scanned for its length."""
    for scene in scenes:
        length = 0 if scene is scenes[-1] or (not start and stop is None) else len(scene.frames)
        if stop is not None and stop < 2:
            return
        if not length or start < length - 1:
            yield scene, (start, stop)
        start, stop = max(start - length, 0), None if stop is None else stop - length


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (links stay, but no "..")


def _write(path: Path, flow: Tensor) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_flow(path, flow)

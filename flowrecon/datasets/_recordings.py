"""Pairs and longer clips from a user's own videos, stacks and folders."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from flowrecon._core.checks import check_integer
from flowrecon.datasets._pair import Pair
from flowrecon.datasets.scenes import Scene, find_scenes, scenes_of
from flowrecon.io.paths import StrPath, as_path, is_listed, is_picture
from flowrecon.io.sources import has_one_page

Source = StrPath | Iterable[StrPath]


class Span(NamedTuple):
    """Which of a `Recordings`' pairs belong to a scene, and which source that is from."""

    source: int
    scene: Scene
    pairs: range


class Recordings(Dataset[Pair]):
    """Each pair of frames in your own recordings, or each longer clip. There is no truth.

    No clip spans two sources, folders, planes, double frames or scenes of a standard data set.
    Frames are those of `Recording`, and are read when they are asked for, so memory does not grow
    with the length of a video. Of a recording that breaks off, the whole frames are taken.
    A scene that is too short gives no clip, and a source that gives none is an error.

    Args:
        sources: One source, or a list of them. A source is a video, a TIFF stack, a folder of
            pictures, a pattern such as ``"trial*/*.png"``, the root of a standard data set, or a
            tuple of pictures, such as one pair. Pictures that stand side by side in the list make
            one source, and exactly two make one pair. They are put in natural order if they come
            alphabetically, or if they differ in one number and come scrambled, as from ``glob``.
            Any other order is kept, and a tuple's always is.
        frames: The length of a clip. One starts at every frame that has enough frames after it.
        gap: How many frames apart those of a clip are. Double frames take neither option.
        whole: Take all of FlyingChairs, whose splits share a folder. Otherwise it gives the
            first split that is there, forward and from the left camera, as every data set does.
        join: The files of a folder or a pattern are parts of one recording, and so are files that
            stand side by side in the list.
        channel: As for `Recording`, and so are ``pages``, ``pairs`` and ``fps``.
        plane: Take only this plane. By default each plane is a recording of its own.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index in range(3):
        ...         fr.write_image(f"{folder}/{index}.png", torch.rand(3, 4, 6))
        ...     pairs = fr.datasets.Recordings(folder)
        ...     len(pairs), pairs[0].clip.shape
        (2, torch.Size([3, 2, 4, 6]))
    """

    def __init__(
        self,
        sources: StrPath | Iterable[Source],
        *,
        frames: int = 2,
        gap: int = 1,
        whole: bool = False,
        join: bool = False,
        channel: int | None = None,
        plane: int | None = None,
        pages: str | None = None,
        pairs: str | None = None,
        fps: float | None = None,
    ) -> None:
        options = {"channel": channel, "plane": plane, "pages": pages, "pairs": pairs, "fps": fps}
        length, gap = check_integer("frames", frames, 2), check_integer("gap", gap, 1)
        # The frames of a clip, counted from its first.
        self._steps = range(0, length * gap, gap)
        self._spans: list[Span] = []
        end = 0
        listed = sources if is_listed(sources) else [sources]
        for source, scenes in enumerate(_open(listed, {"whole": whole, "join": join, **options})):
            before = end
            for scene in scenes:
                if indices := range(end, end + len(self._starts(scene))):
                    self._spans.append(Span(source, scene, indices))
                    end = indices.stop
            if end == before:
                raise ValueError(f"{scenes[0].name}: {self._shortage(scenes)}")
        if not end:
            raise ValueError("sources must name at least one video, stack, folder or pattern.")

    def __len__(self) -> int:
        return self._spans[-1].pairs.stop

    def __getitem__(self, index: int) -> Pair:
        scene, index = self._locate(index)
        return _clip(scene, [(index + t, scene.frames[index + t]) for t in self._steps])

    def __iter__(self) -> Iterator[Pair]:
        """In order, which decodes each frame once."""
        reach = self._steps[-1]
        for span in self._spans:
            starts = self._starts(span.scene)
            recent: deque[tuple[int, Tensor]] = deque(maxlen=reach + 1)
            for frame in span.scene.frames.stream(0, starts[-1] + reach + 1):
                recent.append((frame.index, frame.image))
                if frame.index - reach in starts:
                    yield _clip(span.scene, [recent[t] for t in self._steps])

    def __repr__(self) -> str:
        kind = "pairs" if len(self._steps) == 2 else f"clips of {len(self._steps)} frames"
        return f"Recordings({len(self._spans)} scenes, {len(self)} {kind})"

    def _locate(self, index: int) -> tuple[Scene, int]:
        """A clip's scene, and its first frame's index there."""
        index = range(len(self))[index]
        span = self._spans[bisect_right(self._spans, index, key=lambda span: span.pairs.stop)]
        return span.scene, self._starts(span.scene)[index - span.pairs.start]

    def _starts(self, scene: Scene) -> range:
        """The first frame of each of a scene's clips."""
        frames, reach = scene.frames, self._steps[-1]
        if reach == 1:
            return frames.pair_starts()
        return range(0 if frames.pairs == "double" else len(frames) - reach)

    def _shortage(self, scenes: Sequence[Scene]) -> str:
        """Why these scenes give no clip."""
        if self._steps[-1] == 1:
            return "a source needs at least two frames."
        wanted = f"frames={len(self._steps)} with gap={self._steps.step}"
        if any(scene.frames.pairs == "double" for scene in scenes):
            return (
                f"it holds double frames, and {wanted} would join frames of different pairs. If "
                'they are evenly spaced in time, pass pairs="consecutive".'
            )
        longest = max(len(scene.frames) for scene in scenes)
        return (
            f"{wanted} needs a scene of at least {self._steps[-1] + 1} frames, but the longest "
            f"has {longest}."
        )


def _open(sources: Any, options: dict[str, Any]) -> Iterator[list[Scene]]:
    """The scenes of each source. Files side by side may be times or parts of one recording."""
    listed: list[Any] = [
        list(item) if is_listed(item) else as_path("a source", item) for item in sources
    ]
    reading = {name: value for name, value in options.items() if name not in ("whole", "join")}
    for kind, run in groupby(listed, lambda item: _kind(item, options["join"])):
        items = list(run)
        if kind == "parts":
            yield find_scenes(items, **options)
        elif kind == "stacks" and len(items) > 1:
            places = {path: index for index, path in enumerate(items)}
            scenes = find_scenes(items, **options)
            scenes.sort(
                key=lambda scene: min(places.get(p, len(items)) for p in scene.frames.paths)
            )
            yield from ([scene] for scene in scenes)
        else:
            for item in items:
                if isinstance(item, Path):
                    yield find_scenes([item], **options)
                else:
                    name = str(as_path("a source", item[0]).parent) if item else ""
                    yield scenes_of(name, item, reading)


def _kind(item: Path | list, join: bool) -> str | None:
    if not isinstance(item, Path) or not item.is_file():
        return None
    if join or has_one_page(item):
        return "parts"
    return "stacks" if is_picture(item) or item.suffix == ".npy" else None


def _clip(scene: Scene, frames: Sequence[tuple[int, Tensor]]) -> Pair:
    """Stack the frames, each of which comes with its index."""
    start, first = frames[0]
    for index, image in frames[1:]:
        scene.check_sizes(index - 1, first, image)
    name = scene.flow_name(start) if scene.entries else f"{scene.name}/{start:06}"
    images = torch.broadcast_tensors(*(image for _, image in frames))
    return Pair(torch.stack(images, 1), name=name)

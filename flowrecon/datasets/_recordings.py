"""Pairs from a user's own videos, stacks and folders."""

import glob
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from flowrecon.datasets._pair import Pair
from flowrecon.datasets.scenes import Scene, find_scenes, is_still
from flowrecon.io import Recording
from flowrecon.io.paths import StrPath, as_path

Source = StrPath | Iterable[StrPath]


class Span(NamedTuple):
    """Which of a `Recordings`' pairs belong to a scene, and which source that is from."""

    source: int
    scene: Scene
    pairs: range


class Recordings(Dataset[Pair]):
    """Each pair of consecutive frames in your own recordings. There is no truth.

    No pair spans two sources, two folders or two scenes of a standard data set. Frames are read
    when they are asked for, so memory does not grow with the length of a video. A clip has one
    channel if its files are grey. Frames of signed or float TIFF files may leave [0, 1].

    Args:
        sources: One source, or a list of them. A source is a video, a TIFF stack, a folder of
            pictures, a pattern such as ``"trial*/*.png"``, the root of a standard data set, or a
            tuple of pictures, such as one pair. Pictures that stand side by side in the list make
            one source.
        whole: Take all of FlyingChairs, whose splits share a folder. Otherwise it gives the
            first split that is there, as every data set does.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index in range(3):
        ...         fr.write_image(f"{folder}/{index}.png", torch.rand(3, 4, 6))
        ...     pairs = fr.datasets.Recordings(folder)
        ...     len(pairs), pairs[0].clip.shape
        (2, torch.Size([3, 2, 4, 6]))
    """

    def __init__(self, sources: StrPath | Iterable[Source], *, whole: bool = False) -> None:
        self._spans: list[Span] = []
        end = 0
        listed = [sources] if _is_path(sources) else sources
        for source, scenes in enumerate(_open(listed, whole)):
            before = end
            for scene in scenes:
                if pairs := range(end, end + len(scene.frames) - 1):
                    self._spans.append(Span(source, scene, pairs))
                    end = pairs.stop
            if end == before:
                raise ValueError(f"{scenes[0].name}: a source needs at least two frames.")
        if not end:
            raise ValueError("sources must name at least one video, stack, folder or pattern.")

    def __len__(self) -> int:
        return self._spans[-1].pairs.stop

    def __getitem__(self, index: int) -> Pair:
        scene, index = self._locate(index)
        return _pair(scene, index, scene.frames[index], scene.frames[index + 1])

    def __iter__(self) -> Iterator[Pair]:
        """In order, which decodes each frame once."""
        for span in self._spans:
            for index, frames in enumerate(pairwise(span.scene.frames)):
                yield _pair(span.scene, index, *frames)

    def __repr__(self) -> str:
        return f"Recordings({len(self._spans)} scenes, {len(self)} pairs)"

    def _locate(self, index: int) -> tuple[Scene, int]:
        """A pair's scene, and its first frame's index there."""
        index = range(len(self))[index]
        span = self._spans[bisect_right(self._spans, index, key=lambda span: span.pairs.stop)]
        return span.scene, index - span.pairs.start


def _is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike)) or not isinstance(value, Iterable)


def _open(sources: Any, whole: bool) -> Iterator[list[Scene]]:
    listed: list[Any] = [
        as_path("a source", item) if _is_path(item) else list(item) for item in sources
    ]
    for loose, items in groupby(listed, lambda item: isinstance(item, Path) and is_still(item)):
        if loose:
            yield find_scenes(list(items))
            continue
        for item in items:
            if not isinstance(item, Path):
                frames = Recording(item)
                yield [Scene(str(frames.paths[0].parent), frames)]
            elif item.exists() or any(glob.iglob(str(item), recursive=True)):  # noqa: PTH207
                yield find_scenes([item], whole=whole)
            else:
                raise FileNotFoundError(
                    f"{item}: no such video or folder, and no picture matches it."
                )


def _pair(scene: Scene, index: int, first: Tensor, second: Tensor) -> Pair:
    scene.check_sizes(index, first, second)
    name = scene.flow_name(index) if scene.entries else f"{scene.name}/{index:06}"
    return Pair(torch.stack(torch.broadcast_tensors(first, second), 1), name=name)

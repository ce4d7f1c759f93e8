"""The named parts of a recording's frames that get rows of their own."""

import hashlib
import math
import os
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrecon.io.labels import read_labels
from flowrecon.io.paths import StrPath, as_path
from flowrecon.io.recording import Recording
from flowrecon.motion.moving import Background
from flowrecon.motion.scaling import Size, size_of
from flowrecon.motion.step import Step

Region = StrPath | Sequence[float] | Tensor | np.ndarray

MOVING = "moving"
WHOLE = "all"  # the name of the whole frame, where no regions are given
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_NUMBERS = re.compile(rf"[(\[]?\s*{_NUMBER}(?:(?:\s*[,;]\s*|\s+){_NUMBER})*[\s,;]*[)\]]?")
_FORMS = "left,top,width,height in pixels, a picture, or the word moving"


class Area(NamedTuple):
    """A region in one frame.

    Attributes:
        pixels: Picks its pixels from a flattened map.
        later: For the body that moves, its pixels in the pair's second frame.
    """

    name: str
    pixels: np.ndarray | slice
    later: np.ndarray | None = None


class _Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _Mask(NamedTuple):
    size: Size
    pixels: np.ndarray


class Regions:
    """Named rectangles, masks, labels, and the largest thing that moves.

    Args:
        regions: A dict from names to regions, or texts as ``--region`` takes them. A region is
            ``(left, top, width, height)``, ``"moving"``, the path of a picture, or an ``(H, W)``
            array. A picture or an array is 0 outside its regions. If it has several other values,
            each is a region, whose name ends in an underscore and that value.

    Attributes:
        names: The name of each region, in order.

    Example:
        >>> labels = torch.tensor([[0, 4, 4], [7, 7, 0]])
        >>> fr.motion.Regions({"corner": (0, 0, 2, 1), "cell": labels}).names
        ['corner', 'cell_4', 'cell_7']
    """

    def __init__(self, regions: Mapping[str, Region] | Iterable[str] | str = ()) -> None:
        if isinstance(regions, Mapping):
            named = list(regions.items())
        else:
            texts = [regions] if isinstance(regions, str | os.PathLike) else regions
            named = [_named(text, number) for number, text in enumerate(texts, 1)]
        self.paths: list[Path] = []  # the pictures that were read
        self._shapes: dict[str, _Rectangle | _Mask | None] = {}  # None is the thing that moves
        for given, region in named:
            for name, shape in self._read(str(given), region).items():
                if name in self._shapes:
                    raise ValueError(f"Two regions are named {name!r}. Give each its own name.")
                self._shapes[name] = shape
        self.names = list(self._shapes)
        # The threads that prepare pairs may be at the end of one scene and the start of the next.
        self._background, self._lock = lru_cache(2)(Background), threading.Lock()

    def __len__(self) -> int:
        return len(self.names)

    def masks(self, recording: Recording, step: Step) -> Iterator[tuple[str, Tensor]]:
        """Each region's name, with its boolean ``(H, W)`` mask in the first frame of a step."""
        for area in self.areas(recording, step):
            mask = np.zeros(size_of(step.flow), bool)
            mask.reshape(-1)[area.pixels] = True
            yield area.name, torch.from_numpy(mask)

    def areas(self, recording: Recording, step: Step) -> Iterator[Area]:
        """The same as `masks`, in a form that costs only as much as each region has pixels."""
        self.check(size := size_of(step.flow), step.frames[0].path)
        for name, shape in self._shapes.items():
            if isinstance(shape, _Rectangle):
                starts = size[1] * np.arange(shape.top, shape.top + shape.height) + shape.left
                yield Area(name, (starts[:, None] + np.arange(shape.width)).ravel())
            elif isinstance(shape, _Mask):
                yield Area(name, shape.pixels)
            else:
                with self._lock:
                    background = self._background(recording)
                yield Area(name, *map(background.body, step.frames))

    def check(self, size: Size, source: object) -> None:
        """Raise a ValueError unless the regions fit frames of this height and width."""
        frames = f"the frames of {source} are {size[1]} wide and {size[0]} high"
        for name, shape in self._shapes.items():
            if isinstance(shape, _Mask) and shape.size != size:
                own = f"{shape.size[1]} wide and {shape.size[0]} high"
                raise ValueError(f"The picture of the region {name!r} is {own}, but {frames}.")
            if isinstance(shape, _Rectangle):
                right, bottom = shape.left + shape.width, shape.top + shape.height
                if right > size[1] or bottom > size[0]:
                    raise ValueError(
                        f"The region {name!r} reaches to x = {right} and y = {bottom}, but "
                        f"{frames}. A rectangle is left,top,width,height."
                    )

    def describe(self) -> str:
        """A short text that differs for any other regions."""
        content = hashlib.sha256()
        for name, shape in self._shapes.items():
            is_mask = isinstance(shape, _Mask)
            parts = (shape.size, shape.pixels.tolist()) if isinstance(shape, _Mask) else shape
            content.update(ascii((name, is_mask, parts)).encode())
        names = ", ".join(self.names[:3] + ["..."] * (len(self) > 3))
        return f"{names} ({content.hexdigest()[:12]})"

    def _read(self, name: str, region: Region) -> Mapping[str, _Rectangle | _Mask | None]:
        if isinstance(region, str):
            if region.strip().lower() == MOVING:
                return {name: None}
            region = _numbers(region) or region
        if isinstance(region, str | os.PathLike):
            if not (path := as_path("region", region)).is_file():
                raise ValueError(f"{str(region)!r} is no file and no region. Give {_FORMS}.")
            self.paths.append(path)
            return _masks(name, *read_labels(path))
        values = region.detach().cpu().numpy() if isinstance(region, Tensor) else np.asarray(region)
        if values.ndim == 1:
            return {name: _rectangle(name, values.tolist())}
        if values.ndim == 3 and len(values) == 1:
            values = values[0]
        if values.ndim != 2 or values.dtype.kind not in "buif" or (values % 1 != 0).any():
            raise ValueError(
                f"The region {name!r} must be four numbers, or booleans or whole numbers of shape "
                f"(H, W), but is {values.dtype} of shape {values.shape}."
            )
        return _masks(name, values.astype(np.int64))


def _named(text: str, number: int) -> tuple[str, Region]:
    """Split ``name=region``. A region without a name is called after its file or its place."""
    if not isinstance(text, str | os.PathLike):
        raise TypeError(
            f"regions must be texts, or a dict from names to regions, but has {text!r}."
        )
    text = os.fspath(text)
    name, equals, region = (part.strip() for part in text.partition("="))
    if equals and name and not os.path.isfile(text):  # noqa: PTH113 (any text is safe here)
        return name, region
    if text.strip().lower() == MOVING:
        return MOVING, text
    return f"region{number}" if _numbers(text) else Path(text).stem, text


def _numbers(text: str) -> list[float]:
    """Those of a list of numbers, or none. Beside semicolons or tabs, a comma is a decimal one."""
    plain = unicodedata.normalize("NFKC", text).strip()
    if ";" in plain or "\t" in plain:
        plain = re.sub(r"(?<=\d),(?=\d)", ".", plain)
    return [float(x) for x in re.findall(_NUMBER, plain)] if _NUMBERS.fullmatch(plain) else []


def _rectangle(name: str, numbers: Sequence[float]) -> _Rectangle:
    """Its edges go to the nearest edges of pixels."""
    if len(numbers) != 4:
        raise ValueError(
            f"The region {name!r} has {len(numbers)} numbers, but a rectangle has four: "
            "left,top,width,height."
        )
    if all(map(math.isfinite, numbers)):
        x, y, width, height = numbers
        left, top, right, bottom = (math.floor(e + 0.5) for e in (x, y, x + width, y + height))
        in_pixels = min(width, height) >= 1
        if in_pixels and left >= 0 and top >= 0:
            return _Rectangle(left, top, right - left, bottom - top)
    raise ValueError(
        f"The region {name!r} must begin within the frame, and be at least one pixel wide and "
        f"high, but its left,top,width,height is {','.join(f'{x:g}' for x in numbers)}."
    )


def _masks(name: str, labels: np.ndarray, is_coloured: bool = False) -> dict[str, _Mask]:
    flat, size = labels.ravel(), (labels.shape[0], labels.shape[1])
    if not len(inside := np.flatnonzero(flat > 0)):
        raise ValueError(f"The region {name!r} has no pixels, since its picture is 0 all over.")
    inside = inside[flat[inside].argsort(kind="stable")]
    values, starts = np.unique(flat[inside], return_index=True)
    names = [f"{name}_{value:06x}" if is_coloured else f"{name}_{value}" for value in values]
    groups = zip(names if len(names) > 1 else [name], np.split(inside, starts[1:]), strict=True)
    return {name: _Mask(size, pixels) for name, pixels in groups}

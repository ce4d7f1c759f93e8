"""The transforms that give a student a harder view of its teacher's frames.

They are drawn on the CPU, so that checking a draw never waits for a GPU.
"""

import math

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.objective.transform import CentralCrop, PairTransform

Range = tuple[float, float]

_DRAWS_PER_ROUND = 128
_ROUNDS = 64
_CORNERS = ((-1.0, -1.0, 1.0, 1.0), (-1.0, 1.0, -1.0, 1.0), (1.0, 1.0, 1.0, 1.0))


def random_affine(
    frame: Tensor,
    *,
    generator: torch.Generator | None = None,
    zoom: Range = (1.0, 1.5),
    squeeze: Range = (0.86, 1.16),
    rotation: Range = (-0.2, 0.2),
    shift: Range = (-0.1, 0.1),
    flip: tuple[float, float] = (0.5, 0.5),
    relative_zoom: Range = (0.985, 1.015),
    relative_rotation: Range = (-0.015, 0.015),
    relative_shift: Range = (-0.0075, 0.0075),
    shear: bool = False,
) -> PairTransform:
    """Draw an affine map for each pair, and a slightly different one for its second frame.

    Each setting is uniform in its range. Draws repeat until both results lie inside their frames.

    Args:
        frame: ``(N, C, H, W)``. Only its shape is read.
        generator: Seeds the draws.
        zoom: The magnification.
        squeeze: Multiplies the zoom along x, and divides it along y.
        rotation: In radians.
        shift: Along each axis, in halves of the frame.
        flip: The probabilities of a horizontal and of a vertical flip, which both frames share.
        relative_zoom: With the next two, the further map of the second frame.
        relative_rotation: In radians.
        relative_shift: In halves of the frame.
        shear: Rotate as if the frame were square, as ARFlow does.

    Example:
        >>> first, second, flow = torch.rand(3, 4, 2, 32, 48)
        >>> transform = fr.objective.random_affine(first, generator=torch.Generator())
        >>> first, second, flow, mask = transform(first, second, flow)
        >>> bool(mask.all())
        True
    """
    _check_frame(frame)
    zoom = _range("zoom", zoom, positive=True)
    squeeze = _range("squeeze", squeeze, positive=True)
    relative_zoom = _range("relative_zoom", relative_zoom, positive=True)
    rotation, shift = _range("rotation", rotation), _range("shift", shift)
    relative_rotation = _range("relative_rotation", relative_rotation)
    relative_shift = _range("relative_shift", relative_shift)
    chances = _pair(flip)
    if not chances or not all(0 <= chance <= 1 for chance in chances):
        raise ValueError(f"flip must be two probabilities, horizontal first, but got {flip!r}.")

    batch, aspect = frame.shape[0], 1.0 if shear else frame.shape[3] / frame.shape[2]
    count = _DRAWS_PER_ROUND * (batch + 1)
    kept = torch.empty(0, 2, 2, 3, dtype=torch.float64, device="cpu")
    for _ in range(_ROUNDS):
        first = _draw(count, generator, aspect, zoom, squeeze, rotation, shift)
        relative = _draw(
            count, generator, aspect, relative_zoom, (1, 1), relative_rotation, relative_shift
        )
        maps = torch.linalg.inv(torch.stack((first, relative @ first), 1))[:, :, :2]
        reach = (maps @ maps.new_tensor(_CORNERS)).abs().amax((1, 2, 3))
        kept = torch.cat((kept, maps[reach <= 1 + 1e-12]))[:batch]
        if len(kept) == batch:
            flipped = _uniform((batch, 1, 1, 3), (0, 1), generator) < kept.new_tensor([*chances, 0])
            return PairTransform(*torch.where(flipped, -kept, kept).unbind(1))
    raise ValueError(
        f"Fewer than {batch} of {count * _ROUNDS} draws stayed inside a frame of {frame.shape[2]}x"
        f"{frame.shape[3]} with {zoom=}, {rotation=} and {shift=}. Zoom in further, or move less."
    )


def random_crop_and_zoom(
    frame: Tensor, *, generator: torch.Generator | None = None, zoom: Range = (1.0, 1.5)
) -> PairTransform:
    """Draw a crop for each pair, anywhere in the frame, and enlarge it to the frame's size.

    Args:
        frame: ``(N, C, H, W)``. Only its shape is read.
        generator: Seeds the draws.
        zoom: The range of the magnification, from 1 up.

    Example:
        >>> flow = torch.ones(1, 2, 8, 8)
        >>> fr.objective.random_crop_and_zoom(flow, zoom=(2, 2)).flow(flow)[0, :, 0, 0]
        tensor([2., 2.])
    """
    _check_frame(frame)
    zoom = _range("zoom", zoom)
    if zoom[0] < 1:
        raise ValueError(f"zoom must start at 1 or above for a crop, but got {zoom}.")
    share = 1 / _uniform((frame.shape[0], 1), zoom, generator)
    centre = (1 - share) * _uniform((frame.shape[0], 2), (-1, 1), generator)
    return _crop(share.expand(-1, 2), centre)


def crop_and_zoom(frame: Tensor, *, margin: int = 64, rim: str = "frame") -> PairTransform:
    """Cut ``margin`` pixels from each side of ``(N, C, H, W)`` and enlarge the rest, as in UFlow.

    Along its rim the result is interpolated with the pixels of the ``"frame"`` beyond the crop.
    With ``rim="crop"`` the crop's own border repeats instead, as in UFlow's and SMURF's code.

    Example:
        >>> flow = torch.ones(1, 2, 8, 12)
        >>> fr.objective.crop_and_zoom(flow, margin=2).flow(flow)[0, :, 0, 0]
        tensor([1.5000, 2.0000])
    """
    _check_frame(frame)
    margin = checks.check_integer("margin", margin, 0)
    checks.check_choice("rim", rim, ("frame", "crop"))
    batch, _, height, width = frame.shape
    if 2 * margin >= min(height, width):
        raise ValueError(f"margin={margin} leaves nothing of a frame of {height}x{width}.")
    share = 1 - 2 * margin / torch.tensor([width, height], dtype=torch.float64, device="cpu")
    transform = _crop(share.expand(batch, 2), share.new_zeros(batch, 2))
    return transform if rim == "frame" else CentralCrop(*transform)


def _crop(share: Tensor, centre: Tensor) -> PairTransform:
    maps = torch.cat((torch.diag_embed(share), centre[:, :, None]), 2)
    return PairTransform(maps, maps)


def _uniform(shape: tuple[int, ...], bounds: Range, generator: torch.Generator | None) -> Tensor:
    device = "cpu" if generator is None else generator.device
    draw = torch.rand(shape, generator=generator, device=device, dtype=torch.float32)
    return bounds[0] + (bounds[1] - bounds[0]) * draw.cpu().double()


def _draw(
    count: int,
    generator: torch.Generator | None,
    aspect: float,
    zoom: Range,
    squeeze: Range,
    rotation: Range,
    shift: Range,
) -> Tensor:
    """``(count, 3, 3)``: maps from the original frame to the transformed one."""
    scale, stretch, angle, shift_x, shift_y = (
        _uniform((count,), bounds, generator) for bounds in (zoom, squeeze, rotation, shift, shift)
    )
    scale_x, scale_y, zero = scale * stretch, scale / stretch, torch.zeros_like(scale)
    entries = (
        *(scale_x * angle.cos(), scale_y * angle.sin() / aspect, shift_x),
        *(-scale_x * angle.sin() * aspect, scale_y * angle.cos(), shift_y),
        *(zero, zero, zero + 1),
    )
    return torch.stack(entries, 1).view(count, 3, 3)


def _check_frame(frame: Tensor) -> None:
    checks.check_image("frame", frame)
    checks.check_pixels("frame", frame, "transform")


def _pair(values: object) -> Range | None:
    pair = tuple(map(checks.plain, checks.items(values) or ()))
    finite = all(isinstance(value, (int, float)) and math.isfinite(value) for value in pair)
    return (pair[0], pair[1]) if len(pair) == 2 and finite else None


def _range(name: str, bounds: Range, *, positive: bool = False) -> Range:
    pair = _pair(bounds)
    if not pair or pair[0] > pair[1] or (positive and pair[0] <= 0):
        numbers = "positive numbers" if positive else "numbers"
        raise ValueError(f"{name} must be two finite {numbers}, (low, high), but got {bounds!r}.")
    return pair

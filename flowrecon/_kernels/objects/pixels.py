"""The checks and the parts of twins that these ops share."""

import torch
from torch import Tensor

from flowrecon._kernels.stages import check_planes

DIRECTIONS = 8
SQUARE = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
LONGEST_STEP = 256
_GROUND = 8  # how far from a small thing its ground is looked at


def check_pairs(name: str, frames: Tensor, channels: int | None = None) -> None:
    check_planes(name, frames, (None, channels, None, None))
    if frames.shape[0] % 2:
        raise ValueError(f"{name} must hold pairs, but has {len(frames)} samples.")


def check_like(like: Tensor, channels: int, **planes: Tensor | None) -> None:
    """Require the samples and the size of ``like``."""
    count, _, height, width = like.shape
    shape = count, channels, height, width
    for name, each in planes.items():
        check_planes(name, each, shape, like)


def check_flow(flow: Tensor, frames: Tensor) -> None:
    check_planes("flow", flow, (None, 2, frames.shape[2], frames.shape[3]), frames)
    if frames.shape[0] not in (flow.shape[0], 2 * flow.shape[0]):
        raise ValueError(f"{len(frames)} frames cannot have {len(flow)} flows.")


def new(like: Tensor, channels: int) -> Tensor:
    count, _, height, width = like.shape
    return like.new_empty(count, channels, height, width)


def opposite(frames: Tensor, count: int) -> Tensor:
    """The other frame of each of the first ``count`` samples."""
    return frames.roll(len(frames) // 2, 0)[:count]


def coordinates(like: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's column and row."""
    y, x = (torch.arange(side, device=like.device) for side in like.shape[2:])
    return x, y[:, None]


def near(planes: Tensor, dy: int, dx: int) -> Tensor:
    """What lies that far down and to the right of each pixel."""
    for dim, step in ((2, dy), (3, dx)):
        if step:
            places = torch.arange(step, step + planes.shape[dim], device=planes.device)
            planes = planes.index_select(dim, places.clamp(0, planes.shape[dim] - 1))
    return planes


def taken(planes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The pixels at these whole coordinates."""
    index = y.clamp(0, planes.shape[2] - 1) * planes.shape[3] + x.clamp(0, planes.shape[3] - 1)
    index = index.expand(*planes.shape[:2], -1, -1)
    return planes.flatten(2).gather(2, index.flatten(2)).view(index.shape)


class Landing:
    """Where the vectors end that lead from the pixels ``(x, y)``, by default from their own."""

    def __init__(
        self, flow: Tensor, start: tuple[Tensor | int, Tensor | int] | None = None
    ) -> None:
        x, y = start or coordinates(flow)
        flow = flow.nan_to_num(0).clamp(-(2**25), 2**25)
        self.across, self.down = (flow - flow.floor()).split(1, 1)
        right, down = flow.floor().long().split(1, 1)
        self.x, self.y = x + right, y + down

    def tap(self, planes: Tensor, dy: int, dx: int) -> Tensor:
        return taken(planes, self.x + dx, self.y + dy)

    def sample(self, planes: Tensor) -> Tensor:
        rows = [self.tap(planes, j, 0).lerp(self.tap(planes, j, 1), self.across) for j in (0, 1)]
        return rows[0].lerp(rows[1], self.down)

    def patch(self, planes: Tensor) -> list[Tensor]:
        """Bilinear samples at the offsets of `SQUARE`."""
        taps = [[self.tap(planes, j, i) for i in range(-1, 3)] for j in range(-1, 3)]
        rows = [[row[i].lerp(row[i + 1], self.across) for i in range(3)] for row in taps]
        return [rows[j][i].lerp(rows[j + 1][i], self.down) for j in range(3) for i in range(3)]


def total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def box_sum(planes: Tensor, radius: int) -> Tensor:
    steps = range(-radius, radius + 1)
    rows = total([near(planes, 0, step) for step in steps])
    return total([near(rows, step, 0) for step in steps])


def blurred(planes: Tensor, share: float) -> Tensor:
    """Along each side, take ``share`` from each of the two neighbours."""
    for dy, dx in ((0, 1), (1, 0)):
        planes = planes + share * (near(planes, dy, dx) + near(planes, -dy, -dx) - 2 * planes)
    return planes


def contrast(images: Tensor, dy: int, dx: int) -> Tensor:
    return (images - near(images, dy, dx)).abs().mean(1, keepdim=True)


def stands_out(grey: Tensor, least: float) -> Tensor:
    """Where a pixel differs from the ground by more than ``least`` on three sides."""
    sides = (0, -_GROUND), (0, _GROUND), (-_GROUND, 0), (_GROUND, 0)
    return total([((near(grey, *at) - grey).abs() > least).float() for at in sides]) >= 3


def likeness(x: Tensor) -> Tensor:
    """It falls from 1 much as ``exp(-x)`` does."""
    return (8 / (8 + x.clamp_max(64))) ** 8


def has_neighbour(like: Tensor, dy: int, dx: int) -> Tensor:
    x, y = coordinates(like)
    return (x + dx >= 0) & (x + dx < like.shape[3]) & (y + dy >= 0) & (y + dy < like.shape[2])


def comparable(flow: Tensor, usable: Tensor | None) -> Tensor:
    """1 where a vector can be checked, and 0 where it leaves the frame or its usable pixels."""
    u, v = (
        torch.minimum(pixel + 1 + shift, side - pixel - shift).clamp(0, 1)
        for pixel, shift, side in zip(
            coordinates(flow), flow.split(1, 1), flow.shape[:1:-1], strict=True
        )
    )
    if usable is None:
        return u * v
    return u * v * usable[: len(flow)] * Landing(flow).sample(opposite(usable, len(flow)))

"""Looks for fine detail that stays put where the coarser picture moves, in a grid of squares."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.objects.pixels import check_pairs
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

SHORTEST_SIDE = 48
# A probe has 4x4 blocks of 4x4 pixels, and a rim for the filters.
_SIDE, _BLOCK, _RIM, _MOST_PROBES = 16, 4, 2, 8
_LENGTH, _SCORES = _SIDE + 2 * _RIM, 11
# Detail is harmless below the first squared slope, plus that share of the coarse picture's.
_FAINT, _HARMLESS = 1e-5, 0.02
# A probe moves if a shift explains its change, or if that has a variance of this size.
_PLAIN_CHANGE = 2e-4
# A pattern needs motion in this share of the probes. There, the fine detail of the two frames
# correlates by this much, and it follows at most that share of the motion.
_MOVING, _CORRELATION, _FOLLOWING = 0.32, 0.3, 0.35
# The pixels that change have this share of the detail of their probes, and of the whole frame.
# A thing that moves over a floor would hide it.
_SHOWING = 0.65
# Pixels whose shared levels deviate by more than this show a floor, and no sensor's fault.
_STRONGEST = 0.13
# Shared detail with this kurtosis is hot pixels, which are too few to be seen on what changes.
_SPIKY = 25.0


class Probes(Call):
    """Gives ``(N, 3, 1, 1)``, with 1 for a pattern of pixels, of columns and of rows, or else 0.

    It also gives the probes' scores ``(N, 11, 1, probes)``. They are how surely a probe moves, its
    motion, the harmless level, and the variance and the fourth moment that the frames' pixels
    share. Then come the weight of its change, the variance that its changing pixels share, and the
    three `_terms`.
    """

    images: Tensor

    returns, learnable = "Tensor[]", 0

    def check(self) -> None:
        check_pairs("images", self.images)
        if min(self.images.shape[2:]) < SHORTEST_SIDE:
            raise ValueError(
                f"images must have sides of at least {SHORTEST_SIDE}, "
                f"but has shape {tuple(self.images.shape)}."
            )

    def twin(self) -> list[Tensor]:
        rows, columns = (_places(side, self.images.device) for side in self.images.shape[2:])
        squares = self.images.mean(1)[:, rows[:, None, :, None], columns[:, None]]
        first, second = squares.chunk(2)
        scores = _scores(first, second)
        moving, u, v, faint, variance, fourth, change, showing, *pixels = scores.unbind(1)
        around = torch.maximum(_mean(change * variance), _mean(change) * _mean(variance))
        is_spiky = _mean(fourth) > _SPIKY * _mean(variance) ** 2
        is_hidden = ~is_spiky & (_mean(showing) < _SHOWING * around)
        is_floor = is_hidden | (_mean(variance) > _STRONGEST**2)
        stays = [_stays(*pixels) & ~is_floor]
        # A line of the sensor is the same far along it, unlike a texture's means along lines.
        for dim, along, aside in ((1, u, v), (2, v, u)):
            far = second.roll(-(second.shape[dim] // 2), dim)
            (a, ax), (b, bx) = (_line_detail(x if dim == 1 else x.mT) for x in (first, far))
            energy = (ax * ax + bx * bx).mean(-1) / 2 + faint
            shared, pull = along**2 * (ax * bx).mean(-1), along * ((a - b) * (ax + bx)).mean(-1) / 2
            stays.append(_stays(*_terms(moving, along**2 + 0.05 * aside**2, shared, pull, energy)))
        found = torch.stack(stays, 1) & (_mean(moving)[:, None] > _MOVING)
        return [found[..., None, None].to(scores.dtype), scores.flatten(2)[:, :, None]]

    def forward(self, kernels: Kernels) -> list[Tensor]:
        count, (rows, columns) = len(self.images) // 2, map(_count, self.images.shape[2:])
        probes = rows * columns
        shapes = (3, 1, 1), (_SCORES, 1, probes), (2 * _LENGTH, _LENGTH, probes)
        outputs = [self.images.new_empty((count, *shape)) for shape in shapes]
        limits = _MOVING, _CORRELATION, _FOLLOWING, _SHOWING, _STRONGEST**2, _SPIKY
        reals = _FAINT, _HARMLESS, _PLAIN_CHANGE, *limits
        launch_stages(kernels, "pattern_probes", (self.images,), outputs, (rows, columns), reals)
        return outputs[:2]


def _count(side: int) -> int:
    return min(-(-(side - 2 * _RIM) // _SIDE), _MOST_PROBES)


def _places(side: int, device: torch.device) -> Tensor:
    count = _count(side)
    starts = torch.arange(count, device=device) * (side - _LENGTH) // (count - 1)
    return starts[:, None] + torch.arange(_LENGTH, device=device)


def _mean(values: Tensor) -> Tensor:
    return values.mean((-2, -1))


def _centred(values: Tensor) -> Tensor:
    return values - values.mean((-2, -1), keepdim=True)


def _inner(square: Tensor, dy: int = 0, dx: int = 0) -> Tensor:
    """The square without its rim, moved by this much."""
    return square[..., _RIM + dy : _RIM + dy + _SIDE, _RIM + dx : _RIM + dx + _SIDE]


def _detail(square: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mixed difference, to which columns and rows add nothing, and its two slopes."""
    fine = square.diff(dim=-1).diff(dim=-2)
    across, down = _inner(fine, 0, 1) - _inner(fine, 0, -1), _inner(fine, 1) - _inner(fine, -1)
    return _inner(fine), across / 2, down / 2


def _line_detail(square: Tensor) -> tuple[Tensor, Tensor]:
    """The second difference of the columns' means, and its slope."""
    fine = square[..., _RIM:-_RIM, :].mean(-2).diff(n=2)
    return fine[..., 1:-1], (fine[..., 2:] - fine[..., :-2]) / 2


def _terms(
    moving: Tensor, weight: Tensor, shared: Tensor, pull: Tensor, energy: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The weight of a probe's motion, and with that weight the detail's correlation and its pull.

    The last two are equal for detail that moves along. The pull is 0 for detail that stays put.
    """
    return moving * weight, moving * shared / energy, moving * pull / energy


def _stays(*terms: Tensor) -> Tensor:
    weight, correlation, pull = map(_mean, terms)
    return (correlation > _CORRELATION * weight) & (pull.abs() < _FOLLOWING * correlation)


def _scores(first: Tensor, second: Tensor) -> Tensor:
    (a, ax, ay), (b, bx, by) = _detail(first), _detail(second)
    # White noise is 4 times as strong in the mixed difference as in a pixel.
    noise = _mean((b - a) ** 2) / (4 * _BLOCK**2)
    moving, u, v, slope = _coarse_motion(_inner(first), _inner(second), noise)
    faint = _FAINT + _HARMLESS * slope
    changes = [_inner(second - first, dy, dx) for dy in (0, 1) for dx in (0, 1)]
    change = sum(changes[1:], changes[0]) ** 2
    weight = moving / (_mean(a * a + b * b) / 2 + faint)
    showing = weight * _mean(change), weight * _mean(change * a * b) / 4
    shared = u * u * _mean(ax * bx) + u * v * _mean(ax * by + ay * bx) + v * v * _mean(ay * by)
    pull = (u * _mean((a - b) * (ax + bx)) + v * _mean((a - b) * (ay + by))) / 2
    energy = _mean(ax * ax + ay * ay + bx * bx + by * by) / 4 + faint
    terms = _terms(moving, u * u + v * v, shared, pull, energy)
    moments = _mean(a * b / 4), _mean((a * b / 4) ** 2)
    return torch.stack((moving, u, v, faint, *moments, *showing, *terms), 1)


def _coarse_motion(first: Tensor, second: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
    """How surely the blocks move, their motion shortened to below 1 px, and their squared slope."""
    a, b = (
        _centred(functional.avg_pool2d(x.flatten(0, 1), _BLOCK).unflatten(0, x.shape[:2]))
        for x in (first, second)
    )
    aa, ab, bb = _mean(a * a), _mean(a * b), _mean(b * b)
    # This is the variance of the change, without what a change of the light explains.
    change = 2 * (aa * bb - ab * ab.abs()) / (aa + bb + 1e-12)
    both, rise = a + b, b - a
    across, down = both.diff(dim=-1), both.diff(dim=-2)
    x = _centred(across[..., 1:, :] + across[..., :-1, :]) / (4 * _BLOCK)
    y = _centred(down[..., 1:] + down[..., :-1]) / (4 * _BLOCK)
    rise = rise[..., 1:] + rise[..., :-1]
    t = _centred(rise[..., 1:, :] + rise[..., :-1, :]) / 4
    xx, xy, yy, xt, yt = (_mean(p * q) for p, q in ((x, x), (x, y), (y, y), (x, t), (y, t)))
    slope = xx + yy
    xx, yy = xx + 0.02 * slope + 1e-9, yy + 0.02 * slope + 1e-9
    u, v = (xy * yt - yy * xt) / (xx * yy - xy * xy), (xy * xt - xx * yt) / (xx * yy - xy * xy)
    explained = -(u * xt + v * yt) / (_mean(t * t) + 1e-12)
    telling = torch.maximum(5 * explained - 3, change / _PLAIN_CHANGE - 1).clamp(0, 1)
    evident = (change / (2 * noise + 0.002 * slope + 1e-7) - 1).clamp(0, 1)
    shorter = (1 + u * u + v * v).rsqrt()
    return telling * evident, u * shorter, v * shorter, slope


PROBES = Op("_pattern_probes", Probes)

"""Decides whether a pair flickers, and finds the gain and the offset that even out each row."""

import torch
from torch import Tensor

from flowrecon._kernels.mending.changes import MOST_GAIN
from flowrecon._kernels.mending.segments import HIGH, LOW, MEAN, SQUARE, check_segments
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

STEADY, EVEN, UNEVEN = 0, 1, 2
"""The light stays, changes alike in the whole frame, or changes from row to row."""

# A shift is plausible if its texture's mismatch exceeds the least one by at most this share.
_PLAUSIBLE = 0.15
# At each plausible shift, and at none, flicker has at least this much of its kind of change.
_EVEN, _UNEVEN = 0.45, 0.25
# Bands need this much texture, or this ratio of contrasts, to differ from stripes that deform.
_TEXTURE, _CONTRAST = 0.25, 1.2
# The fit of an even gain is repeated, with less weight on the segments that it missed.
_ROUNDS, _LEAST_WEIGHT = 4, 0.03
# The level of no light lies between these. A row counts as having at least that share of the
# mean light, so that the noise of blank rows is not blown up.
_BLACKS, _DARKEST = (-16.0, 0.02), 0.12
# A segment loses its say on its row between this many typical deviations and twice as many.
_OUTLIER = 5.0


class Gains(Call):
    """Gives the gains and offsets ``(2 * N, 2, H, 1)``, and each pair's kind of light.

    They also stretch the pair to [0, 1] again. For steady light they are exactly 1 and 0.
    """

    segments: Tensor
    changes: Tensor

    returns, learnable = "Tensor[]", 0

    def check(self) -> None:
        check_planes("changes", self.changes, (len(self.segments), 5, 1, None), self.segments)
        check_segments(self.segments, self.margin())

    def margin(self) -> int:
        return self.changes.shape[3] // 2 + 1

    def twin(self) -> list[Tensor]:
        kind = self._kind()
        segments = self.segments[..., self.margin() : -self.margin()]
        levels, squares = segments[:, MEAN], segments[:, SQUARE]
        maps = zip(_even(levels, squares), _uneven(levels, self._black()), strict=True)
        gain, offset = (torch.where(kind == EVEN, even, uneven) for even, uneven in maps)
        low, high = (gain * segments[:, end] + offset for end in (LOW, HIGH))
        low = low.masked_fill(levels.isnan(), 1e9).amin((1, 2, 3), keepdim=True)
        high = high.masked_fill(levels.isnan(), -1e9).amax((1, 2, 3), keepdim=True)
        span = (high - low).clamp_min(1e-3)
        gain = torch.where(kind == STEADY, 1, gain / span)
        offset = torch.where(kind == STEADY, 0, (offset - low) / span)
        return [torch.cat(torch.cat((gain, offset), 2).unbind(1))[..., None], kind]

    def forward(self, kernels: Kernels) -> list[Tensor]:
        count, height = len(self.segments), self.segments.shape[3] - 2 * self.margin()
        shapes = (2 * count, 2, height, 1), (count, 1, 1, 1)
        outputs = [self.segments.new_empty(shape) for shape in shapes]
        limits = _PLAUSIBLE, _EVEN, _UNEVEN, _TEXTURE, _CONTRAST, _LEAST_WEIGHT
        inputs, reals = (self.segments, self.changes), (*limits, *_BLACKS, _DARKEST, _OUTLIER)
        launch_stages(kernels, "row_gains", inputs, outputs, (_ROUNDS,), reals)
        return outputs

    def _black(self) -> Tensor:
        """From the rows that show the same things, by the shift that suits the texture best."""
        first, second = self.segments[:, 0:4:2], self.segments[:, 1:4:2]
        first = first[..., self.margin() : -self.margin()]
        rows = torch.arange(1, first.shape[3] + 1, device=first.device)
        rows = rows + self.changes[:, :1].argmax(3, keepdim=True)
        both = torch.stack((first, second.gather(3, rows.expand_as(first))), 2)
        return _black_level(*both.unbind(1))

    def _kind(self) -> Tensor:
        texture, best = self.changes[:, :1], self.changes[:, :1].amax(3, keepdim=True)
        plausible, still = texture >= best - _PLAUSIBLE * (1 - best).abs(), self.margin() - 1
        plausible[..., still] = True
        least = self.changes[:, 1:4].where(plausible, 1).amin(3, keepdim=True)
        even = least[:, :1] > _EVEN
        uneven = torch.where(even, least[:, 2:], least[:, 1:2]) > _UNEVEN
        telling = (best > _TEXTURE) | (self.changes[:, 4:, :, still, None] > _CONTRAST)
        kind = torch.where(telling & uneven, UNEVEN, EVEN * even)
        return kind.to(self.changes.dtype)


def _total(values: Tensor) -> Tensor:
    return values.sum(2, keepdim=True).sum(3, keepdim=True)


def _even(levels: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the second frame the mean and the variance of the first, where the two are alike."""
    known = levels.isfinite().all(1, keepdim=True).to(levels.dtype)
    levels, squares, weights = levels.nan_to_num(), squares.nan_to_num(), known
    spreads = (squares - levels.square()).clamp_min(0).sqrt()
    for _ in range(_ROUNDS):
        total = _total(weights) + 1e-9
        mean = _total(weights * levels) / total
        variance = (_total(weights * squares) / total - mean.square()).clamp_min(0) + 1e-7
        # Light scales the contrast as it does the mean. The cube leaves room for a dark ground.
        most = ((mean[:, :1] + 1e-4) / (mean[:, 1:] + 1e-4)) ** 3
        gain = (variance[:, :1] / variance[:, 1:]).sqrt()
        gain = gain.clamp(most.clamp_max(1), most.clamp_min(1)).clamp(1 / MOST_GAIN, MOST_GAIN)
        offset = mean[:, :1] - gain * mean[:, 1:]
        miss = (gain * levels[:, 1:] + offset - levels[:, :1]).abs()
        by_motion = torch.minimum(spreads[:, :1], gain * spreads[:, 1:])
        scale = 2 * _total(weights * miss) / total + by_motion + 1e-4
        weights = known * (_LEAST_WEIGHT + (1 + (miss / scale).square()) ** -2)
    return torch.cat((torch.ones_like(gain), gain), 1), torch.cat((0 * offset, offset), 1)


def _uneven(levels: Tensor, black: Tensor) -> tuple[Tensor, Tensor]:
    """Divides each row by its own level, which any vertical motion carries along with it.

    A row's levels, and their ratio, leave out the segments that disagree with the others. So an
    animal draws no streaks on a blank floor, and no moving ones on any still floor.
    """
    levels = levels - black
    least = _DARKEST * levels.nanmean(2, keepdim=True).nanmean((1, 3), keepdim=True).clamp_min(0)
    least = least + 1e-3
    lit = levels.clamp_min(0) + least

    def mean(weights: Tensor) -> Tensor:
        sums = (weights * levels).nansum(2, keepdim=True)
        return (sums / weights.nansum(2, keepdim=True)).maximum(least)

    means, both = mean(_consenting(lit / lit.nanmean(2, keepdim=True), lit)), lit.sum(1, True)
    first, second = mean(_consenting(lit.diff(dim=1) / both, both)).split(1, 1)
    shared = means.prod(1, keepdim=True) * torch.cat((first / second, second / first), 1)
    gain = 1 / torch.where(first > 0, shared.sqrt(), means).nan_to_num(1)
    return gain, -black * gain - 1


def _consenting(values: Tensor, says: Tensor) -> Tensor:
    """1 for the segments whose value is near their row's median, which is weighted by ``says``."""
    says = says.nan_to_num()
    sums = (says[:, :, None] * (values[:, :, None] - values[:, :, :, None]).abs()).nansum(3)
    sums, median = sums.masked_fill(says == 0, 1e9).min(2, keepdim=True)
    # A mean of roots gives little heed to the few rows that an animal crosses.
    roots = (sums / says.sum(2, keepdim=True)).sqrt().masked_fill(sums == 1e9, torch.nan)
    far = _OUTLIER * roots.nanmean(3, keepdim=True).square() + 1e-4
    return (2 - (values - values.gather(2, median)).abs() / far).clamp(0, 1)


def _black_level(levels: Tensor, squares: Tensor) -> Tensor:
    """The level of no light, above which a row's mean and its contrast change in proportion."""
    known = levels.isfinite().all(1, keepdim=True)
    mean, square = (x.where(known, torch.nan).nanmean(2, keepdim=True) for x in (levels, squares))
    spread = (square - mean.square()).clamp_min(0).sqrt()
    (a, b), (a_spread, b_spread) = mean.split(1, 1), spread.split(1, 1)
    # Rows whose textures match count most, since motion has not changed their contrast.
    ours, theirs = (levels.where(known, torch.nan) - mean).split(1, 1)
    aa, ab, bb = (x.nansum(2, keepdim=True) for x in (ours**2, ours * theirs, theirs**2))
    match = (ab / (aa * bb + 1e-12).sqrt()).clamp(0, 1)
    weight = (b - a) * match**2 / (1.02 - match)
    top, bottom = (
        (weight * x).nansum(3, keepdim=True)
        for x in (a * b_spread - b * a_spread, b_spread - a_spread)
    )
    return torch.where(bottom > 0, top / bottom, _BLACKS[0]).clamp(*_BLACKS)


GAINS = Op("_row_gains", Gains)

"""How the light of a pair would have changed, for each vertical shift of its scene.

A horizon or stripes that move look like flicker while rows are compared in place. They differ from
it in that the shift which aligns the texture along the rows also aligns the rows' levels.
"""

import torch
from torch import Tensor

from flowrecon._kernels.mending.segments import MEAN, SQUARE, check_segments
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

MOST_GAIN = 8.0
# The rows that are compared lie in this many strips, with at most that many in each.
_STRIPS, _ROWS = 8, 12
# Smaller changes of a block's level, and of a row's, count little.
_FAINT_BLOCK, _FAINT_ROW = 0.002, 0.004
# A row's change must also exceed these shares of its segments' scatter, and of the frames' slopes.
_SCATTER, _SLOPE = 0.8, 0.4
# The few larger parts agree by this much more by chance. They count above that ratio of contrasts.
_DOUBT, _SCALED = 0.1, 1.12
# An even change of less than this share of the contrast harms no flow, and is left alone.
_HARMLESS = 0.09


class Changes(Call):
    """Gives ``(N, 5, 1, 2 * reach + 1)``, for shifts from ``-reach`` on. The channels are:

    - the mean correlation between the frames' textures along a row, in which blank rows count less;
    - how far the blocks of a grid agree that the light rose, or that it fell, from 0 to 1;
    - the share of the rows whose level changed, with and without one gain for the whole frame;
    - that share if a row may also be scaled, which suits a dark ground but proves no flicker;
    - the ratio of the larger of the frames' contrasts to the smaller one.
    """

    segments: Tensor
    reach: int  # the segments' margin is one more

    learnable = 0

    def check(self) -> None:
        check_segments(self.segments, self.reach + 1)
        if self.reach < 0:
            raise ValueError(f"reach must not be negative, but is {self.reach}.")

    def twin(self) -> Tensor:
        rows = sampled_rows(self.segments.shape[3] - 2 * self.reach - 2, self.segments.device)
        shifts = torch.arange(2 * self.reach + 1, device=rows.device)[:, None]
        rows = torch.stack(torch.broadcast_tensors(rows + self.reach + 1, rows + shifts + 1))

        def read(channels: slice, down: int = 0) -> Tensor:
            """``(2, N, segments, shifts, rows)``."""
            frames = self.segments[:, channels].unbind(1)
            return torch.stack([x[..., at + down] for x, at in zip(frames, rows, strict=True)])

        known = read(MEAN).isfinite().all(0).to(self.segments.dtype)
        levels, squares = (known * read(channels).nan_to_num() for channels in (MEAN, SQUARE))
        slopes = (read(MEAN, 1) - read(MEAN, -1)) / 2
        slopes = known * slopes.where(slopes.isfinite().all(0), 0)
        counts = known.sum(1)
        usable, counts = counts >= 4, counts.clamp_min(1)

        def share(of_rows: Tensor) -> Tensor:
            return (of_rows * usable).sum(-1) / usable.sum(-1).clamp_min(1)

        total = known.sum((1, 3)).clamp_min(1)
        mean = levels.sum((2, 4)) / total
        variance = (squares.sum((2, 4)) / total - mean.square()).clamp_min(0) + 1e-6
        gain = (variance[0] / variance[1]).sqrt().clamp(1 / MOST_GAIN, MOST_GAIN)

        in_row = levels.sum(2) / counts
        first, second = known * (levels - in_row[:, :, None])
        aa, ab, bb = (
            (x * y).sum(1) / counts for x, y in ((first, first), (first, second), (second, second))
        )
        amplitude = ((aa + 1e-7) * (bb + 1e-7)) ** 0.25
        texture = share(ab / amplitude) / share(amplitude).clamp_min(1e-9)
        slopes = (slopes.sum(2) / counts).abs()

        def changed(gain: Tensor, offset: Tensor) -> Tensor:
            gain, offset = gain[..., None], offset[..., None]
            squares = aa - 2 * gain * ab + gain * gain * bb, 2 * gain * ((aa * bb).sqrt() - ab)
            scatter = torch.stack(squares).clamp_min(0).sqrt()
            allowed = _FAINT_ROW + _SCATTER * scatter + _SLOPE * (slopes[0] + gain * slopes[1])
            excess = (gain * in_row[1] + offset - in_row[0]).abs() / allowed
            return share((2 * excess - 1.5).clamp(0, 1))

        as_given = changed(torch.ones_like(gain), torch.zeros_like(gain))
        uneven = torch.minimum(as_given, changed(gain, mean[0] - gain * mean[1]))

        rise, weight = (
            x.unflatten(-1, (_STRIPS, -1)).sum(-1) for x in (levels[1] - levels[0], known)
        )
        strips = _agreement(rise.sum(1, keepdim=True), weight.sum(1, keepdim=True))
        in_quarters = (x.unflatten(1, (4, 2)).sum((2, 4))[..., None] for x in (rise, weight))
        quarters = _agreement(*in_quarters)
        contrast = torch.maximum(gain, 1 / gain)
        # Things on a dark ground cross between blocks, so only larger parts can tell for them.
        parts = (torch.minimum(strips, quarters) - _DOUBT) * (contrast > _SCALED)
        matters = (mean[1] - mean[0]).square() > _HARMLESS**2 * variance.mean(0)
        even = matters * torch.maximum(_agreement(rise, weight), parts)
        return torch.stack((texture, even, *uneven, contrast), 1)[:, :, None]

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.segments.new_empty((len(self.segments), 5, 1, 2 * self.reach + 1))
        reals = _FAINT_BLOCK, _FAINT_ROW, _SCATTER, _SLOPE, _DOUBT, _SCALED, _HARMLESS
        launch_stages(kernels, "light_changes", (self.segments,), (out,), (), reals)
        return out


def _agreement(rise: Tensor, weight: Tensor) -> Tensor:
    signs = rise / (rise.abs() + _FAINT_BLOCK * weight.clamp_min(1))
    return (weight * signs).sum((1, 3)).abs() / weight.sum((1, 3)).clamp_min(1)


def sampled_rows(height: int, device: torch.device) -> Tensor:
    """Their steps are uneven, so that no period of bands can hide between them."""
    count = _STRIPS * min(height // _STRIPS, _ROWS)
    index = torch.arange(count, device=device)
    return index * height // count + index * index // 3 % (height // count)


CHANGES = Op("_light_changes", Changes)

"""Sums up each row of a pair in eight segments, which is all that the search for flicker needs."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.objects.pixels import check_pairs
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

SEGMENTS_IN_ROW = 8
MEAN, SQUARE, LOW, HIGH = (slice(first, first + 2) for first in range(0, 8, 2))
"""The channels. Each of these has the first frame's value, and then the second one's."""
SHORTEST_SIDE = 16


class Segments(Call):
    """Gives ``(N, 8, 8, H + 2 * margin)``: the channels, the segments, and the rows.

    The mean and the mean square are those of the known values of all colours, and NaN if there are
    none, as in the margins. Four pixels are averaged before they are squared, which lowers the
    noise. The highest value leaves out what is saturated in both frames, such as a stamp, because
    that does not follow the light.
    """

    images: Tensor  # all first frames, and then all second ones, in [0, 1] or NaN
    margin: int

    learnable = 0

    def check(self) -> None:
        check_pairs("images", self.images)
        check_rows(*self.images.shape[2:], margin=self.margin)

    def twin(self) -> Tensor:
        width, device = self.images.shape[3], self.images.device
        length = 4 * max(width // (4 * SEGMENTS_IN_ROW), 1)
        starts = torch.arange(SEGMENTS_IN_ROW, device=device) * (width - length)
        columns = starts[:, None] // (SEGMENTS_IN_ROW - 1) + torch.arange(length, device=device)
        pixels = torch.stack(self.images[..., columns].chunk(2), 1)
        pixels = pixels.movedim(2, -2).flatten(-2)
        top = pixels.masked_fill((pixels >= 1).all(1, keepdim=True), 0)
        fours = pixels.unflatten(-1, (-1, 4))
        sums, counts = fours.nansum(-1), fours.isfinite().sum(-1)
        means = torch.cat((sums, sums.square() / counts.clamp_min(1)), 1).sum(-1)
        means = means / counts.sum(-1).repeat(1, 2, 1, 1)
        low, high = pixels.nan_to_num(1).amin(-1), top.nan_to_num(0).amax(-1)
        parts = (means, torch.nan), (low, 1), (high, 0)
        return torch.cat([functional.pad(x.mT, [self.margin] * 2, value=v) for x, v in parts], 1)

    def forward(self, kernels: Kernels) -> Tensor:
        count, _, height, _ = self.images.shape
        out = self.images.new_empty((count // 2, 8, SEGMENTS_IN_ROW, height + 2 * self.margin))
        launch_stages(kernels, "row_segments", (self.images,), (out,), (self.margin,))
        return out


def check_rows(*sides: int, margin: int) -> None:
    if min(sides) < SHORTEST_SIDE or margin < 1:
        raise ValueError(
            f"The frames' sides must be at least {SHORTEST_SIDE} and the margin at least 1, "
            f"but got {sides} and {margin}."
        )


def check_segments(segments: Tensor, margin: int) -> None:
    check_planes("segments", segments, (None, 8, SEGMENTS_IN_ROW, None))
    check_rows(segments.shape[3] - 2 * margin, margin=margin)


SEGMENTS = Op("_row_segments", Segments)

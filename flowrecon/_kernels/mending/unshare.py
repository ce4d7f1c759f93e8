"""Leaves the two frames of a pair no fixed pattern in common.

The first frame keeps the black pixels of a checkerboard and the second the white ones, and the
others are interpolated. Each pixel's offset or gain then reaches one frame alone, where it is mere
noise and favours no motion. A blur would only weaken its pull. Columns and rows lie on both
colours, so against those a frame loses the fine part of its columns' or its rows' means.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.objects.pixels import check_pairs, near
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

_REACH = 8
# A hot or dead pixel lies beyond the middle five levels of a 3x3 square by this many times their
# range, and by that much more.
_RANGES, _STEP = 2.5, 0.03


class Unshare(Call):
    images: Tensor
    found: Tensor  # as `Probes` gives it; a pair with no pattern stays exactly as it is

    learnable = 0

    def check(self) -> None:
        check_pairs("images", self.images)
        check_planes("found", self.found, (len(self.images) // 2, 3, 1, 1), self.images)

    def twin(self) -> Tensor:
        images, (pixels, columns, rows) = (
            self.images,
            (self.found.repeat(2, 1, 1, 1) > 0).split(1, 1),
        )
        n, _, y, x = (torch.arange(side, device=images.device) for side in images.shape)
        kept = ~pixels | (((n >= len(self.found)).view(-1, 1, 1, 1) + y[:, None] + x) % 2 == 0)
        square = [near(images, dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
        low, high = torch.stack(square).sort(0).values[[2, -3]]
        room, middle = _RANGES * (high - low) + _STEP, (high + low) / 2
        square = [
            torch.where(pixels & ((p > high + room) | (p < low - room)), middle, p) for p in square
        ]
        out = torch.where(kept, square[4], sum(square[1::2]) / 4)
        for found, dim in ((columns, 2), (rows, 3)):
            sharp, blurred = (fine.unsqueeze(dim) for fine in _fine(images.mean(dim)))
            out = out - found * torch.where(kept, sharp, blurred)
        return torch.where(pixels | columns | rows, out.clamp(0, 1), images).contiguous()

    def forward(self, kernels: Kernels) -> Tensor:
        shape = self.images.shape
        out, means = (self.images.new_empty(x) for x in (shape, (*shape[:2], 2, max(shape[2:]))))
        inputs, reals = (self.images, self.found), (_RANGES, _STEP)
        launch_stages(kernels, "unshare_pattern", inputs, (out, means), (), reals)
        return out


def _fine(means: Tensor) -> tuple[Tensor, Tensor]:
    """The means less their wide blur, as a kept pixel holds them and as any other does."""
    shifted = functional.pad(means, (_REACH, _REACH), "replicate").unfold(2, 2 * _REACH + 1, 1)
    taps = _REACH + 1 - torch.arange(-_REACH, _REACH + 1, device=means.device).abs()
    wide = (shifted * taps).sum(3) / (_REACH + 1) ** 2
    return means - wide, (shifted[..., _REACH - 1 : _REACH + 2].sum(3) + means) / 4 - wide


UNSHARE = Op("_unshare_pattern", Unshare)

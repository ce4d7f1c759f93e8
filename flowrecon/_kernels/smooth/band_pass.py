"""A symmetric separable filter, less a multiple of the mean over the same window."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

REACH = 8
BOX = (1.0,) * (REACH + 1)


class BandPass(Call):
    images: Tensor
    taps: Sequence[float]  # from the centre outward
    mean_share: float

    learnable = 0

    def check(self) -> None:
        check_planes("images", self.images, (None,) * 4)
        if len(self.taps) != REACH + 1:
            raise ValueError(f"taps must hold {REACH + 1} numbers, but holds {len(self.taps)}.")

    def twin(self) -> Tensor:
        means = filtered(self.images, BOX) / (2 * REACH + 1) ** 2
        return filtered(self.images, self.taps) - self.mean_share * means

    def forward(self, kernels: Kernels) -> Tensor:
        planes = self.images.reshape(-1, 1, *self.images.shape[2:])
        out = torch.empty_like(planes, memory_format=torch.contiguous_format)
        reals = (*self.taps, self.mean_share)
        launch_stages(kernels, "band_pass", (planes,), (out,), (), reals, scratch=2)
        return out.view(self.images.shape)


def filtered(images: Tensor, taps: Sequence[float]) -> Tensor:
    """The filter alone, in plain torch. It repeats the border."""
    reach, sizes = len(taps) - 1, images.shape
    images = functional.pad(images, (reach,) * 4, "replicate")
    for dim in (2, 3):
        total = taps[reach] * images.narrow(dim, 0, sizes[dim])
        for k in range(1, 2 * reach + 1):
            total = total.add(images.narrow(dim, k, sizes[dim]), alpha=taps[abs(k - reach)])
        images = total
    return images


BAND_PASS = Op("_band_pass", BandPass)

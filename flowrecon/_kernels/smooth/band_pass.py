"""A symmetric separable filter, which repeats the border.

If it ``centres``, each channel gives two: the filtered one and the channel itself, both less the
mean over the filter's window.
"""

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
    centres: bool

    learnable = 0

    def check(self) -> None:
        check_planes("images", self.images, (None,) * 4)
        if len(self.taps) != REACH + 1:
            raise ValueError(f"taps must hold {REACH + 1} numbers, but holds {len(self.taps)}.")

    def twin(self) -> Tensor:
        result = filtered(self.images, self.taps)
        if not self.centres:
            return result
        means = filtered(self.images, BOX) / (2 * REACH + 1) ** 2
        return torch.stack((result - means, self.images - means), 2).flatten(1, 2)

    def forward(self, kernels: Kernels) -> Tensor:
        planes = self.images.reshape(-1, 1, *self.images.shape[2:])
        out = planes.new_empty((len(planes), 1 + self.centres, *planes.shape[2:]))
        launch_stages(kernels, "band_pass", (planes,), (out,), (), self.taps, scratch=2)
        return out.view(len(self.images), -1, *planes.shape[2:])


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

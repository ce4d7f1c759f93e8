"""A penalty on the difference of two images, or on one image, masked and summed."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty, apply_penalty, power, weigh
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.gaps import alarm, may_have_gaps
from flowrecon._kernels.loss import Launch, LossCall, check_power
from flowrecon._native import Op


class Photometric(LossCall):
    """The penalty is ``power`` of ``x - y``, or of ``x``. The outer ``rim`` pixels weigh 0."""

    x: Tensor
    y: Tensor | None
    mask: Tensor | None
    squared: bool
    eps: float
    exponent: float
    rim: int
    reduce: bool

    def check(self) -> None:
        if self.y is None:
            checks.check_image("x", self.x)
        else:
            checks.check_pair(self.x, self.y)
        checks.check_mask("mask", self.mask, self.x)
        check_power(self.squared, self.eps, self.exponent, self.x, self.y)
        checks.check_integer("rim", self.rim, 0)

    def twin(self) -> tuple[Tensor, Tensor]:
        return self.with_penalty(self._power)

    def _power(self, z: Tensor) -> Tensor:
        settings = self.squared, self.eps, self.exponent
        if not may_have_gaps(z):
            return power(z, *settings)
        lost, infinite = z.isnan(), z.isinf()
        # A sum's gradient is 0 only where the mask is, and the mask deals with the gaps there.
        if self.reduce:
            return power(z, *settings) + alarm(z, lost)
        values = power(z.masked_fill(lost | infinite, 0), *settings) + alarm(z, lost)
        return torch.where(infinite, z.abs(), values)

    def with_penalty(self, penalty: Penalty) -> tuple[Tensor, Tensor]:
        """The twin, under any penalty in place of the call's own."""
        x, y, mask, dtype = self.x, self.y, self.mask, working_dtype(self.x, self.y)
        if self.rim:
            mask = _interior(x, self.rim) if mask is None else mask * _interior(x, self.rim)
        z = x.to(dtype) if y is None else x.to(dtype) - y.to(dtype)
        if mask is not None and may_have_gaps(z):
            z = z.masked_fill(mask == 0, 0)
        values = apply_penalty(penalty, z)
        return weigh(values, mask, self.reduce, mask is not None and not may_have_gaps(values))

    def launch(self) -> Launch:
        options = (self.rim, self.squared), (self.eps, self.exponent)
        return Launch("photometric", self.x, self.y, self.mask, self.x.shape, self.reduce, *options)


def _interior(like: Tensor, rim: int) -> Tensor:
    batch, _, height, width = like.shape
    x, y = torch.arange(width, device=like.device), torch.arange(height, device=like.device)
    inside = ((y >= rim) & (y < height - rim))[:, None] & (x >= rim) & (x < width - rim)
    return inside.expand(batch, 1, height, width)


PHOTOMETRIC = Op("photometric", Photometric)

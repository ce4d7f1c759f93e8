"""An affine change of a frame pair that carries its flow and its mask along."""

from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon.ops.sparse import known_mean, known_part
from flowrecon.ops.warp import resample2d


class PairTransform(NamedTuple):
    """An affine map for each of two frames, from a point of the result to the point that it shows.

    The frame spans -1 to 1 from edge to edge, x first, as in ``affine_grid``. So one transform
    serves tensors of any size, such as the frames and a flow at a quarter of their size. Every
    result has the size of its input.

    Example:
        >>> transform = fr.objective.crop_and_zoom(torch.empty(1, 3, 8, 8), margin=2)
        >>> transform.flow(torch.ones(1, 2, 8, 8))[0, :, 0, 0]
        tensor([2., 2.])
    """

    first: Tensor
    """``(N, 2, 3)``."""
    second: Tensor
    """``(N, 2, 3)``."""

    def __call__(
        self, first: Tensor, second: Tensor, flow: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Both frames, the flow and the mask. Without a mask, every pixel starts as valid."""
        moved_flow = self.flow(flow)
        if mask is None:
            mask = torch.ones_like(flow[:, :1], dtype=torch.bool)
        return *self.frames(first, second), moved_flow, self.mask(mask)

    def frames(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Resample two frames ``(N, C, H, W)`` bilinearly. Outside them their border repeats."""
        checks.check_pair(first, second, ("first", "second"))
        self._check_batch("first", first)
        return (
            resample2d(first, self._displacement(self.first, first)),
            resample2d(second, self._displacement(self.second, second)),
        )

    def flow(self, flow: Tensor) -> Tensor:
        """The flow ``(N, 2, h, w)`` between the transformed frames, given that between the old."""
        checks.check_flow("flow", flow)
        self._check_batch("flow", flow)
        return self._turned(self._shown(widen(flow))).to(flow.dtype)

    def sparse_flow(self, flow: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """:meth:`flow` for one that is known only where ``valid``, ``(N, 1, h, w)``, is set.

        Unknown pixels take no part, as in :func:`resize_sparse_flow`. It returns the flow, which
        is 0 where it is unknown or shows nothing of the first frame, and its bool mask.
        """
        known, weight = known_part(flow, valid)
        self._check_batch("flow", flow)
        shown, valid = known_mean(self._shown(known), self.mask(weight))
        return torch.where(valid, self._turned(shown), 0).to(flow.dtype), valid

    def mask(self, mask: Tensor) -> Tensor:
        """A mask ``(N, 1, h, w)`` of the first frame, and 0 where the result shows none of it.

        A float mask is interpolated. A bool mask stays true only where every pixel that the
        interpolation reads was true. :meth:`sparse_flow` keeps far more of a sparse flow.
        """
        checks.check_tensor("mask", mask)
        if mask.dim() != 4:
            raise ValueError(f"mask must have shape (N, 1, H, W), but got {tuple(mask.shape)}.")
        checks.check_mask("mask", mask, mask)
        self._check_batch("mask", mask)
        values = widen(~mask if mask.dtype == torch.bool else mask)
        displacement = self._displacement(self.first, values)
        values = resample2d(values, displacement)
        x, y = _centred_pixels(values)
        outside_x = (x + displacement[:, :1]).abs() > mask.shape[3] / 2
        outside = outside_x | ((y + displacement[:, 1:]).abs() > mask.shape[2] / 2)
        if mask.dtype == torch.bool:
            return (values == 0) & ~outside
        return values.masked_fill(outside, 0).to(mask.dtype)

    def swapped(self) -> "PairTransform":
        """The transform of the pair in reverse order: for the backward flow and its mask."""
        return type(self)(self.second, self.first)

    def _displacement(self, maps: Tensor, like: Tensor) -> Tensor:
        """From each pixel of the result to the point that it shows."""
        return _motion(_in_pixels(maps, like), like)

    def _shown(self, flow: Tensor) -> Tensor:
        """The old vectors at the points that the new first frame shows."""
        return resample2d(flow, self._displacement(self.first, flow))

    def _turned(self, shown: Tensor) -> Tensor:
        """Those vectors, as a flow between the new frames."""
        first, second = _in_pixels(self.first, shown), _in_pixels(self.second, shown)
        back = torch.linalg.inv_ex(second).inverse
        turn, (u, v) = _coefficients(back, shown), shown.split(1, 1)
        return _motion(back @ first, shown) + turn[0] * u + turn[1] * v

    def _check_batch(self, name: str, tensor: Tensor) -> None:
        expected = (tensor.shape[0], 2, 3)
        if self.first.shape != expected or self.second.shape != expected:
            raise ValueError(
                f"{name} has {tensor.shape[0]} samples and needs maps of shape {expected}, but the "
                f"transform's are {tuple(self.first.shape)} and {tuple(self.second.shape)}."
            )


class CentralCrop(PairTransform):
    """An enlarged central crop that reads no pixel outside itself: its own border repeats."""

    __slots__ = ()

    def _displacement(self, maps: Tensor, like: Tensor) -> Tensor:
        along_x, along_y, _ = _coefficients(_in_pixels(maps, like), like)
        height, width = like.shape[2:]
        # From the centre to the centres of the crop's outer pixels.
        reach = ((along_x * width + along_y * height - 1) / 2).clamp(min=0)
        here = torch.stack(torch.broadcast_tensors(*_centred_pixels(like)))
        return super()._displacement(maps, like).clamp(-reach - here, reach - here)


def _in_pixels(maps: Tensor, like: Tensor) -> Tensor:
    """``(N, 3, 3)``: the same maps, for pixels counted from the centre of ``like``."""
    half = maps.new_tensor([like.shape[3] / 2, like.shape[2] / 2, 1])
    last_row = maps.new_tensor([0, 0, 1]).expand(maps.shape[0], 1, 3)
    return torch.cat((maps, last_row), 1) * (half[:, None] / half)


def _coefficients(matrices: Tensor, like: Tensor) -> tuple[Tensor, ...]:
    """What multiplies x, y and 1, each ``(N, 2, 1, 1)``. Autocast would round a matmul."""
    rows = matrices[:, :2].to(working_dtype(like)).to(like.device, non_blocking=matrices.is_cpu)
    return rows[..., None, None].unbind(2)


def _centred_pixels(like: Tensor) -> tuple[Tensor, Tensor]:
    y, x = (
        torch.arange(side, dtype=working_dtype(like), device=like.device) - (side - 1) / 2
        for side in like.shape[2:]
    )
    return x, y[:, None]


def _motion(matrices: Tensor, like: Tensor) -> Tensor:
    """``(N, 2, h, w)``: how far each matrix moves each pixel."""
    identity = torch.eye(3, dtype=matrices.dtype, device=matrices.device)
    along_x, along_y, constant = _coefficients(matrices - identity, like)
    x, y = _centred_pixels(like)
    return along_x * x + (along_y * y + constant)

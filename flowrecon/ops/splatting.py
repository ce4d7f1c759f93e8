"""The forward warp: push each pixel along its flow vector."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.precision import savable, widen
from flowrecon._kernels.resample import SPLAT

_MODES = ("sum", "average", "linear", "softmax")

# exp(±reach), and the gradients of a ratio of such numbers, stay finite and normal.
SOFTMAX_REACH = {torch.float32: 50.0, torch.float64: 500.0}


def splat(
    image: Tensor, flow: Tensor, *, mode: str = "sum", weight: Tensor | None = None
) -> Tensor:
    """Warp an image forward: share each pixel bilinearly among the four around ``p + flow(p)``.

    This is the adjoint of :func:`resample2d` with zero padding. What lands outside the frame,
    or has a NaN for its flow, is lost. A pixel that nothing reaches is 0. In an average, one
    whose gradient would overflow has its value but passes no gradient. In float32 that takes a
    total weight below about 1e-36 times the image's values.

    Args:
        image: ``(N, C, H, W)``, floating point.
        flow: ``(N, 2, H, W)`` in pixels.
        mode: How the shares that reach one pixel combine: their ``"sum"``; their
            ``"average"``; or their average weighted by ``weight`` (``"linear"``) or by
            ``exp(weight)`` (``"softmax"``; Niklaus and Liu, 2020). Softmax weights more than 100
            below their sample's largest (1000 in float64) count as equal.
        weight: ``(N, 1, H, W)``, for the last two modes only.

    Example:
        >>> image = torch.tensor([[[[2.0, 4.0, 8.0]]]])
        >>> flow = torch.zeros(1, 2, 1, 3)
        >>> flow[0, 0, 0, 0] = 1
        >>> fr.splat(image, flow), fr.splat(image, flow, mode="average")
        (tensor([[[[0., 6., 8.]]]]), tensor([[[[0., 3., 8.]]]]))
    """
    checks.check_choice("mode", mode, _MODES)
    if (weight is None) != (mode in ("sum", "average")):
        problem = "needs a" if weight is None else "takes no"
        raise ValueError(f'mode="{mode}" {problem} weight; "linear" and "softmax" are weighted.')
    if mode == "sum":
        return backend.run(SPLAT, image, flow)

    values, weight = values_and_weight(image, weight, ("image", "weight"))
    if mode == "softmax" and weight.numel():
        reach = SOFTMAX_REACH[values.dtype]
        largest = weight.detach().nan_to_num().amax((2, 3), keepdim=True)
        weight = (weight - largest + reach).clamp(min=-reach).exp()
    if mode != "average":
        values = values * weight
    sums = backend.run(SPLAT, torch.cat((values, weight), 1), flow)
    if sums.requires_grad and image.numel():
        # The gradient is about the image over the mass, which here would overflow.
        brightest = widen(image.detach()).abs().amax((1, 2, 3), keepdim=True)
        faint = sums[:, -1:].abs() < 64 * torch.finfo(sums.dtype).tiny * (1 + brightest)
        sums = torch.where(faint, sums.detach(), sums)
    return _divide(sums, rescale=mode == "softmax").to(image.dtype)


def values_and_weight(
    image: Tensor, weight: Tensor | None, names: tuple[str, str]
) -> tuple[Tensor, Tensor]:
    """Both, checked and in the dtype in which an average is taken. No weight counts as ones."""
    checks.check_image(names[0], image)
    values = savable(widen(image))
    if weight is None:
        return values, values.new_ones(image.shape[0], 1, *image.shape[2:])
    checks.check_image(names[1], weight, 1)
    checks.check_same_frame(names[1], weight, names[0], image)
    return values, savable(weight.to(values.dtype))


def _divide(sums: Tensor, *, rescale: bool) -> Tensor:
    """The other channels over the last, which is the mass that reached each pixel."""
    reached = sums[:, -1:].detach()
    hole = reached == 0
    if rescale:
        # A second derivative squares the mass, which would overflow. This constant cancels.
        sums = sums / reached.masked_fill(hole, 1)
    total, mass = sums.split((sums.shape[1] - 1, 1), 1)
    return (total / mass.masked_fill(hole, 1)).masked_fill(hole, 0)

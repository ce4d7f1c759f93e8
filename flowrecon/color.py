"""Flows as pictures."""

import math

import torch
from torch import Tensor

from flowrecon._core.checks import check_flow, check_mask, check_number, unbatched

# The wheel of Baker et al., "A Database and Evaluation Methodology for Optical Flow" (2011):
# each corner, and the number of steps from it to the next.
_CORNERS = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1))
_STEPS = (15, 6, 4, 11, 13, 6)
_WHEEL = [
    [a + (b - a) * (255 * step // steps) / 255 for a, b in zip(corner, following, strict=True)]
    for corner, following, steps in zip(_CORNERS, _CORNERS[1:] + _CORNERS[:1], _STEPS, strict=True)
    for step in range(steps)
]
_UNKNOWN = 1e9


def flow_to_rgb(
    flow: Tensor, *, max_flow: float | None = None, valid: Tensor | None = None
) -> Tensor:
    """Colour a flow with the Middlebury wheel: hue is direction, and saturation is length.

    No motion is white, right is red, down is yellow, left is cyan-blue and up is violet. Unknown
    vectors (not finite, or with a component of 1e9 or more) are black.

    Args:
        flow: ``(N, 2, H, W)`` or ``(2, H, W)``, on any device.
        max_flow: The length in pixels that is fully saturated; longer vectors are darkened by a
            quarter. By default the longest known vector of the whole batch. Fix it to keep one
            scale across the calls for a video.
        valid: ``(N, 1, H, W)`` or ``(1, H, W)``. Pixels where it is 0 are unknown too.

    Returns:
        ``(N, 3, H, W)`` or ``(3, H, W)``, float32 in [0, 1], with no gradient.

    Example:
        >>> flow_to_rgb(torch.tensor([1.0, 0.0]).view(2, 1, 1), max_flow=2).flatten()
        tensor([1.0000, 0.5000, 0.5000])
    """
    if one := unbatched(flow, valid=valid):
        return flow_to_rgb(one[0], max_flow=max_flow, valid=one[1])[0]
    check_flow("flow", flow)
    check_mask("valid", valid, flow)
    if max_flow is not None:
        max_flow = check_number("max_flow", max_flow, allow_zero=True)

    flow = flow.detach().float()
    known = (flow.abs() < _UNKNOWN).all(1, keepdim=True)
    if valid is not None:
        known = known & (valid != 0)
    u, v = torch.where(known, flow, 0).unbind(1)
    length = torch.hypot(u, v)[:, None]
    scale = length.amax() if max_flow is None and length.numel() else max_flow or 0
    radius = torch.where(length > 0, length / scale, 0)
    hue = _hue(u, v)
    return torch.where(radius <= 1, 1 - radius * (1 - hue), 0.75 * hue) * known


def _hue(u: Tensor, v: Tensor) -> Tensor:
    wheel = torch.tensor(_WHEEL, dtype=u.dtype, device=u.device)
    last = len(_WHEEL) - 1
    # The wheel's seam points right. The remainder puts v = 0 and v = -0 on the same side of it.
    position = torch.atan2(v, u).remainder(2 * math.pi) * (last / (2 * math.pi))
    below = position.floor().clamp(max=last - 1)
    index = below.long()
    fraction = (position - below).clamp(max=1)
    return torch.stack([torch.lerp(c[index], c[index + 1], fraction) for c in wheel.T], dim=1)

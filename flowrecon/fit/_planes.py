"""Locally affine flow, as a slanted surface such as a road gives."""

import torch
from torch import Tensor

# Beyond this side, float32 loses a window's variance beside the squared coordinates.
MAX_SIDE = 512


def fit_planes(flow: Tensor, weight: Tensor, reach: float) -> Tensor:
    """At each pixel, the value of a plane fitted robustly to the flow around it.

    Args:
        flow: ``(N, 2, H, W)``.
        weight: ``(N, 1, H, W)``, how far each vector can be trusted.
        reach: The distance in pixels over which a vector's influence falls by a factor of e.
    """
    # A GPU's float32 products may keep only the 10 bits of TF32.
    flow, weight = (t.double() if t.is_cuda else t for t in (flow, weight + 1e-9))
    misfit = (_least_squares(flow, weight, reach) - flow).square().sum(1, keepdim=True)
    return _least_squares(flow, weight / (1 + 4 * misfit), reach).float()


def _least_squares(flow: Tensor, weight: Tensor, reach: float) -> Tensor:
    rows, columns = (torch.arange(n, device=flow.device).to(flow) - n / 2 for n in flow.shape[2:])
    # The floor keeps products clear of denormal numbers, which are slow.
    down, across = ((-(t[:, None] - t).abs() / reach).clamp_min(-20).exp() for t in (rows, columns))
    total = down @ weight @ across

    def mean(field: Tensor) -> Tensor:
        return down @ (field * weight) @ across / total

    x, y = columns, rows[:, None]
    mean_x, mean_y, mean_flow = mean(x), mean(y), mean(flow)
    # Adding 1 to the variances flattens a plane along a direction in which it has no support.
    xx, yy = mean(x * x) - mean_x**2 + 1, mean(y * y) - mean_y**2 + 1
    xy = mean(x * y) - mean_x * mean_y
    flow_x, flow_y = mean(flow * x) - mean_flow * mean_x, mean(flow * y) - mean_flow * mean_y
    determinant = (xx * yy - xy**2).clamp_min(1)
    slope_x = (yy * flow_x - xy * flow_y) / determinant
    slope_y = (xx * flow_y - xy * flow_x) / determinant
    return mean_flow + slope_x * (x - mean_x) + slope_y * (y - mean_y)

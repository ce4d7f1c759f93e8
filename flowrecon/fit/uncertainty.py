"""The expected error of a flow's vectors, judged from the frames and from the flow's own shape."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.stages import totals
from flowrecon._kernels.uncertainty.cell_errors import CELL_ERRORS
from flowrecon._kernels.uncertainty.light import LIGHT
from flowrecon._kernels.uncertainty.pixel_errors import PIXEL_ERRORS, guess_error
from flowrecon._kernels.uncertainty.residuals import CELL, RESIDUALS
from flowrecon.fit.frames import Frames


def expected_error(greys: Frames, flow: Tensor) -> Tensor:
    """``(N, 1, H, W)`` in pixels, for a finite flow."""
    greys = greys.without_thin_gaps()
    light = backend.run(LIGHT, greys.images, flow)
    cells = backend.run(CELL_ERRORS, backend.run(RESIDUALS, *greys, flow, light))
    return backend.run(PIXEL_ERRORS, cells, totals(cells), (flow.shape[2], flow.shape[3]))


def beside_rival(flow: Tensor, error: Tensor, rival: Tensor, rival_error: Tensor) -> Tensor:
    """Bring a flow's expected error into the range that a second flow and its own error allow.

    The residual cannot tell an error of 5 pixels from one of 50, but the distance to a good flow
    can. Where the two flows agree within their errors, nothing changes.
    """
    distance = torch.hypot(*(flow - rival).split(1, 1))
    least, most = distance.sub(rival_error, alpha=0.5), distance.add_(rival_error, alpha=2)
    return error.clamp(least, most)


def are_unrelated(uncertainty: Tensor) -> Tensor:
    """Which pairs have frames that share nothing, as at a cut. ``(N,)``, on the same device.

    Every vector of such a pair is no better than a guess.
    """
    least = uncertainty[..., ::CELL, ::CELL].nan_to_num(torch.inf).amin((1, 2, 3))
    # In a tiny frame, even the error of a blank region is that large.
    return (least >= max(guess_error(uncertainty.shape) / 2, 2)) & least.isfinite()

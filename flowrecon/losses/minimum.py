"""The least error over several source frames, as in monodepth2 (Godard et al., 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import weigh
from flowrecon._core.precision import widen
from flowrecon._kernels.gaps import may_have_gaps
from flowrecon.losses.results import Loss, finish, needs_sums, reducing


@reducing
def minimum_loss(
    errors: Sequence[Tensor],
    mask: Tensor | None = None,
    *,
    unwarped: Sequence[Tensor] = (),
    noise: float = 0.0,
    generator: torch.Generator | None = None,
    reduction: str = "mean",
) -> Loss:
    """Charge each pixel the least of its errors, so that one source which shows it is enough.

    Args:
        errors: A map ``(N, C, H, W)`` for each warped source, such as ``reduction="none"``
            gives. Each is averaged over its channels first. Of equal errors the first wins.
        mask: ``(N, 1, H, W)``, bool or float. A constant.
        unwarped: The maps of the sources as they are. This is auto-masking: where one of them
            is lower than every warped error, the pixel counts but teaches the warps nothing.
        noise: The deviation of Gaussian noise on ``unwarped``, which breaks ties at random.
        generator: Seeds the noise. It must be on the maps' device.
        reduction: As for :func:`photometric_loss`.

    Example:
        >>> previous, following = torch.tensor([1.0, 5.0, 6.0, 3.0]).view(2, 1, 1, 1, 2)
        >>> fr.minimum_loss([previous, following], reduction="none")
        tensor([[[[1., 3.]]]])
    """
    reduce = needs_sums(reduction)
    noise = checks.check_number("noise", noise, allow_zero=True)
    _check_maps(errors, unwarped)
    checks.check_mask("mask", mask, errors[0])
    maps = [widen(error).mean(1, keepdim=True) for error in (*errors, *unwarped)]
    least = maps[0]
    for index, error in enumerate(maps[1:], 1):
        if noise and index >= len(errors):
            draw = torch.randn(error.shape, generator=generator, device=error.device)
            error = error + noise * draw
        # torch.minimum would share the gradient of a tie.
        least = torch.where((error < least) | error.isnan(), error, least)
    finite = mask is not None and not may_have_gaps(least)
    return finish(weigh(least, mask, reduce, finite), reduction)


def _check_maps(errors: Sequence[Tensor], unwarped: Sequence[Tensor]) -> None:
    for name, maps in (("errors", errors), ("unwarped", unwarped)):
        checks.check_kind(name, maps, Sequence, "a list or tuple of maps")
        if not errors:
            raise ValueError("errors must hold at least one map, but is empty.")
        for index, error in enumerate(maps):
            checks.check_image(f"{name}[{index}]", error)
            checks.check_same_frame(f"{name}[{index}]", error, "errors[0]", errors[0])

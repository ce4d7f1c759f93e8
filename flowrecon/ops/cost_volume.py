"""Cost volumes."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._kernels.correlation import CORRELATION
from flowrecon._kernels.unit_length import UNIT_LENGTH


def correlation(
    a: Tensor, b: Tensor, *, radius: int = 4, dilation: int = 1, normalize: str = "mean"
) -> Tensor:
    """Score each feature vector of ``a`` against those of ``b`` around the same place.

    Displacements that miss the frame take no time. With the CPU kernels they take no memory
    either, until you write to them.

    Args:
        a: ``(N, C, H, W)``.
        b: The same shape. It counts as 0 outside the frame.
        radius: How many steps the search reaches in each direction.
        dilation: The length of a step, in pixels.
        normalize: The ``"mean"`` or the ``"sum"`` of the products over the channels, or the
            ``"cosine"`` of the two vectors, which is 0, with no gradient, for a zero vector.

    Returns:
        ``(N, (2*radius + 1)², H, W)``. Displacement ``(dy, dx)``, in steps, is channel
        ``(dy + radius) * (2*radius + 1) + dx + radius``.

    Example:
        >>> a = torch.randn(1, 16, 8, 8)
        >>> volume = fr.correlation(a, a.roll(1, 3), radius=1, normalize="cosine")
        >>> divmod(volume[0, :, 4, 4].argmax().item(), 3)  # the middle row, one step right
        (1, 2)
    """
    radius = checks.check_integer("radius", radius, 0)
    dilation = checks.check_integer("dilation", dilation, 1)
    checks.check_choice("normalize", normalize, ("mean", "sum", "cosine"))
    patch, step = (2 * radius + 1,) * 2, (dilation,) * 2
    if normalize != "cosine":
        return backend.run(CORRELATION, a, b, patch, step, normalize == "mean")
    checks.check_pair(a, b, ("a", "b"))
    units = backend.run(UNIT_LENGTH, a), backend.run(UNIT_LENGTH, b)
    volume = backend.run(CORRELATION, *units, patch, step, False)
    return volume.to(torch.promote_types(a.dtype, b.dtype))

"""What the twins of the losses share."""

from torch import Tensor


def weigh(values: Tensor, mask: Tensor | None, reduce: bool) -> tuple[Tensor, Tensor]:
    """The masked map, or its sum for each sample; and the mask's sum for each sample."""
    batch, channels, height, width = values.shape
    if mask is None:
        weight = values.new_ones(batch) * (channels * height * width)
    else:
        mask = mask.to(values.dtype)
        values, weight = values * mask, mask.sum((1, 2, 3)) * channels
    return values.sum((1, 2, 3)) if reduce else values, weight

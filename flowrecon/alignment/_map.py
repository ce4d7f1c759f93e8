"""The map from input to output coordinates, and the crop that undoes it."""

from typing import NamedTuple

from torch import Tensor

from flowrecon._core.checks import check_kind, check_size, check_tensor, items


class CoordinateMap(NamedTuple):
    """``output coordinate = scale * input coordinate + offset``, with pixel centres on integers.

    Attributes:
        scale: ``(y, x)``; 0.25 for an output of stride 4.
        offset: ``(y, x)`` in output pixels: where the input's top-left pixel lies.

    Example:
        >>> half = CoordinateMap(scale=(0.5, 0.5), offset=(-0.25, -0.25))
        >>> half.scale[0] * 10.5 + half.offset[0]  # between input rows 10 and 11
        5.0
    """

    scale: tuple[float, float]
    offset: tuple[float, float]

    @property
    def offset_xy(self) -> tuple[float, float]:
        """The offset with x first, as every other offset in the package has it."""
        return self.offset[1], self.offset[0]


def crop_aligned(tensor: Tensor, map: CoordinateMap, size: tuple[int, int]) -> Tensor:
    """Crop a full-resolution output onto the input's pixels.

    Args:
        tensor: ``(..., h, w)``.
        map: Its map, of scale 1 and with whole offsets.
        size: The input's ``(H, W)``.

    Returns:
        A ``(..., H, W)`` view of ``tensor`` whose pixel ``(y, x)`` lies on the input's ``(y, x)``.

    Raises:
        ValueError: No crop can do that: the scale is not 1, an offset is fractional, or the
            tensor does not cover the input.

    Example:
        >>> row = torch.arange(6).view(1, 6)
        >>> crop_aligned(row, CoordinateMap((1, 1), (0, 2)), (1, 3))
        tensor([[2, 3, 4]])
    """
    check_tensor("tensor", tensor)
    if tensor.ndim < 2:
        raise ValueError(f"tensor must have shape (..., h, w), but got {tuple(tensor.shape)}.")
    check_kind("map", map, CoordinateMap, "one CoordinateMap")
    if not all(len(items(pair) or ()) == 2 for pair in map):
        raise TypeError(f"map must have a (y, x) pair in each field, but got {map}.")
    size = check_size("size", size)
    if map.scale[0] != 1 or map.scale[1] != 1:
        raise ValueError(
            f"map must have scale (1, 1), but has {map.scale}. Upsample to the input's resolution "
            "inside the module, so that the map includes that step."
        )
    if map.offset[0] % 1 != 0 or map.offset[1] % 1 != 0:
        raise ValueError(
            f"map must have whole offsets, but has {map.offset}: the tensor's pixels lie between "
            "the input's, and no crop aligns them."
        )
    top, left = int(map.offset[0]), int(map.offset[1])
    bottom, right = top + size[0], left + size[1]
    if top < 0 or left < 0 or bottom > tensor.shape[-2] or right > tensor.shape[-1]:
        raise ValueError(
            f"tensor must cover the input, which lies on its rows {top} to {bottom - 1} and "
            f"columns {left} to {right - 1}, but is {tensor.shape[-2]}x{tensor.shape[-1]}. "
            "Pad more inside the module."
        )
    return tensor[..., top:bottom, left:right]

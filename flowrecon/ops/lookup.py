"""RAFT's lookup of matching costs."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._kernels.feature_table import FEATURE_TABLE, MAX_LEVELS
from flowrecon._kernels.lookup import LOOKUP, MAX_RADIUS, sharing_gradients


class CorrelationPyramid:
    """Score each feature vector of ``a`` against ``b`` around where a flow points, at each scale.

    These are the costs of RAFT (Teed and Deng, 2020), in its order and scale. The products of all
    pairs of pixels are never stored, so memory grows with the pixels and not with their square.
    Make one object for a pair of frames, and call it with each iteration's flow. ``a``, ``b`` and
    the flow all get gradients.

    Args:
        a: ``(N, C, H, W)``.
        b: The same shape. It counts as 0 outside the frame.
        levels: The number of scales, up to 16. Level 0 is ``b``, and each further level is the
            mean of the 2x2 blocks of the one before, less an odd last row or column. A level that
            has no pixel left gives costs of 0.
        radius: How many of a level's pixels the search reaches in each direction, up to 12.

    Example:
        >>> a = torch.randn(1, 64, 12, 16)
        >>> pyramid = fr.CorrelationPyramid(a, a.roll(3, 3), levels=2, radius=1)
        >>> flow = torch.zeros(1, 2, 12, 16)
        >>> flow[:, 0] = 2
        >>> costs = pyramid(flow)
        >>> costs.shape
        torch.Size([1, 18, 12, 16])
        >>> divmod(costs[0, :9, 5, 5].argmax().item(), 3)  # one more step right, in the middle row
        (2, 1)
    """

    _op = LOOKUP  # a pickle holds none

    def __init__(self, a: Tensor, b: Tensor, *, levels: int = 4, radius: int = 4) -> None:
        self._levels = checks.check_integer("levels", levels, 1, MAX_LEVELS)
        self._radius = checks.check_integer("radius", radius, 0, MAX_RADIUS)
        self._table = backend.run(FEATURE_TABLE, a, b, self._levels)
        self._dtype = torch.promote_types(a.dtype, b.dtype)
        # The frame and the device of a, without its memory.
        self._frame = a.new_empty(()).expand(a.shape)
        self._op = sharing_gradients(self._table)

    def __call__(self, flow: Tensor) -> Tensor:
        """The costs around ``pixel + flow``.

        Args:
            flow: ``(N, 2, H, W)``, in pixels of the features. A NaN gives NaN at its own pixel.

        Returns:
            ``(N, levels * (2*radius + 1)², H, W)``, in the dtype of the features. With
            ``side = 2*radius + 1``, channel ``level * side² + (dx + radius) * side + dy + radius``
            is the product of ``a`` with that level, sampled bilinearly at
            ``(pixel + flow) / 2**level + (dx, dy)``, over the root of ``C``. So x is the slow
            index, unlike in :func:`correlation`.
        """
        checks.check_flow("flow", flow)
        checks.check_same_frame("flow", flow, "the features", self._frame)
        op, table = LOOKUP if torch.compiler.is_compiling() else self._op, self._table
        costs = backend.run(op, flow.to(table.dtype), table, self._levels, self._radius)
        return costs.to(self._dtype)

    def __getstate__(self) -> dict[str, object]:
        # A network may keep its pyramid, and be saved whole. An op cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_op"}

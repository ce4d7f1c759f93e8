"""RAFT's learnt enlargement of a flow."""

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.upsample import UPSAMPLE


def upsample_flow(flow: Tensor, logits: Tensor) -> Tensor:
    """Enlarge a flow by convex upsampling (Teed and Deng, ECCV 2020).

    With a factor of f, each coarse pixel becomes f by f fine ones. Each of those is f times a
    weighted mean of the 3 by 3 coarse vectors around it, and its nine weights are the softmax of
    nine logits. Outside the frame the flow counts as 0.

    Args:
        flow: ``(N, 2, h, w)``, in its own pixels.
        logits: ``(N, 9*f*f, h, w)`` for an f up to 64; RAFT's have 576 channels. Channel
            ``k*f*f + i*f + j`` is for row i and column j of the fine pixels, and for the
            neighbour ``k = 3*(dy+1) + (dx+1)``. RAFT multiplies its logits by 0.25 first.

    Returns:
        ``(N, 2, f*h, f*w)`` in the flow's dtype, in pixels of that size.

    Example:
        >>> logits = torch.zeros(1, 9, 4, 1, 2)
        >>> logits[:, 4] = 100  # all weight on the centre
        >>> flow = torch.tensor([[[[1.0, 3.0]], [[0.0, 0.0]]]])
        >>> fr.upsample_flow(flow, logits.flatten(1, 2))[0, 0]
        tensor([[2., 2., 6., 6.],
                [2., 2., 6., 6.]])
    """
    return backend.run(UPSAMPLE, flow, logits)

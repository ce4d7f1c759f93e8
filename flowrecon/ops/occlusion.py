"""Which pixels of a frame can still be seen in the next one, judged from the two flows."""

from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import working_dtype
from flowrecon._kernels.resample import PADDINGS
from flowrecon.ops.splatting import splat
from flowrecon.ops.warp import in_frame, resample2d

METHODS = ("range", "consistency")

# Sundaram, Brox and Keutzer (2010): the tolerance of the forward-backward consistency check, as a
# share of the flows' squared lengths and in squared pixels.
RELATIVE_MISS = 0.01
ABSOLUTE_MISS = 0.5


def matching_flows(flow: Tensor, backward_flow: Tensor) -> tuple[Tensor, Tensor]:
    """Require two flows of one shape, and return them in one dtype, float32 at least."""
    checks.check_pair(flow, backward_flow, ("flow", "backward_flow"), channels=2)
    dtype = working_dtype(flow, backward_flow)
    return flow.to(dtype), backward_flow.to(dtype)


def visibility(
    flow: Tensor,
    backward_flow: Tensor,
    *,
    method: str = "range",
    padding: str = "zeros",
    tolerance: tuple[float, float] = (RELATIVE_MISS, ABSOLUTE_MISS),
) -> Tensor:
    """The mask ``(N, 1, H, W)`` of the first frame's pixels that the second frame shows too.

    It is a constant: no gradient flows through it.

    Args:
        flow: ``(N, 2, H, W)`` in pixels, from the first frame to the second.
        backward_flow: The same shape, from the second frame to the first.
        method: ``"range"`` gives a float mask: how much of the second frame the backward flow
            carries onto each pixel, up to 1 (Wang et al., 2018). ``"consistency"`` gives a bool
            mask: ``|f + b|² <= 0.01 (|f|² + |b|²) + 0.5``, with ``b`` read where ``f`` ends.
            Untrained flows fail that test almost everywhere, so start with ``"range"``.
        padding: What ``"consistency"`` reads outside the frame: ``"zeros"``, so that a vector
            which leaves counts as hidden, or the backward flow's ``"border"`` or ``"reflection"``.
        tolerance: The two constants of ``"consistency"``: the share of the squared lengths, and
            the squared pixels, by which a round trip may miss.

    Example:
        >>> flow = torch.zeros(1, 2, 1, 4)
        >>> flow[:, 0] = 1  # the last pixel leaves the frame
        >>> fr.visibility(flow, -flow)
        tensor([[[[1., 1., 1., 0.]]]])
        >>> fr.visibility(flow, -flow, method="consistency")
        tensor([[[[ True,  True,  True, False]]]])
    """
    checks.check_choice("method", method, METHODS)
    checks.check_choice("padding", padding, PADDINGS)
    both = checks.check_two("tolerance", tolerance, "(relative, absolute)")
    both = checks.check_weights("tolerance", both)
    mask = float_visibility(flow, backward_flow, method, padding, both)
    return mask if method == "range" else mask.bool()


def float_visibility(
    flow: Tensor,
    backward_flow: Tensor,
    method: str,
    padding: str,
    tolerance: tuple[float, ...] = (RELATIVE_MISS, ABSOLUTE_MISS),
) -> Tensor:
    """:func:`visibility` in floating point, which spares a loss a slow conversion from bool."""
    flow, backward_flow = matching_flows(flow, backward_flow)
    flow, backward_flow = flow.detach(), backward_flow.detach()
    if method == "range":
        ones = flow.new_ones(1, 1, 1, flow.shape[3]).expand_as(flow[:, :1])
        return splat(ones, backward_flow).clamp_max_(1)
    back = resample2d(backward_flow, flow, padding=padding)
    relative, absolute = tolerance
    if relative > 0.5:  # The shorter way below loses its digits towards 1.
        excess = (flow + back).square() - relative * (flow.square() + back.square())
        return (excess[:, :1] + excess[:, 1:]).le_(absolute)
    # The test times k, with the square in b completed so that it needs no temporary:
    # |b + k f|² + (1 - k²) |f|² <= absolute k.
    k = 1 / (1 - relative)
    excess = back.add_(flow, alpha=k).pow_(2).addcmul_(flow, flow, value=1 - k * k)
    return (excess[:, :1] + excess[:, 1:]).le_(absolute * k)


def confidence(flow: Tensor, backward_flow: Tensor, *, sigma: float = 0.003) -> Tensor:
    """Forward-backward consistency from 0 to 1, as a constant mask ``(N, 1, H, W)``.

    It is ``exp(-|f + b|² / (sigma² (H² + W²)))``, and 0 where the vector leaves the frame.
    UFlow takes ``sigma=0.003`` for a teacher and 0.03 for a student.

    Example:
        >>> flow = torch.zeros(1, 2, 1, 3)
        >>> flow[:, 0] = 1
        >>> fr.objective.confidence(flow, -flow)
        tensor([[[[1., 1., 0.]]]])
    """
    sigma = checks.check_number("sigma", sigma)
    flow, backward_flow = matching_flows(flow, backward_flow)
    flow, backward_flow = flow.detach(), backward_flow.detach()
    miss = (flow + resample2d(backward_flow, flow, padding="zeros")).square().sum(1, keepdim=True)
    spread = max(sigma, 1e-18) ** 2 * (flow.shape[2] ** 2 + flow.shape[3] ** 2)  # not 0 in float32
    return (-miss / spread).exp().masked_fill(~in_frame(flow), 0)

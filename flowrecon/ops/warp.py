"""The backward warp: sample an image where a flow points."""

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._core import checks
from flowrecon._core.options import OptionsModule
from flowrecon._core.precision import widen, working_dtype
from flowrecon._kernels.bilinear import FAR, pixel_origins
from flowrecon._kernels.resample import RESAMPLE, SAMPLE


def resample2d(
    image: Tensor,
    flow: Tensor,
    *,
    mode: str = "bilinear",
    padding: str = "border",
    offset: Tensor | None = None,
) -> Tensor:
    """Warp an image backward: ``out(p) = image(p + flow(p))``.

    With the flow from frame t to frame t+1, warping frame t+1 reconstructs frame t. Zero flow
    returns the image exactly. A NaN in the flow gives NaN at that pixel only.

    Args:
        image: ``(N, C, H, W)``, floating point.
        flow: ``(N, 2, h, w)`` in pixels; channel 0 points right, channel 1 down.
        mode: ``"bilinear"``; ``"nearest"``, which rounds halves up and gives the flow a gradient
            of zero; or ``"bicubic"``, with ``grid_sample``'s kernel, which can overshoot the
            image's range.
        padding: What lies outside the image: its ``"border"``, ``"zeros"``, or its
            ``"reflection"`` about the centres of the outermost pixels. A vector longer than 2²⁷
            pixels is not reflected, and reads the border.
        offset: ``(N, 2)``, x first: where the flow's top-left pixel lies in the image.
            Without it the two sizes must match. Beyond ±2²⁸ it counts as outside the image.

    Returns:
        ``(N, C, h, w)``, in the image's dtype.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0]]]])
        >>> flow = torch.zeros(1, 2, 1, 3)
        >>> flow[:, 0] = 0.5
        >>> fr.resample2d(image, flow)
        tensor([[[[ 5., 15., 20.]]]])
    """
    if offset is not None:
        checks.check_flow("flow", flow)
        flow, offset = _split_offset(flow, offset)
    return backend.run(RESAMPLE, image, flow, offset, mode, padding)


def sample(
    image: Tensor, positions: Tensor, *, mode: str = "bilinear", padding: str = "border"
) -> Tensor:
    """Read an image at absolute positions: ``out(p) = image(positions(p))``.

    Args:
        image: ``(N, C, H, W)``, floating point.
        positions: ``(N, 2, h, w)`` of any size, in pixels, x first. Pixel centres lie on integers.
            Unless the image is float64, they are read in float32.
        mode: As in :func:`resample2d`, whose rules for NaN and derivatives hold too.
        padding: As in :func:`resample2d`.

    Returns:
        ``(N, C, h, w)``, in the image's dtype.

    Example:
        >>> image = torch.tensor([[[[0.0, 10.0, 20.0], [30.0, 40.0, 50.0]]]])
        >>> points = torch.tensor([[1.5, 0.0], [2.0, 1.0]])  # each is (x, y)
        >>> fr.sample(image, points.T[None, :, None])
        tensor([[[[15., 50.]]]])
    """
    return backend.run(SAMPLE, image, positions, mode, padding)


def compose_flows(first: Tensor, second: Tensor) -> Tensor:
    """Follow one flow and then another: ``first(p) + second(p + first(p))``.

    A vector that leaves the frame goes on as the nearest border pixel does. ``in_frame(first)``
    tells which did not leave.

    Args:
        first: ``(N, 2, H, W)`` in pixels, from frame 0 to frame 1.
        second: The same shape, from frame 1 to frame 2.

    Returns:
        The flow from frame 0 to frame 2, in the wider of the two dtypes.

    Example:
        >>> first, second = torch.zeros(2, 1, 2, 1, 3)
        >>> first[:, 0], second[:, 0] = 1, torch.tensor([0.0, 10.0, 20.0])
        >>> fr.compose_flows(first, second)[0, 0]
        tensor([[11., 21., 21.]])
    """
    checks.check_pair(first, second, ("first", "second"), channels=2)
    onward = resample2d(second.to(working_dtype(first, second)), first)
    return (first + onward).to(torch.promote_types(first.dtype, second.dtype))


def disparity_to_flow(disparity: Tensor) -> Tensor:
    """The flow ``(-d, 0)`` from the left view of a rectified stereo pair to the right view.

    Args:
        disparity: ``(N, 1, H, W)`` in pixels, of the left view. Negate one of the right view.

    Example:
        >>> fr.disparity_to_flow(torch.full((1, 1, 1, 1), 3.0)).flatten()
        tensor([-3.,  0.])
    """
    checks.check_image("disparity", disparity, 1)
    return torch.cat((-disparity, torch.zeros_like(disparity)), 1)


def _split_offset(flow: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Move the fraction of an offset, and with it its gradient, into the flow."""
    checks.check_offset(offset, flow)
    if not offset.is_floating_point():
        return flow, offset.long()
    offset = offset.to(working_dtype(flow, offset))
    whole = offset.detach().nan_to_num().clamp(-FAR // 2, FAR // 2).floor()
    return flow + (offset - whole)[:, :, None, None], whole.long()


class Resample2d(OptionsModule):
    """:func:`resample2d` behind the constructor and call of FlowNet2's layer.

    Args:
        kernel_size: Must be 1.
        bilinear: Whether to interpolate, or to take the nearest pixel.
    """

    def __init__(self, kernel_size: int = 1, bilinear: bool = True) -> None:
        super().__init__()
        checks.check_choice("kernel_size", kernel_size, (1,))
        if isinstance(bilinear, str) and bilinear in ("nearest", "bicubic"):
            raise TypeError(f"bilinear is a flag. For {bilinear!r}, give resample2d that mode.")
        self.kernel_size = checks.plain(kernel_size)
        self.bilinear = bool(bilinear)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Warp the image ``input1`` by the flow ``input2``."""
        return resample2d(input1, input2, mode="bilinear" if self.bilinear else "nearest")


def in_frame(
    flow: Tensor, *, size: tuple[int, int] | None = None, offset: Tensor | None = None
) -> Tensor:
    """The bool mask ``(N, 1, h, w)`` of the vectors that land inside the frame, edges included.

    Args:
        flow: ``(N, 2, h, w)`` in pixels. A NaN lands nowhere.
        size: The frame's ``(height, width)``, if it is not the flow's.
        offset: ``(N, 2)``, x first: where the flow's top-left pixel lies in the frame.

    Example:
        >>> flow = torch.zeros(1, 2, 1, 3)
        >>> flow[:, 0] = 1
        >>> fr.in_frame(flow)
        tensor([[[[ True,  True, False]]]])
    """
    checks.check_flow("flow", flow)
    if size is not None:
        size = checks.check_size("size", size)
    if offset is not None:
        flow, offset = _split_offset(flow, offset)
    height, width = flow.shape[2:] if size is None else size
    u, v = widen(flow.detach()).split(1, 1)
    # Adding the pixel's index to the flow would round a vector that barely leaves.
    x, y = (origin.to(u.dtype) for origin in pixel_origins(flow, offset))
    inside_x = (u >= -x) & (u <= width - 1 - x)
    return torch.logical_and(inside_x, (v >= -y) & (v <= height - 1 - y))

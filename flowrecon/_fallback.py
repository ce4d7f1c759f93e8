"""The warp through kornia's ``remap``, guarded against what goes wrong in ``grid_sample``."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._reference import resample as reference
from flowrecon._reference.precision import widen


def resample(image: Tensor, flow: Tensor, offset: Tensor | None, mode: str, padding: str) -> Tensor:
    from kornia.geometry.transform import remap

    # Off the CPU, grid_sample's backward has no deterministic form.
    must_repeat = not image.is_cpu and torch.are_deterministic_algorithms_enabled()
    if must_repeat or image.numel() == 0 or flow.numel() == 0:
        return reference.resample(image, flow, offset, mode, padding)

    source = widen(image)
    # A side of one pixel cannot be normalised to [-1, 1].
    extra = (0, int(source.shape[3] == 1), 0, int(source.shape[2] == 1))
    if any(extra):
        source = functional.pad(source, extra, "replicate" if padding == "border" else "constant")

    # A NaN coordinate crashes grid_sample's backward, and a huge one overflows its indices.
    flow, lost = reference.usable_flow(flow, source.dtype)
    shift = flow
    if mode == "nearest":  # grid_sample rounds halves to even
        whole = flow.detach().floor()
        shift = whole + (flow - whole >= 0.5)
    x, y = reference.pixel_origins(flow, offset)
    out = remap(
        source,
        _normalize(x[:, 0] + shift[:, 0], source.shape[3]),
        _normalize(y[:, 0] + shift[:, 1], source.shape[2]),
        mode=mode,
        padding_mode=padding,
        align_corners=True,
        normalized_coordinates=True,
    )
    return reference.restore_nan(out, flow, lost).to(image.dtype)


def _normalize(position: Tensor, size: int) -> Tensor:
    coordinate = (2 * position.clamp(-2, size + 1) - (size - 1)) / (size - 1)
    # Under border padding, grid_sample gives no gradient at exactly the first pixel.
    return coordinate.add(position == 0, alpha=torch.finfo(position.dtype).eps / 2)

"""The backward warp, sampling at positions, and the forward splat. They share three kernels."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon._kernels import bilinear
from flowrecon._kernels.gaps import alarm, may_have_gaps
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

# In the order of their numbers in flowrecon.h.
MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("border", "zeros", "reflection")
_WARP, _UNSCATTER, _SAMPLE = range(3)


class Resample(Call):
    image: Tensor
    flow: Tensor
    offset: Tensor | None
    mode: str
    padding: str

    absolute: ClassVar[bool] = False
    """Whether every vector starts at pixel (0, 0), so that the flow holds positions."""

    def check(self) -> None:
        image, flow, offset = self.image, self.flow, self.offset
        name = "positions" if self.absolute else "flow"
        checks.check_choice("mode", self.mode, MODES)
        checks.check_choice("padding", self.padding, PADDINGS)
        checks.check_image("image", image)
        checks.check_image(name, flow, 2)
        if offset is None and not self.absolute:
            return checks.check_same_frame(name, flow, "image", image)
        checks.check_same_batch(name, flow, "image", image)
        if offset is not None:
            checks.check_offset(offset, flow)
            if offset.dtype != torch.int64:
                raise TypeError(f"offset must be torch.int64, but got {offset.dtype}.")
        return checks.check_pixels("image", image, "sample")

    def twin(self) -> Tensor:
        options = self.mode, self.padding, self.absolute
        return bilinear.gather(self.image, self.flow, self.offset, *options)

    def fallback(self) -> Tensor:
        """Through kornia's ``remap``, guarded against what goes wrong in ``grid_sample``."""
        from kornia.geometry.transform import remap

        # Off the CPU, grid_sample's backward has no deterministic form.
        must_repeat = not self.image.is_cpu and torch.are_deterministic_algorithms_enabled()
        # On MPS it lacks border padding or a backward, or misreads channels-last, until torch 2.12.
        if must_repeat or self.image.is_mps or self.image.numel() == 0 or self.flow.numel() == 0:
            return self.twin()

        source, zeros = widen(self.image), self.padding == "zeros"
        # A side of one pixel cannot be normalised to [-1, 1].
        extra = (0, int(source.shape[3] == 1), 0, int(source.shape[2] == 1))
        if any(extra):
            source = functional.pad(source, extra, "constant" if zeros else "replicate")

        # A NaN coordinate crashes grid_sample's backward, and a huge one overflows its indices.
        flow, lost = bilinear.usable_flow(self.flow, source.dtype)
        shift = flow
        if self.mode == "nearest":  # grid_sample rounds halves to even
            whole = flow.detach().floor()
            shift = whole + (flow - whole >= 0.5)
        x, y = (0, 0) if self.absolute else bilinear.pixel_origins(flow, self.offset)
        x = _normalize((x + shift[:, :1])[:, 0], source.shape[3], self.padding)
        y = _normalize((y + shift[:, 1:])[:, 0], source.shape[2], self.padding)
        read = functools.partial(
            remap,
            mode=self.mode,
            padding_mode=self.padding,
            align_corners=True,
            normalized_coordinates=True,
        )
        if self.mode == "nearest" or not may_have_gaps(source):
            out = read(source, x, y)
        else:
            plain = read(source.detach(), x.detach(), y.detach())
            spoilt = ~plain.isfinite()
            out = read(source.masked_fill(~source.isfinite(), 0), x, y)
            out = out + plain.masked_fill(~spoilt, 0) + alarm(flow.sum(1, keepdim=True), spoilt)
        return bilinear.restore_nan(out, flow, lost).to(self.image.dtype)

    def forward(self, kernels: Kernels, unscatter: bool = False) -> Tensor:
        image = self.image
        if self.offset is None and not self.absolute and image.is_contiguous():
            out = torch.empty_like(image)
        else:
            interleaved = image.stride(1) == 1 and image.shape[1] > 1
            layout = torch.channels_last if interleaved else torch.contiguous_format
            shape = (*image.shape[:2], *self.flow.shape[2:])
            out = torch.empty(shape, dtype=image.dtype, device=image.device, memory_format=layout)
            image = _addressable(image)
        flow, to = self._in_rows(self._computed_flow(), out)
        kernels.launch("gather", (image, flow, self.offset, None), (to,), self._options(unscatter))
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        grad_image = self.scatter(kernels, grad) if needs[0] else None
        return grad_image, self.flow_gradient(kernels, grad) if needs[1] else None

    def scatter(self, kernels: Kernels, values: Tensor) -> Tensor:
        like = self.image
        if kernels.is_cuda and torch.are_deterministic_algorithms_enabled():
            # The CUDA kernel adds with atomics, in any order; torch's own scatter sorts.
            options = self.mode, self.padding, self.absolute
            return bilinear.scatter(values, self.flow, self.offset, like.shape[2:], *options)
        dtype = working_dtype(like)
        out = torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)
        inputs = (*self._in_rows(values, self._computed_flow()), self.offset, None)
        kernels.launch("scatter", inputs, (out,), self._options())
        return out if like.dtype is dtype else out.to(like.dtype)

    def flow_gradient(self, kernels: Kernels, grad: Tensor) -> Tensor:
        if self.mode == "nearest":
            return torch.zeros_like(self.flow)
        flow = self._computed_flow()
        out = flow.new_empty(flow.shape) if self.absolute else torch.empty_like(flow)
        flow, grad, to = self._in_rows(flow, grad, out)
        inputs = (_addressable(self.image), flow, self.offset, grad)
        kernels.launch("flow_gradient", inputs, (to,), self._options())
        return out if out.dtype is self.flow.dtype else out.double()

    def _in_rows(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Tensors of the flow's size, as the kernels get them. A result must allow a view."""
        if self.absolute and (size := _better_size(*self.flow.shape[2:])):
            return [tensor.reshape(*tensor.shape[:2], *size) for tensor in tensors]
        return tensors

    def _options(self, unscatter: bool = False) -> tuple[int, int, int]:
        purpose = _SAMPLE if self.absolute else _UNSCATTER if unscatter else _WARP
        return MODES.index(self.mode), PADDINGS.index(self.padding), purpose

    def _computed_flow(self) -> Tensor:
        """The image sets the precision. A CUDA kernel would follow the flow into float64."""
        flow = self.flow
        return flow.float() if flow.dtype is torch.float64 is not self.image.dtype else flow


class Sample(Resample):
    """A warp whose vectors are positions. Its op takes the arguments of this constructor."""

    absolute = True

    def __init__(self, image: Tensor, positions: Tensor, mode: str, padding: str) -> None:
        super().__init__(image, positions, None, mode, padding)


class Splat(Call):
    image: Tensor
    flow: Tensor

    def check(self) -> None:
        self._warp(self.image).check()

    def twin(self) -> Tensor:
        size = self.image.shape[2:]
        return bilinear.scatter(self.image, self.flow, None, size, "bilinear", "zeros")

    def forward(self, kernels: Kernels) -> Tensor:
        return self._warp(self.image).scatter(kernels, self.image)

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        warp = self._warp(grad)
        grad_image = warp.forward(kernels, unscatter=True) if needs[0] else None
        return grad_image, warp.flow_gradient(kernels, self.image) if needs[1] else None

    def _warp(self, image: Tensor) -> Resample:
        return Resample(image, self.flow, None, "bilinear", "zeros")


def _better_size(height: int, width: int) -> tuple[int, int] | None:
    """Other rows for a list of positions, if they would keep the kernels busier.

    A narrow row leaves most of a vector or a warp idle, and a few rows leave threads idle.
    """
    count = height * width
    if not isinstance(count, int) or (height >= 8 and width >= 32):
        return None
    rows = next((rows for rows in range(min(count // 256, 64), 1, -1) if count % rows == 0), 1)
    return (rows, count // rows) if count // rows <= checks.MAX_SIDE else None


def _addressable(image: Tensor) -> Tensor:
    """The image, copied if the strides of one plane reach past the kernels' 32-bit offsets."""
    if image.is_contiguous():
        return image
    shape, stride = image.shape, image.stride()
    span = shape[2] * stride[2] + shape[3] * stride[3]
    return image.contiguous() if isinstance(span, int) and span > checks.MAX_PIXELS else image


def _normalize(position: Tensor, size: int, padding: str) -> Tensor:
    if padding == "reflection":
        # Whole periods are subtracted first. That is exact, and keeps the fraction and the slope.
        steady, period = position.detach(), 2 * (size - 1)
        near = position - (steady - steady.fmod(period))
        position = torch.where(
            steady.abs() > bilinear.MOST_REFLECTED, steady.clamp(0, size - 1), near
        )
    else:
        position = position.clamp(-3, size + 2)
    coordinate = (2 * position - (size - 1)) / (size - 1)
    # Unless the padding is zeros, grid_sample gives no gradient at exactly the first pixel.
    return coordinate.add(position == 0, alpha=torch.finfo(position.dtype).eps / 2)


RESAMPLE = Op("resample", Resample)
SAMPLE = Op("sample", Sample)
SPLAT = Op("splat", Splat)

"""Rules for operations that resample a tensor's last dimensions."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from flowrecon.alignment._layout import Axis, Call, CannotFollow, Layout, Rule

HALF = Fraction(1, 2)


def _pick(value: Any, dim: int) -> Any:
    """The entry for a dimension, counted from the end, of an argument that may be one for all."""
    if isinstance(value, (tuple, list)):
        return value[dim if len(value) > 1 else 0]
    return value


def _resample(
    call: Call, layout: Layout, count: int, change: Callable[[Axis, int, int], Axis | None]
) -> Layout:
    """Apply ``change(axis, dimension from the end, new size)`` in the last ``count`` dimensions."""

    def move(axis: Axis) -> Axis | None:
        dim = axis.dim - call.input.ndim
        if dim < -count:
            return axis
        axis.require_alone(call.input)
        return change(axis, dim, call.output.shape[dim])

    return layout.apply(move)


def _rank(call: Call) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in call.name)


def _require_channels(call: Call, layout: Layout, dim: int) -> None:
    if any(axis.dim == call.input.ndim + dim for axis in layout.axes):
        raise CannotFollow("it takes rows or columns for channels")


def _window(axis: Axis, size: int, span: int, stride: int, padding: int) -> Axis:
    """Output o lies at the centre of inputs ``o * stride - padding`` to that plus ``span``."""
    return axis.then(
        Fraction(1, int(stride)), (int(padding) - HALF * int(span)) / int(stride), size
    )


def _stretch(axis: Axis, scale: Fraction, size: int) -> Axis:
    """Scale about the outer corner of the first pixel."""
    return axis.then(scale, (scale - 1) / 2, size)


def _convolution(call: Call, layout: Layout) -> Layout:
    transposed = "transpose" in call.name
    kernel = call.get(1, "weight").shape
    dilation = call.get(7 if transposed else 5, "dilation", default=1)

    def change(axis: Axis, dim: int, size: int) -> Axis:
        span = int(_pick(dilation, dim)) * (kernel[dim] - 1)
        stride = int(_pick(call.get(3, "stride", default=1), dim))
        padding = _pick(call.get(4, "padding", default=0), dim)
        if isinstance(padding, str):
            padding = span // 2 if padding == "same" else 0
        if transposed:
            return axis.then(stride, HALF * span - int(padding), size)
        return _window(axis, size, span, stride, padding)

    _require_channels(call, layout, -_rank(call) - 1)
    return _resample(call, layout, _rank(call), change)


def _pool(call: Call, layout: Layout) -> Layout:
    is_lp = call.name.startswith("lp")
    kernel = call.get(1 + is_lp, "kernel_size")
    stride = call.get(2 + is_lp, "stride") or kernel
    padding = 0 if is_lp else call.get(3, "padding", default=0)
    dilation = call.get(4, "dilation", default=1) if call.name.startswith("max") else 1

    def change(axis: Axis, dim: int, size: int) -> Axis:
        span = _pick(dilation, dim) * (_pick(kernel, dim) - 1)
        return _window(axis, size, span, _pick(stride, dim), _pick(padding, dim))

    return _resample(call, layout, _rank(call), change)


def _adaptive_pool(call: Call, layout: Layout) -> Layout:
    def change(axis: Axis, dim: int, size: int) -> Axis | None:
        if _pick(call.get(1, "output_size"), dim) == 1:
            return None
        return _stretch(axis, Fraction(size, axis.size), size)

    return _resample(call, layout, _rank(call), change)


def _pad(call: Call, layout: Layout) -> Layout:
    pad = call.get(1, "pad")
    return _resample(
        call,
        layout,
        len(pad) // 2,
        lambda axis, dim, size: axis.then(1, int(pad[-2 * dim - 2]), size),
    )


def _pixel_shuffle(call: Call, layout: Layout) -> Layout:
    _require_channels(call, layout, -3)
    return _resample(
        call, layout, 2, lambda axis, _, size: _stretch(axis, Fraction(size, axis.size), size)
    )


def _nearest(axis: Axis, scale: Fraction, size: int, exact: bool) -> Axis:
    """Output o copies input ``floor((o + shift) / scale)``: a staircase about the line returned.

    With ``scale = q / p`` in lowest terms, the fractions that ``floor`` drops cycle through the
    multiples of 1/q, or through the odd multiples of 1/2q if ``shift`` is 1/2 and p is odd.
    """
    shift = HALF if exact else 0
    dropped = HALF if exact and scale.denominator % 2 else HALF - HALF / scale.numerator
    return axis.then(scale, dropped * scale - shift, size)


def _interpolate(call: Call, layout: Layout) -> Layout:
    factors = None if call.get(5, "recompute_scale_factor") else call.get(2, "scale_factor")
    mode = call.get(3, "mode", default="nearest")

    def change(axis: Axis, dim: int, size: int) -> Axis | None:
        if call.get(4, "align_corners"):
            if size == axis.size:
                return axis
            if 1 in (size, axis.size):
                return None
            scale = Fraction(size - 1, axis.size - 1)
            # The antialiasing kernels take this scale, but do not align the corners.
            if call.get(6, "antialias"):
                return _stretch(axis, scale, size)
            return axis.then(scale, 0, size)
        scale = Fraction(size, axis.size)
        if factors is not None and mode != "area":
            given = Fraction(float(_pick(factors, dim))).limit_denominator(10**6)
            # Some of torch's kernels take a short cut at these sizes and others do not.
            if given != scale and (scale == 1 or (scale == 2 and mode == "nearest")):
                raise CannotFollow(
                    f"torch may ignore scale_factor={float(given):g} when it takes {axis.size} "
                    f"pixels to {size}; pass size instead"
                )
            scale = given
        if mode.startswith("nearest"):
            return _nearest(axis, scale, size, exact=mode == "nearest-exact")
        return _stretch(axis, scale, size)

    return _resample(call, layout, call.input.ndim - 2, change)


NAMES: dict[Rule, str] = {
    _convolution: "conv{}d conv_transpose{}d",
    _pool: "avg_pool{}d lp_pool{}d max_pool{}d max_pool{}d_with_indices",
    _adaptive_pool: "adaptive_avg_pool{}d adaptive_max_pool{}d adaptive_max_pool{}d_with_indices",
    _pad: "pad constant_pad_nd",
    _pixel_shuffle: "pixel_shuffle pixel_unshuffle",
    _interpolate: "interpolate",
}

"""Rules for operations at which branches meet."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from flowrecon.alignment._layout import Axis, Call, CannotFollow, Layout, Lost, State, tensors_in
from flowrecon.alignment._shapes import index

_ELEMENTWISE = """
    add sub subtract rsub mul multiply div divide truediv true_divide floordiv floor_divide
    mod fmod remainder pow float_power addcmul addcdiv lerp hypot atan2 arctan2 copysign xlogy
    logaddexp maximum minimum fmax fmin clamp clamp_min clamp_max clip where masked_fill copy
    eq ne lt le gt ge greater greater_equal less less_equal not_equal isclose isfinite isinf isnan
    and or xor invert bitwise_and bitwise_or bitwise_xor bitwise_not
    logical_and logical_or logical_xor logical_not
    abs absolute neg negative pos positive sign sgn ceil floor round trunc frac nan_to_num
    reciprocal sqrt rsqrt square exp exp2 expm1 log log2 log10 log1p logit erf erfc erfinv
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc special_expit special_erf
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu relu6
    rrelu selu sigmoid silu softplus softshrink softsign tanhshrink threshold _threshold
    dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout
"""
_SPELLINGS = frozenset(
    spelling.format(name)
    for name in _ELEMENTWISE.split()
    for spelling in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
)
JOINS = frozenset({"cat", "concat", "concatenate", "stack"})


def _gap(a: Axis, b: Axis) -> Fraction:
    """How far apart two branches put one input point, at worst, in the merged tensor's pixels."""
    if (a.dim, a.step, a.size) != (b.dim, b.step, b.size):
        raise CannotFollow("its operands hold rows or columns in different dimensions")
    return max(
        abs((end - one.offset) / one.scale * other.scale + other.offset - end)
        for one, other in ((a, b), (b, a))
        for end in (0, max(a.size - 1, 1))
    )


def _merge(layouts: Sequence[Layout], tolerance: float) -> Layout:
    for a, b in combinations(dict.fromkeys(layouts), 2):
        gap = max((_gap(p, q) for p, q in ((a.y, b.y), (a.x, b.x)) if p and q), default=0)
        if float(gap) > tolerance:
            accepted = math.ceil(gap * 1000) / 1000
            raise CannotFollow(
                f"it merges branches out of alignment. {a.to_map()} and {b.to_map()} are up to "
                f"{accepted} of their pixels apart. Align them, or pass tolerance={accepted}"
            )

    def sharpest(axes: list[Axis | None]) -> Axis | None:
        return max(filter(None, axes), key=lambda axis: axis.lowest_scale, default=None)

    y, x = sharpest([one.y for one in layouts]), sharpest([one.x for one in layouts])
    if y and x and y.dim == x.dim and y.step * y.size > x.step and x.step * x.size > y.step:
        raise CannotFollow("it merges rows with columns")
    return Layout(y, x)


def _broadcast(tensor: Tensor, layout: Layout, shape: Sequence[int]) -> Layout:
    """An axis of one pixel that is spread over many has no position left."""
    added = len(shape) - tensor.ndim
    return layout.apply(
        lambda axis: (
            axis.at(axis.dim + added) if tensor.shape[axis.dim] == shape[axis.dim + added] else None
        )
    )


def _overlay(call: Call, operands: list[tuple[Tensor, State]], shape: Sequence[int]) -> State:
    known = [_broadcast(t, state, shape) for t, state in operands if isinstance(state, Layout)]
    merged = _merge(known, call.tolerance)
    for tensor, state in operands:
        if isinstance(state, Lost):
            # One value for the whole frame moves nothing, wherever it came from.
            sizes = [1] * (len(shape) - tensor.ndim) + list(tensor.shape)
            if [sizes[axis.dim] for axis in merged.axes] != [1, 1]:
                return state
    return merged


def is_elementwise(call: Call) -> bool:
    if call.name in ("max", "min"):  # of one tensor, they reduce
        return len(call.operands) == 2
    if call.name == "where":  # of a condition alone, it lists indices
        return len(call.args) + len(call.kwargs) > 1
    return call.name in _SPELLINGS


def elementwise(call: Call) -> State:
    return _overlay(call, [(t, call.state(t)) for t in call.operands], call.output.shape)


def assign(call: Call, layout: Layout) -> State:
    """``input[index] = value`` keeps the layout of ``input`` if ``value`` lies where it lands."""
    target, key, value = call.args
    state = call.state(value) if isinstance(value, Tensor) else Layout()
    if (
        state == Layout()
        and isinstance(key, Tensor)
        and key.dtype == torch.bool
        and key.shape == target.shape
    ):
        return _overlay(call, [(target, layout), (key, call.state(key))], target.shape)
    if any(call.state(tensor) != Layout() for tensor in tensors_in(key)):
        raise CannotFollow("where it writes depends on the example")
    if state == Layout():
        return layout
    if len(layout.axes) < 2:
        raise CannotFollow("it writes into a tensor that has no map; use cat or pad")
    region = target[key]
    merged = _overlay(call, [(region, index(call, layout)), (value, state)], region.shape)
    return merged if isinstance(merged, Lost) else layout


def join(call: Call) -> State:
    dim = call.get(1, "dim", "axis", default=0) % call.output.ndim

    def place(axis: Axis, tensor: Tensor, start: int) -> Axis:
        if call.name == "stack":
            return axis.at(axis.dim + (axis.dim >= dim))
        if axis.dim != dim:
            return axis
        axis.require_alone(tensor)
        return axis.then(1, start, call.output.shape[dim])

    layouts, start = [], 0
    for tensor in call.get(0, "tensors"):
        if tensor.numel() == 0:
            continue
        state = call.state(tensor)
        if isinstance(state, Lost):
            return state
        layouts.append(state.apply(partial(place, tensor=tensor, start=start)))
        start += 1 if call.name == "stack" else tensor.shape[dim]
    return _merge(layouts, call.tolerance)

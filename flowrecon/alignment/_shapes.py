"""Rules for operations that index, rearrange or reduce dimensions."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from flowrecon.alignment._layout import Axis, Call, CannotFollow, Layout, Rule


def _keep(call: Call, layout: Layout) -> Layout:
    return layout


def _avoid(layout: Layout, dims: list[int]) -> Layout:
    if any(axis.dim in dims for axis in layout.axes):
        raise CannotFollow("it works along rows or columns")
    return layout


def _along(position: int, default: int | None = None) -> Rule:
    """For an operation that may do anything along its ``dim``; no ``dim`` means all of them."""
    return lambda call, layout: _avoid(
        layout, call.dims(position, default=default or ()) or list(range(call.input.ndim))
    )


def _linear(call: Call, layout: Layout) -> Layout:
    if call.get(1, "weight", "other").ndim != 2:
        raise CannotFollow("its second factor is not a matrix")
    return _avoid(layout, [call.input.ndim - 1])


def _without(layout: Layout, dims: list[int]) -> Layout:
    return layout.apply(lambda axis: axis.at(axis.dim - sum(dim < axis.dim for dim in dims)))


def _reduce(call: Call, layout: Layout) -> Layout:
    position = 2 if "norm" in call.name else 1
    # In var(x, False) the second argument is `unbiased`.
    dims = [] if isinstance(call.get(position), bool) else call.dims(position)
    layout = layout.apply(lambda axis: axis if dims and axis.dim not in dims else None)
    return layout if call.output.ndim == call.input.ndim else _without(layout, dims)


def _select(call: Call, layout: Layout) -> Layout:
    dims = call.dims(1, default=0)
    return _without(_avoid(layout, dims), dims)


def _cut(axis: Axis, tensor: Tensor, kept: range) -> Axis:
    if kept == range(tensor.shape[axis.dim]) and kept.step == 1:
        return axis
    axis.require_alone(tensor)
    return axis.then(Fraction(1, kept.step), Fraction(-kept.start, kept.step), len(kept))


def _cut_along(call: Call, layout: Layout, dim: int, kept: range) -> Layout:
    return layout.apply(lambda axis: _cut(axis, call.input, kept) if axis.dim == dim else axis)


def _narrow(call: Call, layout: Layout) -> Layout:
    (dim,) = call.dims(1)
    start = int(call.get(2, "start"))
    if start < 0:
        start += call.input.shape[dim]
    return _cut_along(call, layout, dim, range(start, start + call.output.shape[dim]))


def _split(call: Call, layout: Layout) -> list[Layout]:
    (dim,) = call.dims(2, default=0)
    edges = [0, *accumulate(output.shape[dim] for output in call.outputs)]
    if edges[-1] != call.input.shape[dim]:
        raise CannotFollow("its pieces overlap")
    return [_cut_along(call, layout, dim, kept) for kept in map(range, edges, edges[1:])]


def _entry_rank(entry: Any) -> int:
    """How many dimensions an index entry that is not a slice leaves: 0 or 1."""
    try:
        index = torch.as_tensor(entry)
    except (TypeError, ValueError, RuntimeError):
        raise CannotFollow("its index is not made of slices and integers") from None
    if index.ndim > 1 or (index.ndim == 0 and index.dtype in (torch.bool, torch.uint8)):
        raise CannotFollow("its index is not made of slices and integers")
    return index.ndim


def index(call: Call, layout: Layout) -> Layout:
    """The layout of ``input[index]``, which need not have been computed."""
    tensor = call.input
    entries = list(call.args[1]) if isinstance(call.args[1], tuple) else [call.args[1]]
    unnamed = tensor.ndim - sum(entry is not None and entry is not ... for entry in entries)
    at = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    entries[at : at + 1] = [slice(None)] * unnamed

    slices: dict[int, tuple[int, range]] = {}
    source = target = lists = 0
    for entry in entries:
        if entry is None:
            target += 1
            continue
        if isinstance(entry, slice):
            slices[source] = target, range(*entry.indices(tensor.shape[source]))
            target += 1
        else:
            rank = _entry_rank(entry)
            _avoid(layout, [source])
            target += rank
            lists += rank
        source += 1
    if lists > 1:
        raise CannotFollow("it indexes with several lists at once")
    return layout.apply(
        lambda axis: _cut(axis, tensor, slices[axis.dim][1]).at(slices[axis.dim][0])
    )


def _flip(call: Call, layout: Layout) -> Layout:
    dims = [dim for position in range(1, max(2, len(call.args))) for dim in call.dims(position)]
    return layout.apply(
        lambda axis: axis.then(-1, axis.size - 1, axis.size) if axis.dim in dims else axis
    )


def _permute(call: Call, layout: Layout) -> Layout:
    # Every spelling of a permutation is read off the strides of a probe that holds no memory.
    probe = torch.empty([2] * call.input.ndim, device="meta")
    keywords = {name: value for name, value in call.kwargs.items() if name != "input"}
    moved = getattr(probe, call.name)
    if callable(moved):
        moved = moved(*call.args[1:], **keywords)
    return layout.apply(lambda axis: axis.at(moved.stride().index(probe.stride(axis.dim))))


def _reshape(call: Call, layout: Layout) -> Layout:
    old, new = call.input.shape, call.output.shape
    if old.numel() != new.numel():
        raise CannotFollow("it changes the number of elements")

    def move(axis: Axis) -> Axis | None:
        if old[axis.dim :] == new[axis.dim - len(old) :]:
            return axis.at(axis.dim + len(new) - len(old))
        if all(other.size == 1 for other in layout.axes):
            return None
        stride = axis.step * math.prod(old[axis.dim + 1 :])
        for dim in range(len(new)):
            step, rest = divmod(stride, math.prod(new[dim + 1 :]))
            if axis.size > 1 and step and not rest and new[dim] % (step * axis.size) == 0:
                return replace(axis, dim=dim, step=step)
        raise CannotFollow("it does not keep rows and columns whole")

    return layout.apply(move)


def _expand(call: Call, layout: Layout) -> Layout:
    added = call.output.ndim - call.input.ndim

    def move(axis: Axis) -> Axis | None:
        if call.output.shape[axis.dim + added] == call.input.shape[axis.dim]:
            return axis.at(axis.dim + added)
        if axis.size > 1:
            raise CannotFollow("it repeats rows or columns")
        return None

    return layout.apply(move)


NAMES: dict[Rule, str] = {
    _keep: """
        batch_norm group_norm instance_norm layer_norm local_response_norm normalize rms_norm
        softmax softmin log_softmax prelu channel_shuffle
        clone contiguous data detach requires_grad_ to type type_as cpu cuda
        bfloat16 bool byte double float half int long""",
    _along(1, default=-1): "glu sort argsort",
    _along(2, default=-1): "topk",
    _along(1): "cumsum cumprod index_select",
    _along(2): "roll repeat_interleave",
    _linear: "linear matmul __matmul__",
    _reduce: """
        all any amax amin argmax argmin logsumexp max mean median min nanmean nansum prod
        std std_mean sum var var_mean norm linalg_norm linalg_vector_norm""",
    _select: "select unbind",
    _narrow: "narrow",
    _split: "chunk split split_with_sizes tensor_split",
    index: "__getitem__",
    _flip: "flip",
    _permute: "permute transpose swapaxes swapdims movedim moveaxis t T mT",
    _reshape: "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze",
    _expand: "expand expand_as broadcast_to repeat tile",
}

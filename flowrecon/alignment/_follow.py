"""Runs a network under the tracer and reads off a map for each output."""

import copy
import dataclasses
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon._core import modules
from flowrecon._core.checks import check_kind, check_number, check_tensor
from flowrecon._native import torch_state
from flowrecon.alignment._layout import Axis, Layout, Lost, State
from flowrecon.alignment._map import CoordinateMap
from flowrecon.alignment._tracer import Tracer


def coordinate_map(
    module: nn.Module, example: Tensor | tuple[Tensor, ...], *, tolerance: float = 0.0
) -> Any:
    """Run a network once and find where the pixels of each output lie on its input.

    A pixel lies at the centre of the window that it is computed from, whatever the weights.
    Nearest and area interpolation and adaptive pooling pick their pixels in uneven steps, so their
    map is the line about which those steps average out.

    The module runs in its current mode, so call ``eval()`` first if its batch norms cannot train on
    the example. It is left as it was, and so are the random generators. A constant that varies
    across the frame must be an attribute or a buffer, and not a global.

    Args:
        module: The network.
        example: Its input, ``(..., H, W)``, or a tuple of inputs of one height and width.
            Its values do not matter. Its size does where the network resizes to a given size.
        tolerance: How far apart merged branches may lie, in pixels of the merged tensor. Such a
            merge takes the map of the branch that was downsampled least, or the first of equals.

    Returns:
        The module's output with a `CoordinateMap` in place of each tensor. It may be nested in
        tuples, lists, dicts and dataclasses.

    Raises:
        ValueError: An output depends on an operation that cannot be followed, or on branches that
            are merged out of alignment. The message names the operation and where it is.

    Example:
        >>> net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, padding=5), torch.nn.MaxPool2d(2))
        >>> coordinate_map(net, torch.zeros(1, 3, 16, 16))
        CoordinateMap(scale=(0.5, 0.5), offset=(1.75, 1.75))
    """
    check_kind("module", module, nn.Module, "a torch.nn.Module")
    tolerance = check_number("tolerance", tolerance, allow_zero=True)
    examples = example if isinstance(example, tuple) and example else (example,)
    inputs = [_copy_example(one) for one in examples]
    if len({tensor.shape[-2:] for tensor in inputs}) > 1:
        shapes = [tuple(tensor.shape) for tensor in inputs]
        raise ValueError(f"example's tensors must have one height and width, but got {shapes}.")

    tracer = Tracer(module, tolerance)
    for tensor in inputs:
        y, x = (Axis(dim, tensor.shape[dim]) for dim in (tensor.ndim - 2, tensor.ndim - 1))
        tracer.record(tensor, Layout(y, x))
    with ExitStack() as stack, torch.no_grad():
        _isolate(stack, module, inputs[0].device)
        with tracer:
            output = module(*inputs)
        # The output may be a container of the module's own, which is about to be restored.
        return _maps("output", output, tracer)


def _isolate(stack: ExitStack, module: nn.Module, device: torch.device) -> None:
    """Make the stack undo what a pass does to weights, buffers, attributes and random generators.

    A deep copy would not do: hooks that collect features keep writing to the original.
    """
    if modules.is_lazy(module):
        raise ValueError(
            "module has lazy parameters, which a call would create. Call it once first."
        )
    modules.keep_random_state(stack, device)
    for part in module.modules():
        stack.enter_context(modules.keeping_attributes(part))
    for tensor in (*module.parameters(), *module.buffers()):
        stack.callback(setattr, tensor, "data", tensor.data)
        tensor.data = tensor.data.clone()
    if torch_state.may_have_compiled():  # A compiled submodule would hide its calls.
        stack.enter_context(torch.compiler.set_stance("force_eager"))


def _copy_example(example: Any) -> Tensor:
    check_tensor("example", example)
    if example.ndim < 2 or example.numel() == 0:
        raise ValueError(
            f"example must have shape (..., H, W) and not be empty, but got {tuple(example.shape)}."
        )
    return example.detach().clone()


def _maps(name: str, value: Any, tracer: Tracer) -> Any:
    if isinstance(value, Tensor):
        return _map(name, value, tracer.state(value))
    if isinstance(value, Mapping):
        return {key: _maps(f"{name}[{key!r}]", item, tracer) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        maps = [_maps(f"{name}[{i}]", item, tracer) for i, item in enumerate(value)]
        return getattr(value, "_make", type(value))(maps)
    if dataclasses.is_dataclass(value):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            item = _maps(f"{name}.{field.name}", getattr(value, field.name), tracer)
            object.__setattr__(result, field.name, item)
        return result
    wanted = "a tensor, or a tuple, list, dict or dataclass of them"
    check_kind(name, value, int | float | str | None, wanted)
    return value


def _map(name: str, tensor: Tensor, state: State) -> CoordinateMap:
    if isinstance(state, Lost):
        reason = state.reason
    elif not (state.y and state.x):
        reason = "it does not depend on the example"
        if state.pooled_by:
            reason = f"{state.pooled_by} leaves it no rows or no columns"
    elif any(tensor.shape[axis.dim] != axis.size for axis in state.axes):
        reason = "a reshape has flattened its rows or columns into another dimension"
    elif state.y.dim >= state.x.dim:
        reason = "it is transposed, so that its columns come before its rows"
    else:
        return state.to_map()
    raise ValueError(f"{name} has no coordinate map: {reason}.")

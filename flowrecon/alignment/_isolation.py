"""Runs a module without leaving a trace on it."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from flowrecon._native import torch_state


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


@contextmanager
def isolated(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Undo what a forward pass does to weights, buffers, attributes and random generators.

    A deep copy would not do: hooks that collect features keep writing to the original.
    """
    tensors = [*module.parameters(), *module.buffers()]
    if any(nn.parameter.is_lazy(tensor) for tensor in tensors):
        raise ValueError(
            "module has lazy parameters, which a call would create. Call it once first."
        )
    with ExitStack() as stack:
        for part in module.modules():
            # The tables of parameters and buffers are among these containers.
            for container in (vars(part), *vars(part).values()):
                if isinstance(container, (dict, list)):
                    contents = list(container) if isinstance(container, list) else dict(container)
                    stack.callback(_refill, container, contents)
        for tensor in tensors:
            stack.callback(setattr, tensor, "data", tensor.data)
            tensor.data = tensor.data.clone()

        stack.callback(random.setstate, random.getstate())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type not in ("cpu", "meta"):
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        if torch_state.may_have_compiled():  # which hides its calls
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.no_grad())
        yield

"""Runs a user's ``nn.Module`` without its wrappers, and leaves its state as it was."""

import random
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor, nn


def unwrapped(module: object) -> Any:
    """The module without any ``DataParallel``, DDP or ``torch.compile`` around it."""
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def is_lazy(module: nn.Module) -> bool:
    """Whether a layer will create its weights in its first pass, which cannot be undone."""
    return any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers())))


def detached_results(module: nn.Module) -> dict[int, Any]:
    """A memo for ``deepcopy``, which refuses the tensors with a graph that some layers keep."""
    values = (value for layer in module.modules() for value in vars(layer).values())
    parts = (p for v in values for p in (v if isinstance(v, (list, tuple)) else [v]))
    return {id(p): p.detach().clone() for p in parts if isinstance(p, Tensor) and not p.is_leaf}


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Switch to evaluation mode. Afterwards each layer gets back the mode that it had."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextmanager
def keeping_attributes(module: nn.Module, shallow: Container[str] = ()) -> Iterator[None]:
    """Afterwards restore one module's attributes, and the contents of its dicts, lists and sets.

    A network may note in a container what it has cached in an attribute, so both are restored.
    The containers that ``shallow`` names keep whatever contents they have by then.
    """
    attributes = dict(vars(module))
    contents = [
        (value, dict(value) if isinstance(value, dict) else list(value))
        for name, value in attributes.items()
        if isinstance(value, (dict, list, set)) and name not in shallow
    ]
    try:
        yield
    finally:
        for name in vars(module).keys() - attributes.keys():
            del vars(module)[name]
        vars(module).update(attributes)
        for container, before in contents:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(before)


def keep_random_state(stack: ExitStack, device: torch.device, *, host: bool = True) -> None:
    """Make the stack restore the device's generator, and with ``host`` those of the CPU too."""
    if device.type not in ("cpu", "meta"):
        devices = torch.get_device_module(device.type)
        stack.callback(devices.set_rng_state, devices.get_rng_state(device), device)
    if host:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())

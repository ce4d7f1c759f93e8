"""A trial of a late step, which leaves no trace in the training."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy
import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parameter import is_lazy

from flowrecon._native import torch_state

_OF_ANY_MODULE = frozenset(vars(nn.Module()))


def is_possible(module: nn.Module) -> bool:
    """A lazy layer makes its weights in its first pass, which cannot be undone."""
    return not any(map(is_lazy, (*module.parameters(), *module.buffers())))


def counts(clip: Tensor) -> bool:
    """Whether no further trial is needed. A trial on an empty batch may have missed a fault.

    But in a process group all must make their trials in the same call, since layers such as
    ``SyncBatchNorm`` wait for each other.
    """
    return len(clip) > 0 or (dist.is_available() and dist.is_initialized())


@contextmanager
def rehearsing(module: nn.Module, device: torch.device, *, in_replica: bool) -> Iterator[None]:
    """Afterwards the random state, and the module's buffers and attributes, are as before."""
    with ExitStack() as stack:
        _keep_random_state(stack, device, in_replica)
        for part in module.modules():
            stack.enter_context(_keeping_state(part, in_replica))
        # Autocast would hand the real step a cast of the weights that this pass has made.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Activation checkpointing counts the saved tensors, and its second pass has no trial.
        if torch_state.manages_saved_tensors():
            own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
            stack.enter_context(own_hooks)
        try:
            yield
        except Exception as error:
            error.add_note(
                "This came from a trial of a late step, in which every ramp has ended. The first "
                "call makes that trial, so that a run does not fail hours later."
            )
            raise


def _keep_random_state(stack: ExitStack, device: torch.device, in_replica: bool) -> None:
    if device.type != "cpu":
        devices = torch.get_device_module(device.type)
        stack.callback(devices.set_rng_state, devices.get_rng_state(device), device)
    # The threads of nn.DataParallel share these, so one would undo the draws of another.
    if not in_replica:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())


@contextmanager
def _keeping_state(module: nn.Module, in_replica: bool) -> Iterator[None]:
    """The trial works on copies of the buffers, since autograd may have saved the originals."""
    attributes = dict(vars(module))
    # A network may note in a container what it has cached in an attribute, so both are restored.
    # The threads of nn.DataParallel share their containers, and those are left alone.
    contents = {
        name: value.copy()
        for name, value in attributes.items()
        if isinstance(value, (dict, list, set)) and name not in _OF_ANY_MODULE and not in_replica
    }
    buffers = dict(module.named_buffers(recurse=False, remove_duplicate=False))
    try:
        for name, buffer in buffers.items():
            setattr(module, name, buffer.clone())
        yield
    finally:
        for name, buffer in buffers.items():
            setattr(module, name, buffer)
        for name in vars(module).keys() - attributes.keys():
            del vars(module)[name]
        vars(module).update(attributes)
        for name, before in contents.items():
            container = attributes[name]
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(before)

"""Tries a late training step at the first call, so that a run does not fail hours later."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch import distributed as dist

from flowrecon._core import modules
from flowrecon._native import torch_state

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))


def dry_run(module: nn.Module, clip: Tensor, step: Callable[[], object], in_replica: bool) -> bool:
    """Call ``step``, and then restore the random state and the module's buffers and attributes.

    Returns:
        Whether no further trial is needed. A trial on an empty batch may have missed a fault, so
        it does not count. It does in a process group, where all must make their trials in the
        same call, since layers such as ``SyncBatchNorm`` wait for each other.
    """
    if modules.is_lazy(module):
        return False
    with ExitStack() as stack:
        # The threads of nn.DataParallel share the CPU's generators and the module's containers.
        # Those are left alone in a replica, or one thread would undo the work of another.
        modules.keep_random_state(stack, clip.device, host=not in_replica)
        for part in module.modules():
            shallow = vars(part) if in_replica else _TORCH_ATTRIBUTES
            stack.enter_context(modules.keeping_attributes(part, shallow))
            # The trial works on copies of the buffers, since autograd may have saved the originals.
            for name, buffer in list(part.named_buffers(recurse=False, remove_duplicate=False)):
                stack.callback(setattr, part, name, buffer)
                setattr(part, name, buffer.clone())
        # Otherwise autocast would reuse this pass's casts of the weights in the real step.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Activation checkpointing counts the saved tensors, and its second pass has no trial.
        if torch_state.manages_saved_tensors():
            own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
            stack.enter_context(own_hooks)
        try:
            step()
        except Exception as error:
            error.add_note(
                "This came from a trial of a late step, in which every ramp has ended. The first "
                "call makes that trial, so that a run does not fail hours later."
            )
            raise
    return len(clip) > 0 or (dist.is_available() and dist.is_initialized())

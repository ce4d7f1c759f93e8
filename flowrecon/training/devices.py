"""The device and the processes of a run."""

import gc
import os
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import distributed as dist
from torch import nn

_Result = TypeVar("_Result")


def process_count() -> int:
    """What torchrun has started. It is known before the processes have met."""
    return dist.get_world_size() if _has_met() else int(os.environ.get("WORLD_SIZE", 1))


def is_first() -> bool:
    """Whether this process writes the run's folder. That too is known before they have met."""
    return not rank() if _has_met() else process_count() == 1 or not int(os.environ.get("RANK", 0))


def rank() -> int:
    return dist.get_rank() if _has_met() else 0


def _has_met() -> bool:
    return dist.is_available() and dist.is_initialized()


def device_of(network: object) -> torch.device:
    """Where a network's weights are. A name stands for a network on the CPU."""
    weights = network.parameters() if isinstance(network, nn.Module) else iter(())
    return next((weight.device for weight in weights), torch.device("cpu"))


def with_weights_of_the_first(network: nn.Module) -> nn.Module:
    """The other processes need not see the run's folder."""
    if _has_met():
        weights = [network.cpu().state_dict()]
        dist.broadcast_object_list(weights)
        network.load_state_dict(weights[0])
        # gloo's thread needs the GIL to free the broadcast's tensors, and destroying the group
        # joins that thread under the GIL. Waiting here releases it first.
        dist.barrier()
    return network


def claim_gpu() -> None:
    """Under torchrun, let ``"cuda"`` mean this process's GPU, or all would open the first too."""
    if process_count() > 1 and (count := torch.cuda.device_count()):
        torch.cuda.set_device(_local_rank() % count)


def _local_rank() -> int:
    """A program that starts its own processes has chosen each one's GPU itself."""
    if "LOCAL_RANK" in os.environ or not torch.cuda.is_available():
        return int(os.environ.get("LOCAL_RANK", 0))
    return torch.cuda.current_device()


def run_joined(device: torch.device, work: Callable[[torch.device], _Result]) -> _Result:
    """Under torchrun, join the other processes, and give ``work`` this one's own GPU.

    A group that the user's program has made is used, and left to it.
    """
    several = process_count() > 1
    joins = several and not _has_met()
    if device.type == "cuda":
        index = _local_rank() if several else device.index or 0
        if index >= (count := torch.cuda.device_count()):
            raise ValueError(f"Process {index} needs a GPU of its own, but there are {count}.")
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if joins:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    result = work(device)
    # After an error the group is left as it is. Destroying it would wait for the other processes,
    # which wait for this one, and the error would never be shown. torchrun ends them once it exits.
    if joins:
        # A DDP module that outlives the group joins gloo's threads under the GIL, and may deadlock.
        gc.collect()
        dist.destroy_process_group()
    return result


def best_precision(device: torch.device) -> str | None:
    """The dtype for autocast. GPUs before Ampere only emulate bfloat16."""
    if device.type != "cuda":
        return None
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"

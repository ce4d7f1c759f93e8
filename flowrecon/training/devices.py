"""The device and the processes of a run."""

import gc
import os
from collections.abc import Callable

import torch
from torch import distributed as dist


def process_count() -> int:
    """What torchrun has started. It is known before the processes have met."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first() -> bool:
    """Whether this process writes the run's folder. That too is known before they have met."""
    return process_count() == 1 or not int(os.environ.get("RANK", 0))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def claim_gpu() -> None:
    """Under torchrun, let ``"cuda"`` mean this process's GPU, or all would open the first too."""
    if process_count() > 1 and _local_rank() < torch.cuda.device_count():
        torch.cuda.set_device(_local_rank())


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def run_joined(device: torch.device, work: Callable[[torch.device], None]) -> None:
    """Under torchrun, join the other processes, and give ``work`` this one's own GPU."""
    several = process_count() > 1
    if device.type == "cuda":
        index = _local_rank() if several else device.index or 0
        if index >= (count := torch.cuda.device_count()):
            raise ValueError(f"Process {index} needs a GPU of its own, but there are {count}.")
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if several:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    work(device)
    # After an error the group is left as it is. Destroying it would wait for the other processes,
    # which wait for this one, and the error would never be shown. torchrun ends them once it exits.
    if several:
        # A DDP module that outlives the group joins gloo's threads under the GIL, and may deadlock.
        gc.collect()
        dist.destroy_process_group()


def best_precision(device: torch.device) -> str | None:
    """The dtype for autocast. GPUs before Ampere only emulate bfloat16."""
    if device.type != "cuda":
        return None
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"

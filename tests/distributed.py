"""Runs a check in each process of a gloo group."""

import gc
import traceback
from datetime import timedelta

import torch
from torch import distributed as dist

from tests.forked import CONTEXT


def in_one_process(check, folder):
    """Call ``check(0)`` here, as the only member of a group."""
    _as_member(0, 1, check, folder)


def in_two_processes(check, folder):
    """Call ``check(rank)`` in each of two new processes."""
    torch.multiprocessing.start_processes(
        _as_member, (2, check, folder), nprocs=2, start_method=CONTEXT.get_start_method()
    )


def _as_member(rank, count, check, folder):
    if count > 1:
        torch.set_num_threads(1)
    store, patience = f"file://{folder / 'store'}", timedelta(minutes=5)
    dist.init_process_group("gloo", store, patience, world_size=count, rank=rank)
    # A DDP module that outlives the group joins gloo's threads under the GIL, which can deadlock.
    try:
        check(rank)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        gc.collect()
        dist.destroy_process_group()

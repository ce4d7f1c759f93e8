"""A run's batches, cut in this process or shared out among workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from flowrecon.training.crops import RandomCrops, stacked
from flowrecon.training.labelled_crops import LabelledCrops
from flowrecon.training.sampler import SHARDS

Crops = RandomCrops | LabelledCrops

# Clips that wait in shared memory bridge a worker's seek. Each task holds a file descriptor.
_BYTES_AHEAD, _MOST_TASKS_AHEAD = 2**25, 128


@dataclass(frozen=True)
class Share:
    """The part of each batch that one of a run's processes takes."""

    batch: int
    rank: int = 0
    processes: int = 1

    def items(self, step: int) -> range:
        return range(step * self.batch + self.rank, (step + 1) * self.batch, self.processes)


def batches(crops: Crops, share: Share, steps: range, workers: int) -> Iterator[Tensor]:
    """This process's clips for each step. They do not depend on ``workers``."""
    if not workers:
        return (stacked([crops[item] for item in share.items(step)]) for step in steps)
    return _from_workers(crops, _Tasks(share, steps, workers))


class _Tasks:
    """Splits each round of a few steps into one task for each worker.

    A `DataLoader` hands its tasks to its workers in turn. So each worker always gets the clips of
    the same shards, and no other decodes their pairs, unless there are more workers than shards.
    """

    def __init__(self, share: Share, steps: range, workers: int) -> None:
        self.share, self.steps, self.workers = share, steps, workers
        self.period = SHARDS * math.ceil(workers * share.processes / SHARDS)
        self.round_steps = math.ceil(2 * self.period / share.batch)

    def rounds(self) -> Iterator[range]:
        starts = range(0, len(self.steps), self.round_steps)
        return (self.steps[start : start + self.round_steps] for start in starts)

    def worker(self, item: int) -> int:
        return item % self.period // self.share.processes % self.workers

    def __iter__(self) -> Iterator[list[int]]:
        for steps in self.rounds():
            items = [item for step in steps for item in self.share.items(step)]
            for worker in range(self.workers):
                yield [item for item in items if self.worker(item) == worker]


class _Cutter(torch.utils.data.Dataset[tuple[Tensor, Exception | None]]):
    """A task's clips, up to the first that fails, and that one's error."""

    def __init__(self, crops: Crops) -> None:
        self.crops = crops

    def __getitem__(self, items: list[int]) -> tuple[Tensor, Exception | None]:
        clips, failure = [], None
        try:
            for item in items:
                clips.append(self.crops[item])
        except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
            failure = error  # if it were raised, torch would put a traceback into its message
        try:  # torch would do this in another thread, and after an error there the run would hang
            return stacked(clips).share_memory_() if clips else torch.empty(0), failure
        except RuntimeError as error:
            cause = f"A worker cannot share its clips: {error}. Use fewer --workers, or 0."
            return torch.empty(0), OSError(cause)


def _from_workers(crops: Crops, tasks: _Tasks) -> Iterator[Tensor]:
    round_bytes = tasks.round_steps * len(tasks.share.items(0)) * crops.clip_bytes
    ahead = min(_BYTES_AHEAD // round_bytes, _MOST_TASKS_AHEAD // tasks.workers)
    loader = torch.utils.data.DataLoader(
        _Cutter(crops),
        batch_size=None,
        sampler=tasks,
        num_workers=tasks.workers,
        prefetch_factor=max(ahead, 2),
    )
    results = iter(loader)
    for steps in tasks.rounds():
        done = [(list(clips), failure) for clips, failure in islice(results, tasks.workers)]
        for step in steps:
            batch = []
            for item in tasks.share.items(step):
                clips, failure = done[tasks.worker(item)]
                if not clips:
                    raise failure
                batch.append(clips.pop(0))
            yield stacked(batch)

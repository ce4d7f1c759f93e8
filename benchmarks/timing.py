"""Wall-clock timing, interleaved so that a slow spell of the machine falls on all alike.

In each round every contestant has one turn, in a shuffled order. A turn is as many calls as fill
about 20 ms, and its sample is their mean; a GPU is synchronised before and after. Rounds go on
until the case's seconds are spent, and there are at least five. The figure is the median sample.
Each turn's page faults are counted too, which shows whether the allocator was warm.
"""

import gc
import random
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from .allocator import page_faults

LEAST_ROUNDS = 5
_TURN_SECONDS = 0.02


class Sample(NamedTuple):
    """The means of one turn's calls."""

    seconds: float
    page_faults: float


def seconds_per_call(step: Callable[[], object], calls: int, device: str) -> float:
    _wait(device)
    start = time.perf_counter()
    for _ in range(calls):
        step()
    _wait(device)
    return (time.perf_counter() - start) / calls


def interleave(
    steps: Mapping[str, Callable[[], object]], seconds: float, device: str
) -> dict[str, list[Sample]]:
    """Each step's samples. Whatever a first call costs must have been paid."""
    turn = min(_TURN_SECONDS, seconds / LEAST_ROUNDS / len(steps))
    calls = {name: _calls(step, turn, device) for name, step in steps.items()}
    samples: dict[str, list[Sample]] = {name: [] for name in steps}
    order, shuffler = list(steps), random.Random(0)
    end = time.perf_counter() + seconds
    gc.disable()
    try:
        while len(samples[order[0]]) < LEAST_ROUNDS or time.perf_counter() < end:
            shuffler.shuffle(order)
            for name in order:
                before = page_faults()
                each = seconds_per_call(steps[name], calls[name], device)
                samples[name].append(Sample(each, (page_faults() - before) / calls[name]))
    finally:
        gc.enable()
    return samples


def _calls(step: Callable[[], object], turn: float, device: str) -> int:
    calls = 1
    while (each := seconds_per_call(step, calls, device)) * calls < turn / 4:
        calls *= 4
    return max(round(turn / each), 1)


def _wait(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)

"""Turns parts of recordings into steps: it reads ahead, makes batches, and runs them in order."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from flowrecon.fit.uncertainty import are_unrelated
from flowrecon.io.flow import UNKNOWN
from flowrecon.motion.batch import Batch, Pair, Part, download, upload
from flowrecon.motion.choice import Choice
from flowrecon.motion.events import is_event
from flowrecon.motion.methods import Method
from flowrecon.motion.scaling import resized_flow, size_of
from flowrecon.motion.step import Step
from flowrecon.motion.threads import Layout, Workers, delayed, read_ahead, side_by_side
from flowrecon.motion.trust import uncertainty_of, uncertainty_of_one
from flowrecon.motion.windows import BrokenRecording, Window, pixels_of

Steps = Iterator[tuple[Part, Step]]

# The threads that feed a GPU and take its results, even where torch is set to use one.
_LEAST_THREADS_FOR_A_GPU = 4
# Once glibc has freed a block of up to 32 MiB, it keeps that much memory for reuse. Otherwise it
# gives each pair's tensors back to the system, and mapping them again slows a fast fit.
_REUSED_BYTES = 31 * 2**20


@dataclass(frozen=True)
class Pipeline:
    """How a stream of flows is made. No result depends on the threads or on the batches.

    Attributes:
        scale: The factor by which the frames shrink for the estimate.
        pairs: How many pairs to expect, if that is known.
        wants_uncertainty: Whether every step's uncertainty will be read. It is then computed with
            the flow, on the method's device. Otherwise a step computes it when it is asked.
    """

    method: Method
    scale: float = 1.0
    pairs: int | None = None
    wants_uncertainty: bool = False

    def threads(self) -> int:
        """How many threads may work at once. With one, the caller's does everything."""
        if self.pairs == 1:
            return 1
        least = 1 if self.method.device.type == "cpu" else _LEAST_THREADS_FOR_A_GPU
        return max(torch.get_num_threads(), least)

    def steps(self, parts: Iterable[Part]) -> Generator[tuple[Part, Step], None, None]:
        """Each pair of each part, in order. Closing the iterator ends its threads."""
        torch.empty(_REUSED_BYTES, dtype=torch.uint8, device="cpu")  # which is never touched
        threads, windows = self.threads(), _windows_of(parts)
        if threads > 1:
            windows = read_ahead(
                windows, lambda item: self._batch_size(item[0].choice, item[1]) + 1
            )

        def layout_for(pairs: list[Pair]) -> Layout:
            most = threads if self.method.is_parallel else 1
            return side_by_side(most, pixels_of(pairs[0].window), self.pairs)

        with closing(windows):
            pairs = _pairs_of(windows, self.scale)
            for layout, batches in groupby(self._batches(pairs), layout_for):
                # A GPU works on the next batch while the caller takes the steps of this one.
                ahead = 2 * layout.workers or int(self.method.device.type == "cuda")
                with Workers(layout) as workers:
                    begun = (workers.submit(self._begin, b, workers.check) for b in batches)
                    for steps in delayed(begun, ahead):
                        yield from steps.result()

    def _batch_size(self, choice: Choice, window: Window) -> int:
        return self.method.batch_size(pixels_of(window), choice)

    def _batches(self, pairs: Iterator[Pair]) -> Iterator[list[Pair]]:
        """Runs of pairs that are alike. A skipped one comes alone."""
        batch: list[Pair] = []
        try:
            for pair in pairs:
                if batch and _kind(pair) != _kind(batch[0]):
                    yield batch
                    batch = []
                batch.append(pair)
                if pair.skipped or len(batch) >= self._batch_size(pair.choice, pair.window):
                    yield batch
                    batch = []
        except BrokenRecording:
            if batch:
                yield batch
            raise
        if batch:
            yield batch

    def _begin(self, pairs: list[Pair], check: Callable[..., None]) -> Steps:
        """Estimate a batch. On a GPU, only taking its steps waits for the work."""
        try:
            check()
            if pairs[0].skipped and not pairs[0].part.stored:
                return iter([(pairs[0].part, _without_flow(pairs[0].window))])
            # The method's own uncertainty would not hold for a flow that is then enlarged.
            asks_method = self.wants_uncertainty and self.scale == 1
            batch = Batch(pairs, self.method.device, self.scale, asks_method, check)
            flows, uncertainty = self._estimate(batch)
            if self.wants_uncertainty and uncertainty is None:
                uncertainty = uncertainty_of(*batch.frames(), flows)
        finally:
            for pair in pairs:
                pair.found.cancel()  # unless it has its result, so that no pair waits for ever
        steps = self._steps(pairs, download([x for x in (flows, uncertainty) if x is not None]))
        return steps if flows.is_cuda else iter(list(steps))

    def _estimate(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The flows at the frames' own size, and the method's uncertainty if it holds for them."""
        pair, device = batch.pairs[0], self.method.device
        frame = pair.window[-2]
        if pair.skipped and pair.part.stored:
            return upload(pair.part.stored(frame)[None], device), None
        shape = len(batch.pairs), 2, *size_of(frame.image, self.scale)
        found, uncertainty, *_ = self.method(batch)
        if not isinstance(found, Tensor) or found.shape != shape:
            given = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise ValueError(
                f"The estimator must give each pair a flow of shape {shape[1:]}, so {shape} for "
                f"this batch, but gave {given}."
            )
        flows = resized_flow(_known(found.detach().to(device, torch.float32)), size_of(frame.image))
        firsts = [pair.window[-2].image for pair in batch.pairs]
        if all(first.sum().isfinite() for first in firsts):
            return flows, uncertainty
        known = torch.stack([first.isfinite().all(0, keepdim=True) for first in firsts])
        return flows.where(upload(known, device), math.nan), None

    def _steps(self, pairs: list[Pair], results: Callable[[], list[Tensor]]) -> Steps:
        for pair, flow, *found in zip(pairs, *results(), strict=True):
            frames = pair.window[-2], pair.window[-1]
            # A step has copies, which its owner may change or keep without keeping the batch.
            uncertainty: Tensor | Callable[[], Tensor]
            # A fit cannot tell its own failure from a cut, so what looks like one is judged again.
            if found and not are_unrelated(found[0][None]):
                uncertainty = found[0].clone()
            else:
                uncertainty = partial(uncertainty_of_one, frames, flow.clone(), self.scale)
            yield pair.part, Step(flow.clone(), frames, pair.skipped, uncertainty, self.scale)


def _windows_of(parts: Iterable[Part]) -> Generator[tuple[Part, Window], None, None]:
    for part in parts:
        try:
            for window in part.windows:
                yield part, window
        except BrokenRecording as error:
            if part.fails:
                raise
            part.error = error


def _pairs_of(windows: Iterator[tuple[Part, Window]], scale: float) -> Iterator[Pair]:
    for part, items in groupby(windows, lambda item: item[0]):
        recent: list[Future[Any] | None] = []
        for _, window in items:
            choice, skipped = part.choice, bool(part.skip and part.skip(window[-2].index))
            if not skipped and is_event(window, choice, scale):
                # The pair before may have had another model, so this one does without its help.
                choice, window = choice._replace(model=None), window[-2:]
            gap = window[-1].index - window[-2].index
            before = recent[0] if len(recent) == gap and len(window) > 2 else None
            pair = Pair(part, window, choice, skipped, before)
            recent = [*recent, None if pair.skipped else pair.found][-gap:]
            yield pair


def _kind(pair: Pair) -> object:
    return pair.skipped, pair.choice, [frame.image.shape for frame in pair.window]


def _without_flow(window: Window) -> Step:
    unknown = torch.tensor(math.nan).expand(2, *size_of(window[-2].image))
    return Step(unknown, (window[-2], window[-1]), True, unknown[:1])


def _known(flows: Tensor) -> Tensor:
    """NaN in both components wherever a flow file would say that a vector is unknown."""
    if flows.is_cpu and flows.flatten().dot(flows.flatten()) < UNKNOWN**2 / 2:
        return flows
    return flows.where((flows.abs() < UNKNOWN).all(1, keepdim=True), math.nan)

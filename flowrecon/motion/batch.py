"""Pairs that are estimated together, with their frames on the estimator's device."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from flowrecon.io.recording import Frame
from flowrecon.motion.choice import Choice
from flowrecon.motion.scaling import resized, size_of
from flowrecon.motion.windows import BrokenRecording, Window


@dataclass(eq=False)
class Part:
    """Consecutive pairs of one recording.

    Attributes:
        skip: Says by the index of its first frame whether a pair needs no estimate.
        stored: Gives the flow of such a pair from its first frame, if flows are stored.
        is_exact: Whether they are stored without rounding.
        fails: Whether a break in its windows is raised, after the pairs before it. Otherwise the
            next part follows.
        error: That break, once the windows have all been read.
    """

    windows: Iterable[Window]
    choice: Choice
    skip: Callable[[int], bool] | None = None
    stored: Callable[[Frame], Tensor] | None = None
    is_exact: bool = False
    fails: bool = False
    error: BrokenRecording | None = None


@dataclass(eq=False)
class Pair:
    """One pair on its way to a flow.

    Attributes:
        choice: That of its part, but without a model if it is to choose its own.
        before: The ``found`` of the pair that ends at this one's first frame, if that pair is
            estimated too. It is only a cache, since the window holds that pair's frames.
        found: What the estimator passes on to the pair after this one.
    """

    part: Part
    window: Window
    choice: Choice
    skipped: bool
    before: Future[Any] | None
    found: Future[Any] = field(default_factory=Future)


class Batch:
    """Pairs with one choice, whose windows are alike in length and size.

    Args:
        wants_uncertainty: Whether an uncertainty that comes with the flows will be read.
        check: Raises once nobody wants the result. A long estimate calls it now and then.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        device: torch.device,
        scale: float,
        wants_uncertainty: bool,
        check: Callable[..., None],
    ) -> None:
        self.pairs, self.wants_uncertainty, self.check = pairs, wants_uncertainty, check
        self.choice, self.length = pairs[0].choice, len(pairs[0].window)
        self._device, self._scale = device, scale
        self._images: dict[int, Tensor] = {}

    def frames(self, back: int = 0) -> tuple[Tensor, Tensor]:
        """The first and the second frames ``(N, C, h, w)`` of the pairs, or of earlier ones.

        A grey frame beside a coloured one is repeated. They must not be changed in place.
        """
        first, second = torch.broadcast_tensors(self._stack(-2 - back), self._stack(-1 - back))
        return first, second

    def clips(self) -> Tensor:
        """A copy of the whole windows, ``(N, C, T, h, w)``."""
        images = torch.broadcast_tensors(*map(self._stack, range(self.length)))
        return torch.stack(images, 1).transpose(1, 2)

    def _stack(self, place: int) -> Tensor:
        images = [self._image(pair.window[place]) for pair in self.pairs]
        return images[0] if len(images) == 1 else torch.cat(images)

    def _image(self, frame: Frame) -> Tensor:
        """Consecutive pairs share frames, each of which is copied and shrunk only once."""
        if id(frame) not in self._images:
            image = upload(frame.image[None], self._device)
            self._images[id(frame)] = resized(image, size_of(image, self._scale))
        return self._images[id(frame)]


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The host need not wait for a copy from pinned memory to a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    """Begin to copy tensors of one device to the CPU. The result waits for the copies."""
    if not tensors[0].is_cuda:
        copies = [tensor.cpu() for tensor in tensors]
        return lambda: copies
    copies = [torch.empty(t.shape, dtype=t.dtype, pin_memory=True) for t in tensors]
    for copy, tensor in zip(copies, tensors, strict=True):
        copy.copy_(tensor, non_blocking=True)
    done = torch.cuda.current_stream(tensors[0].device).record_event()

    def wait() -> list[Tensor]:
        done.synchronize()
        return copies

    return wait

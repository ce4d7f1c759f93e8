"""The ways to find flow, behind one interface."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon import fit, models

PairFunction = Callable[[Tensor, Tensor], Tensor]


class Estimator:
    """The base of an estimator that takes more than one pair, or more than two frames, at a time.

    Attributes:
        window: How many frames it sees: the pair, and those before it. A window is shorter where
            the recording has no earlier frames.
        batch: The most pairs that it takes in one call.
    """

    window = 2
    batch = 1

    def __call__(self, clips: Tensor) -> Tensor:
        """Return the ``(N, 2, H, W)`` flows between the last two frames of ``(N, C, T, H, W)``.

        The clips are float32 on the CPU, and may have any range. The flows may be on any device.
        """
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, clips).")


class Fit(Estimator):
    """`fit_flow` on a device."""

    def __init__(self, device: torch.device | str = "cpu", smoothness: float = 1.0) -> None:
        self.device, self.smoothness = device, smoothness
        self.progress: Callable[[float], object] | None = None

    def __call__(self, clips: Tensor, initial: Tensor | None = None) -> Tensor:
        first, second = clips.to(self.device).unbind(2)
        options: dict[str, Any] = {"smoothness": self.smoothness, "progress": self.progress}
        return fit.fit_flow(first, second, initial=initial, **options)


class Network(Estimator):
    """A network, on the device where it is. With ``refine``, its flows are only the start."""

    def __init__(self, network: nn.Module, refine: Fit | None = None) -> None:
        self.network, self.refine = network, refine

    def __call__(self, clips: Tensor) -> Tensor:
        flows = models.estimate_flow(self.network, *clips.unbind(2))
        return self.refine(clips, flows.to(self.refine.device)) if self.refine else flows


class _Function(Estimator):
    def __init__(self, function: PairFunction) -> None:
        self.function = function

    def __call__(self, clips: Tensor) -> Tensor:
        first, second = clips[0].transpose(0, 1).contiguous()
        if (flow := self.function(first, second)) is None:
            raise TypeError("The estimator must return a flow, but returned None.")
        return torch.as_tensor(flow)[None]


def as_estimator(estimator: Estimator | nn.Module | PairFunction | None) -> Estimator:
    if estimator is None:
        return Fit()
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, nn.Module):
        return Network(estimator)
    if callable(estimator):
        return _Function(estimator)
    raise TypeError(
        "estimator must be a network, a function of two frames, an Estimator or None, but got "
        f"{type(estimator).__name__}."
    )

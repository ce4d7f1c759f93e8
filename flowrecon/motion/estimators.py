"""What a user may give as an estimator, besides a network."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.fit.pairs import MOTIONS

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


@dataclass(frozen=True)
class Fit:
    """The method of `fit_flow` as an estimator, with the options of ``flowrecon fit``.

    It chooses its model of motion once, from pairs all over the recording. The model
    ``"objects"`` also uses the frame before each pair, to fill what the next frame hides.

    Args:
        motion: ``"auto"``, ``"objects"`` or ``"smooth"``, as for `fit_flow`.
        fast: Trades some accuracy for speed, and does without the frame before.
        smoothness: A factor on the model's strength.
        device: Where to compute.

    Example:
        >>> fr.motion.Fit("objects", fast=True)
        Fit(motion='objects', fast=True, smoothness=1.0, device='cpu')
    """

    motion: str = "auto"
    _: KW_ONLY
    fast: bool = False
    smoothness: float = 1.0
    device: torch.device | str = "cpu"

    def __post_init__(self) -> None:
        checks.check_choice("motion", self.motion, MOTIONS)
        checks.check_number("smoothness", self.smoothness)

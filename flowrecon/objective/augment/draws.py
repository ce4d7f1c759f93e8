"""Random numbers from a separate seed for each clip, so that none depends on its batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowrecon._core import checks

_STARTS = 2**16


class Draws:
    """A generator on the CPU for each clip. Without seeds, torch's global generator gives them."""

    def __init__(self, clip: Tensor, seeds: Sequence[int] | Tensor | None) -> None:
        if seeds is None:
            seeds = torch.randint(2**62, clip.shape[:1], device="cpu")
        values = checks.items(seeds.tolist() if isinstance(seeds, Tensor) else seeds)
        if values is None or len(values) != len(clip):
            raise ValueError(
                f"seeds must hold an integer for each of the {len(clip)} clips, but got {seeds!r}. "
                "Under nn.DataParallel, pass them as a tensor."
            )
        self.generators = [
            torch.Generator().manual_seed(checks.check_integer("each seed", seed, 0, 2**63 - 1))
            for seed in values
        ]
        self._like = clip

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Uniform numbers from ``low`` to ``high``, as ``(N, count)`` on the CPU."""
        rows = [
            torch.rand(count, generator=generator, dtype=torch.float32, device="cpu")
            for generator in self.generators
        ]
        return low + (high - low) * torch.stack(rows)

    def around_one(self, reach: float) -> Tensor:
        """Uniform factors within ``reach`` of 1, as ``(N, 1)`` on the CPU."""
        return self.uniform(1, 1 - reach, 1 + reach)

    def send(self, values: Tensor) -> Tensor:
        """Copy ``(N, K)`` to the clip's device without waiting, as ``(N, K, 1, 1, 1)``."""
        sent = values.to(self._like.dtype).to(self._like.device, non_blocking=True)
        return sent[:, :, None, None, None]

    def normal(self) -> Tensor:
        """A number for each element of the clip, the same on any device.

        The host draws one long row for each clip, and each row of pixels is a slice of that.
        """
        shape, rows = self._like.shape, []
        for generator in self.generators:
            options: dict[str, Any] = {"generator": generator, "device": "cpu"}
            noise = torch.randn(_STARTS + shape[-1], dtype=torch.float32, **options)
            starts = torch.randint(_STARTS, shape[1:-1], **options)
            noise, starts = (x.to(self._like.device, non_blocking=True) for x in (noise, starts))
            rows.append(noise.unfold(0, shape[-1], 1)[starts])
        return torch.stack(rows).to(self._like.dtype)

"""Random numbers that each clip takes from a seed of its own, so its batch does not matter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks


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
        """``(N, count)`` on the CPU."""
        rows = [
            torch.rand(count, generator=generator, dtype=torch.float32, device="cpu")
            for generator in self.generators
        ]
        return low + (high - low) * torch.stack(rows)

    def around_one(self, reach: float) -> Tensor:
        """``(N, 1)`` on the CPU."""
        return self.uniform(1, 1 - reach, 1 + reach)

    def send(self, values: Tensor) -> Tensor:
        """``(N, K)`` as ``(N, K, 1, 1, 1)`` beside the clip, without waiting for its device."""
        sent = values.to(self._like.dtype).to(self._like.device, non_blocking=True)
        return sent[:, :, None, None, None]

    def normal(self) -> Tensor:
        """A number for each element of the clip, drawn on its device."""
        noise = torch.empty(self._like.shape, dtype=self._like.dtype, device=self._like.device)
        for row, seed in zip(noise, self.uniform(1, 0, 2**31).long().flatten(), strict=True):
            row.normal_(generator=torch.Generator(noise.device).manual_seed(int(seed)))
        return noise

"""The Reconstructor and its losses under nn.DataParallel, with the numbers of one device."""

import click
import torch
from frame_pairs import panning_clip
from torch import Tensor, nn

import flowrecon as fr


class Losses(nn.Module):
    """Everything large stays on the device that made it: only per-pair sums are gathered."""

    def __init__(self) -> None:
        super().__init__()
        self.network = fr.models.PWCNet("small")
        self.reconstructor = fr.Reconstructor(mean=None, std=None)

    def forward(self, clips: Tensor) -> list[fr.WeightedSum]:
        sums = []
        levels = self.reconstructor(clips, self.network(clips))
        for target, reconstruction, flow in zip(*levels, strict=True):
            mask = fr.in_frame(flow)
            # "batch" leaves the division for later: a mean of each device's mean would be wrong.
            sums.append(fr.photometric_loss(reconstruction, target, mask, reduction="batch"))
            sums.append(fr.ssim_loss(reconstruction, target, mask, window=3, reduction="batch"))
            sums.append(fr.smoothness_loss(flow, target, reduction="batch"))
        return sums


def train(steps: int) -> list[float]:
    """The loss at each step, on three clips of three frames: two devices get unequal shares."""
    torch.manual_seed(0)
    clips = torch.stack([panning_clip(3, (48, 64), motion) for motion in [(3, 1), (-2, 0), (0, 4)]])
    model = nn.DataParallel(Losses().to("cuda" if torch.cuda.is_available() else "cpu"))
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    losses = []
    for _ in range(steps):
        loss = torch.stack([part.mean() for part in model(clips)]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(min=1), default=20, show_default=True)
def main(steps: int) -> None:
    for step, loss in enumerate(train(steps), 1):
        click.echo(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()

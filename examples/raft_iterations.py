"""A RAFT-style network refines one flow again and again, and every iteration is in the loss."""

import click
import torch
from frame_pairs import panning_clip
from torch import Tensor, nn
from torch.nn import functional

import flowrecon as fr

WIDTH = 16


class TinyRaft(nn.Module):
    """Small enough to learn in seconds. ``fr.models.RAFT`` is the real one."""

    def __init__(self, iterations: int = 4) -> None:
        super().__init__()
        self.iterations = iterations
        self.encoder = nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(3, WIDTH, 3, padding=1))
        self.gate_and_proposal = nn.Conv2d(WIDTH + 9 + 2, 2 * WIDTH, 3, padding=1)
        self.head = nn.Conv2d(WIDTH, 2, 3, padding=1)

    def forward(self, clip: Tensor) -> list[Tensor]:
        """The iterations from first to last, at a quarter of the frames' size."""
        first, second = (functional.instance_norm(self.encoder(x)) for x in clip.unbind(2))
        hidden, flow = torch.zeros_like(first), torch.zeros_like(first[:, :2])
        flows = []
        for _ in range(self.iterations):
            flow = flow.detach()
            costs = fr.correlation(first, fr.resample2d(second, flow), radius=1, normalize="cosine")
            seen = torch.cat((hidden, 4 * (costs - costs.mean(1, keepdim=True)), flow), 1)
            gate, proposal = self.gate_and_proposal(seen).chunk(2, 1)
            hidden = hidden.lerp(proposal.tanh(), gate.sigmoid())
            flow = flow + 0.1 * self.head(hidden)
            flows.append(flow)
        return flows


def train(steps: int) -> list[float]:
    """Train on a camera that pans, and return the end-point error of each iteration."""
    torch.manual_seed(0)
    motions = [(2, 1), (-2, 1), (1, -2), (-1, -1)]
    clips = torch.stack([panning_clip(2, (48, 64), motion) for motion in motions])
    network = TinyRaft()
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    # The last iteration weighs 1, and each one before it 0.8 times as much as the next.
    terms = {
        "photometric": fr.objective.Photometric(1.0, decay=0.8, full_size=True),
        "smooth": fr.objective.Smoothness(0.1, decay=0.8),
    }
    criterion = fr.UnsupervisedLoss(terms)
    for _ in range(steps):
        optimizer.zero_grad()
        criterion(clips, network(clips)).mean().backward()
        optimizer.step()
    truth = torch.tensor(motions).float()[:, :, None, None].expand(-1, -1, 48, 64)
    return [fr.epe(fr.resize_flow(flow, (48, 64)), truth).mean().item() for flow in network(clips)]


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(min=0), default=100, show_default=True)
def main(steps: int) -> None:
    for iteration, error in enumerate(train(steps), 1):
        click.echo(f"iteration {iteration}: end-point error {error:.2f} px")


if __name__ == "__main__":
    main()

"""Learn a rotation angle by gradient descent through the warp."""

import click
import torch
from skimage import data, transform
from torch import Tensor

import flowrecon as fr


def rotation_flow(degrees: Tensor, height: int, width: int) -> Tensor:
    """Where a turn about the centre, anticlockwise on the screen, takes each pixel."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    x, y = x - (width - 1) / 2, y - (height - 1) / 2
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return torch.stack((cos * x + sin * y - x, cos * y - sin * x - y))[None]


def find_angle(first: Tensor, second: Tensor, steps: int = 150) -> float:
    degrees = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.Adam([degrees], 1.5, betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        flow = rotation_flow(degrees, first.shape[2], first.shape[3])
        optimizer.zero_grad()
        fr.photometric_loss(fr.resample2d(second, flow), first, fr.in_frame(flow)).backward()
        optimizer.step()
        schedule.step()
    return degrees.item()


@click.command(help=__doc__)
@click.option("--degrees", type=click.FloatRange(-30, 30), default=17.0, show_default=True)
def main(degrees: float) -> None:
    picture = transform.resize(data.camera(), (128, 128))
    turned = transform.rotate(picture, degrees, order=3, mode="reflect")
    first, second = (torch.tensor(x).float()[None, None] for x in (picture, turned))
    click.echo(f"turned by {degrees:.2f} degrees, found {find_angle(first, second):.2f}")


if __name__ == "__main__":
    main()

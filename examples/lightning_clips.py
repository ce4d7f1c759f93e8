"""Lightning: a stack of T frames in, T-1 flows out, as behaviour-analysis tools have it."""

import click
import lightning
import torch
from frame_pairs import panning_clip
from torch import Tensor
from torch.nn import functional

import flowrecon as fr


class FlowModule(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = fr.models.PWCNet("small")  # (N, T*3, H, W) to a list of (N, 2*(T-1), h, w)
        self.criterion = fr.UnsupervisedLoss()

    def training_step(self, stack: Tensor) -> Tensor:
        report = self.criterion(stack, self.network(stack))
        self.log_dict(report.summary(distributed=True), prog_bar=True)
        return report.mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-3)


@click.command(context_settings={"show_default": True})
@click.argument("source", required=False)
@click.option("--frames", type=click.IntRange(min=2), default=5, help="T, the frames of a stack.")
@click.option("--steps", type=click.IntRange(min=1), default=200)
def main(source: str | None, frames: int, steps: int) -> None:
    """Train on the first 500 frames of the video or folder SOURCE, or on a built-in clip."""
    torch.manual_seed(0)
    video = fr.read_frames(source, stop=500) if source else panning_clip(40, (64, 96)).unbind(1)
    small = [functional.adaptive_avg_pool2d(frame.expand(3, -1, -1), (64, 96)) for frame in video]
    if len(small) < frames:
        raise click.UsageError(f"--frames is {frames}, but the source has only {len(small)}.")
    stacks = [torch.cat(small[start : start + frames]) for start in range(len(small) - frames + 1)]
    loader: torch.utils.data.DataLoader[Tensor]
    loader = torch.utils.data.DataLoader(stacks, 2, shuffle=True)  # type: ignore[arg-type]
    trainer = lightning.Trainer(
        max_steps=steps,
        log_every_n_steps=1,
        logger=lightning.pytorch.loggers.CSVLogger("runs", name="lightning"),
    )
    trainer.fit(FlowModule(), loader)


if __name__ == "__main__":
    main()

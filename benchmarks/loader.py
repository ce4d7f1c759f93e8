"""How fast `flowrecon train` cuts clips from a video, for each second of its workers' CPU time.

    python -m benchmarks.loader                # on a 1080p H.264 video that it makes
    python -m benchmarks.loader mouse.mp4 --workers 4

docs/dev/training-method.md describes the loader.
"""

import os
import tempfile
import time
from pathlib import Path

import av
import click
import numpy as np
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli.demo import motorcycle
from flowrecon.training.crops import RandomCrops
from flowrecon.training.loader import Share, batches
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import make_plan
from flowrecon.training.run import TRIES
from flowrecon.training.sampler import Sampler

HEIGHT, WIDTH, KEY_INTERVAL = 1080, 1920, 250
ENCODER = {"preset": "veryfast", "crf": "20", "g": str(KEY_INTERVAL), "sc_threshold": "0"}


def write_video(path: Path, frames: int) -> None:
    """A camera that circles over the built-in picture, with a sensor's noise."""
    size, random = (HEIGHT + 400, WIDTH + 400), np.random.default_rng(0)
    halved = functional.avg_pool2d(motorcycle()[0][None], 2)
    scene = functional.interpolate(halved, size, mode="bicubic")[0]
    picture = (scene.clamp(0, 1) * 235).byte().permute(1, 2, 0).contiguous().numpy()
    noise = random.integers(11, size=picture.shape, dtype=np.uint8)

    def window(image: np.ndarray, top: float, left: float) -> np.ndarray:
        return image[int(top) :, int(left) :][:HEIGHT, :WIDTH]

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, ENCODER, width=WIDTH, height=HEIGHT)
        for angle in np.arange(frames) / 40:
            frame = window(picture, 200 + 199 * np.sin(angle), 200 + 199 * np.cos(angle))
            frame = frame + window(noise, *random.integers(400, size=2))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))


def measure(video: Path, workers: int, steps: int) -> str:
    """Opening the video counts toward the first batch, and starting the workers toward both."""
    began, before, first = time.perf_counter(), os.times(), 0.0
    plan = make_plan({"steps": steps}, None, 1)
    sampler = Sampler(Pairs(fr.datasets.Recordings(video)), plan)
    crops = RandomCrops(sampler, plan["crop"], plan["seed"], TRIES)
    for _ in batches(crops, Share(plan["batch"]), range(steps), workers):
        first = first or time.perf_counter() - began
    after = os.times()  # the workers have ended, so their time is known
    seconds = sum(after[2:4]) - sum(before[2:4])
    return (
        f"With {workers} worker{'s' * (workers != 1)}, each cuts "
        f"{steps * plan['batch'] / seconds:.0f} clips a second. The first batch took {first:.1f} s."
    )


@click.command(context_settings={"show_default": True})
@click.argument("video", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--workers", type=click.IntRange(1), multiple=True, default=(1, 2, 4, 8))
@click.option("--steps", type=click.IntRange(1), default=2000, help="Of four clips each.")
@click.option("--frames", type=click.IntRange(2), default=1000, help="Of the video that it makes.")
def main(video: Path | None, workers: tuple[int, ...], steps: int, frames: int) -> None:
    """Time the loader on VIDEO, at the small network's crop."""
    with tempfile.TemporaryDirectory() as folder:
        if video is None:
            video = Path(folder, "video.mp4")
            write_video(video, frames)
            click.echo(f"The video has {video.stat().st_size * 8e-6 * 30 / frames:.1f} Mbit/s.")
        for count in workers:
            click.echo(measure(video, count, steps))


if __name__ == "__main__":
    main()

"""The flows in colour: a picture for one pair, and a video for more."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.color import flow_to_rgb
from flowrecon.datasets.scenes import Scene
from flowrecon.io import write_image
from flowrecon.io.paths import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.step import Step

FPS = 25.0
# A stack of one frame an hour, or of a thousand a second, could not be watched at its own rate.
_SLOWEST, _FASTEST = 1, 120
# A video is coloured as it is made, before its longest vector is known.
_MAX_FLOW_PER_SIDE = 1 / 32


class Colours(Output):
    """All flows are drawn at one scale, and at the size of the first."""

    options = ("max_flow",)
    prepared_bytes = 12

    def __init__(self, path: Path, max_flow: float | None = None) -> None:
        self.path, self.max_flow, self._drawn_at = path, max_flow, 0.0

    def check(self, job: Job) -> None:
        self.suffixes = IMAGE_SUFFIXES if job.one_pair else VIDEO_SUFFIXES
        super().check(job)

    def prepare(self, job: Job, scene: Scene, step: Step) -> tuple[Tensor, float]:
        """The picture, and the length at its full colour."""
        max_flow = self.max_flow or max(job.size) * _MAX_FLOW_PER_SIDE
        if job.one_pair and not self.max_flow:
            max_flow = torch.hypot(*step.flow).nan_to_num(0, 0).max().item()
        # KITTI's scenes differ by a few pixels. A negative margin crops.
        margins = 0, job.size[1] - step.flow.shape[2], 0, job.size[0] - step.flow.shape[1]
        return functional.pad(flow_to_rgb(step.flow, max_flow=max_flow), margins), max_flow

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        path, frames = self.path, job.scenes[0].frames
        rate = frames.fps or FPS
        if not (job.fps or frames.has_video or _SLOWEST <= rate <= _FASTEST):
            rate = FPS
        picture = nullcontext(partial(write_image, path))
        with picture if job.one_pair else video_writer(path, rate) as write:

            def draw(scene: Scene, prepared: tuple[Tensor, float]) -> None:
                colours, self._drawn_at = prepared
                write(colours)

            yield draw

    def summary(self) -> str:
        return f"{super().summary()}\nFull colour: {self._drawn_at:.4g} px"

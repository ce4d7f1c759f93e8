"""The flows in colour: a picture for one pair, and a video for more."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

from flowrecon.color import flow_to_rgb
from flowrecon.datasets.scenes import Scene
from flowrecon.io import write_image
from flowrecon.io.paths import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.stream import Step

FPS = 25.0
# A stack of one frame an hour, or of a thousand a second, could not be watched at its own rate.
_SLOWEST, _FASTEST = 1, 120
# A video is coloured as it is made, before its longest vector is known.
_MAX_FLOW_PER_SIDE = 1 / 32


class Colours(Output):
    """All flows are drawn at one scale, and at the size of the first."""

    options = ("max_flow",)

    def __init__(self, path: Path, max_flow: float | None = None) -> None:
        self.path, self.max_flow = path, max_flow or 0.0

    def check(self, job: Job) -> None:
        self.suffixes = IMAGE_SUFFIXES if job.one_pair else VIDEO_SUFFIXES
        super().check(job)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        path, size = self.path, None
        frames = job.scenes[0].frames
        rate = frames.fps or FPS
        if not (job.fps or frames.has_video or _SLOWEST <= rate <= _FASTEST):
            rate = FPS
        picture = nullcontext(partial(write_image, path))
        with picture if job.one_pair else video_writer(path, rate) as write:

            def draw(scene: Scene, step: Step) -> None:
                nonlocal size
                _, height, width = step.flow.shape
                size = size or (height, width)
                if not self.max_flow and job.one_pair:
                    self.max_flow = torch.hypot(*step.flow).nan_to_num(0, 0).max().item()
                elif not self.max_flow:
                    self.max_flow = max(size) * _MAX_FLOW_PER_SIDE
                colours = flow_to_rgb(step.flow, max_flow=self.max_flow)
                # KITTI's scenes differ by a few pixels. A negative margin crops.
                write(functional.pad(colours, (0, size[1] - width, 0, size[0] - height)))

            yield draw

    def summary(self) -> str:
        return f"{super().summary()}\nFull colour: {self.max_flow:.4g} px"

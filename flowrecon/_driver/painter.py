"""Draws the flows of a job as they come."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from flowrecon._driver.job import Step
from flowrecon.color import flow_to_rgb

# A video is coloured as it is made, before its longest vector is known.
_MAX_FLOW_PER_SIDE = 1 / 32


class Painter:
    """Hands each flow's colours to ``write``, at one scale and at the size of the first."""

    def __init__(self, write: Callable[[Tensor], object], max_flow: float | None) -> None:
        self.write, self.max_flow = write, max_flow or 0.0
        self.size: tuple[int, int] | None = None

    def __call__(self, step: Step) -> None:
        _, height, width = step.flow.shape
        self.size = self.size or (height, width)
        self.max_flow = self.max_flow or max(height, width) * _MAX_FLOW_PER_SIDE
        colours = flow_to_rgb(step.flow, max_flow=self.max_flow)
        # KITTI's scenes differ by a few pixels. A negative margin crops.
        self.write(functional.pad(colours, (0, self.size[1] - width, 0, self.size[0] - height)))

"""The flows in colour."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.color import flow_to_rgb
from flowrecon.datasets.scenes import Scene
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.drawing import Drawing
from flowrecon.motion.step import Step


class Colours(Drawing):
    """All flows are drawn at the size of the first."""

    def sketch(self, job: Job, scene: Scene, step: Step) -> np.ndarray:
        """Half precision is finer than the colours."""
        return step.flow.half().numpy()

    def draw(self, job: Job, sketch: np.ndarray, length: float) -> Tensor:
        # KITTI's scenes differ by a few pixels. A negative margin crops.
        margins = 0, job.size[1] - sketch.shape[2], 0, job.size[0] - sketch.shape[1]
        return functional.pad(flow_to_rgb(torch.from_numpy(sketch), max_flow=length), margins)

    def summary(self) -> str:
        return f"{super().summary()}\nFull colour: {self.length:.4g} px"

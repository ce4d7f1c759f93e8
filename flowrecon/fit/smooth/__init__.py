"""The model of tissue, fluids and strained material, whose motion is smooth."""

from collections.abc import Callable

from torch import Tensor

from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth.comparison import Comparison
from flowrecon.fit.smooth.descent import Descent


def started(frames: Frames, start: Tensor, length: float, blur: float) -> Descent:
    """Begin to refine the flows ``(N, 2, H, W)`` as thin plates. Nothing waits for the device.

    Args:
        start: Flows that are right to a pixel or two in most places.
        length: The fourth root of the penalty on bending, relative to the mean squared gradient.
        blur: The width of the Gaussian under which gradients are taken. Both count pixels.
    """
    comparison = Comparison(frames, blur)
    return Descent(comparison, length, comparison.linearised(start))


def finished(descent: Descent, steps: int, progress: Callable[[float], object]) -> Tensor:
    """The flows once the descent has taken this many steps. In the later half, the plate adapts."""
    while descent.steps < steps:
        descent.step(adapts=2 * descent.steps >= steps)
        if descent.steps < steps:
            progress(descent.steps / steps)
    progress(1.0)
    return descent.flow()

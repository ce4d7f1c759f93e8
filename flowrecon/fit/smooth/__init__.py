"""The model of tissue, fluids and strained material, whose motion is smooth."""

from collections.abc import Callable

from torch import Tensor

from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth.comparison import Comparison
from flowrecon.fit.smooth.descent import Descent
from flowrecon.fit.smooth.plate import Plate


def started(frames: Frames, start: Tensor, length: float, blur: float) -> Descent:
    """Begin to refine the flows ``(N, 2, H, W)`` as thin plates. Nothing waits for the device.

    Args:
        start: Flows that are right to a pixel or two in most places.
        length: The fourth root of the penalty on bending, relative to the mean squared gradient.
        blur: The width of the Gaussian under which gradients are taken. Both count pixels.
    """
    comparison = Comparison(frames, blur)
    return Descent(comparison, Plate(comparison.size, length), start, comparison.equations(start))


def finished(descent: Descent, steps: int, progress: Callable[[float], object]) -> Tensor:
    """The flows after this many more Gauss-Newton steps."""
    for step in range(steps):
        if step:
            progress(step / steps)
        descent.step()
    progress(1.0)
    return descent.flow()

"""Falls back on the background's motion where the frames say nothing.

Any estimator finds motion in noise too, and spreads an animal's motion over a blank floor.
"""

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.uncertainty.background import BACKGROUND
from flowrecon._kernels.uncertainty.evidence import EVIDENCE
from flowrecon._kernels.uncertainty.fall_back import FALL_BACK
from flowrecon._kernels.uncertainty.light import LIGHT
from flowrecon._kernels.uncertainty.residuals import RESIDUALS, totals
from flowrecon.fit.frames import Frames


def with_background(greys: Frames, flow: Tensor) -> Tensor:
    """A finite flow, with the background's motion wherever that explains the frames as well."""
    greys, size = greys.without_thin_gaps(), (flow.shape[2], flow.shape[3])
    light = backend.run(LIGHT, greys.images, flow)
    moved = backend.run(RESIDUALS, *greys, flow, light)
    affine, noise = backend.run(BACKGROUND, moved, size)
    still = backend.run(RESIDUALS, *greys, affine, light)
    cells = backend.run(EVIDENCE, moved, still, affine, noise, size)
    del moved, still
    return backend.run(FALL_BACK, flow, cells, totals(cells), affine)

"""Falls back on the background's motion where the frames say nothing.

Any estimator finds motion in noise too, and spreads an animal's motion over a blank floor.
"""

from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._kernels.stages import totals
from flowrecon._kernels.uncertainty.background import BACKGROUND
from flowrecon._kernels.uncertainty.evidence import EVIDENCE
from flowrecon._kernels.uncertainty.fall_back import FALL_BACK
from flowrecon._kernels.uncertainty.light import LIGHT
from flowrecon._kernels.uncertainty.residuals import RESIDUALS
from flowrecon.fit.frames import Frames
from flowrecon.ops.blur import local_mean

# Texture is looked for among the means of blocks of this side, which have little noise. It is what
# varies within the first of these radii, and it is summed within the second. Both count blocks.
_BLOCK, _DETAIL, _AROUND = 4, 2, 3
# Two frames share this much of their texture. Chance seldom gives as much to their noise.
_SHARED, _FAINTEST = 0.4, 1e-6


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


def is_textured(greys: Frames) -> Tensor:
    """``(N, 1, H, W)``: where both frames show the same pattern, to within a few pixels."""
    blocks = functional.avg_pool2d(greys.images, _BLOCK, ceil_mode=True)
    first, second = (blocks - local_mean(blocks, _DETAIL)).chunk(2)
    excess = first * second - _SHARED * (first.square() + second.square()) / 2
    found = (local_mean(excess, _AROUND) > _FAINTEST).float()
    return functional.interpolate(found, greys.images.shape[2:]) > 0

"""Finds the blur and the length that suit a pair of frames."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.fit.held_out import checkerboard
from flowrecon.fit.smooth.comparison import ROUNDING, mean_square, totals
from flowrecon.fit.smooth.plate import Plate, calibrated, longest_length, moved, scale_of, textured

# The blur under which `suitable_blur` takes its equations.
PROBING_BLUR = 1.2
_MOST_BLUR = 2.5
# Cells of 4 px can show nothing finer than a plate of this length.
_SHORTEST = 1.5
# Errors are found for blocks of this many cells a side. An excess below this many mean squared
# residuals may be chance, so it is added up as it is, and only a larger one counts by its root.
_BLOCK, _CHANCE = 4, 32
# So the score still leans to the squared error, which the sharpest bend dominates. The mean error
# is least for a plate that is this much longer.
_FOR_MEAN_ERROR = 1.2
# If the frames share less of the guide's squared gradient, they hold only noise. The equations
# then vouch for any flow at which they were set up.
_LEAST_SHARED = 0.3
# The equations hold only near their flow, so the way back to zero flow counts for this many pixels.
_LINEAR = 0.5


class Scores(NamedTuple):
    """How well plates predict the hidden cells of one pair.

    Attributes:
        errors: For each length, a score that grows as the mean end-point error does.
        gain: How many mean squared residuals the best plate explains that zero flow does not.
    """

    errors: dict[float, float]
    gain: float


def suitable_blur(equations: Tensor) -> float:
    """The blur at which noise has a small, fixed share of the guide's squared gradient.

    That share falls with the fourth power of the blur. The noise is read from the better cells
    among those with texture, since lost particles and errors of the flow inflate the others.
    """
    xx, _, yy, _, _, _, squares, counts = equations[0].flatten(1)
    sums, texture = totals(equations).flatten().tolist(), xx + yy
    residuals = (squares / counts)[texture > (sums[0] + sums[2]) / (4 * len(texture))]
    if not len(residuals):
        return 0.0
    noise = residuals.kthvalue((len(residuals) + 3) // 4).values.item() / 2
    return min(0.7 * (noise * sums[7] / max(sums[5], 1e-20)) ** 0.25, _MOST_BLUR)


def trial_length(blur: float) -> float:
    """A plate so stiff that it fits little of the noise that calls for this blur."""
    return max(14 * blur**2, 2.0)


def held_out_scores(size: tuple[int, int], equations: Tensor, flow: Tensor) -> Scores:
    """Fit plates to each colour of a checkerboard of cells, and score them on the other colour.

    The scores follow from the equations, so no frame is warped again, and it plays no part how an
    interpolation changes the noise.

    Args:
        equations: Those of one pair, set up at a flow that has fitted little of the noise.
        flow: That flow at the cells' centres.
    """
    sums = totals(equations)
    scale = scale_of(sums)
    folds = textured(calibrated(equations, sums), scale) * checkerboard(flow)
    scale = scale.repeat(2, 1, 1, 1)
    count = math.floor(math.log2(longest_length(size) / _SHORTEST) + 1.5)
    lengths = [_SHORTEST * 2**k for k in reversed(range(count))]
    # Each plate starts from the stiffer one before it. The first has none, so it is fitted twice.
    grid = Plate(size, lengths[0]).refit(flow.repeat(2, 1, 1, 1), folds, flow, scale)
    rises = [_rise(folds, flow.clamp(-_LINEAR, _LINEAR).neg_())]
    for length in lengths:
        plate = Plate(size, length)
        grid = plate.refit(grid, folds, flow, scale)
        rises.append(_rise(folds, plate.at_cells(grid).sub_(flow).flip(0)))
    blocks = torch.stack(rises, 1) / (mean_square(sums) + ROUNDING)
    xx, _, yy, _, _, slope, _, _ = sums.flatten().tolist()
    shared = slope > _LEAST_SHARED * (xx + yy)
    gain = totals(blocks[:, :1] - blocks[:, 1:]).amax().item() if shared else 0.0
    excess = blocks[:, 1:] - blocks[:, 1:].amin(1, keepdim=True)
    errors = totals(excess.add_(_CHANCE).sqrt_()).flatten().tolist()
    return Scores(dict(zip(lengths, errors, strict=True)), gain)


def best_length(scores: Mapping[float, float]) -> float:
    """The length of least error, which may lie between those that were scored."""
    length = min(scores, key=scores.__getitem__)
    if length / 2 not in scores or length * 2 not in scores:
        return length
    shorter, longer = (scores[length * k] - scores[length] for k in (0.5, 2))
    # Near its least, the score is about bias * x**4 + variance / x**2, for x times this length.
    bias, variance = (longer + shorter / 4) * 64 / 945, (shorter + longer / 16) * 64 / 189
    return _FOR_MEAN_ERROR * length * (variance / (2 * bias) if bias else 1) ** (1 / 6)


def _rise(equations: Tensor, change: Tensor) -> Tensor:
    """By how much this change of the flow raises each block's sum of squared residuals."""
    falls = moved(equations, change)[:, 3:].add_(equations[:, 3:]).mul_(change).sum((0, 1))
    return functional.avg_pool2d(falls[None], _BLOCK, ceil_mode=True, divisor_override=-1)

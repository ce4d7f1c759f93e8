"""Finds the blur and the length that suit a pair of frames."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.smooth.sums import mean_square, trace
from flowrecon._kernels.stages import totals
from flowrecon.fit.smooth.comparison import ROUNDING
from flowrecon.fit.smooth.plate import Linearised, Plate, longest_length

# The blur under which `suitable_blur` takes its equations.
PROBING_BLUR = 1.2
_MOST_BLUR = 2.5
# Cells of 4 px can show nothing finer than a plate of this length.
_SHORTEST = 1.5
# So short a plate also follows what spans two cells but is no motion, such as a large particle that
# is lost. So the next two lengths win if their scores are within this factor of its own.
_TIE = 1.15
# Errors are found for blocks of this many cells a side. An excess below this many mean squared
# residuals may be chance, so it is added up as it is, and only a larger one counts by its root.
_BLOCK, _CHANCE = 4, 32
# So the score still leans to the squared error, which the sharpest bend dominates. The mean error
# is least for a plate that is this much longer.
_FOR_MEAN_ERROR = 1.2
# Frames of mere noise vouch for any flow at which their equations were set up. So motion counts
# only if they share this part of the guide's squared gradient, worth this many squared residuals.
_LEAST_SHARED, _LEAST_SLOPE = 0.3, 50
# The equations hold only near their flow, so the way back to zero flow counts for this many pixels.
_LINEAR = 2.0


class Scores(NamedTuple):
    """How well plates predict the hidden cells of one pair.

    Attributes:
        errors: For each length, a score that grows as the mean end-point error does.
        gain: How many mean squared residuals the best plate explains that zero flow does not.
    """

    errors: dict[float, float]
    gain: float


def suitable_blur(probe: Linearised) -> float:
    """The blur at which noise has a small, fixed share of the guide's squared gradient.

    The noise's part falls with the fourth power of the blur, and the picture's more slowly. The
    noise is read from the better cells among those with texture, since lost particles and errors
    of the flow inflate the others.
    """
    xx, _, yy, _, _, slope, _, count = probe.totals.flatten().tolist()
    texture = trace(probe.equations)
    residuals = mean_square(probe.equations)[texture > (xx + yy) / (4 * texture.numel())]
    if not len(residuals):
        return 0.0
    # On CUDA, torch's deterministic mode may refuse kthvalue.
    quietest = residuals.topk((len(residuals) + 3) // 4, largest=False, sorted=False).values
    noise = quietest.amax().item() / 2
    return round(min(0.72 * (noise * count / max(slope, 1e-20)) ** 0.3, _MOST_BLUR), 2)


def trial_length(blur: float) -> float:
    """A plate that fits little of the noise that calls for this blur, yet follows most motion."""
    return max(8 * blur, 2.0)


def held_out_scores(
    size: tuple[int, int], pair: Linearised, folds: int = 2
) -> tuple[Scores, Tensor]:
    """Fit plates to each colour of a checkerboard of cells, and score them on the other colour.

    The scores follow from the equations, so no frame is warped again, and it plays no part how an
    interpolation changes the noise. The grid of the best plate comes with them.

    Args:
        pair: The equations of one pair, at a flow that has fitted little of the noise.
        folds: With 1, only one colour is fitted.
    """
    count = math.floor(math.log2(longest_length(size) / _SHORTEST)) + 1
    lengths = [_SHORTEST * 2**k for k in reversed(range(count))]
    grids, sums = [pair.flow.repeat(folds, 1, 1, 1)], pair.totals.repeat(folds, 1, 1, 1)
    # One block for all, since small ones between the large misfits would fragment the heap.
    rises = pair.flow.new_empty((1 + count, *pair.flow.shape[2:]))
    torch.sum(pair.misfit(functional.softshrink(grids[0], _LINEAR), True)[:, 5], 0, out=rises[0])
    # Each plate starts from the stiffer one before it, whose score that start also gives. The first
    # has none, so it is fitted twice.
    for index, length in enumerate((lengths[0], *lengths), -1):
        plate = Plate(size, length)
        grid = plate.grid_from(grids[-1])
        misfit = pair.misfit(grid, True)
        grids.append(plate.corrected(grid, misfit, sums))
        if index > 0:
            torch.sum(misfit[:, 5], 0, out=rises[index])
        del misfit  # so that the next one can take its memory
    torch.sum(pair.misfit(grids[-1], True)[:, 5], 0, out=rises[-1])
    scores = _scores(lengths, rises[None], pair.totals)
    best = lengths.index(min(lengths, key=scores.errors.__getitem__))
    return scores, grids[2 + best].mean(0, keepdim=True)


def best_length(errors: Mapping[float, float]) -> float:
    """The length of least error, which may lie between those that were scored."""
    length = min(errors, key=errors.__getitem__)
    if length / 2 not in errors:
        most = _TIE * errors[length]
        return max(k * length for k in (1, 2, 4) if errors.get(k * length, math.inf) <= most)
    if length * 2 not in errors:
        return 2 * length
    shorter, longer = (errors[length * k] - errors[length] for k in (0.5, 2))
    # Near its least, the score is a * x**4 + b / x**2 + c, for x times this length. The terms are
    # the squared bias and the variance, and three scores fix the ratio of b to a.
    ratio = 5 * (shorter + longer / 16) / (longer + shorter / 4) if longer + shorter else 2
    return round(_FOR_MEAN_ERROR * length * (ratio / 2) ** (1 / 6), 1)


def strains(errors: Mapping[float, float]) -> bool:
    """Whether the scores ask for the shortest plates, as they do at the edge of a thing."""
    shortest = min(errors)
    return errors[shortest] == min(errors.values()) and best_length(errors) <= 2 * shortest


def _scores(lengths: list[float], rises: Tensor, sums: Tensor) -> Scores:
    """From the rise of each cell's squared residuals under zero flow, and then under each plate."""
    xx, _, yy, _, _, slope, squares, count = sums.flatten().tolist()
    blocks = functional.avg_pool2d(rises, _BLOCK, ceil_mode=True, divisor_override=1)
    blocks /= (noise := squares / max(count, 1) + ROUNDING)
    still, *moving = totals(blocks).flatten().tolist()
    excess = blocks[:, 1:] - blocks[:, 1:].amin(1, keepdim=True)
    errors = totals(excess.add_(_CHANCE).sqrt_()).flatten().tolist()
    textured = slope > max(_LEAST_SHARED * (xx + yy), _LEAST_SLOPE * noise)
    gain = still - min(moving) if textured else 0.0
    return Scores(dict(zip(lengths, errors, strict=True)), gain)

"""How much work each level gets, by default and in the fast mode. Level 0 is the frames' size."""

from typing import NamedTuple


class Coarse(NamedTuple):
    """The matching of small copies of the frames, for the large motion."""

    finest: int  # its finest level, unless that is still large
    levels: int
    edges: int  # the level whose edges make the descriptors
    rounds: tuple[tuple[int, ...], ...]  # each is a search at these distances, and then planes
    comparisons: int  # the most that matching may make at one level, for each pixel of a frame
    fits: int  # of the planes; a second one discounts the outliers of the first
    longest: int  # the longest step of the planes' sums


class Fine(NamedTuple):
    """The search, the filling and the refinement at one level."""

    both: bool  # whether it finds the backward flow too
    nearby: int  # the radius within which small, fast things are looked for
    distances: tuple[int, ...]  # of the neighbours whose vectors each round of the search tries
    fill: int  # the longest step over which hidden pixels are filled; 0 looks for none
    steps: float  # its share of the user's steps
    smoothness: float
    faint: float  # a step of grey that is no more than noise. Shrinking averages noise away.
    brightness: float  # the weight of brightness, which sees smooth shapes such as cells
    thorough: bool  # whether there are medians before the refinement, and plain ones after it


class Effort(NamedTuple):
    coarse: Coarse
    fine: dict[int, Fine]  # by level. Coarser levels are like the last, and finer ones are skipped.
    first_epsilon: float  # of the refinement, with the most that one of its warps moves a vector
    longest: float


FULL = Effort(
    Coarse(2, 3, 1, ((8, 2), (4, 1)), 50, 2, 32),
    {
        0: Fine(False, 0, (16, 4, 8, 2), 64, 1, 4.0, 0.007, 5, True),
        1: Fine(True, 8, (32, 16, 4, 8, 2), 64, 1, 3.0, 0.003, 10, True),
        2: Fine(True, 8, (16, 4, 8, 2), 64, 1, 2.5, 0.002, 10, True),
    },
    0.03,
    1.0,
)
FAST = Effort(
    Coarse(4, 1, 2, ((4, 2, 1),), 4, 1, 8),
    {
        1: Fine(False, 8, (4,), 0, 0.4, 2.5, 0.005, 30, False),
        2: Fine(False, 0, (8, 2), 16, 0.4, 2.0, 0.005, 30, False),
        3: Fine(True, 0, (4, 1), 16, 0.5, 2.0, 0.005, 30, False),
    },
    0.075,
    1.5,
)

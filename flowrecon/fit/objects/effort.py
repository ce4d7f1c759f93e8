"""How much work each level gets, by default and in the fast mode. Level 0 is the frames' size."""

from typing import NamedTuple


class Coarse(NamedTuple):
    """The matching of small copies of the frames, for the large motion."""

    finest: int  # its finest level,
    pixels: int  # unless that has more pixels than this
    levels: int
    finer_edges: int  # the descriptors take their edges from a level that is so much finer
    rounds: tuple[tuple[int, ...], ...]  # each is a search at these distances, and then planes
    comparisons: int  # the most that matching may make at one level, for each pixel of a frame
    fits: int  # of the planes; a second one discounts the outliers of the first
    longest: int  # the longest step of the planes' sums
    refined: bool = True  # whether its finest level is refined too, though that could be skipped
    aligns_first: bool = True  # whether a vector is made precise before it meets its far matches


class Fine(NamedTuple):
    """The search, the filling and the refinement at one level."""

    distances: tuple[int, ...]  # of the neighbours whose vectors each round of the search tries
    both: bool = True  # whether it finds the backward flow too
    margin: float = 0.3  # by how much an offer must lower the cost
    nearby: int = 0  # the radius within which small, fast things are looked for
    median_first: bool = True  # whether a median follows the search
    fill: int = 64  # the longest step over which hidden pixels are filled; 0 looks for none
    steps: float = 1.0  # its share of the user's steps
    smoothness: float = 2.0
    blur: float = 0.0  # without it, interpolation hides noise best half-way between pixels
    faint: float = 0.003  # a step of grey that is no more than noise, which shrinking lowers
    brightness: float = 10.0  # the weight of brightness, which sees smooth shapes such as cells
    plain: bool = True  # whether a plain median follows the last weighted one


class Effort(NamedTuple):
    coarse: Coarse
    fine: dict[int, Fine]  # by level. Coarser levels are like the last, and finer ones are skipped.
    longest: float  # the most that one warp of the refinement moves a vector

    def at(self, level: int) -> Fine:
        return self.fine[min(level, max(self.fine))]


FULL = Effort(
    Coarse(
        finest=2,
        pixels=40_000,
        levels=3,
        finer_edges=1,
        rounds=((8, 2), (4, 1), (2,)),
        comparisons=24,
        fits=2,
        longest=32,
    ),
    {
        0: Fine(
            (16, 4, 8, 2),
            both=False,
            margin=0.1,
            nearby=10,
            smoothness=3.5,
            blur=0.25,
            faint=0.009,
            brightness=5.0,
        ),
        1: Fine((32, 16, 4, 8, 2), nearby=16, fill=32),
        2: Fine((4, 2), nearby=16, fill=32, steps=1.5, blur=0.12, faint=0.002),
    },
    longest=1.0,
)
_QUICK = Fine(
    (8, 4, 2), median_first=False, fill=16, steps=0.4, faint=0.005, brightness=30.0, plain=False
)
FAST = Effort(
    Coarse(
        finest=3,
        pixels=2_400,
        levels=1,
        finer_edges=2,
        rounds=((4, 2, 1),),
        comparisons=2,
        fits=1,
        longest=8,
        refined=False,
        aligns_first=False,
    ),
    {
        1: _QUICK._replace(
            distances=(4,), both=False, nearby=16, fill=0, smoothness=3.0, blur=0.15, plain=True
        ),
        2: _QUICK._replace(both=False),
        3: _QUICK._replace(steps=0.5),
    },
    longest=1.5,
)

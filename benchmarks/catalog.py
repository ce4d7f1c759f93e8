"""Every case, and the sizes at which they run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from . import correlation, lookup, losses, raft, recipes, training, upsampling, warp
from .case import Case, Shape

CASES = [*warp.CASES, *losses.CASES, *correlation.CASES, *recipes.CASES, *training.CASES]
CASES += [*lookup.CASES, *upsampling.CASES, *raft.CASES]

# The frames, the warped features and the cost volume's inputs.
SIZES: dict[str, tuple[Shape, Shape, Shape]] = {
    "cpu": ((4, 3, 384, 512), (4, 64, 96, 128), (4, 64, 48, 64)),
    "cuda": ((16, 3, 448, 1024), (16, 64, 112, 256), (16, 64, 56, 128)),
    "quick": ((1, 3, 64, 128), (2, 8, 12, 20), (2, 8, 6, 10)),
}


def select(patterns: Sequence[str]) -> list[Case]:
    """The cases that a suite's name, a case's name or a wildcard picks; all if there is none."""

    def picks(pattern: str, case: Case) -> bool:
        return any(fnmatchcase(name, pattern) for name in (case.name, case.name.split("/")[0]))

    for pattern in patterns:
        if not any(picks(pattern, case) for case in CASES):
            raise ValueError(f"No suite or case is called {pattern!r}. --list shows the names.")
    return [case for case in CASES if not patterns or any(picks(p, case) for p in patterns)]

"""Every case and job, and the sizes at which they run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from . import correlation, fitting, lookup, losses, raft, recipes, training, upsampling, video, warp
from .case import Case, Shape
from .job import Job

CASES = [*warp.CASES, *losses.CASES, *correlation.CASES, *recipes.CASES, *training.CASES]
CASES += [*lookup.CASES, *upsampling.CASES, *raft.CASES]
JOBS = [*fitting.JOBS, *video.JOBS]

# The frames, the warped features and the cost volume's inputs.
SIZES: dict[str, tuple[Shape, Shape, Shape]] = {
    "cpu": ((4, 3, 384, 512), (4, 64, 96, 128), (4, 64, 48, 64)),
    "cuda": ((16, 3, 448, 1024), (16, 64, 112, 256), (16, 64, 56, 128)),
    "quick": ((1, 3, 64, 128), (2, 8, 12, 20), (2, 8, 6, 10)),
}


def select(patterns: Sequence[str]) -> list[Case | Job]:
    """What a suite's name, a whole name or a wildcard picks; everything if there is none."""

    def picks(pattern: str, entry: Case | Job) -> bool:
        return any(fnmatchcase(name, pattern) for name in (entry.name, entry.name.split("/")[0]))

    entries: list[Case | Job] = [*CASES, *JOBS]
    for pattern in patterns:
        if not any(picks(pattern, entry) for entry in entries):
            raise ValueError(f"No suite or case is called {pattern!r}. --list shows the names.")
    return [entry for entry in entries if not patterns or any(picks(p, entry) for p in patterns)]

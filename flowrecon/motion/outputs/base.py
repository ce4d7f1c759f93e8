"""What every output has in common."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import clear_partials_of
from flowrecon.io.destinations import check_file, with_folder
from flowrecon.io.lock import locked
from flowrecon.motion.job import Job
from flowrecon.motion.stream import Step

Writer = Callable[[Scene, Step], None]


class Output:
    """A file that is written from the flows of a job.

    Attributes:
        suffixes: The extensions that its path may have.
        options: The command's options that its constructor takes by name, after the path.
    """

    suffixes: Collection[str] = ()
    options: Collection[str] = ()

    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, job: Job) -> None:
        """Raise a ValueError if it cannot or may not be written. No work has started yet."""
        check_file(self.path, self.suffixes, job.force)

    @contextmanager
    def lock(self, job: Job) -> Iterator[None]:
        """Make its folder, keep other runs out, and clear what a killed one left."""
        with locked(with_folder(self.path).with_name(f".{self.path.name[-50:]}.lock"), self.path):
            clear_partials_of(self.path)
            yield

    def has(self, scene: Scene, first: int) -> bool:
        """Whether an earlier run stored its result for a pair, so that it needs no flow for it."""
        return False

    def open(self, job: Job) -> AbstractContextManager[Writer]:
        """Give a function that takes each pair in turn. The file appears when the block ends."""
        raise NotImplementedError

    def summary(self) -> str:
        """What the command prints at its end."""
        return f"Wrote {self.path}"

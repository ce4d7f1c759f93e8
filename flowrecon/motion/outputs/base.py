"""What every output has in common."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import clear_partials_of
from flowrecon.io.destinations import check_file, with_folder
from flowrecon.io.lock import locked
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.step import Step

Writer = Callable[[Scene, Any], None]


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """Make a file's folder, keep other runs out, and clear what a killed one left."""
    with locked(with_folder(path).with_name(f".{path.name[-50:]}.lock"), path):
        clear_partials_of(path)
        yield


class Output:
    """A file that is written from the flows of a job.

    Attributes:
        suffixes: The extensions that its path may have.
        options: The command's options that its constructor takes by name, after the path.
        prepared_bytes: About how many bytes for each pixel the result of `prepare` takes.
    """

    suffixes: Collection[str] = ()
    options: Collection[str] = ()
    prepared_bytes = 48

    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, job: Job) -> None:
        """Raise a ValueError if it cannot or may not be written. No work has started yet."""
        check_file(self.path, self.suffixes, job.force)

    def lock(self, job: Job) -> AbstractContextManager[None]:
        """Keep other runs out."""
        return locked_file(self.path)

    def has(self, scene: Scene, first: int) -> bool:
        """Whether an earlier run stored its result for a pair, so that it needs no flow for it."""
        return False

    def had_unrelated_frames(self, scene: Scene, first: int) -> bool:
        """What an earlier run found of a pair that it `has`, if the flow itself was not stored."""
        return False

    def choices(self, job: Job) -> dict[str, Choice]:
        """How the stored results that will stay were made, by the folders of their scenes."""
        return {}

    def prepare(self, job: Job, scene: Scene, step: Step) -> Any:
        """What the writer needs of a pair, which by default is the whole step.

        It runs side by side for several pairs, and in other processes, where `check` and `open`
        are not called. So it may use only what the constructor has set.
        """
        return step

    def open(self, job: Job) -> AbstractContextManager[Writer]:
        """Give a function that takes each prepared pair in turn, on one thread.

        The file appears when the block ends.
        """
        raise NotImplementedError

    def summary(self) -> str:
        """What the command prints at its end."""
        return f"Wrote {self.path}"

"""The rows of an unfinished table, from which a run without flow files resumes."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flowrecon.io.atomic import atomic_path, clear_partials_of
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.manifest import Manifest

Cells = list[str]


class Rows:
    """A file beside the table: a manifest on its first line, then a line of JSON for each pair.

    Attributes:
        kept: What an earlier run measured, by the flow's name.
    """

    def __init__(self, table: Path, job: Job, settings: Mapping[str, Any]) -> None:
        """Read what the job may keep, and raise if the file is in its way.

        The ``settings`` are those that change the rows, besides the job's own.
        """
        job = copy.copy(job)  # which shares the choices and the breaks
        job.settings = {**job.settings, **settings}
        self.path = table.with_name(f"{table.name}.rows")
        self.kept: dict[str, Cells] = {}
        self._job, self._manifest = job, Manifest()
        if not self.path.exists() or (job.force and not job.resume):
            return
        if not job.resume:
            raise ValueError(
                f"{self.path} holds an unfinished table. Pass --resume to keep its rows or --force "
                "to replace them."
            )
        with self.path.open("rb") as file:
            self._manifest = Manifest.parse(file.readline(), self.path)
            for line in file:
                with suppress(ValueError, TypeError):  # as a line is that a killed run cut short
                    name, *cells = json.loads(line)
                    self.kept[name] = cells
        for cause in self._manifest.conflicts(job, self.kept).values():
            raise ValueError(
                f"The rows in {self.path} were made {cause}. Choose another table, or pass --force "
                "without --resume to replace them."
            )

    def choices(self) -> dict[str, Choice]:
        return self._manifest.choices_of(self._job, self.kept)

    @contextmanager
    def open(self) -> Iterator[Callable[[str, Cells], None]]:
        """Yield a function that adds a row. The file goes once a whole table holds all of it."""
        begun = False

        def add(name: str, cells: Cells) -> None:
            nonlocal begun
            if not begun:
                self._begin()
                begun = True
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_line(name, cells))

        clear_partials_of(self.path)
        yield add
        if not self._job.breaks and all(map(self._job.covers, self.kept)):
            self.path.unlink(missing_ok=True)

    def _begin(self) -> None:
        self._manifest.record(self._job)
        with atomic_path(self.path) as temporary, temporary.open("w", encoding="utf-8") as file:
            file.write(self._manifest.text())
            file.writelines(_line(*row) for row in self.kept.items())


def _line(name: str, cells: Cells) -> str:
    """The break comes first, to end a line that was cut short."""
    return "\n" + json.dumps([name, *cells])

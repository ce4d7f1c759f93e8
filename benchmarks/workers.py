"""Starts ``scripts/worker.py`` in this Python or in that of an earlier release, and talks to it."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .case import Setting

SCRIPTS = Path(__file__).with_name("scripts")
# What allocator.keep_warm does, for a process that has yet to start.
_WARM = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(10**11)}


class WorkFailed(Exception):
    pass


class Outcome(NamedTuple):
    """Of the first call of a work. The peak is the whole process's since it began."""

    results: list[Tensor]
    seconds: float
    peak_bytes: int | None


def worker_command(setting: Setting, python: Path | str = sys.executable) -> list[str]:
    return [str(python), str(SCRIPTS / "worker.py"), setting.build, str(setting.threads)]


class Worker:
    """A context manager for one such process. ``warm`` says whether its allocator is."""

    def __init__(
        self, setting: Setting, python: Path | str = sys.executable, warm: bool = True
    ) -> None:
        self.python = python
        environment = {**os.environ, **(_WARM if warm else {})}
        if str(python) != sys.executable:
            environment.pop("PYTHONPATH", None)  # which could lead it to this flowrecon
        self._process = subprocess.Popen(
            worker_command(setting, python),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def __enter__(self) -> "Worker":
        try:
            self.files = self._answer()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def start(self, work: str, **arguments: Any) -> Outcome:
        """Do a new work once."""
        with tempfile.TemporaryDirectory() as folder:
            inputs, results = (str(Path(folder, name)) for name in ("inputs.pt", "results.pt"))
            torch.save(arguments, inputs)
            answer = self._ask(work=work, inputs=inputs, results=results)
            return Outcome(torch.load(results), **answer)

    def repeat(self) -> None:
        self._ask()

    def _ask(self, **request: str) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # the missing answer then says so
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            status = self._process.wait()
            raise WorkFailed(f"{self.python} stopped with status {status}; its error is above.")
        return json.loads(line)

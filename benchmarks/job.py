"""What a job is: work that a user waits for, beside a peer whose result need not be ours.

A case's peers compute the same numbers. A job's peer is another method, which is scored against
the truth as we are.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

import flowrecon as fr

from .case import Setting


class LeftOut(Exception):
    """Says why a job cannot run here."""


def need(module: str) -> None:
    if find_spec(module) is None:
        raise LeftOut(f"{module} is not installed")


@dataclass
class Bench:
    """What the jobs of one run share."""

    setting: Setting
    quick: bool = False
    data: Path | None = None
    video: Path | None = None


@dataclass
class Side:
    """One contestant's figures. The error is an end-point error, in pixels."""

    name: str
    seconds: float
    error: float | None = None
    peak_bytes: int | None = None


@dataclass
class Comparison:
    inputs: str
    ours: Side
    peer: Side | None
    by_pair: dict[str, list[Side]] = field(default_factory=dict)


class Target(NamedTuple):
    """The most that we should take: of the peer's time, of its error, and in bytes."""

    time: float | None = None
    error: float | None = None
    peak_bytes: float | None = None


class Job(NamedTuple):
    name: str  # "suite/job"
    title: str
    run: Callable[[Bench], Comparison]
    target: Target


@dataclass
class JobResult:
    name: str
    title: str
    target: Target
    comparison: Comparison | None = None
    left_out: str | None = None  # why there is no comparison


def run_job(job: Job, bench: Bench) -> JobResult:
    torch.manual_seed(0)
    try:
        with fr.use_backend("native"):
            return JobResult(job.name, job.title, job.target, job.run(bench))
    except LeftOut as reason:
        return JobResult(job.name, job.title, job.target, left_out=str(reason))

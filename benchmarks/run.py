"""Runs a case: checks the peers, times everyone, then measures memory."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

import flowrecon as fr

from . import agreement, counts, memory, timing
from .case import Case, Contestant, Kind, Problem, Setting, Work


@dataclass
class Entry:
    """One contestant's figures. Times are in seconds."""

    name: str
    kind: Kind
    seconds: float
    quartiles: tuple[float, float]
    error: float | None  # from our results
    peak_bytes: int | None = None
    page_faults: float = 0.0  # in a call


@dataclass
class Result:
    name: str
    title: str
    shape: tuple[int, ...]  # of the first input
    rounds: int
    entries: list[Entry]  # ours first
    work: Work | None = None
    copy_seconds: float | None = None  # of the work's bytes
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def suite(self) -> str:
        return self.name.partition("/")[0]

    def peers(self, which: str) -> list[Entry]:
        """Those of a kind, or with a name."""
        return [entry for entry in self.entries[1:] if which in (entry.kind, entry.name)]

    def speedup(self, which: str) -> float | None:
        """Ours over the fastest of those peers."""
        times = [entry.seconds for entry in self.peers(which)]
        return min(times) / self.entries[0].seconds if times else None

    def memory_saving(self) -> float | None:
        """How many times our peak the leanest peer's is."""
        peaks = [entry.peak_bytes for entry in self.entries[1:] if entry.peak_bytes is not None]
        own = self.entries[0].peak_bytes
        return min(peaks) / own if peaks and own else None


def run_case(case: Case, setting: Setting, announce: Callable[[str], object] = str) -> Result:
    """Measure one case on the native backend; ``announce`` hears what is being done."""
    torch.manual_seed(0)
    if setting.compile:
        torch.compiler.reset()  # or a function's ninth shape would not be compiled
    with fr.use_backend("native"):
        problem = case.build(setting)
        errors, left_out = _admit(problem, setting, announce)
        own = problem.contestants[0]
        admitted = [own, *(peer for peer in problem.contestants if peer.name in errors)]

        announce("timing")
        steps: dict[str, Callable[[], object]]
        steps = {entry.name: partial(problem.step, entry.function) for entry in admitted}
        if problem.work:
            steps["copy"] = counts.copy(problem.work, setting.device)
        samples = timing.interleave(steps, setting.seconds, setting.device)

        entries = [_entry(entry, samples[entry.name], errors.get(entry.name)) for entry in admitted]
        if case.memory and setting.memory and memory.measurable(setting.device):
            for contestant, entry in zip(admitted, entries, strict=True):
                if contestant.kind != "compiled":
                    announce(f"memory of {entry.name}")
                    entry.peak_bytes = memory.peak_bytes(case, problem, contestant, setting)

    copy = statistics.median(turn.seconds for turn in samples["copy"]) if problem.work else None
    shape, rounds = tuple(problem.inputs[0].shape), len(samples[own.name])
    return Result(case.name, case.title, shape, rounds, entries, problem.work, copy, left_out)


def _admit(
    problem: Problem, setting: Setting, announce: Callable[[str], object]
) -> tuple[dict[str, float], dict[str, str]]:
    """The error of each peer that agrees with us, and why the others cannot run."""
    own, *peers = problem.contestants
    expected = agreement.results(problem, own)
    errors, left_out = {}, {}
    for peer in peers if setting.peers else []:
        if not peer.installed:
            left_out[peer.name] = "not installed"
            continue
        announce(f"checking {peer.name}")
        try:
            errors[peer.name] = agreement.check(problem, peer, expected)
        except agreement.Disagreement:
            raise
        except Exception as error:
            # No compiler, no kernel for this device, no memory left: the others can still run.
            left_out[peer.name] = f"{type(error).__name__}: {error}".splitlines()[0]
    return errors, left_out


def _entry(contestant: Contestant, samples: list[timing.Sample], error: float | None) -> Entry:
    seconds, page_faults = zip(*samples, strict=True)
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    faults = statistics.median(page_faults)
    return Entry(contestant.name, contestant.kind, median, (low, high), error, page_faults=faults)

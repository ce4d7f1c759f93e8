"""The results as Markdown."""

import math
from collections.abc import Iterable, Sequence

from . import aims
from .job import Comparison, JobResult, Side, Target
from .run import Entry, Result

_OVER = {
    "eager": "the fastest eager peer",
    "compiled": "torch.compile",
    "memory": "the leanest peer's memory",
    "copy": "a copy of its bytes",
}
_STEPS = "Whole training steps"
# The table of each suite, in their order, and of the cases that stand apart from their suite.
_TABLES = {
    "training/step": _STEPS,
    "raft/step": _STEPS,
    "training": "Parts of PWC-Net's training step",
    "recipes": "Whole losses",
    "losses": "Single losses",
    "warp": "Warps",
    "correlation": "Cost volumes",
    "lookup": "RAFT's lookup",
    "upsampling": "Convex upsampling",
    "raft": "RAFT without gradients",
}
_PARTS = {"warp": "Warp", "cost-volume": "Cost volume", "loss": "Loss"}


def markdown(results: Sequence[Result], device: str, with_aims: bool) -> str:
    members: dict[str, list[Result]] = {heading: [] for heading in _TABLES.values()}
    for result in results:
        members[_TABLES.get(result.name, _TABLES[result.suite])].append(result)
    sections = [_times(heading, cases) for heading, cases in members.items()]
    sections.insert(2, _shares(results))  # after the parts
    sections += [_memory(results), _counts(results)]
    sections += [_aims(results, device) if with_aims else "", _left_out(results)]
    return "\n".join(section for section in sections if section)


def _table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing if there are no rows. Columns that are empty throughout are dropped."""
    rows = list(rows)
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    lines = [columns, ["---"] * len(columns), *rows]
    text = "".join("| " + " | ".join(line[index] for index in kept) + " |\n" for line in lines)
    return f"### {heading}\n\n{text}" if rows else ""


def _number(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ms(seconds: float) -> str:
    return _number(1e3 * seconds)


def _factor(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x" if value < 2 else f"{value:.1f}x"


def _times(heading: str, results: Sequence[Result]) -> str:
    """A column for each peer that most cases have; the others share one."""
    names = [entry.name for result in results for entry in result.entries]
    common = [name for name in dict.fromkeys(names) if 2 * names.count(name) > len(results)]
    rows = []
    for result in results:
        times = {entry.name: _ms(entry.seconds) for entry in result.entries}
        cells = [times.pop(name, "") for name in common]
        others = ", ".join(f"{name} {time}" for name, time in times.items())
        factors = (_factor(result.speedup(kind)) for kind in ("eager", "compiled"))
        rows.append([result.title, "x".join(map(str, result.shape)), *cells, others, *factors])
    columns = ["Work", "Size", *common, "Other peers", "Over fastest eager", "Over compiled"]
    return _table(f"{heading}: milliseconds", columns, rows)


def page_faults(results: Sequence[Result]) -> str:
    """A sentence on the most page faults that a typical call took, ours and any peer's."""
    own = max(result.entries[0].page_faults for result in results)
    peers = [entry.page_faults for result in results for entry in result.entries[1:]]
    others = f", and of any peer at most {max(peers):,.0f}" if peers else ""
    return f"A median call of flowrecon took at most {own:,.0f} page faults{others}."


def _shares(results: Sequence[Result]) -> str:
    by_name = {result.name: result for result in results}
    rows = []
    for whole in by_name["training/step"].entries if "training/step" in by_name else []:
        parts = [by_name.get(f"training/{part}") for part in _PARTS]
        shares = [_share(part.entries, whole) if part else "" for part in parts]
        rows.append([whole.name, *shares])
    rows = [row for row in rows if any(row[1:])]
    return _table("Shares of the training step", ["With", *_PARTS.values()], rows)


def _share(entries: Sequence[Entry], whole: Entry) -> str:
    return "".join(f"{e.seconds / whole.seconds:.1%}" for e in entries if e.name == whole.name)


def _memory(results: Sequence[Result]) -> str:
    rows = []
    for result in results:
        peaks = {e.name: e.peak_bytes / 1e6 for e in result.entries if e.peak_bytes is not None}
        if peaks:
            own = _number(peaks.pop(result.entries[0].name))
            others = ", ".join(f"{name} {_number(peak)}" for name, peak in peaks.items())
            rows.append([result.title, own, others, _factor(result.memory_saving())])
    return _table("Peak memory: megabytes", ["Work", "flowrecon", "Peers", "Leanest / ours"], rows)


def _counts(results: Sequence[Result]) -> str:
    rows = [
        [
            result.title,
            _number(result.work.bytes / 1e6),
            _ms(result.copy_seconds),
            _factor(result.entries[0].seconds / result.copy_seconds),
            _number(result.work.operations / 1e6),
            _number(result.work.operations / 1e9 / result.entries[0].seconds),
        ]
        for result in results
        if result.work and result.copy_seconds
    ]
    columns = ["Work", "MB", "Copy, ms", "Our time / copy", "Million operations"]
    return _table("Bytes and operations", [*columns, "Billion a second"], rows)


def _aims(results: Sequence[Result], device: str) -> str:
    def verdict(factor: float, target: float | None) -> str:
        return "" if target is None else f"{target:g}x, {'met' if factor >= target else 'missed'}"

    rows = [
        [title, _OVER.get(over, over), _factor(factor), *(verdict(factor, t) for t in targets)]
        for title, over, factor, *targets in aims.outcomes(results, device)
    ]
    return _table("Aims", ["Work", "Beside", "Measured", "At least", "Aim"], rows)


def _left_out(results: Sequence[Result]) -> str:
    cases: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for peer_and_reason in result.left_out.items():
            cases.setdefault(peer_and_reason, []).append(result.name)
    rows = [[peer, ", ".join(names), reason] for (peer, reason), names in cases.items()]
    return _table("Left out", ["Peer", "Of", "Why"], rows)


def jobs(results: Sequence[JobResult], with_targets: bool) -> str:
    """In each pair of figures, ours comes first and the peer's second."""
    rows = []
    for result in results:
        if (found := result.comparison) is None:
            continue
        sides = [side for side in (found.ours, found.peer) if side]
        time, error = _ratio(sides, "seconds"), _ratio(sides, "error")
        rows.append(
            [
                *(result.title, found.inputs, found.peer.name if found.peer else ""),
                *(_figures(sides, "seconds", 1e3), "" if time is None else _speed(time)),
                *(_figures(sides, "error", 1), "" if error is None else f"{error:.2f}"),
                _figures(sides, "peak_bytes", 1e-6),
                _verdicts(result.target, found, time, error) if with_targets else "",
            ]
        )
    figures = ["Time, ms", "Beside the peer", "Error, px", "Over the peer's", "Peak, MB"]
    absent = [[result.name, result.left_out] for result in results if result.left_out]
    sections = (
        _table("Jobs: flowrecon / peer", ["Work", "Inputs", "Peer", *figures, "Target"], rows),
        _table("Jobs left out", ["Job", "Why"], absent),
    )
    return "\n".join(section for section in sections if section)


def _figures(sides: Sequence[Side], name: str, factor: float) -> str:
    values = (getattr(side, name) for side in sides)
    return " / ".join(_number(factor * value) for value in values if value is not None)


def _ratio(sides: Sequence[Side], name: str) -> float | None:
    """Ours over the peer's."""
    values = [getattr(side, name) for side in sides]
    if len(values) < 2 or None in values:
        return None
    return values[0] / values[1] if values[1] else math.inf if values[0] else 1.0


def _speed(share: float) -> str:
    return f"{1 / share:.3g}x as fast" if share < 1 else f"{share:.3g}x the time"


def _verdicts(target: Target, found: Comparison, time: float | None, error: float | None) -> str:
    verdicts = []
    if target.time is not None and time is not None:
        verdicts.append((_speed(target.time), time <= target.time))
    if target.error is not None and error is not None:
        verdicts.append((f"{target.error:g}x the error", error <= target.error))
    if target.peak_bytes is not None and (peak := found.ours.peak_bytes) is not None:
        verdicts.append((f"{_number(target.peak_bytes / 1e6)} MB", peak <= target.peak_bytes))
    return "; ".join(f"{text}, {'met' if met else 'missed'}" for text, met in verdicts)

"""Tells the user whether a run paid."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from flowrecon.training.validation import spread

# Chance lets this many pairs agree less than once in thirty times.
_UNANIMOUS = 6
# The score leans towards the fit, so a smaller share of it decides nothing between the two.
_TIE = 0.15
# Nearly unchanged weights can gain a trifle on every pair. A smaller share is not worth a run.
_TRIFLE = 0.01


def verdict(
    scores: Mapping[str, Sequence[float]], path: Path, step: int, is_new: bool, is_held_out: bool
) -> str:
    """A few lines of plain sentences.

    Args:
        scores: For each pair, those of the ``start``, of the ``best`` weights and of the ``fit``.
        path: The file of the best weights.
        step: Their step.
        is_new: Whether the first weights were untrained.
        is_held_out: Whether the pairs were kept from training.
    """
    start, best, fit = scores["start"], scores["best"], scores["fit"]
    over = f", with its spread over {len(best)} pairs" if len(best) > 1 else ", on one pair"
    lines = [
        f"The held-out score estimates the error in pixels{over}:",
        f"{_figure(start)} before, {_figure(best)} after, and {_figure(fit)} for fit_flow.",
    ]
    if step:
        lines += [_against_the_start(start, best), _against_the_fit(fit, best)]
        if not is_held_out:
            lines.append("No pair could be held back, so the score may flatter the network.")
        return "\n".join([*lines, f"{path} holds step {step}, which scored best."])
    kind = "untrained weights" if is_new else "weights"
    kept = f"The run did not improve on its start, so {path} holds the {kind} that it started from."
    return "\n".join([*lines, _against_the_fit(fit, best), kept])


def _against_the_start(start: Sequence[float], best: Sequence[float]) -> str:
    gains = _differences(start, best)
    fell = f"the score fell by {_figure(gains)}, or {sum(gains) / sum(start):.0%}"
    if len(gains) == 1:
        return f"On that pair {fell}. One pair cannot show whether others gain too."
    if sum(gains) < _TRIFLE * sum(start):
        return f"The run changed little: the score fell by less than {_TRIFLE:.0%}."
    if _is_clear(gains):
        return f"The run paid: {fell}."
    return f"The run may not have paid: {fell}, which is within the spread."


def _against_the_fit(fit: Sequence[float], best: Sequence[float]) -> str:
    leads = _differences(fit, best)
    lead = statistics.fmean(leads)
    if abs(lead) <= _TIE * statistics.fmean(fit) or not _is_clear(leads):
        return "The score cannot tell the network from fit_flow on these frames."
    if lead > 0:
        return f"The network is better than fit_flow on these frames, by {_figure(leads)}."
    behind = _figure(_differences(best, fit))
    return f"fit_flow is still better on these frames, by {behind}, and needs no training."


def _differences(these: Sequence[float], those: Sequence[float]) -> list[float]:
    return [this - that for this, that in zip(these, those, strict=True)]


def _is_clear(differences: Sequence[float]) -> bool:
    """Whether their mean exceeds their spread, or many pairs all agree on its sign."""
    agree = min(differences) > 0 or max(differences) < 0
    is_large = abs(statistics.fmean(differences)) > spread(differences)
    return is_large or (agree and len(differences) >= _UNANIMOUS)


def _figure(values: Sequence[float]) -> str:
    # A plus-minus sign would not survive every terminal's encoding.
    mean = f"{statistics.fmean(values):.3f}"
    return f"{mean} +/- {spread(values):.3f}" if len(values) > 1 else mean

"""Tells a run that has diverged from one that is only slow to learn."""

import math
from collections.abc import Mapping

from torch import nn

_LEAST_VISIBLE = 0.05
# Limits on the validation's inconsistency, at which the two directions miss each other by about 30
# and 10 px, or leave the frame. A run may recover from the second, so that counts only at its end.
_LOST, _LOST_AT_THE_END = 0.999, 0.99
# On a blank floor, even a sound network may start with an inconsistency above the first of these.
# Its score must then have grown by the second.
_HIGH_AT_THE_START, _WORSE = 0.7, 1.1


def has_finite_weights(network: nn.Module) -> bool:
    """Buffers may hold infinities on purpose, as a mask of attention does, but no NaN."""
    has_nan = any(buffer.isnan().any() for buffer in network.buffers())
    return not has_nan and all(weight.isfinite().all() for weight in network.parameters())


def has_diverged(
    row: Mapping[str, float], start: Mapping[str, float] | None = None, ended: bool = False
) -> bool:
    """Whether a row of the log shows flows that have nothing to do with the frames any more.

    Args:
        row: It may lack the loss's columns, or those of the validation.
        start: The validation of the first weights, if it is known.
        ended: Whether the row is the run's last.
    """
    if not math.isfinite(row.get("score", 0)) or row.get("visible", 1) < _LEAST_VISIBLE:
        return True
    if row.get("inconsistency", 0) <= (_LOST_AT_THE_END if ended else _LOST):
        return False
    if not start:
        return True
    margin = _WORSE if start["inconsistency"] > _HIGH_AT_THE_START else 1
    return row["score"] > margin * start["score"]

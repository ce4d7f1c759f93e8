"""Teaches a network how far its own flow is off, as in U2Flow (arXiv 2604.10056)."""

import math
from typing import Any

import torch

from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective.student import StudentTerm, StudentView
from flowrecon.objective.view import View


class Uncertainty(StudentTerm):
    """The likelihood of the student's error under the variance that the network predicts for it.

    With ``a`` the log of that variance, and ``D = |Δu| + |Δv|`` from the student's flow to the
    teacher's label, it is the mean of ``√2·exp(-a/2)·D + a/2`` over the pixels where the teacher
    is trusted. ``D`` is a constant, so only ``a`` learns. The term belongs in the loss of a
    :class:`SelfSupervised` whose recipe has a teacher, and rises with the teacher's ramp.

    Args:
        name: That of ``a`` in the ``extras`` of the network's ``Prediction``. It has one channel.
        full_size: Measure ``D`` in pixels of the frames, and not of each level.

    Example:
        >>> loss = {"terms": {"uncertainty": fr.objective.Uncertainty(0.1)}}
        >>> step = fr.SelfSupervised(fr.models.PWCNet("small"), loss=loss)
        >>> list(step.loss.terms)
        ['census', 'coarse', 'smooth', 'uncertainty']
    """

    def __init__(
        self,
        weight: float = 1.0,
        *,
        name: str = "uncertainty",
        full_size: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(weight, full_size=full_size, **options)
        if not isinstance(name, str):
            raise TypeError(f"name must be the name of a map in the extras, but got {name!r}.")
        self.name = name

    def forward(self, view: View) -> WeightedSum:
        if not isinstance(view, StudentView):
            raise self.without_teacher()
        log_variance, mask = view.extras[self.name], view.mask
        if log_variance.shape[0] and log_variance.shape[1] != 1:
            raise ValueError(
                f"extras[{self.name!r}] must have one channel for each pair, the log of a "
                f"variance, but has {log_variance.shape[1]}."
            )
        log_variance = log_variance[:, :1]
        distance = (view.flow.detach() - view.label).abs().sum(1, keepdim=True)
        if mask is None:
            mask = torch.ones_like(distance)
        # Multiplying by the mask would not remove a NaN or an overflow that it hides.
        log_variance, distance = (x.masked_fill(mask == 0, 0) for x in (log_variance, distance))
        values = math.sqrt(2) * torch.exp(-log_variance / 2) * distance + log_variance / 2
        return WeightedSum((values * mask).sum((1, 2, 3)), mask.sum((1, 2, 3)))

"""A student's flow, held to a teacher's."""

from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.penalties import Penalty
from flowrecon.losses.penalties import L1
from flowrecon.losses.photometric import penalize
from flowrecon.losses.results import Loss, reducing


@reducing
def distillation_loss(
    student_flow: Tensor,
    teacher_flow: Tensor,
    mask: Tensor | None = None,
    *,
    penalty: Penalty = L1(),
    reduction: str = "mean",
) -> Loss:
    """``penalty(student_flow - teacher_flow)``, averaged over u, v and the mask.

    Args:
        student_flow: ``(N, 2, H, W)``.
        teacher_flow: The same shape. It is the label, so it is detached and gets no gradient.
        mask: ``(N, 1, H, W)``: where to trust the teacher. A constant.
        penalty: As for :func:`photometric_loss`.
        reduction: As for :func:`photometric_loss`.

    Example:
        >>> fr.distillation_loss(torch.zeros(1, 2, 4, 4), torch.ones(1, 2, 4, 4))
        tensor(1.)
    """
    checks.check_pair(student_flow, teacher_flow, ("student_flow", "teacher_flow"), channels=2)
    return penalize(student_flow, teacher_flow.detach(), mask, penalty, reduction)

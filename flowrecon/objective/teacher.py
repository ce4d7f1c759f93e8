"""A network's flow on easy frames, as the label for its flow on harder ones."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.options import OptionsModule
from flowrecon._core.penalties import Penalty
from flowrecon._core.precision import widen
from flowrecon.losses.distillation import distillation_loss
from flowrecon.losses.module import own
from flowrecon.losses.penalties import L1
from flowrecon.losses.reduction import WeightedSum, side_by_side
from flowrecon.network import best_first
from flowrecon.objective import inputs, methods
from flowrecon.objective.divisor import Divisor
from flowrecon.objective.recipes import RECIPES
from flowrecon.objective.report import LossReport
from flowrecon.objective.schedule import TrainingStep, as_step, check_ramp, progress
from flowrecon.objective.student import Lesson
from flowrecon.objective.transform import PairTransform
from flowrecon.ops.occlusion import confidence, visibility
from flowrecon.ops.pyramid import resize_flow
from flowrecon.ops.warp import in_frame

_TRUSTS = ("consistency", "confidence", "threshold", None)


class TeacherStudentLoss(OptionsModule):
    """Holds a student's flows on transformed frames to a teacher's flow on the original ones.

    The defaults are ARFlow's rule with a weight of 1. :meth:`from_recipe` has the published ones.

    Args:
        weight: Multiplies the term.
        penalty: Of the difference from the label, taken on u and v separately.
        trust: Where the teacher counts, judged from its two flows before the transform:
            ``"consistency"`` is that test of :func:`visibility`; ``"threshold"`` also drops the
            vectors that leave the frame; ``"confidence"`` is :func:`confidence`; and ``None``
            trusts it everywhere.
        doubt: Count a pixel only as far as the student fails the same test with its own flows.
        sigmas: Those of the teacher's and of the student's ``"confidence"``.
        divisor: What the masked sum is divided by: the sum of the ``"mask"`` over u and v, the
            number of ``"elements"``, or the number of ``"pixels"``, which is half of that.
        mask_eps: Added to the mask's sum for each element.
        decay: The student's best flow weighs 1, and each next one this many times the one before.
            The finest flow is the best, and of flows of one size the last.
        directions: The weights of the forward and the backward direction. ``None`` averages
            those that the student gives.
        ramp: ``(first, last)``: the steps between which the weight rises from 0.

    Example:
        >>> teacher, student = torch.ones(1, 2, 8, 8), torch.zeros(1, 2, 8, 8)
        >>> transform = fr.objective.crop_and_zoom(teacher, margin=2)  # doubles the motion
        >>> loss = fr.objective.TeacherStudentLoss()
        >>> loss([student], None, teacher, -teacher, transform).mean()
        tensor(2.)
    """

    def __init__(
        self,
        weight: float = 1.0,
        *,
        penalty: Penalty = L1(),
        trust: str | None = "consistency",
        doubt: bool = False,
        sigmas: tuple[float, float] = (0.003, 0.03),
        divisor: str = "mask",
        mask_eps: float = 0.0,
        decay: float = 0.0,
        directions: tuple[float, float] | None = None,
        ramp: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        checks.check_choice("trust", trust, _TRUSTS)
        checks.check_choice("divisor", divisor, ("mask", "elements", "pixels"))
        checks.check_two("sigmas", sigmas, "two numbers, (teacher, student)")
        self.weight = float(checks.check_number("weight", weight, allow_zero=True))
        self.penalty = own(penalty)
        self.trust = trust
        self.doubt = bool(doubt)
        self.sigmas = tuple(float(checks.check_number("sigmas", sigma)) for sigma in sigmas)
        self.divisor = divisor
        self.mask_eps = float(checks.check_number("mask_eps", mask_eps, allow_zero=True))
        self.decay = float(checks.check_number("decay", decay, allow_zero=True))
        self.directions = inputs.check_directions(directions)
        self.ramp = None if ramp is None else check_ramp(ramp)

    @classmethod
    def from_recipe(cls, name: str, **overrides: Any) -> Self:
        """A published term, or ``"default"``, with any of the constructor's options changed.

        Args:
            name: ``"arflow-sintel"``, ``"arflow-kitti"``, ``"uflow-sintel"``, ``"uflow-kitti"``,
                ``"smurf-sintel"`` or ``"smurf-kitti"``. The other recipes have no teacher.
            **overrides: Options of the constructor.
        """
        checks.check_choice("recipe", name, tuple(RECIPES))
        if (method := methods.METHODS.get(name)) is None:
            raise ValueError(
                f"The recipe {name!r} has no teacher. Those that have one: {list(methods.METHODS)}."
            )
        checks.check_overrides(overrides, inspect.signature(TeacherStudentLoss).parameters)
        return cls(**{**method.term, **overrides})

    @property
    def reads_backward(self) -> bool:
        """Whether the student's backward flows are needed."""
        return (self.doubt and self.trust is not None) or bool((self.directions or (0, 0))[1])

    def forward(
        self,
        student_flows: Sequence[Tensor],
        student_backward_flows: Sequence[Tensor] | None,
        teacher_flow: Tensor,
        teacher_backward_flow: Tensor | None,
        transform: PairTransform,
        step: TrainingStep = None,
        *,
        masks: Sequence[Tensor] | None = None,
    ) -> LossReport:
        """Compute the term. All flows are in pixels of their own size.

        Args:
            student_flows: Levels, or iterations from first to last, on the transformed frames.
                Each is ``(N, 2*(T-1), h, w)`` or ``(N, 2, T-1, h, w)``, and is resized to the
                teacher's size.
            student_backward_flows: The same from frame t+1 to frame t, or ``None``.
            teacher_flow: The best flow on the original frames. It gets no gradient.
            teacher_backward_flow: Likewise, or ``None`` if neither ``trust`` nor ``directions``
                needs it.
            transform: What was done to the student's frames, with a map for each pair.
            step: As for :class:`UnsupervisedLoss`.
            masks: Where the teacher's forward and its backward flow may count, as two float masks
                ``(N*(T-1), 1, h, w)`` of any size.

        Returns:
            One term, ``"teacher"``. Its ``visible`` weighs nothing, so adding this report to
            another leaves that one's as it is.
        """
        given = inputs.directions_given("student_", student_flows, student_backward_flows)
        order = best_first(student_flows)
        students = [[_rows(f"{name}[{i}]", side[i]) for i in order] for name, side in given.items()]
        teachers = _read_teachers(teacher_flow, teacher_backward_flow, students[0][0])
        # SelfSupervised passes its moving shapes in the same place.
        if not all(hasattr(transform, name) for name in ("flow", "mask", "swapped")):
            raise TypeError(f"transform must be a PairTransform, but got {type(transform)}.")
        if self.reads_backward and len(students) == 1:
            raise ValueError(
                f"doubt={self.doubt} with directions={self.directions} needs "
                "student_backward_flows, but got None."
            )
        shares = inputs.shares(self.directions, len(students) == 2)
        if len(teachers) == 1 and (self.trust or any(backward for backward, _ in shares)):
            raise ValueError(
                "teacher_backward_flow is None. Only the forward direction with trust=None can do "
                "without it."
            )

        size = teachers[0].shape[2], teachers[0].shape[3]
        count = len(students[0]) if self.decay else 1
        students = [[resize_flow(flow, size) for flow in side[:count]] for side in students]
        columns = []
        both = len(students) == 2
        for backward, share, label, trusted in self._lessons(teachers, transform, masks, both):
            turn = -1 if backward else 1
            for index, flows in enumerate(zip(*students[::turn], strict=True)):
                sums = self._compare(flows, label, trusted)
                columns.append(sums * (self.weight * share * self.decay**index))
        return teacher_report(
            side_by_side(columns) * progress(as_step(step, teacher_flow), self.ramp)
        )

    def _lessons(
        self,
        teachers: Sequence[Tensor],
        transform: Any,
        masks: Sequence[Tensor] | None,
        both: bool,
    ) -> list[Lesson]:
        """The label of each direction that counts, and where it is trusted.

        ``teachers`` are the teacher's flows as rows. ``both`` is whether the student has backward
        flows.
        """
        lessons = []
        for backward, share in inputs.shares(self.directions, both):
            moved = transform.swapped() if backward else transform
            trusted = self._passes(teachers[:: -1 if backward else 1], self.sigmas[0])
            if masks is not None:
                allowed = functional.interpolate(
                    masks[backward], teachers[0].shape[2:], mode="area"
                )
                trusted = allowed if trusted is None else trusted * allowed
            trusted = None if trusted is None else moved.mask(trusted)
            lessons.append(Lesson(backward, share, moved.flow(teachers[backward]), trusted))
        return lessons

    def _passes(self, flows: Sequence[Tensor], sigma: float) -> Tensor | None:
        """How far the first of two opposite flows passes the test of ``trust``."""
        if self.trust is None:
            return None
        flow, reverse = flows
        if self.trust == "confidence":
            return confidence(flow, reverse, sigma=sigma)
        mask = visibility(flow, reverse, method="consistency")
        return (mask & in_frame(flow) if self.trust == "threshold" else mask).to(flow.dtype)

    def _compare(self, flows: Sequence[Tensor], label: Tensor, mask: Tensor | None) -> WeightedSum:
        if self.doubt and self.trust is not None and mask is not None:
            mask = mask * (1 - self._passes(flows, self.sigmas[1]))  # type: ignore[operator]
        sums = distillation_loss(flows[0], label, mask, penalty=self.penalty, reduction="batch")
        divisor = Divisor(True, self.mask_eps) if self.divisor == "mask" else Divisor()
        pixels = label.shape[2] * label.shape[3]
        return divisor.apply(sums, pixels if self.divisor == "pixels" else 2 * pixels)


def teacher_report(sums: WeightedSum, name: str = "teacher") -> LossReport:
    """A report of one term, which adds nothing to ``visible``."""
    nothing = sums.weight.new_zeros(sums.weight.shape[0])
    return LossReport({name: sums}, WeightedSum(nothing, nothing))


def _rows(name: str, flow: Tensor) -> Tensor:
    """``(N*(T-1), 2, h, w)``, in float32 at least."""
    checks.check_floating(name, flow)
    if flow.dim() == 5 and flow.shape[1] == 2:
        flow = flow.transpose(1, 2).flatten(0, 1)
    elif flow.dim() == 4 and flow.shape[1] % 2 == 0:
        flow = flow.unflatten(1, (flow.shape[1] // 2, 2)).flatten(0, 1)
    checks.check_flow(name, flow)
    return widen(flow)


def _read_teachers(flow: Tensor, backward_flow: Tensor | None, student: Tensor) -> list[Tensor]:
    flows = [_rows("teacher_flow", flow).detach()]
    checks.check_same_batch("teacher_flow", flows[0], "student_flows", student)
    if backward_flow is not None:
        flows.append(_rows("teacher_backward_flow", backward_flow).detach())
        checks.check_same_shape("teacher_backward_flow", flows[1], "teacher_flow", flows[0])
    return flows

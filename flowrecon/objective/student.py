"""Terms that score the student's pass of a SelfSupervised step, and not its main pass."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from flowrecon._core.precision import widen
from flowrecon.network import best_first
from flowrecon.objective import extras as named_maps
from flowrecon.objective.frames import FramePyramid
from flowrecon.objective.term import Term
from flowrecon.objective.view import LossInputs, View
from flowrecon.ops.pyramid import resize_flow


class Lesson(NamedTuple):
    """What the teacher asks of the student in one direction, after the transform."""

    backward: bool
    share: float
    label: Tensor
    trusted: Tensor | None


class StudentPass(NamedTuple):
    """The student's frames in [0, 1], the network's result on them as rows, and the labels.

    A step whose teacher is still waiting, or is not training, has no lessons.
    """

    lessons: Sequence[Lesson] = ()
    frames: Tensor | None = None
    result: Any = None  # the Prediction of `predict_with_maps`
    progress: float | Tensor = 1.0  # of the teacher's ramp


class StudentTerm(Term):
    """A term whose views are `StudentView`."""

    def without_teacher(self) -> ValueError:
        return ValueError(
            f"The term {type(self).__name__} needs a teacher's label, and there is none. Put it in "
            "the loss of a SelfSupervised whose recipe has a teacher, with a weight above 0."
        )


class StudentView(View):
    """A view of the student's pass. Its mask is where the teacher is trusted."""

    def __init__(self, call: LossInputs, level: int, full_size: bool, lesson: Lesson) -> None:
        super().__init__(call, level, lesson.backward, full_size)
        self._lesson = lesson

    @property
    def label(self) -> Tensor:
        """The teacher's flow between the student's frames, in pixels of ``size``."""
        return self._once("label", lambda: resize_flow(self._lesson.label, self.size))

    def _make_mask(self) -> Tensor | None:
        trusted = self._lesson.trusted
        return None if trusted is None else named_maps.resized(trusted, self.size)


def inputs_of(student: StudentPass, main: LossInputs) -> LossInputs:
    """The student's pass, with the settings of the main one."""
    assert student.frames is not None
    *sides, extras = student.result
    order = best_first(sides[0])
    return dataclasses.replace(
        main,
        frames=FramePyramid(student.frames, main.frames.shrink),
        raw_flows=[[widen(side[index]) for index in order] for side in sides if side is not None],
        extras=named_maps.in_order(extras, order),
        valid=None,
        full_frames=None,
        offset=None,
        made={},
        cache={},
    )

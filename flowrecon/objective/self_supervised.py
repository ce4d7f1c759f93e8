"""One whole training step around any flow network."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from flowrecon._core import checks, clips
from flowrecon._core.modules import evaluating, unwrapped
from flowrecon._core.precision import widen
from flowrecon._first_call import frames as frames_check
from flowrecon._first_call.dry_run import dry_run
from flowrecon._first_call.intensity import is_stray
from flowrecon._first_call.once import CheckedOnce
from flowrecon.losses.reduction import WeightedSum
from flowrecon.network import Prediction, best, predict_with_maps
from flowrecon.objective import extras as named_maps
from flowrecon.objective import inputs, methods
from flowrecon.objective import known as known_masks
from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.flow_terms import Consistency
from flowrecon.objective.harder import make_harder
from flowrecon.objective.loss import UnsupervisedLoss
from flowrecon.objective.minimum import Minimum
from flowrecon.objective.recipes import RECIPES
from flowrecon.objective.report import LossReport
from flowrecon.objective.schedule import TrainingStep, as_step, progress, waits
from flowrecon.objective.student import StudentPass, StudentTerm
from flowrecon.objective.teacher import TeacherStudentLoss, teacher_report
from flowrecon.objective.term import Term, is_built_in
from flowrecon.ops.pyramid import resize_flow, to_pixels


class _Call(NamedTuple):
    """The arguments of a call, and its clip as ``frames``, which are ``(N, C, T, H, W)``."""

    clip: Tensor
    frames: Tensor
    full_clip: Tensor | None
    offset: Tensor | None
    mask: Tensor | None  # (N, 1, T, H, W)
    known: Tensor | None
    step: TrainingStep
    seeds: Sequence[int] | Tensor | None


class SelfSupervised(CheckedOnce):
    """A recipe's whole step: augmentation, the network's passes, the loss and the teacher's term.

    Wrap all of it in ``DataParallel`` or DDP. In evaluation mode it augments nothing, and the
    teacher's term is 0. If the first call in training comes before the teacher's ramp, it also
    tries a late step, which changes no result.

    Args:
        network: Maps a clip to a flow, to a list of levels or iterations, to two such lists,
            forward and backward, or to a :class:`~flowrecon.models.Prediction`. If the recipe needs
            backward flows and the network gives none, it is run on the reversed clip too. The
            ``extras`` of a ``Prediction`` go to the loss.
        recipe: A name that :meth:`UnsupervisedLoss.from_recipe` knows.
        loss: Overrides for that, such as ``{"units": "pwcnet"}``. With ``"mean"`` and ``"std"``,
            the call and the network take normalised frames. Otherwise they are in [0, 1]. A
            ``"layout"`` holds for both too. Or an :class:`UnsupervisedLoss`, which takes the place
            of the recipe's.
        teacher: Overrides for :meth:`TeacherStudentLoss.from_recipe`, such as its ``"ramp"``.
        channels: Those of a frame, which a stacked clip does not show.
        teacher_network: Gives the labels in place of ``network``: an ``AveragedModel`` of it,
            which you update, or a copy. It has a pass of its own on the unchanged frames. It is
            frozen, so it may share no weight with ``network``, and is kept in evaluation mode.
        return_flows: Return ``(report, prediction)``. The ``Prediction`` is the main pass's, with
            gradients. Its flows are lists of ``(N*(T-1), 2, h, w)`` in pixels of their own size,
            and its extras are lists of such rows, or two lists for both directions.

    Example:
        >>> step = fr.SelfSupervised(fr.models.PWCNet("small", bidirectional=True))
        >>> report = step(torch.rand(2, 3, 2, 32, 48), 2000)
        >>> report.mean().backward()
        >>> list(report.summary())
        ['loss', 'census', 'coarse', 'smooth', 'teacher', 'visible']
    """

    return_flows = False  # for pickles from before the option

    def __init__(
        self,
        network: nn.Module,
        recipe: str = "default",
        *,
        loss: Mapping[str, Any] | UnsupervisedLoss | None = None,
        teacher: Mapping[str, Any] | None = None,
        channels: int = 3,
        teacher_network: nn.Module | None = None,
        return_flows: bool = False,
    ) -> None:
        super().__init__()
        checks.check_kind("network", network, nn.Module, "an nn.Module")
        _check_options(recipe, None if isinstance(loss, UnsupervisedLoss) else loss, teacher)
        taught = recipe in methods.METHODS or bool(teacher) or teacher_network is not None
        self.network = network
        self.recipe = recipe
        self.channels = checks.check_integer("channels", channels, 1)
        if not isinstance(loss, UnsupervisedLoss):
            loss = UnsupervisedLoss.from_recipe(recipe, **loss or {})
        self.loss = loss
        self.teacher = TeacherStudentLoss.from_recipe(recipe, **teacher or {}) if taught else None
        for term in self._terms():
            if isinstance(term, StudentTerm) and not self._has_teacher():
                raise term.without_teacher()
        self.teacher_network = (
            None if teacher_network is None else _frozen(teacher_network, network)
        )
        self.return_flows = bool(return_flows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "teacher_network"):
            self.teacher_network = None

    def train(self, mode: bool = True) -> Self:
        """Set the mode of everything but ``teacher_network``, which stays in evaluation mode."""
        super().train(mode)
        if self.teacher_network is not None:
            self.teacher_network.eval()
        return self

    def forward(
        self,
        clip: Tensor,
        step: TrainingStep = None,
        *,
        seeds: Sequence[int] | Tensor | None = None,
        full_clip: Tensor | None = None,
        offset: Tensor | None = None,
        mask: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Any:
        """Compute every term, and return a :class:`LossReport`; see also ``return_flows``.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``, as the network takes it.
            step: As for :class:`UnsupervisedLoss`. Until the teacher's ramp starts, an integer
                step spares the passes that only it needs.
            seeds: An integer for each clip, which decides its augmentation however the batch is
                sharded. By default they are drawn from torch's global generator.
            full_clip: As for :class:`UnsupervisedLoss`.
            offset: Likewise.
            mask: Likewise. The teacher's labels count under it too. The network sees the hidden
                pixels, with black in place of a value such as NaN.
            known: ``(N, 1, T, H, W)``, at the size of ``full_clip`` if that is given: 0 where a
                pixel holds only a filling, which must be finite. A vector that starts or ends
                there is not compared, nor one within five pixels of a gap of 3 by 3 or more.
        """
        checks.check_floating("clip", clip)
        reader = self.loss.reconstructor
        channels = self.channels if clip.dim() == 4 else None
        frames = clips.as_frames("clip", clips.channels_first(clip, reader.layout), channels)
        if known is not None:
            known = known_masks.read(known, frames, full_clip, reader.layout)
        each = inputs.read_mask(mask, widen(frames), reader.layout) if mask is not None else None
        shown, step = self._without_strays(frames, each), as_step(step, clip)
        call = _Call(clip, shown, full_clip, offset, each, known, step, seeds)

        # The loss would check them too, but only after they had entered the network's statistics.
        def check() -> bool:
            unstacked = clips.channels_first(frames, reader.layout)
            given = inputs.read_clips(reader, unstacked, unstacked, mask, full_clip, offset)
            return frames_check.check(given)

        trial = self._trying_late_step(clip, lambda: self._try_late_step(call))
        with self.loss._checking_frames(clip, check), trial if self.training else nullcontext():
            return self._step(call)

    def _try_late_step(self, call: _Call) -> bool:
        """Make the passes that this step spares. Returns whether that settles the matter."""
        if self.teacher is None or not self.teacher.weight:
            return True
        ramps = [term.ramp for term in self._terms() if isinstance(term, StudentTerm)]
        if not any(waits(call.step, ramp) for ramp in (self.teacher.ramp, *ramps)):
            return True
        late = call._replace(step=None, seeds=range(len(call.clip)))
        return dry_run(self, call.clip, lambda: self._step(late), self._late_step_check.is_replica)

    def _step(self, call: _Call) -> Any:
        frames = seen = call.frames
        method = methods.METHODS.get(self.recipe) if self.training else None
        changed = None
        if method is not None:
            draws = Draws(widen(frames), call.seeds)
            if method.own_pass and len(frames):
                changed = _eagerly(method.appearance, self._plain(frames), draws)
                seen = self._normalised(changed)

        # None of flowrecon's own terms reads the maps of the main pass.
        reads_maps = not all(is_built_in(term) for term in self._terms())
        # This pass comes first: autocast would keep a teacher's weights, which have no gradient.
        main = self._run(self.network, seen, call, self._needs_backward(), reads_maps)
        masks, mask = self._masks(call, main)
        teacher, taught, student = self.teacher, None, StudentPass()
        if method and teacher is not None and teacher.weight and not waits(call.step, teacher.ramp):
            with torch.no_grad():
                labels = self._labels(method, call, main)
                easier = self._plain(frames) if changed is None else changed
                # Painted shapes move with the scene. A network's bias is the same in both
                # directions, so it cancels here. Otherwise it would come back as their label.
                motion = (labels[0] - labels[1]) / 2
                harder, transform = _eagerly(make_harder, method, easier, motion, draws)
            taught, student = self._teach(teacher, call, harder, labels, transform, masks)

        report = self._score(call, main, mask, student)
        if teacher is not None:
            nothing = torch.zeros_like(report.visible.weight)[:, None]
            report += teacher_report(WeightedSum(nothing, nothing)) if taught is None else taught
        if not self.return_flows:
            return report
        forward, backward = self._in_pixels(main, frames)
        return report, Prediction(forward, backward, named_maps.as_given(main.extras or {}) or None)

    def _score(
        self, call: _Call, main: Prediction, mask: Tensor | None, student: StudentPass
    ) -> LossReport:
        """The loss's report. A subclass of the loss gets only the keywords that are in use."""
        layout = self.loss.reconstructor.layout
        options: dict[str, Any] = {"full_clip": call.full_clip, "offset": call.offset}
        if mask is not None:
            options["mask"] = clips.channels_first(mask, layout)
        if main.extras:
            options["extras"] = named_maps.as_given(main.extras)
        if self._has_teacher() and self._scores_student():
            options["student"] = student
        clip = clips.channels_first(call.frames, layout)
        return self.loss(clip, main.flows, main.backward_flows, call.step, **options)

    def _labels(self, method: methods.Method, call: _Call, main: Prediction) -> list[Tensor]:
        """The teacher's best flow in each direction."""
        network, found = self.network, main
        if self.teacher_network is not None:
            # The average's own wrapper would hide how the network wants to be called.
            inner = unwrapped(self.teacher_network)
            network = inner.module if isinstance(inner, AveragedModel) else self.teacher_network
        if method.own_pass or main.backward_flows is None or self.teacher_network is not None:
            with evaluating(network):
                found = self._run(network, call.frames, call, True)
        return self._best_flows(found, call.frames, bool(method.shapes))

    def _teach(
        self,
        teacher: TeacherStudentLoss,
        call: _Call,
        harder: Tensor,
        labels: list[Tensor],
        transform: Any,
        masks: list[Tensor] | None,
    ) -> tuple[LossReport, StudentPass]:
        """Run the student. Returns the teacher's term, and the pass for the terms that score it."""
        both, scored = teacher.reads_backward, self._scores_student()
        lessons = teacher._lessons(labels, transform, masks, both) if scored else []
        both_maps = any(lesson.backward for lesson in lessons)
        student = self._run(self.network, self._normalised(harder), call, both, both_maps)
        flows = self._in_pixels(student, call.frames)
        report = teacher(*flows, *labels, transform, call.step, masks=masks)
        if not scored:
            return report, StudentPass()
        ramped = progress(call.step, teacher.ramp)
        return report, StudentPass(lessons, harder, student, ramped)

    def _run(
        self, network: nn.Module, frames: Tensor, call: _Call, both: bool, both_maps: bool = False
    ) -> Prediction:
        """The network gets the frames in the form and the dtype of the call's clip."""
        return predict_with_maps(
            network,
            frames.to(call.clip.dtype),
            backward=both,
            backward_maps=both_maps,
            layout=self.loss.reconstructor.layout,
            stacked=call.clip.dim() == 4,
        )

    def _masks(self, call: _Call, main: Prediction) -> tuple[list[Tensor] | None, Tensor | None]:
        """What may count: as rows for each direction, and as frames for the loss."""
        mask = call.mask
        masks = None if mask is None else list(clips.split_pairs(mask))
        if call.known is None:
            return masks, mask
        vectors = self._best_flows(main, call.frames, True)
        known = known_masks.masks_of_pairs(call.known, vectors, call.offset)
        of_frames = known_masks.mask_of_frames(known, call.frames)
        if mask is None or masks is None:
            return known, of_frames
        return [a * b for a, b in zip(known, masks, strict=True)], of_frames * mask

    def _without_strays(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        """The frames with black for each value, such as NaN, that only the mask makes harmless."""
        if mask is None:
            return frames
        stray = is_stray(self._plain(frames.detach())) & (mask == 0)
        black = self._normalised(frames.new_zeros(frames.shape[1], 1, 1, 1))
        return torch.where(stray, black.to(frames.dtype), frames)

    def _terms(self) -> list[Term]:
        """Those of the loss that have a weight."""
        return [part for part in self.loss.modules() if isinstance(part, Term) and part.weight]

    def _has_teacher(self) -> bool:
        return self.teacher is not None and bool(self.teacher.weight)

    def _scores_student(self) -> bool:
        return any(isinstance(term, StudentTerm) for term in self._terms())

    def _needs_backward(self) -> bool:
        if self.loss.masking.occlusion is not None or (self.loss.directions or (1, 1))[1] > 0:
            return True
        return any(isinstance(term, (Consistency, Minimum)) for term in self._terms())

    def _plain(self, frames: Tensor) -> Tensor:
        """The frames in [0, 1], where the augmentation works."""
        reader = self.loss.reconstructor
        return clips.read_frames("clip", widen(frames), frames, reader.mean, reader.std, False)

    def _normalised(self, frames: Tensor) -> Tensor:
        """Frames in [0, 1] as the network takes them."""
        mean, std = self.loss.reconstructor.mean, self.loss.reconstructor.std
        if mean is None or std is None:
            return frames
        return (frames - mean.view(-1, 1, 1, 1)) / std.view(-1, 1, 1, 1)

    def _in_pixels(self, found: Any, frames: Tensor) -> list[Any]:
        """The forward flows of a pass, and its backward ones or ``None``."""
        size, units = (frames.shape[3], frames.shape[4]), self.loss.reconstructor.units
        sides = found.flows, found.backward_flows
        return [side and [to_pixels(widen(flow), size, units) for flow in side] for side in sides]

    def _best_flows(self, found: Prediction, frames: Tensor, full_size: bool) -> list[Tensor]:
        """That of each direction of a pass, in pixels and without a gradient."""
        size, units = (frames.shape[3], frames.shape[4]), self.loss.reconstructor.units
        sides = [side for side in (found.flows, found.backward_flows) if side is not None]
        flows = [to_pixels(widen(best(side).detach()), size, units) for side in sides]
        return [resize_flow(flow, size) for flow in flows] if full_size else flows

    def extra_repr(self) -> str:
        return f"recipe={self.recipe!r}"


def _check_options(recipe: object, loss: object, teacher: object) -> None:
    if isinstance(recipe, nn.Module):
        raise TypeError(
            f"recipe must be the name of a recipe, but got a {type(recipe).__name__}. "
            "Pass a loss of your own as loss=, or your changes to the recipe's as loss={...}."
        )
    checks.check_choice("recipe", recipe, tuple(RECIPES))
    options = ("loss", loss, '{"units": "pwcnet"}'), ("teacher", teacher, '{"ramp": (2000, 3000)}')
    for name, overrides, example in options:
        wanted = f"a dict of the options that differ from the recipe's, such as {name}={example}"
        advice = f" Leave {name} out for the recipe's own."
        checks.check_kind(name, overrides, Mapping | None, wanted, advice)


def _frozen(teacher_network: nn.Module, network: nn.Module) -> nn.Module:
    """DDP would wait for the gradient of every weight that is not frozen."""
    checks.check_kind("teacher_network", teacher_network, nn.Module, "an nn.Module")
    learning = {id(weight) for weight in network.parameters() if weight.requires_grad}
    if teacher_network is network or learning & set(map(id, teacher_network.parameters())):
        raise ValueError(
            "teacher_network shares weights with network, which freezing it would keep from "
            "learning. Pass AveragedModel(network) or copy.deepcopy(network), or leave it out."
        )
    return teacher_network.requires_grad_(False).eval()


def _eagerly(function: Any, *arguments: Any) -> Any:
    """The draws are made on the host, where there is nothing to compile."""
    # As a decorator, this would import the compiler with flowrecon.
    return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(
        *arguments
    )

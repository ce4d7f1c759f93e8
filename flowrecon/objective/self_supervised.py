"""One whole training step around any flow network."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flowrecon._core import checks, clips
from flowrecon._core.modules import evaluating
from flowrecon._core.precision import widen
from flowrecon._first_call import frames as frames_check
from flowrecon._first_call.dry_run import dry_run
from flowrecon._first_call.once import CheckedOnce
from flowrecon.losses.reduction import WeightedSum
from flowrecon.network import Prediction, best, predict
from flowrecon.objective import inputs, methods
from flowrecon.objective import known as known_masks
from flowrecon.objective.augment import occluders
from flowrecon.objective.augment.appearance import add_noise
from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.loss import UnsupervisedLoss
from flowrecon.objective.recipes import RECIPES
from flowrecon.objective.report import LossReport
from flowrecon.objective.schedule import TrainingStep, as_step, waits
from flowrecon.objective.teacher import TeacherStudentLoss, teacher_report
from flowrecon.objective.transform import PairTransform
from flowrecon.ops.pyramid import resize_flow, to_pixels

_Seeds = Sequence[int] | Tensor | None


class _Call(NamedTuple):
    """The tensors of a call, and its clip as ``frames``, which are ``(N, C, T, H, W)``."""

    clip: Tensor
    frames: Tensor
    full_clip: Tensor | None
    offset: Tensor | None
    known: Tensor | None


class SelfSupervised(CheckedOnce):
    """A recipe's whole step: augmentation, the network's passes, the loss and the teacher's term.

    Its only parameters are the network's. Wrap all of it in ``DataParallel`` or DDP. In evaluation
    mode it augments nothing, and the teacher's term is 0. If the first call in training comes
    before the teacher's ramp, it also tries a late step, which changes no result.

    Args:
        network: Maps a clip to a flow, to a list of levels or iterations, to two such lists,
            forward and backward, or to a :class:`~flowrecon.models.Prediction`. If the recipe needs
            backward flows and the network gives none, it is run on the reversed clip too.
        recipe: A name that :meth:`UnsupervisedLoss.from_recipe` knows.
        loss: Overrides for that, such as ``{"units": "pwcnet"}``. With ``"mean"`` and ``"std"``,
            the call and the network take normalised frames. Otherwise they are in [0, 1].
            Or an :class:`UnsupervisedLoss`, which takes the place of the recipe's.
        teacher: Overrides for :meth:`TeacherStudentLoss.from_recipe`, such as its ``"ramp"``.
        channels: Those of a frame, which a stacked clip does not show.

    Example:
        >>> step = fr.SelfSupervised(fr.models.PWCNet("small", bidirectional=True))
        >>> report = step(torch.rand(2, 3, 2, 32, 48), 2000)
        >>> report.mean().backward()
        >>> list(report.summary())
        ['loss', 'census', 'coarse', 'smooth', 'teacher', 'visible']
    """

    def __init__(
        self,
        network: nn.Module,
        recipe: str = "default",
        *,
        loss: Mapping[str, Any] | UnsupervisedLoss | None = None,
        teacher: Mapping[str, Any] | None = None,
        channels: int = 3,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be an nn.Module, but got {type(network).__name__}.")
        _check_options(recipe, None if isinstance(loss, UnsupervisedLoss) else loss, teacher)
        taught = methods.find(recipe) is not None or bool(teacher)
        self.network = network
        self.recipe = recipe
        self.channels = checks.check_integer("channels", channels, 1)
        if not isinstance(loss, UnsupervisedLoss):
            loss = UnsupervisedLoss.from_recipe(recipe, **loss or {})
        self.loss = loss
        self.teacher = TeacherStudentLoss.from_recipe(recipe, **teacher or {}) if taught else None

    def forward(
        self,
        clip: Tensor,
        step: TrainingStep = None,
        *,
        seeds: Sequence[int] | Tensor | None = None,
        full_clip: Tensor | None = None,
        offset: Tensor | None = None,
        known: Tensor | None = None,
    ) -> LossReport:
        """Compute every term.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``, as the network takes it.
            step: As for :class:`UnsupervisedLoss`. Until the teacher's ramp starts, an integer
                step spares the passes that only it needs.
            seeds: An integer for each clip, which decides its augmentation however the batch is
                sharded. By default they are drawn from torch's global generator.
            full_clip: As for :class:`UnsupervisedLoss`.
            offset: Likewise.
            known: ``(N, 1, T, H, W)``, at the size of ``full_clip`` if that is given: 0 where a
                pixel holds only a filling. A vector that starts or ends there is not compared.
        """
        checks.check_floating("clip", clip)
        reader = self.loss.reconstructor
        channels = self.channels if clip.dim() == 4 else None
        frames = clips.as_frames("clip", clips.channels_first(clip, reader.layout), channels)
        if known is not None:
            known_masks.check(known, frames, frames if full_clip is None else full_clip)
        call = _Call(clip, frames, full_clip, offset, known)
        step = as_step(step, clip)
        if not self.loss._frames_are_due(clip):
            return self._step_after_trial(call, step, seeds)
        # The loss would check them too, but only after they had entered the network's statistics.
        unstacked = clips.channels_first(frames, reader.layout)
        given = inputs.read_clips(reader, unstacked, unstacked, None, full_clip, offset)
        with self.loss._frames_check.checking(lambda: frames_check.check(given)):
            return self._step_after_trial(call, step, seeds)

    def _step_after_trial(self, call: _Call, step: TrainingStep, seeds: _Seeds) -> LossReport:
        if not (self.training and self._late_step_is_due(call.clip)):
            return self._step(call, step, seeds)
        with self._late_step_check.checking(lambda: self._try_late_step(call, step)):
            return self._step(call, step, seeds)

    def _try_late_step(self, call: _Call, step: TrainingStep) -> bool:
        """Make the passes that this step spares. Returns whether that settles the matter."""
        if self.teacher is None or not self.teacher.weight or not waits(step, self.teacher.ramp):
            return True
        in_replica = self._late_step_check.is_replica
        seeds = range(len(call.clip))
        return dry_run(self, call.clip, lambda: self._step(call, None, seeds), in_replica)

    def _step(self, call: _Call, step: TrainingStep, seeds: _Seeds) -> LossReport:
        frames = seen = call.frames
        method = methods.find(self.recipe) if self.training else None
        changed = None
        if method is not None:
            draws = Draws(widen(frames), seeds)
            if method.own_pass and len(frames):
                changed = _eagerly(method.appearance, self._plain(frames), draws)
                seen = self._normalised(changed)

        # This pass comes first: autocast would keep a teacher's weights, which have no gradient.
        both = self.loss.masking.occlusion is not None or (self.loss.directions or (1, 1))[1] > 0
        flows = self._run(seen, call, both)[:2]
        layout, masks = self.loss.reconstructor.layout, None
        options = {"full_clip": call.full_clip, "offset": call.offset}
        if call.known is not None:
            vectors = [self._label(side, frames, True) for side in flows if side is not None]
            masks = known_masks.masks_of_pairs(call.known, vectors, call.offset)
            mask = known_masks.mask_of_frames(masks, frames)
            options["mask"] = clips.channels_first(mask, layout)
        report = self.loss(clips.channels_first(frames, layout), *flows, step, **options)
        if self.teacher is None:
            return report
        if method is None or not self.teacher.weight or waits(step, self.teacher.ramp):
            nothing = torch.zeros_like(report.visible.weight)[:, None]
            return report + teacher_report(WeightedSum(nothing, nothing))

        with torch.no_grad():
            if method.own_pass or flows[1] is None:
                with evaluating(self.network):
                    flows = self._run(frames, call, True)[:2]
            labels = [self._label(side, frames, bool(method.shapes)) for side in flows]
            easier = self._plain(frames) if changed is None else changed
            # Painted shapes move with the scene. A network's bias is the same in both directions,
            # so it cancels here. Otherwise it would come back enlarged as their label, and grow.
            motion = (labels[0] - labels[1]) / 2
            harder, transform = _eagerly(_harder, method, easier, motion, draws)
        student = self._run(self._normalised(harder), call, self.teacher.reads_backward)
        forward, backward = (self._in_pixels(side, frames) for side in student[:2])
        return report + self.teacher(forward, backward, *labels, transform, step, masks=masks)

    def _run(self, frames: Tensor, call: _Call, both: bool) -> Prediction:
        """The network gets the frames in the form and the dtype of the call's clip."""
        layout, stacked = self.loss.reconstructor.layout, call.clip.dim() == 4
        clip = frames.to(call.clip.dtype)
        return predict(self.network, clip, backward=both, layout=layout, stacked=stacked)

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

    def _in_pixels(self, flows: Any, frames: Tensor) -> Any:
        size, units = (frames.shape[3], frames.shape[4]), self.loss.reconstructor.units
        return flows and [to_pixels(widen(flow), size, units) for flow in flows]

    def _label(self, flows: Any, frames: Tensor, full_size: bool) -> Tensor:
        (label,) = self._in_pixels([best(flows).detach()], frames)
        return resize_flow(label, (frames.shape[3], frames.shape[4])) if full_size else label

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
        if overrides is not None and not isinstance(overrides, Mapping):
            raise TypeError(
                f"{name} must be a dict of the options that differ from the recipe's, such as "
                f"{name}={example}, but got {type(overrides).__name__}. Leave {name} out for the "
                "recipe's own."
            )


def _eagerly(function: Any, *arguments: Any) -> Any:
    """The draws are made on the host, where there is nothing to compile."""
    # As a decorator, this would import the compiler with flowrecon.
    return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(
        *arguments
    )


def _harder(
    method: methods.Method, frames: Tensor, motion: Tensor, draws: Draws
) -> tuple[Tensor, PairTransform | occluders.Covered]:
    """The student's frames, and the transform of each of their pairs."""
    if not len(frames):  # its report still needs the columns of the other shards'
        return frames, PairTransform(*torch.empty(2, 0, 2, 3, device="cpu"))
    if not method.own_pass:
        frames = method.appearance(frames, draws)
    batch, _, length = frames.shape[:3]
    drawn = [method.transform(frames[:1, :, 0], generator=g) for g in draws.generators]
    # The frames of a longer clip take the two maps in turn.
    maps = torch.cat([torch.stack([each[t % 2] for t in range(length)], 1) for each in drawn])
    transform = type(drawn[0])(maps[:, :-1].flatten(0, 1), maps[:, 1:].flatten(0, 1))
    first, second = (
        moved.unflatten(0, (batch, length - 1))
        for moved in transform.frames(*clips.split_pairs(frames))
    )
    frames = torch.cat((first, second[:, -1:]), 1).transpose(1, 2)
    result: PairTransform | occluders.Covered = transform
    if method.shapes:
        drift = transform.flow(motion).unflatten(0, (batch, length - 1)).mean((1, 3, 4))
        frames, shapes = occluders.paint(frames, drift.to(frames.dtype), method.shapes, draws)
        result = occluders.Covered(transform, *clips.split_pairs(shapes))
    return (add_noise(frames, method.noise, draws) if method.noise else frames), result

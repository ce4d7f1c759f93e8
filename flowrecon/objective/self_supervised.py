"""One whole training step around any flow network."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flowrecon._core import checks, clips
from flowrecon._core.modes import evaluating
from flowrecon._core.precision import widen
from flowrecon.losses.reduction import WeightedSum
from flowrecon.objective import inputs, methods, occluders
from flowrecon.objective.appearance import add_noise
from flowrecon.objective.draws import Draws
from flowrecon.objective.loss import UnsupervisedLoss
from flowrecon.objective.report import LossReport
from flowrecon.objective.schedule import Step, as_step, waits
from flowrecon.objective.teacher import TeacherStudentLoss, teacher_report
from flowrecon.objective.transform import PairTransform
from flowrecon.ops.pyramid import resize_flow, to_pixels


class Flows(NamedTuple):
    """What a pass gave, each flow as ``(N*(T-1), 2, h, w)``."""

    forward: list[Tensor]
    backward: list[Tensor] | None


class SelfSupervised(nn.Module):
    """A recipe's whole step: augmentation, the network's passes, the loss and the teacher's term.

    It keeps nothing from one call to the next, and its only parameters are the network's. Wrap
    all of it in ``DataParallel`` or DDP. In evaluation mode it augments nothing, and the teacher's
    term is 0.

    Args:
        network: Maps a clip in [0, 1] to a flow, to a list of levels or iterations, or to two such
            lists: forward and backward. If the recipe needs backward flows and the network gives
            none, it is run on the reversed clip too.
        recipe: A name that :meth:`UnsupervisedLoss.from_recipe` knows.
        loss: Overrides for that, such as ``{"units": "pwcnet"}``.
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
        loss: Mapping[str, Any] | None = None,
        teacher: Mapping[str, Any] | None = None,
        channels: int = 3,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be an nn.Module, but got {type(network).__name__}.")
        taught = methods.find(recipe) is not None or bool(teacher)
        self.network = network
        self.recipe = recipe
        self.channels = checks.check_integer("channels", channels, 1)
        self.loss = UnsupervisedLoss.from_recipe(recipe, **loss or {})
        self.teacher = TeacherStudentLoss.from_recipe(recipe, **teacher or {}) if taught else None
        if taught and self.loss.reconstructor.mean is not None:
            raise ValueError(
                f"The recipe {recipe!r} augments frames in [0, 1], so its loss takes no mean and "
                "std. Let the network normalise its input."
            )

    def forward(
        self,
        clip: Tensor,
        step: Step = None,
        *,
        seeds: Sequence[int] | Tensor | None = None,
        full_clip: Tensor | None = None,
        offset: Tensor | None = None,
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
        """
        checks.check_floating("clip", clip)
        frames = clips.as_frames("clip", clip, clip, self.channels if clip.dim() == 4 else None)
        step = as_step(step, clip)
        method = methods.find(self.recipe) if self.training else None
        seen = changed = frames
        if method is not None:
            draws = Draws(widen(frames), seeds)
            if method.own_pass and len(clip):
                seen = changed = _eagerly(method.appearance, widen(frames), draws)

        # This pass comes first: autocast would keep a teacher's weights, which have no gradient.
        both = self.loss.masking.occlusion is not None or (self.loss.directions or (1, 1))[1] > 0
        flows = self._run(self.network, seen, clip, both)
        report = self._score(frames, flows, step, full_clip=full_clip, offset=offset)
        if self.teacher is None:
            return report
        if method is None or not self.teacher.weight or waits(step, self.teacher.ramp):
            nothing = torch.zeros_like(report.visible.weight)[:, None]
            return report + teacher_report(WeightedSum(nothing, nothing))

        with torch.no_grad():
            if method.own_pass or flows.backward is None:
                with evaluating(self.network):
                    flows = self._run(self.network, frames, clip, True)
            labels = [self._label(side, frames, bool(method.shapes)) for side in flows]
            harder, transform = _eagerly(_harder, method, widen(changed), labels[0], draws)
        student = self._run(self.network, harder, clip, self.teacher.reads_backward)
        forward, backward = (self._in_pixels(side, frames) for side in student)
        return report + self.teacher(forward, backward, *labels, transform, step)

    def _score(self, frames: Tensor, flows: Flows, step: Step, **uncropped: Any) -> LossReport:
        return self.loss(frames, *flows, step, **uncropped)

    def _run(self, network: nn.Module, frames: Tensor, like: Tensor, both: bool) -> Flows:
        """The network's flows. It gets the frames in the layout and the dtype of ``like``."""
        given = frames.transpose(1, 2).flatten(1, 2) if like.dim() == 4 else frames
        with _directions(network, both):
            flows = _as_flows(network(given.to(like.dtype)), frames)
        if not both or flows.backward is not None:
            return flows if both else Flows(flows.forward, None)
        reverse = self._run(network, frames.flip(2), like, False).forward
        pairs = len(frames), frames.shape[2] - 1
        return Flows(flows.forward, [f.unflatten(0, pairs).flip(1).flatten(0, 1) for f in reverse])

    def _in_pixels(self, flows: list[Tensor] | None, frames: Tensor) -> Any:
        size, units = (frames.shape[3], frames.shape[4]), self.loss.reconstructor.units
        return flows and [to_pixels(widen(flow), size, units) for flow in flows]

    def _label(self, flows: Any, frames: Tensor, full_size: bool) -> Tensor:
        (best,) = self._in_pixels([flows[inputs.best_first(flows)[0]].detach()], frames)
        return resize_flow(best, (frames.shape[3], frames.shape[4])) if full_size else best

    def extra_repr(self) -> str:
        return f"recipe={self.recipe!r}"


def _eagerly(function: Any, *arguments: Any) -> Any:
    """The draws are made on the host, where there is nothing to compile."""
    # As a decorator, this would import the compiler with flowrecon.
    return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(
        *arguments
    )


def _harder(
    method: methods.Method, frames: Tensor, label: Tensor, draws: Draws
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
        drift = transform.flow(label).unflatten(0, (batch, length - 1)).mean((1, 3, 4))
        frames, shapes = occluders.paint(frames, drift.to(frames.dtype), method.shapes, draws)
        result = occluders.Covered(transform, *clips.split_pairs(shapes))
    return (add_noise(frames, method.noise, draws) if method.noise else frames), result


def _as_flows(output: Any, frames: Tensor) -> Flows:
    name = "the network's flows"
    if isinstance(output, Tensor):
        output = [output]
    two = isinstance(output, (list, tuple)) and len(output) == 2
    sides = output if two and not isinstance(output[0], Tensor) else (output, None)

    def rows(flows: Sequence[Tensor]) -> list[Tensor]:
        clips.check_pyramid(name, flows)
        return [clips.flatten_flow(f"{name}[{i}]", flow, frames) for i, flow in enumerate(flows)]

    return Flows(rows(sides[0]), None if sides[1] is None else rows(sides[1]))


@contextmanager
def _directions(network: Any, both: bool) -> Iterator[None]:
    """The networks of ``models`` give either both directions or one, from the same weights."""
    if not type(network).__module__.startswith("flowrecon.models."):
        yield
        return
    before, network.bidirectional = network.bidirectional, both
    try:
        yield
    finally:
        network.bidirectional = before

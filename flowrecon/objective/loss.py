"""The whole objective: every term, over every level and direction."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from flowrecon._core import checks
from flowrecon._core.maps import read_maps
from flowrecon._first_call import frames as frames_check
from flowrecon._first_call.dry_run import dry_run
from flowrecon._first_call.once import CheckedOnce
from flowrecon.losses.reduction import WeightedSum, side_by_side
from flowrecon.network import best_first
from flowrecon.objective import _fused, inputs, recipes
from flowrecon.objective import extras as named_maps
from flowrecon.objective.frames import SHRINKS, FramePyramid
from flowrecon.objective.masking import Masking
from flowrecon.objective.report import TAKEN_NAMES, LossReport
from flowrecon.objective.schedule import TrainingStep, as_step, progress, waits
from flowrecon.objective.student import StudentTerm, StudentView, inputs_of
from flowrecon.objective.term import Term, is_built_in, level_weights
from flowrecon.objective.view import LossInputs, View
from flowrecon.reconstructor import Reconstructor, Statistic


class UnsupervisedLoss(CheckedOnce):
    """Scores flows by how well they explain a clip. The defaults train a network from scratch.

    They are the census loss of the best flow at full size, a lighter one on each other level,
    and edge-aware smoothness, over the pixels that stay in the frame and are not occluded.

    The first call checks the frames' range and layout, and tries the terms whose ramp has not yet
    begun. Only that call waits for a GPU. A call that fails or shows only blank frames does not
    count as the first, and a copy or a pickle of the module checks anew.

    Args:
        terms: Names, each with a :class:`~flowrecon.objective.Term` or a list of them to add up.
            They replace the default terms; :meth:`from_recipe` changes single ones.
        masking: Which pixels count; see :class:`~flowrecon.objective.Masking`.
        directions: The weights of the forward and the backward direction. ``None`` averages
            those that a call gives. ``(1, 0)`` uses the backward flows for the mask alone.
        mean: As for :class:`Reconstructor`, but by default the frames are in [0, 1].
        std: Likewise.
        units: What the network emits; see :func:`to_pixels`.
        padding: What lies outside a frame: its ``"border"``, ``"zeros"`` or its ``"reflection"``.
        clamp: Clamp the frames to [0, 1] after undoing ``mean`` and ``std``, if they are given.
        shrink: How frames reach a level's size: ``"area"``, ``"bilinear"`` or ``"antialias"``.
        enlarge: How flows reach the frames' size: ``"once"``, or by ``"doubling"`` as in UFlow.
        layout: As for :class:`Reconstructor`. It holds for ``mask`` and ``full_clip`` too.

    Example:
        >>> clip = torch.rand(2, 3, 2, 32, 48)
        >>> flows = [torch.zeros(2, 2, 8, 12, requires_grad=True)]
        >>> fr.UnsupervisedLoss()(clip, flows).mean().backward()
        >>> flows[0].grad.shape
        torch.Size([2, 2, 8, 12])
    """

    def __init__(
        self,
        terms: Mapping[str, Term | Sequence[Term]] | None = None,
        *,
        masking: Masking | None = None,
        directions: tuple[float, float] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        units: str | float = "level",
        padding: str = "border",
        clamp: bool = False,
        shrink: str = "area",
        enlarge: str = "once",
        layout: str | None = None,
    ) -> None:
        super().__init__()
        checks.check_choice("shrink", shrink, SHRINKS)
        checks.check_choice("enlarge", enlarge, ("once", "doubling"))
        checks.check_kind("masking", masking, Masking | None, "a Masking")
        self.terms = _register(
            recipes.arguments("default", {})["terms"] if terms is None else terms
        )
        self.reconstructor = Reconstructor(
            mean, std, units=units, padding=padding, clamp=clamp and mean is not None, layout=layout
        )
        self.masking = masking or Masking()
        self.directions = inputs.check_directions(directions)
        self.shrink = shrink
        self.enlarge = enlarge

    @classmethod
    def from_recipe(cls, name: str, **overrides: Any) -> Self:
        """A published objective, or ``"default"``, with any of the constructor's options changed.

        Args:
            name: ``"deepethogram"``, ``"arflow-warmup"``, ``"arflow-sintel"``,
                ``"arflow-kitti"``, ``"uflow-sintel"``, ``"uflow-kitti"``, ``"smurf-sintel"``,
                ``"smurf-kitti"``, ``"unflow-chairs"`` or ``"unflow-kitti"``.
            **overrides: ``terms`` is merged with the recipe's: under a name, a term replaces or
                adds one, a dict changes options of one, and ``None`` removes it. ``masking`` may
                be a dict of options too.

        Example:
            >>> criterion = fr.UnsupervisedLoss.from_recipe(
            ...     "uflow-sintel", terms={"smooth": {"order": 2}, "ssim": fr.objective.SSIM(0.5)}
            ... )
            >>> list(criterion.terms)
            ['census', 'smooth', 'ssim']
        """
        checks.check_overrides(overrides, inspect.signature(UnsupervisedLoss).parameters)
        return cls(**recipes.arguments(name, overrides))

    def forward(
        self,
        clip: Tensor,
        flows: Sequence[Tensor],
        backward_flows: Sequence[Tensor] | None = None,
        step: TrainingStep = None,
        *,
        mask: Tensor | None = None,
        full_clip: Tensor | None = None,
        offset: Tensor | None = None,
        extras: Mapping[str, Any] | None = None,
        student: Any = None,
    ) -> LossReport:
        """Compute every term.

        Args:
            clip: ``(N, C, T, H, W)``, or stacked ``(N, T*C, H, W)``.
            flows: Levels up to the frames' size in any order, or iterations from first to last,
                each in a layout that :class:`Reconstructor` takes.
            backward_flows: The same, from frame t+1 to frame t.
            step: The training step, for schedules; ``None`` puts each at its end. Under
                ``nn.DataParallel`` pass it by position, or as an ``(N,)`` tensor: torch cannot
                split a short last batch whose keywords hold no tensor. ``torch.compile`` compiles
                once for a tensor, and once more when an int first changes.
            mask: The pixels that may count: ``(N, 1, H, W)``, or ``(N, 1, T, H, W)`` for each
                frame. A constant. Where it is 0, the frames may hold NaN, infinity or a marker
                such as -9999, which are read as black. So is any such value in ``full_clip``.
            full_clip: The frames from which ``clip`` was cropped. Warps at full size read
                these, so that pixels which leave the crop still teach, and never count as occluded.
            offset: ``(N, 2)``, x first: where the crop's top-left pixel lies in ``full_clip``.
            extras: Maps by name, which terms read as ``view.extras[name]``. Each entry is one map,
                a list with one for each flow, or a forward and a backward list. A map has any
                size and number of channels, in a layout of the flows. One of the frames,
                ``(N, K, T, h, w)``, serves both directions.
            student: Only :class:`SelfSupervised` passes this, for the term ``Uncertainty``.
        """
        reader = self.reconstructor
        sides = inputs.directions_given("", flows, backward_flows)
        given = inputs.read_clips(reader, clip, flows[0], mask, full_clip, offset)
        frames, full_frames = inputs.usable_frames(given, reader.clamp)
        raw_flows = inputs.read_flows(sides, frames, reader.layout)
        maps = read_maps(extras, frames, len(flows), reader.layout)
        call = LossInputs(
            frames=FramePyramid(frames, self.shrink),
            raw_flows=raw_flows,
            extras=named_maps.in_order(maps, best_first(flows)) if maps else maps,
            units=reader.units,
            valid=None if given.mask is None else FramePyramid(given.mask, "area"),
            full_frames=None if full_frames is None else FramePyramid(full_frames, "area"),
            offset=inputs.offset_of_pairs(offset, frames),
            step=as_step(step, clip),
            masking=self.masking,
            padding=reader.padding,
            enlarge=self.enlarge,
            made={},
            cache={},
            student=student,
        )
        shares = inputs.shares(self.directions, backward_flows is not None)
        if frames_check.fits_in_graph(clip):
            return _plus(self._report(call, shares), frames_check.check_in_graph(given))
        with (
            self._checking_frames(clip, lambda: frames_check.check(given)),
            self._trying_late_step(frames, lambda: self._try_late_terms(call, shares)),
        ):
            return self._report(call, shares)

    def _expect_first_call(self) -> None:
        super()._expect_first_call()
        frames_check.IN_GRAPHS.reset()

    def _try_late_terms(self, call: LossInputs, shares: inputs.Shares) -> bool:
        """Try the terms whose ramp has not begun. Returns whether no later call need try."""
        named = [(name, term) for name, entry in self.terms.items() for term in _parts(entry)]
        late = [(name, term) for name, term in named if waits(call.step, term.ramp)]
        if not late:
            return True
        frames, in_replica = call.frames.colour, self._late_step_check.is_replica
        # The trial gets caches of its own, so that nothing it makes reaches the real step.
        apart = {
            name: FramePyramid(cache.colour, cache.shrink)
            for name, cache in vars(call).items()
            if isinstance(cache, FramePyramid)
        }
        ended = dataclasses.replace(call, step=None, made={}, cache={}, **apart)  # type: ignore[arg-type]

        def late_step() -> None:
            for name, term in late:
                _evaluate(name, term, ended, shares)

        return dry_run(self, frames, late_step, in_replica)

    def _report(self, call: LossInputs, shares: inputs.Shares) -> LossReport:
        flows = call.raw_flows
        named = [(name, term) for name, entry in self.terms.items() for term in _parts(entry)]
        done = _fused.evaluate([term for _, term in named], call, shares)
        ready, visible, scored = done or ({}, None, ())
        places = [(i, b) for b in (False, True)[: len(flows)] for i in range(len(flows[0]))]
        idle_flows = {(i, b): flows[b][i] for i, b in places if (i, b) not in scored}
        idle = [maps for sides in call.extras.values() for side in sides for maps in side]
        full_size = False
        found: dict[str, list[WeightedSum]] = {name: [] for name in self.terms}
        for place, (name, term) in enumerate(named):
            if place in ready:
                found[name].append(_scaled(ready[place], progress(call.step, term.ramp)))
                continue
            results = _evaluate(name, term, call, shares)
            if not results:
                idle += term.parameters()
            for view, sums in results:
                found[name].append(sums)
                if not isinstance(view, StudentView):
                    full_size = full_size or (term.full_size and view.level == 0)
                    # Beside extras, a user's term may have a gradient without reading its flow.
                    if sums.total.requires_grad and (not call.extras or is_built_in(term)):
                        idle_flows.pop((view.level, view.backward), None)
        if visible is None:
            seen = torch.stack([View(call, 0, b, full_size).visible for b, _ in shares]).mean(0)
            visible = WeightedSum(seen, torch.ones_like(seen))
        terms = {name: _join(parts, flows[0][0]) for name, parts in found.items()}
        # DDP fails on an output or a parameter without a gradient, so give these zeros.
        unused = [t for t in (*idle_flows.values(), *idle) if t.requires_grad]
        if nothing := [(t if t.dim() else t[None])[:0].flatten().to(flows[0][0]) for t in unused]:
            return _plus(LossReport(terms, visible), torch.cat(nothing).sum())
        return LossReport(terms, visible)


def _plus(report: LossReport, zero: Tensor) -> LossReport:
    """The same report, whose first term now depends on whatever made this zero."""
    name, (total, weight) = next(iter(report.terms.items()))
    terms = {**report.terms, name: WeightedSum(total + zero.to(total.dtype), weight)}
    return LossReport(terms, report.visible)


def _parts(entry: Any) -> list[Any]:
    return list(entry) if isinstance(entry, (nn.ModuleList, Sequence)) else [entry]


def _evaluate(
    name: str, term: Term, call: LossInputs, shares: inputs.Shares
) -> list[tuple[View, WeightedSum]]:
    """The weighted sums of one term, for each level and direction that counts."""
    results = []
    for view, weight in _views(term, call, shares):
        sums, rows = term(view), view.raw_flow.shape[:1]
        if not isinstance(sums, WeightedSum) or sums.total.shape != rows:
            got = tuple(sums.total.shape) if isinstance(sums, WeightedSum) else type(sums)
            raise TypeError(
                f"terms[{name!r}] must return a WeightedSum of shape ({rows[0]},), as "
                f'reduction="batch" does, but returned {got}.'
            )
        sums = _scaled(_scaled(sums, weight), progress(call.step, term.ramp))
        if isinstance(view, StudentView):
            sums = _scaled(sums, call.student.progress)
        results.append((view, sums))
    return results


def _views(term: Term, call: LossInputs, shares: inputs.Shares) -> list[tuple[View, float]]:
    """Each level and direction that counts for a term, with its weight."""
    if not isinstance(term, StudentTerm) or call.student is None:
        return [
            (View(call, level, backward, term.full_size), weight * share)
            for level, weight in level_weights(term, call).items()
            for backward, share in shares
        ]
    if not call.student.lessons:
        return []
    student = inputs_of(call.student, call)
    return [
        (StudentView(student, level, term.full_size, lesson), weight * lesson.share)
        for level, weight in level_weights(term, student).items()
        for lesson in call.student.lessons
    ]


def _scaled(sums: WeightedSum, factor: float | Tensor) -> WeightedSum:
    if not isinstance(factor, Tensor) and factor == 1:
        return sums
    return WeightedSum(sums.total * factor, sums.weight)


def _join(parts: list[WeightedSum], flow: Tensor) -> WeightedSum:
    """Single columns, and the fused step's blocks of them, side by side."""
    if not parts:
        zeros = flow.new_zeros(flow.shape[0], 1)
        return WeightedSum(zeros, torch.ones_like(zeros))
    return parts[0] if len(parts) == 1 and parts[0].total.dim() == 2 else side_by_side(parts)


def _register(terms: Mapping[str, Term | Sequence[Term]]) -> nn.ModuleDict:
    checks.check_kind("terms", terms, Mapping, "a dict from names to terms")
    if not terms:
        raise ValueError("terms must hold at least one term, but is empty.")
    registered = nn.ModuleDict()
    for name, entry in terms.items():
        parts = _parts(entry)
        if not parts or not all(isinstance(part, Term) for part in parts):
            raise TypeError(
                f"terms[{name!r}] must be a Term or a list of them, but got {entry!r}. To change "
                'options of the default terms, use from_recipe("default", terms=...).'
            )
        usable = isinstance(name, str) and name and "." not in name
        if not usable or name in TAKEN_NAMES or hasattr(registered, name):
            raise ValueError(
                f"A term's name must be a string without dots, other than {TAKEN_NAMES} and the "
                f"attributes of nn.ModuleDict, but got {name!r}."
            )
        registered[name] = entry if isinstance(entry, Term) else nn.ModuleList(parts)
    return registered

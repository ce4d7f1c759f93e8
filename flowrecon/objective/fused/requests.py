"""What a term asks of the fused step. It is read anew in each call, since options may be edited."""

from typing import Any, NamedTuple

from flowrecon._kernels.census import check_window
from flowrecon._native import torch_state
from flowrecon.losses.penalties import kernel_settings
from flowrecon.objective import flow_terms, image_terms
from flowrecon.objective.fused.plan import Penalized, Pixelwise, Smooth, Structure, Sum
from flowrecon.objective.term import Term

NUMBERS = (int, float)


class Averaging(NamedTuple):
    """A map under the mask."""

    sums: tuple[Sum, ...]  # for each level; the last serves all further levels
    mask_images: bool
    divisor: str
    mask_eps: float


class Smoothing(NamedTuple):
    sums: tuple[Smooth]
    edges: bool
    raw: bool
    relative: bool
    flat: bool


class Charging(NamedTuple):
    """The charge for masked pixels."""

    sums: tuple[Penalized]


class Request(NamedTuple):
    levels: tuple[bool, ...]  # whether each counts
    full_size: bool
    options: Averaging | Smoothing | Charging

    def is_covered(self) -> bool:
        """Whether the kernels take these options. The composed path takes more, or says why not."""
        try:
            for each in self.options.sums:
                each.check()
        except (TypeError, ValueError):
            return False
        return True


def _averaging(term: Any, mask_images: bool, *sums: Sum) -> Averaging | None:
    if type(term.mask_eps) not in NUMBERS:
        return None
    return Averaging(sums, bool(mask_images), term.divisor, term.mask_eps)


def _photometric(term: Any) -> Averaging | None:
    penalty = kernel_settings(term.penalty)
    return penalty and _averaging(term, term.mask_images, Pixelwise(1, penalty))


def _census(term: Any) -> Averaging | None:
    if (penalty := kernel_settings(term.penalty)) is None:
        return None
    sums = [Pixelwise(check_window(window), penalty) for window in term.window]
    return _averaging(term, term.mask_images, *sums)


def _ssim(term: Any) -> Averaging | None:
    return _averaging(term, term.mask_images, Structure(tuple(term.taps), term.padding))


def _consistency(term: Any) -> Averaging | None:
    penalty = kernel_settings(term.penalty)
    return penalty and _averaging(term, False, Penalized(penalty))


def _occluded(term: Any) -> Charging | None:
    penalty = kernel_settings(term.penalty)
    return penalty and Charging((Penalized(penalty),))


def _smoothness(term: Any) -> Smoothing | None:
    penalty, edge, boundary = kernel_settings(term.penalty), term.edge, term.boundary
    if not penalty or (term.raw and term.full_size):
        return None
    if edge is not None and (type(edge) not in NUMBERS or term.diagonals):
        return None
    flags = bool(term.gaussian), bool(term.last_edge), boundary == "skip", bool(term.diagonals)
    sums = (Smooth(term.order, edge or 0.0, penalty, *flags),)
    return Smoothing(
        sums, edge is not None, bool(term.raw), bool(term.relative), boundary == "flat"
    )


# By exact type, since a subclass may compute anything.
_READERS: dict[type, Any] = {
    image_terms.Photometric: _photometric,
    image_terms.Census: _census,
    image_terms.SSIM: _ssim,
    flow_terms.Smoothness: _smoothness,
    flow_terms.Consistency: _consistency,
    flow_terms.Occluded: _occluded,
    image_terms.Sobel: None,
    image_terms.WeightedSSIM: None,
    flow_terms.Magnitude: None,
}


def is_ours(term: Term) -> bool:
    """Whether calling the term would run nobody else's code, which could see or change a view."""
    return type(term) in _READERS and torch_state.runs_only_forward(term)


def request(term: Term, levels: tuple[bool, ...]) -> Request | None:
    """``None`` for a term that has no kernel, or an option that is no plain value."""
    reader = _READERS[type(term)]
    options = reader and reader(term)
    return options and Request(levels, bool(term.full_size), options)

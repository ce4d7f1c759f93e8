"""What a term asks of the fused step. It is read anew in each call, since options may be edited."""

from typing import Any, NamedTuple

from flowrecon._kernels.census import check_window
from flowrecon._kernels.ssim import MAX_WINDOW
from flowrecon._native import torch_state
from flowrecon.losses.penalties import kernel_settings
from flowrecon.objective import flow_terms, image_terms
from flowrecon.objective.fused.plan import Power, Smooth, Structure
from flowrecon.objective.term import Term


class Comparing(NamedTuple):
    how: Structure | tuple[tuple[int, ...], Power]  # or the window of each level, and a penalty
    mask_images: bool
    divisor: str
    mask_eps: float


class Smoothing(NamedTuple):
    smooth: Smooth
    edges: bool
    raw: bool
    relative: bool
    flat: float  # the charge for each stencil that does not fit


class Request(NamedTuple):
    weights: tuple[float, ...]  # of each level
    full_size: bool
    options: Comparing | Smoothing


def _comparing(term: Any, how: Any) -> Comparing | None:
    if type(term.mask_eps) not in (int, float):
        return None
    return Comparing(how, bool(term.mask_images), term.divisor, term.mask_eps)


def _photometric(term: Any) -> Comparing | None:
    penalty = kernel_settings(term.penalty)
    return penalty and _comparing(term, ((1,), penalty))


def _census(term: Any) -> Comparing | None:
    penalty = kernel_settings(term.penalty)
    return penalty and _comparing(term, (tuple(map(check_window, term.window)), penalty))


def _ssim(term: Any) -> Comparing | None:
    taps = tuple(term.taps)
    return _comparing(term, Structure(taps, term.padding)) if len(taps) <= MAX_WINDOW else None


def _smoothness(term: Any) -> Smoothing | None:
    penalty, edge, boundary = kernel_settings(term.penalty), term.edge, term.boundary
    if not penalty or term.diagonals or (term.raw and term.full_size):
        return None
    if edge is not None and type(edge) not in (int, float):
        return None
    flags = bool(term.gaussian), bool(term.last_edge), boundary == "skip"
    flat = flow_terms.power_at_zero(*penalty) if boundary == "flat" else 0.0
    smooth = Smooth(term.order, edge or 0.0, penalty, *flags)
    return Smoothing(smooth, edge is not None, bool(term.raw), bool(term.relative), flat)


# By exact type, since a subclass may compute anything.
_READERS: dict[type, Any] = {
    image_terms.Photometric: _photometric,
    image_terms.Census: _census,
    image_terms.SSIM: _ssim,
    flow_terms.Smoothness: _smoothness,
    image_terms.Sobel: None,
    image_terms.WeightedSSIM: None,
    flow_terms.Magnitude: None,
    flow_terms.Consistency: None,
    flow_terms.Occluded: None,
}


def is_ours(term: Term) -> bool:
    """Whether calling the term would run nobody else's code, which could see or change a view."""
    return type(term) in _READERS and torch_state.runs_only_forward(term)


def request(term: Term, weights: tuple[float, ...]) -> Request | None:
    """``None`` if the kernels do not cover the term."""
    reader = _READERS[type(term)]
    options = reader and reader(term)
    return options and Request(weights, bool(term.full_size), options)

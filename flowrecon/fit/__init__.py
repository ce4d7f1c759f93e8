"""The flow between two images and its uncertainty, found without a network."""

from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon.fit.pairs import MOTIONS, fit_pairs, settled
from flowrecon.fit.uncertainty import beside_rival

# The solvers square their weights, which must not overflow.
MOST_SMOOTHNESS = 1e15


def fit_flow(
    first: Tensor,
    second: Tensor,
    *,
    motion: str = "auto",
    fast: bool = False,
    initial: Tensor | None = None,
    steps: int = 20,
    smoothness: float = 1.0,
    progress: Callable[[float], object] | None = None,
) -> Tensor:
    """Estimate the flow from ``first`` to ``second``, with no network and no labels.

    It has two models of motion, and by default the frames choose between them. Where the frames
    say nothing, the flow is the background's. Nothing in it is random, and on a CPU the result does
    not depend on the number of threads. On a GPU, it waits for the device to check its inputs and
    to choose a model or a strength. With ``motion="objects"`` it fits the whole batch at once.

    Args:
        first: ``(C, H, W)`` or ``(N, C, H, W)``, of any size. Three channels are RGB. The values
            may have any range, since each pair is stretched to [0, 1]. With 2, or 4 and more
            channels, each is stretched on its own. A pixel with a NaN is unknown.
        second: The same shape.
        motion: ``"objects"`` for things that move apart and hide each other, ``"smooth"`` for
            tissue, fluids and strained material, or ``"auto"`` to let each pair choose.
        fast: Trades accuracy for speed. Objects are then fitted at half the size.
        initial: A flow to refine, such as a network's, in the shape of the result and on the
            frames' device. It takes the place of the matching, and hidden pixels start from it.
            It may be NaN where the result will be.
        steps: More or less work at each level. Five steps are one Gauss-Newton step.
        smoothness: A factor on the model's strength, so that 16 doubles the smooth model's length.
            Above 1e15 it counts as 1e15.
        progress: Called now and then with the share of the work that is done, last with 1.

    Returns:
        ``(2, H, W)`` or ``(N, 2, H, W)``, float32 with no gradient, such that
        ``resample2d(second, flow)`` reconstructs ``first``. Each pair is fitted on its own. It is
        NaN where ``first`` is unknown, and everywhere if all of ``second`` is.

    Example:
        >>> scene = torch.rand(3, 40, 63)
        >>> flow = fr.fit_flow(scene[..., 3:], scene[..., :-3])  # everything moves 3 px right
        >>> round(flow[0].median().item())
        3
    """
    _check_images(first, second)
    if initial is not None:
        _check_initial(initial, first, second)
    checks.check_choice("motion", motion, MOTIONS)
    steps = checks.check_integer("steps", steps, 1)
    smoothness = min(checks.check_number("smoothness", smoothness), MOST_SMOOTHNESS)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function or None, but got {progress!r}.")
    single = first.dim() == 3
    if single:
        first, second, initial = (
            first[None],
            second[None],
            None if initial is None else initial[None],
        )
    if first.numel():
        flows = fit_pairs(
            first,
            second,
            motion,
            fast=bool(fast),
            initial=initial,
            steps=steps,
            smoothness=smoothness,
            refuses_infinity=True,
            progress=progress or (lambda share: None),
        ).flow
    else:
        flows = first.new_zeros((len(first), 2, *first.shape[2:]), dtype=torch.float32)
        if progress is not None:
            progress(1.0)
    return flows[0] if single else flows


def flow_uncertainty(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Estimate how far each vector of a flow is from the truth, in pixels, without labels.

    The flow may come from any estimator. The result is large where the frames disagree under the
    flow, where the flow is rough, and where the frames have no texture to judge it by. The flow
    is also compared with that of :func:`fit_flow`, so a call takes about as long as a fit.

    Args:
        first: ``(C, H, W)`` or ``(N, C, H, W)``, as for :func:`fit_flow`.
        second: The same shape.
        flow: From ``first`` to ``second``, as ``(2, H, W)`` or ``(N, 2, H, W)`` on their device. A
            vector with a NaN is unknown.

    Returns:
        The expected end-point error as ``(1, H, W)`` or ``(N, 1, H, W)``, float32 with no gradient.
        It is NaN where ``flow`` or ``first`` is unknown, and everywhere if all of ``second`` is.

    Example:
        >>> scene = torch.rand(3, 40, 63)
        >>> first, second = scene[..., 3:], scene[..., :-3]  # everything moves 3 px right
        >>> fr.flow_uncertainty(first, second, fr.fit_flow(first, second)).median().item() < 0.1
        True
    """
    _check_images(first, second, "flow_uncertainty")
    _check_flow("flow", flow, first)
    for name, values in (("first", first), ("second", second), ("flow", flow)):
        if values.isinf().any():
            raise ValueError(f"{name} must be finite, or NaN where it is unknown.")
    shape = (*first.shape[:-3], 1, *first.shape[-2:])
    if not first.numel():
        return first.new_zeros(shape, dtype=torch.float32)
    first, second, flow = (x[None] if x.dim() == 3 else x for x in (first, second, flow))
    own = settled(first, second, flow, fall_back=False)
    rival = fit_pairs(first, second, "auto", uncertainty=True)
    assert own.uncertainty is not None and rival.uncertainty is not None
    return beside_rival(own.flow, own.uncertainty, rival.flow, rival.uncertainty).view(shape)


def _check_images(first: Tensor, second: Tensor, caller: str = "fit_flow") -> None:
    for name, image in (("first", first), ("second", second)):
        checks.check_floating(name, image)
        if image.dim() not in (3, 4) or image.shape[-3] == 0:
            raise ValueError(
                f"{name} must have shape (C, H, W) or (N, C, H, W) with C at least 1, "
                f"but got {tuple(image.shape)}."
            )
        if image.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, but {caller} gives none. Pass {name}.detach()."
            )
    checks.check_same_shape("second", second, "first", first)


def _check_flow(name: str, flow: Tensor, first: Tensor) -> None:
    checks.check_floating(name, flow)
    shape = (*first.shape[:-3], 2, *first.shape[-2:])
    if flow.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, but has {tuple(flow.shape)}. "
            "resize_flow brings a flow to the frames' size."
        )
    checks.check_same_device(name, flow, "first", first)


def _check_initial(initial: Tensor, first: Tensor, second: Tensor) -> None:
    _check_flow("initial", initial, first)
    unknown, unknown_second = (frame.isnan().any(-3, keepdim=True) for frame in (first, second))
    if not (initial.isfinite() | unknown | unknown_second.all((-2, -1), keepdim=True)).all():
        raise ValueError("initial must be finite where first is known, but holds NaN or infinity.")

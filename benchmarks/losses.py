"""Each loss beside plain torch and the libraries that offer it.

The gradient goes to the first image alone, as it does in training. SSIM and NCC are taken where
the window fits. torchmetrics can only reflect, so it is checked against our reflected SSIM; that
has 5% more pixels at 384x512. frame-analytics must run its native kernel, except for a gradient on
a CPU: it has none for that, and uses torch with its own ``torch.compile``, if the run allows
compiling.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

import flowrecon as fr

from . import counts, eager, inputs
from .case import Case, Contestant, Problem, Setting, compiled, ours


def _our_ssim(x: Tensor, y: Tensor, window: int = 11, padding: str = "valid") -> Tensor:
    sigma = 1.5 if window == 11 else None
    return 1 - 2 * fr.ssim_loss(x, y, window=window, sigma=sigma, padding=padding)


def _pytorch_msssim(x: Tensor, y: Tensor) -> Tensor:
    from pytorch_msssim import ssim

    return ssim(x, y, data_range=1.0)


def _kornia(x: Tensor, y: Tensor) -> Tensor:
    from kornia.metrics import ssim

    return ssim(x, y, 11, padding="valid").mean()


def _torchmetrics(x: Tensor, y: Tensor) -> Tensor:
    from torchmetrics.functional.image import structural_similarity_index_measure

    mean = structural_similarity_index_measure(x, y, data_range=1.0)
    assert isinstance(mean, Tensor)
    return mean


@lru_cache(maxsize=1)  # setting the switch empties the library's cache, so set it only on a change
def _let_frame_analytics_compile(compile: bool) -> None:
    import frame_analytics

    frame_analytics.set_compile_enabled(compile)


def _frame_analytics(x: Tensor, y: Tensor, compile: bool) -> Tensor:
    import frame_analytics

    _let_frame_analytics_compile(compile)
    hint = "auto" if x.requires_grad and x.is_cpu else "native"
    return frame_analytics.ssim(x, y, data_range=1.0, win_size=11, sigma=1.5, backend_hint=hint)


def _gaussian_ssim(setting: Setting, backward: bool) -> Problem:
    x, y = inputs.pair(setting.frames, setting.device)
    x.requires_grad_(backward)
    plain = partial(eager.mean_ssim, blur=eager.gaussian_blur)
    analytics = partial(_frame_analytics, compile=setting.compile)
    reflected = partial(_our_ssim, padding="reflect")
    contestants = [
        ours(_our_ssim),
        Contestant("separable conv2d", "eager", plain),
        Contestant("pytorch-msssim", "eager", _pytorch_msssim, needs="pytorch_msssim"),
        Contestant("kornia", "eager", _kornia, needs="kornia"),
        Contestant("torchmetrics", "eager", _torchmetrics, twin=reflected, needs="torchmetrics"),
        Contestant("frame-analytics", "eager", analytics, needs="frame_analytics"),
        *compiled(plain, setting),
    ]
    return Problem((x, y), contestants, counts.ssim(x, 11), 1e-3 if backward else 1e-4)


def _box_ssim(setting: Setting) -> Problem:
    x, y = inputs.pair(setting.frames, setting.device)
    x.requires_grad_()
    pooled = partial(eager.mean_ssim, blur=eager.box_by_pooling, fold=False)
    convolved = partial(eager.mean_ssim, blur=eager.box_by_convolution)
    contestants = [
        ours(partial(_our_ssim, window=3)),
        Contestant("avg_pool2d", "eager", pooled),
        Contestant("folded conv2d", "eager", convolved),
        *compiled(pooled, setting),
        *compiled(convolved, setting, "compiled conv2d"),
    ]
    return Problem((x, y), contestants, counts.ssim(x, 3))


def _ncc(setting: Setting) -> Problem:
    x, y = inputs.pair(setting.frames, setting.device)
    x.requires_grad_()
    convolved = partial(eager.ncc_loss, sums=eager.box_sums_by_convolution)
    summed = partial(eager.ncc_loss, sums=eager.box_sums_by_cumsum, fold=False)
    contestants = [
        ours(partial(fr.ncc_loss, padding="valid")),
        Contestant("separable conv2d", "eager", convolved),
        Contestant("avg_pool2d", "eager", partial(eager.ncc_loss, sums=eager.box_sums_by_pooling)),
        Contestant("cumsum", "eager", summed),
        *compiled(convolved, setting),
    ]
    return Problem((x, y), contestants, counts.ncc(x, 9))


def _eager_census(x: Tensor, y: Tensor, distance: Callable[..., Tensor]) -> Tensor:
    return (distance(eager.grey(x), eager.grey(y), 3) + 0.01).pow(0.4).mean()


def _census(setting: Setting) -> Problem:
    x, y = inputs.pair(setting.frames, setting.device)
    x.requires_grad_()
    by_pairs = partial(_eager_census, distance=eager.census_by_pairs)
    contestants = [
        ours(fr.census_loss),
        Contestant("shift loop", "eager", partial(_eager_census, distance=eager.census_by_offsets)),
        Contestant("loop over pairs", "eager", by_pairs),
        *compiled(by_pairs, setting),
    ]
    return Problem((x, y), contestants, counts.census(x, 7))


def _eager_charbonnier(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return (eager.charbonnier(x - y).sum(1, keepdim=True) * mask).sum() / (mask.sum() * x.shape[1])


def _charbonnier(setting: Setting) -> Problem:
    x, y = inputs.pair(setting.frames, setting.device)
    x.requires_grad_()
    mask = (torch.rand_like(y[:, :1]) < 0.9).float()
    contestants = [
        ours(fr.photometric_loss),
        Contestant("plain formula", "eager", _eager_charbonnier),
        *compiled(_eager_charbonnier, setting),
    ]
    return Problem((x, y, mask), contestants, counts.photometric(x, mask))


def _smoothness(setting: Setting) -> Problem:
    flow = inputs.smooth_flow(setting.frames).to(setting.device).requires_grad_()
    image = inputs.image(setting.frames).to(setting.device)
    contestants = [
        ours(fr.smoothness_loss),
        Contestant("plain formula", "eager", eager.smoothness),
        *compiled(eager.smoothness, setting),
    ]
    return Problem((flow, image), contestants, counts.smoothness(flow, image))


CASES = [
    Case("losses/ssim11-forward", "SSIM 11x11, forward", partial(_gaussian_ssim, backward=False)),
    Case("losses/ssim11", "SSIM 11x11", partial(_gaussian_ssim, backward=True), memory=True),
    Case("losses/ssim3", "SSIM 3x3", _box_ssim, memory=True),
    Case("losses/ncc", "NCC 9x9", _ncc, memory=True),
    Case("losses/census", "Census 7x7", _census, memory=True),
    Case("losses/charbonnier", "Masked Charbonnier", _charbonnier),
    Case("losses/smoothness", "Smoothness", _smoothness),
]

"""Random calls of every op, and the comparison of a library with the twin."""

import functools
import math
import random

import torch

from flowrecon import backend
from flowrecon._kernels.census import CENSUS
from flowrecon._kernels.correlation import CORRELATION
from flowrecon._kernels.feature_table import FEATURE_TABLE, count_rows
from flowrecon._kernels.local_mean import LOCAL_MEAN
from flowrecon._kernels.lookup import LOOKUP
from flowrecon._kernels.ncc import NCC
from flowrecon._kernels.photometric import PHOTOMETRIC
from flowrecon._kernels.resample import MODES, PADDINGS, RESAMPLE, SAMPLE, SPLAT
from flowrecon._kernels.resize import RESIZE
from flowrecon._kernels.shrink import SHRINK
from flowrecon._kernels.smoothness import SMOOTHNESS
from flowrecon._kernels.ssim import SSIM
from flowrecon._kernels.unit_length import UNIT_LENGTH
from flowrecon._kernels.upsample import UPSAMPLE
from flowrecon.losses.ssim import window_taps
from tests.helpers import seed_torch

# Empty, one pixel, and around each vector and tile width.
WIDTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 70]
HEIGHTS = [0, 1, 2, 3, 6, 9, 17, 35]
DTYPES = [torch.float32] * 3 + [torch.float64, torch.float16, torch.bfloat16]
PENALTIES = [
    (False, 0.0, 1.0),
    (True, 1e-3, 0.5),
    (True, 0.0, 1.0),
    (True, 1e-2, 0.45),
    (False, 0.01, 0.4),
    (False, 0.1, 0.5),
    (False, 0.0, 2.0),
]
WILD = [math.nan, math.inf, -math.inf, 3e38, -1e10, 2.0**31, -0.0, 1.0, -1.0, 0.5, -0.5]


class Draw(random.Random):
    """Seeded choices, and tensors in every layout."""

    def __init__(self, seed, device):
        super().__init__(seed)
        seed_torch(seed)
        self.device = device
        self.dtype = self.choice(DTYPES)
        empty = self.random() < 0.1
        self.batch = self.choice([0, 2] if empty else [1, 2, 3])
        self.height = self.choice(HEIGHTS[not empty :])
        self.width = self.choice(WIDTHS[not empty :])

    def flag(self):
        return self.random() < 0.5

    def laid_out(self, values):
        values = values.to(self.device)
        layout = self.choice(
            ["plain", "plain", "channels_last", "transposed", "sliced", "expanded"]
        )
        if layout == "plain" or values.dim() != 4:
            return values
        if layout == "channels_last":
            return values.contiguous(memory_format=torch.channels_last)
        if layout == "transposed":
            return values.mT.contiguous().mT
        if layout == "expanded":
            return values[:1].expand_as(values)
        n, c, h, w = values.shape
        step = self.choice([1, 2])
        host = values.new_ones(n, c + 1, 2 * h, step * w + 3)
        return host[:, 1:, ::2, 3::step].copy_(values)

    def shape(self, channels):
        return self.batch, channels, self.height, self.width

    def stored(self, values):
        dtype = self.choice(DTYPES) if self.random() < 0.2 else self.dtype
        # Values that every dtype's computation starts from alike.
        return self.laid_out(values.float().to(dtype))

    def image(self, channels):
        return self.stored(torch.rand(self.shape(channels)))

    def pair(self, channels=(1, 2, 3)):
        count = self.choice(channels)
        return self.image(count), self.image(count)

    def flow(self):
        spread = self.choice([0.0, 0.01, 1.0, 20.0])
        flow = spread * torch.randn(self.shape(2)) + torch.randn(self.batch, 2, 1, 1)
        if self.flag() and flow.numel():
            for _ in range(6):
                flow.view(-1)[self.randrange(flow.numel())] = self.choice(WILD)
        return self.stored(flow)

    def mask(self):
        kind, values = self.choice(["none", "bool", "soft"]), torch.rand(self.shape(1))
        if kind == "none":
            return None
        if kind == "soft":
            return self.stored(values)
        # Any byte but 0 is true.
        return self.laid_out(((values > 0.4) * values * 255).byte()).view(torch.bool)


def _resample(draw):
    channels, offset = draw.choice([1, 3, 9, 35]), None
    image = draw.image(channels)
    if draw.random() < 0.3:
        size = draw.choice(HEIGHTS[1:]), draw.choice(WIDTHS[1:])
        image = draw.stored(torch.rand(draw.batch, channels, *size))
        offset = torch.randint(-3, 8, (2, draw.batch), device=draw.device).T
        offset = offset * 2**40 if draw.random() < 0.1 else offset
    mode = draw.choice(["bilinear", *MODES])
    return image, draw.flow(), offset, mode, draw.choice(PADDINGS)


def _sample(draw):
    size = draw.choice(HEIGHTS[1:]), draw.choice(WIDTHS[1:])
    image = draw.stored(torch.rand(draw.batch, draw.choice([1, 3, 17]), *size))
    return image, draw.flow(), draw.choice(MODES), draw.choice(PADDINGS)


def _splat(draw):
    return draw.image(draw.choice([1, 3, 9])), draw.flow()


def _resize(draw):
    draw.height, draw.width, as_flow = max(draw.height, 1), max(draw.width, 1), draw.flag()
    size = draw.choice(HEIGHTS[1:]), draw.choice(WIDTHS[1:])
    return draw.image(2 if as_flow else draw.choice([1, 3])), size, as_flow


def _upsample(draw):
    factor = draw.choice([1, 2, 3, 4, 5, 8])
    draw.height = min(draw.height, 1 + 16 // factor)
    logits = draw.choice([1.0, 30.0]) * torch.randn(draw.shape(9 * factor**2))
    return draw.stored(5 * torch.randn(draw.shape(2))), draw.stored(logits)


def _photometric(draw):
    x, y = draw.pair()
    y = y if draw.random() < 0.7 else None
    return x, y, draw.mask(), *draw.choice(PENALTIES), draw.choice([0, 0, 1, 3]), draw.flag()


def _ssim(draw):
    window = draw.choice([1, 3, 3, 5, 7, 11, 11, 15])
    fits = min(draw.height, draw.width) >= window
    padding = draw.choice(["reflect", "zeros", "valid" if fits else "reflect"])
    taps = window_taps(window, draw.choice([None, 1.5]))
    options = draw.choice([1.0, 2.0]), draw.random() < 0.8, draw.flag(), draw.flag()
    return *draw.pair(), draw.mask(), taps, padding, *options


def _ncc(draw):
    window = draw.choice([3, 5, 7, 9, 9, 11, 13, 15])
    fits = min(draw.height, draw.width) >= window
    padding = draw.choice(["reflect", "zeros", "valid" if fits else "reflect"])
    # A variance in float32 is off by 1e-7, and a tiny image may have next to none besides eps.
    options = draw.choice([1.0, 2.0]), draw.choice([3e-3, 1e-2]), draw.flag()
    return *draw.pair(), draw.mask(), window, padding, *options


def _census(draw):
    # Steps of a few grey levels, where the transform is not saturated.
    shape = draw.shape(draw.choice([1, 2, 3]))
    x, y = (draw.stored(0.5 + 0.03 * torch.rand(shape)) for _ in range(2))
    return x, y, draw.choice([3, 5, 7])


def _smoothness(draw):
    flow = draw.stored(torch.randn(draw.shape(draw.choice([1, 2]))))
    image = draw.image(draw.choice([1, 3])) if draw.random() < 0.7 else None
    # A second difference in float32 is off by 1e-7, which an eps of 1e-3 would magnify.
    penalty = draw.choice([p for p in PENALTIES if p[1] != 1e-3])
    flags = (draw.flag() for _ in range(4))
    return flow, image, draw.choice([1, 2]), draw.choice([0.0, 3.0]), *penalty, *flags


def _feature_table(draw):
    draw.height = min(draw.height, 17)
    return *draw.pair((1, 5, 16, 37)), draw.choice([1, 2, 4, 7])


def _lookup(draw):
    # A tile is 8 or 16 pixels wide, and each product is slow on the emulator.
    draw.height, draw.width = draw.height % 12, draw.width % 28
    levels, radius = draw.choice([1, 2, 5]), draw.choice([0, 1, 1, 2])
    flow = draw.flow()
    flow = flow if flow.dtype == torch.float64 else flow.float()
    rows = count_rows(draw.height, draw.width, levels)
    table = torch.randn(draw.batch, draw.choice([16, 48, 144]), rows).to(flow).mT
    return flow, table if draw.flag() else table.contiguous(), levels, radius


def _correlation(draw):
    patch = draw.choice([1, 2, 3]), draw.choice([1, 2, 3, 5, 9, 12])
    dilation = draw.choice([1, 2, 40]), draw.choice([1, 1, 2, 5, 100])
    return *draw.pair((1, 8, 11)), patch, dilation, draw.flag()


def _unit_length(draw):
    # No vector is so short that its gradient would magnify the roundings.
    shape = draw.shape(draw.choice([1, 3, 4, 11]))
    return (draw.stored((torch.rand(shape) + 0.2) * torch.randn(shape).sign()),)


def _local_mean(draw):
    return draw.image(draw.choice([1, 3])), draw.choice([0, 1, 2, 3, 12])


# Each op, what draws its arguments, and how many of them can have a gradient.
CASES = {
    "resample": (RESAMPLE, _resample, 2),
    "sample": (SAMPLE, _sample, 2),
    "splat": (SPLAT, _splat, 2),
    "resize": (RESIZE, _resize, 1),
    "_shrink": (SHRINK, _resize, 1),
    "upsample_flow": (UPSAMPLE, _upsample, 2),
    "photometric": (PHOTOMETRIC, _photometric, 2),
    "ssim": (SSIM, _ssim, 2),
    "_ncc": (NCC, _ncc, 2),
    "census": (CENSUS, _census, 2),
    "smoothness": (SMOOTHNESS, _smoothness, 1),
    "_feature_table": (FEATURE_TABLE, _feature_table, 2),
    "_lookup": (LOOKUP, _lookup, 2),
    "correlation": (CORRELATION, _correlation, 2),
    "_unit_length": (UNIT_LENGTH, _unit_length, 1),
    "_local_mean": (LOCAL_MEAN, _local_mean, 1),
}


def direct(name):
    """The op as the public functions call it."""
    return functools.partial(backend.run, CASES[name][0])


def twin(name):
    return lambda *args: CASES[name][0].call(*args).twin()


def draw_call(name, seed, device="cpu"):
    """The op, arguments of which some require a gradient, and the source of further choices."""
    op, arguments, differentiable = CASES[name]
    draw = Draw(seed, device)
    args = list(arguments(draw))
    candidates = [i for i in range(differentiable) if args[i] is not None]
    for i in draw.sample(candidates, draw.randint(1, len(candidates))):
        args[i] = args[i].detach().requires_grad_()
    return op, args, draw


def _results(function, args, grad_like):
    results = function(*args)
    results = list(results) if isinstance(results, tuple) else [results]
    leaves = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
    grad = grad_like(results[0])
    return [*results, *torch.autograd.grad(results[0], leaves, grad)], grad


def assert_matches_twin(name, seed, device):
    """Against the twin in float64, to within the roundings of the result's dtype."""
    _, args, draw = draw_call(name, seed, device)
    actual, grad = _results(direct(name), args, lambda out: draw.laid_out(torch.randn_like(out)))
    wide = [
        arg.detach().double().requires_grad_(arg.requires_grad)
        if isinstance(arg, torch.Tensor) and arg.is_floating_point()
        else arg
        for arg in args
    ]
    expected, _ = _results(twin(name), wide, lambda out: grad.double())
    promised = twin(name)(*args)
    assert actual[0].dtype == (promised[0] if isinstance(promised, tuple) else promised).dtype
    working = 1e-11 if actual[0].dtype == torch.float64 else 1e-4
    for ours, exact in zip(actual, expected, strict=True):
        finite = exact[exact.isfinite()]
        scale = max(finite.abs().max().item(), 1.0) if finite.numel() else 1.0
        torch.testing.assert_close(
            ours.double(),
            exact,
            rtol=torch.finfo(ours.dtype).eps,
            atol=working * scale + torch.finfo(ours.dtype).tiny,
            equal_nan=True,
            msg=lambda text: f"{name}, seed {seed}: {text}",
        )

"""The calls that ``flowrecon check`` makes, and how it compares and times them."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import flowrecon as fr
from flowrecon.cli import _memory
from flowrecon.fit.frame_before import with_frame_before
from flowrecon.fit.frames import Frames, prepared
from flowrecon.fit.pairs import Fitted, settled
from flowrecon.fit.smooth.comparison import Comparison
from flowrecon.fit.smooth.descent import Descent
from flowrecon.motion.outputs.measures import per_pixel
from flowrecon.ops.blur import local_mean

Size = tuple[int, int, int]

# Relative to the largest value. In 16 bits that is two roundings.
_TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-9, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# The sides end within a vector and a tile, and span several of each.
_SMALL = 2, 41, 75
_TIMED = {"cpu": [_SMALL, (2, 96, 128)], "cuda": [_SMALL, (2, 128, 256), (8, 384, 512)]}
# A call that takes this long is not timed at a larger size, so that the whole stays short.
_SLOW_SECONDS = 0.01
_TIMING_SECONDS = 0.03


def _draw(name: str, size: Size) -> Tensor:
    """The argument of this name: the same numbers on every device."""
    (batch, height, width), generator = size, torch.Generator().manual_seed(sum(name.encode()))

    def noise(channels: int, shrink: int = 1) -> Tensor:
        return torch.rand(batch, channels, height // shrink, width // shrink, generator=generator)

    if name.startswith("flow"):  # far from whole pixels, where the warp has its kinks
        shrink = int(name[4:5] or 1)
        return (3 * noise(2, 16)[..., :1, :1]).floor() - 0.8 + 0.6 * noise(2, shrink)
    if name.startswith("wide"):
        return noise(256, 8) - 0.5
    if name.startswith("features"):
        return noise(16, 2) - 0.5
    if name == "logits":
        return 8 * noise(576, 8)
    # Steps of a few grey levels, which do not saturate the census transform.
    return noise(1) if name == "mask" else 0.2 + 0.06 * noise(3)


class Trial(NamedTuple):
    """One row of the check. `_draw` makes each argument of ``call`` from its parameter's name."""

    call: Callable[..., Tensor]
    constant: tuple[str, ...] = ("mask",)
    dtypes: tuple[torch.dtype, ...] = tuple(_TOLERANCES)

    def errors(self, device: torch.device, dtype: torch.dtype) -> tuple[float, float | None, bool]:
        """The errors of the value and of the worst gradient, and whether both are only rounding."""
        found = self._step("native", _SMALL, device, dtype)(weigh=True)
        exact = self._step("reference", _SMALL, "cpu", torch.float64, dtype)(weigh=True)
        errors = [
            ((ours.cpu().double() - true).abs().max() / true.abs().max()).nan_to_num(1e99).item()
            for ours, true in zip(found, exact, strict=True)
        ]
        agrees = all(e <= _TOLERANCES[t.dtype] for e, t in zip(errors, found, strict=True))
        return errors[0], max(errors[1:], default=None), agrees

    def times(self, device: torch.device, dtype: torch.dtype) -> tuple[Size, float, float] | None:
        """A size at which both fit in memory, and the seconds that kernels and twin take at it."""
        timed: list[tuple[Size, float]] = []
        for size in _TIMED[device.type]:
            if (seconds := self._seconds("native", size, device, dtype)) is None:
                break
            timed.append((size, seconds))
            if seconds >= _SLOW_SECONDS:
                break
        for size, seconds in reversed(timed):
            if (twin_seconds := self._seconds("reference", size, device, dtype)) is not None:
                return size, seconds, twin_seconds
        return None

    def _seconds(
        self, backend: str, size: Size, device: torch.device, dtype: torch.dtype
    ) -> float | None:
        """The time, or None if the device cannot run this size. A kernel's own failure raises."""
        try:
            seconds = _time(self._step(backend, size, device, dtype), device)
        except (RuntimeError, MemoryError) as error:
            # torch's libraries report a lack of memory in many ways, such as "no engine found".
            if "kernel failed" in str(error) and not _memory.failed_allocation(error):
                raise
            seconds = None
        if device.type == "cuda":
            # The driver and cuDNN allocate outside torch's cache, which may now fill the card.
            torch.cuda.empty_cache()
        return seconds

    def _step(
        self,
        backend: str,
        size: Size,
        device: torch.device | str,
        dtype: torch.dtype,
        rounded_to: torch.dtype | None = None,
    ) -> Callable[..., list[Tensor]]:
        args = [
            _draw(name, size).to(rounded_to or dtype).to(device, dtype).requires_grad_(learns)
            for name in inspect.signature(self.call).parameters
            for learns in [name not in self.constant]
        ]

        def step(weigh: bool = False) -> list[Tensor]:
            with fr.use_backend(backend):
                value = self.call(*args)
            leaves = [arg for arg in args if arg.requires_grad]
            if not leaves:
                return [value]
            grad = torch.ones_like(value)
            if weigh:  # in eighths, which every dtype holds
                grad += (torch.arange(value.numel(), device=device) % 7 / 8).view_as(grad)
            # A device's own thread could still be tidying up when Python exits, which aborts.
            with torch.autograd.set_multithreading_enabled(False):
                found = torch.autograd.grad(value, leaves, grad, materialize_grads=True)
            return [value.detach(), *found]

        return step


def _time(step: Callable[[], object], device: torch.device) -> float:
    """The fastest of several calls. On a GPU there are two at least, since the first loads code."""
    on_gpu, times = device.type == "cuda", list[float]()
    while len(times) <= on_gpu or sum(times[on_gpu:]) < _TIMING_SECONDS:
        start = time.perf_counter()
        step()
        if on_gpu:
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def _recipe(name: str) -> Trial:
    criterion = functools.cache(lambda: fr.UnsupervisedLoss.from_recipe(name))

    def call(x: Tensor, y: Tensor, flow: Tensor, flow4: Tensor) -> Tensor:
        loss = criterion()(torch.stack((x, y), 2), [flow, flow4], [-flow, -flow4]).mean()
        return 1000 * loss  # or the gradients would underflow in float16

    return Trial(call, ("x", "y"))


def _nearest(x: Tensor, flow2: Tensor) -> Tensor:
    offset = torch.full((len(x), 2), 3, device=x.device)
    return fr.resample2d(x, flow2, mode="nearest", offset=offset)


def _sampled(x: Tensor, flow2: Tensor) -> Tensor:
    # Bicubic taps have no kinks, so these positions may lie anywhere.
    return fr.sample(x, 64 * flow2, mode="bicubic", padding="reflection")


def _lookups(wide: Tensor, wide2: Tensor, flow8: Tensor) -> Tensor:
    pyramid = fr.CorrelationPyramid(wide, wide2)
    return torch.cat((pyramid(flow8), pyramid(flow8.flip(1))), 1)


def _masked_by_bytes(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    true_is_255 = ((mask > 0.5).byte() * 255).view(torch.bool)
    return fr.census_loss(x, y, true_is_255, window=5, reduction="sum")


def _shrunk(x: Tensor, flow4: Tensor) -> Tensor:
    reconstructor = fr.Reconstructor(None, None, antialias=True)
    return reconstructor(torch.stack((x, x), 2), [flow4]).targets[0]


def _fitted(x: Tensor) -> Tensor:
    """Rounding tips a fit's choices, so its flow is compared in whole pixels, away from the rim."""
    x = x[:1].float()
    return fr.fit_flow(x, x.roll((2, -3), (2, 3)), motion="objects", steps=5)[
        ..., 8:-8, 8:-8
    ].round()


def _smooth_model(x: Tensor, y: Tensor, flow: Tensor) -> Tensor:
    # One warp alone, since rounding could tip the end of a computed vector out of the frame.
    comparison = Comparison(Frames(torch.cat((x, x.lerp(y, 0.3))).float()), 0.7)
    start = comparison.linearised(0.1 * flow.float())
    descent = Descent(comparison, 6, start)
    descent.step(start._replace(equations=comparison.equations(flow.float(), start.totals)), True)
    return descent.flow()


def _judged(x: Tensor, flow: Tensor) -> Tensor:
    first, flow = x.float(), flow.float()
    second = first.roll(1, 3)
    fitted = Fitted(flow, None, -flow.mean((2, 3), keepdim=True).expand_as(flow))
    filled = with_frame_before(fitted, fitted, first, second).flow
    return torch.cat([filled, *(x for x in settled(first, second, flow) if x is not None)], 1)


def _mended(x: Tensor) -> Tensor:
    """A soft picture that moves and dims, over fixed offsets of the pixels and of the columns."""
    x = x[:1].float()
    scene = torch.nn.functional.interpolate(x[..., :12, :12], (64, 72), mode="bicubic")
    offsets = x.flatten()[: 64 * 72].view(64, 72)
    offsets = 0.1 * (offsets + offsets[0])
    return prepared(scene + offsets, 0.5 * scene.roll((1, 2), (2, 3)) + offsets).images


@functools.cache
def _network(device: torch.device) -> fr.models.PWCNet:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return fr.models.PWCNet("small").double().to(device)


_POWER = fr.Charbonnier(0.01, 0.45)
TRIALS = {
    "warp": Trial(lambda x, flow: fr.resample2d(x, flow)),
    "warp, features": Trial(
        lambda features, flow2: fr.resample2d(features, flow2, padding="zeros")
    ),
    "warp, nearest": Trial(_nearest, ("flow2",)),
    "warp, bicubic": Trial(lambda x, flow: fr.resample2d(x, flow, mode="bicubic", padding="zeros")),
    "warp, reflected": Trial(lambda x, flow: fr.resample2d(x, flow, padding="reflection")),
    "sample": Trial(_sampled),
    "splat": Trial(lambda x, flow: fr.splat(x, flow)),
    "resize": Trial(lambda flow4: fr.resize_flow(flow4, (4 * flow4.shape[2], 4 * flow4.shape[3]))),
    "convex upsampling": Trial(lambda flow8, logits: fr.upsample_flow(flow8, logits)),
    "shrink": Trial(_shrunk, ("flow4",)),
    "cost volume": Trial(lambda features, features2: fr.correlation(features, features2)),
    "cost volume, dilated": Trial(
        lambda features, features2: fr.correlation(features, features2, radius=2, dilation=3)
    ),
    "cost volume, cosine": Trial(
        lambda features, features2: fr.correlation(features, features2, normalize="cosine")
    ),
    "local mean": Trial(lambda features: local_mean(features, 2)),
    "RAFT lookup": Trial(_lookups),
    "photometric": Trial(lambda x, y, mask: fr.photometric_loss(x, y, mask, reduction="sum")),
    "photometric map": Trial(
        lambda x, y: fr.photometric_loss(x, y, penalty=_POWER, reduction="none")
    ),
    "ssim 11": Trial(lambda x, y, mask: fr.ssim_loss(x, y, mask, reduction="sum")),
    "ssim 3, map": Trial(lambda x, y: fr.ssim(x, y, window=3, sigma=None, padding="valid")),
    "ncc 9": Trial(lambda x, y, mask: fr.ncc_loss(x, y, mask, reduction="sum")),
    "census 7": Trial(lambda x, y: fr.census_distance(x, y)),
    "census 5, bool mask": Trial(_masked_by_bytes),
    "smoothness 1": Trial(lambda flow, x: fr.smoothness_loss(flow, x, reduction="sum"), ("x",)),
    "smoothness 2": Trial(
        lambda flow: fr.smoothness_loss(flow, order=2, penalty=_POWER, reduction="none")
    ),
    "sums of a table": Trial(
        lambda x, y, flow: per_pixel(x.float(), y.float(), flow.float()),
        ("x", "y", "flow"),
        (torch.float32,),
    ),
    "default loss": _recipe("default"),
    "deepethogram loss": _recipe("deepethogram"),
    "UnFlow loss": _recipe("unflow-kitti"),
    "fit_flow's objects": Trial(_fitted, ("x",), (torch.float32,)),
    "smooth model": Trial(_smooth_model, ("x", "y", "flow"), (torch.float32,)),
    "uncertainty and fill": Trial(_judged, ("x", "flow"), (torch.float32,)),
    "mending of frames": Trial(_mended, ("x",), (torch.float32,)),
    # This one is for torch's own ops, in the layouts in which the network calls them.
    "small PWC-Net": Trial(
        lambda x, y: _network(x.device)(torch.cat((x, y), 1))[0], dtypes=(torch.float64,)
    ),
}

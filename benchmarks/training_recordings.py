"""Recordings whose true flow is known, on which to train a network and then to score it.

A longer recording begins with the frames of a shorter one. So for frames that training never saw,
ask for more and train on the first. All frames are rounded to 8 bits, so that they are the same in
a PNG file, and the same for OpenCV's methods as for ours.
"""

import cmath
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import flowrecon as fr
from benchmarks.lab_frames import (
    Motion,
    Size,
    _clouds,
    _origins,
    _pixels,
    _read,
    _spots,
    contraction,
    shift,
)

# A frame (C, H, W), and its flow to the next (2, H, W).
Steps = Iterator[tuple[Tensor, Tensor]]

SINTEL = "alley_1", "market_5"
# The part of a lab's frame that is scored leaves out a rim this wide, as `mean_error` does.
_RIM = 16


class KnownRecording(NamedTuple):
    """Float32 frames ``(T, C, H, W)`` in [0, 1], and flows ``(T - 1, 2, H, W)`` to the next.

    Attributes:
        regions: By name, the bool masks ``(T - 1, 1, H, W)`` within which to score. They leave out
            whatever has no truth, where the flows are 0.
    """

    frames: Tensor
    flows: Tensor
    regions: dict[str, Tensor]

    def errors(self, flows: Tensor, start: int = 0) -> dict[str, float]:
        """The mean end-point error in each region, of the flows of the pairs from ``start`` on."""
        pairs = slice(start, start + len(flows))
        error = (flows - self.flows[pairs]).norm(dim=1, keepdim=True)
        return {name: error[mask[pairs]].mean().item() for name, mask in self.regions.items()}

    def write(self, folder: Path, start: int = 0, stop: int | None = None) -> Path:
        """Write these frames as numbered PNG files, and return their folder."""
        folder.mkdir(parents=True, exist_ok=True)
        for index, frame in enumerate(self.frames[start:stop]):
            fr.write_image(folder / f"{index:06}.png", frame)
        return folder


def over_regions(errors: Iterable[tuple[str, float]]) -> float:
    """One figure for the errors of named regions. An animal may be six times as far off."""
    regions, values = zip(*errors, strict=True)
    return fmean(values, [1 / 6 if region == "animal" else 1 for region in regions])


def known_recording(
    name: str, seed: int = 0, size: Size = (160, 200), length: int = 26, data: Path | None = None
) -> KnownRecording:
    """One of `NAMES`, with ``length`` frames.

    A scene of Sintel is read from ``data``, the folder in docs/dev/fit-method.md. It has the
    frames that are there, whatever the seed, the size and the length.
    """
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(NAMES)}, but got {name!r}.")
    if name in SINTEL:
        if data is None:
            raise ValueError(f"{name} is a scene of Sintel, so it needs the folder of sample data.")
        return _sintel(data / "sintel" / name)
    if min(size) < 3 * _RIM or length < 2:
        raise ValueError(f"A recording needs two frames or more, with sides of {3 * _RIM} or more.")
    if name == "natural":
        scene = fr.datasets.Rendered(1, size, length=length, **_NATURAL, seed=seed).scene(0)
        everywhere = torch.ones_like(scene.hidden)
        return KnownRecording(_in_8_bits(scene.frames), scene.flows, {"all": everywhere})
    steps = islice(_LAB[name](size, seed), length)
    frames, flows = map(torch.stack, zip(*steps, strict=True))
    flows = flows[:-1].float()
    if name == "animal":
        moves = flows.any(1, keepdim=True)
        return KnownRecording(_in_8_bits(frames), flows, {"animal": moves, "floor": ~moves})
    inner = torch.zeros_like(flows[:, :1], dtype=torch.bool)
    inner[..., _RIM:-_RIM, _RIM:-_RIM] = True
    return KnownRecording(_in_8_bits(frames), flows, {"inner": inner})


def _tissue(size: Size, seed: int, photons: float) -> Steps:
    """Stained tissue under shot noise, which beats unevenly about every 12 frames, and drifts."""
    generator, random = torch.Generator().manual_seed(seed), np.random.RandomState(seed)
    fibres, cells, patches = (_clouds(size, grain, generator) for grain in (2.5, 6.25, 25))
    stain = (0.4 * fibres + 0.45 * cells + 0.4 * patches).sigmoid()
    pull = contraction(size, mean=min(min(size) / 400, 0.4))
    rates = random.uniform(0.8, 1.2, 4) * (0.52, 0.09, 0.05, 0.07)
    phases = random.uniform(0, math.tau, 4)

    def from_rest(time: int) -> Motion:
        beat, delay, *wander = rates * time + phases
        share, drift = 2.5 * math.sin(beat + math.sin(delay)), shift(*4 * np.sin(wander))
        return lambda at: share * pull(at) + drift(at)

    for time in count():
        now, then = from_rest(time), from_rest(time + 1)
        origins = _origins(size, now, 1)
        counts = torch.poisson(photons * _read(stain, origins), generator)
        yield counts[None] * (0.8 / photons), then(origins) - now(origins)


def _particles(size: Size, seed: int) -> Steps:
    """Tracers in a stream with eddies that change, with the noise and losses of "vortex, noisy"."""
    generator = torch.Generator().manual_seed(seed)
    uniform = partial(torch.rand, generator=generator, dtype=torch.float64)
    # Each of ten waves moves the fluid along its crests, so the flow has no divergence.
    lengths, angles, phases = 50 * 6 ** uniform(10), math.tau * uniform(10), math.tau * uniform(10)
    waves = torch.stack((angles.cos(), angles.sin())) * math.tau / lengths
    crests = torch.stack((-angles.sin(), angles.cos())) * lengths / 200
    rates, stream = 0.4 * uniform(10) - 0.2, shift(*(3 * uniform(2) - 1.5).tolist())

    def velocity(at: Tensor, time: int) -> Tensor:
        swing = (at.movedim(0, -1) @ waves + rates * time + phases).sin()
        return stream(at) + (swing @ crests.T).movedim(-1, 0)

    extent = torch.tensor(size[::-1])[:, None] + 2 * _RIM
    number = round(0.05 * extent.prod().item())
    places, light = uniform(2, number) * extent - _RIM, 0.3 + 0.4 * uniform(number)
    for time in count():
        frame = 0.1 + _spots(size, places, light, 0.65)
        noise = 0.05 * torch.randn(1, *size, generator=generator)
        yield frame + noise, velocity(_pixels(size), time)
        moved = (places + velocity(places, time) + _RIM) % extent
        places = torch.where(uniform(number) < 0.15, uniform(2, number) * extent, moved) - _RIM


def _animal(size: Size, seed: int) -> Steps:
    """A textured disc that runs 3 px a frame on a winding path, over a blank and noisy floor."""
    generator, random = torch.Generator().manual_seed(seed), np.random.RandomState(seed)
    fur = 0.3 + 0.2 * _clouds(size, 1.5, generator).tanh()
    radius, middle = min(size) / 10, complex(size[1], size[0]) / 2
    place = middle + complex(*random.uniform(-radius, radius, 2))
    heading, bend = random.uniform(0, math.tau), 0.0
    while True:
        bend = 0.8 * bend + 0.05 * random.standard_normal()
        heading += bend
        # It turns away from a wall until its next step keeps it clear.
        while not _is_clear(place + cmath.rect(3, heading), size, radius + 4):
            heading += math.copysign(0.1, bend)
        step = cmath.rect(3, heading)
        own = _pixels(size) - torch.tensor([place.real, place.imag]).view(2, 1, 1)
        depth = radius - own.norm(dim=0)
        frame = 0.7 + torch.special.ndtr(depth / 0.6) * (_read(fur, own + radius) - 0.7)
        noise = 0.01 * torch.randn(1, *size, generator=generator)
        yield frame + noise, torch.tensor([step.real, step.imag]).view(2, 1, 1) * (depth > 0)
        place += step


def _is_clear(place: complex, size: Size, gap: float) -> bool:
    return gap <= place.real <= size[1] - gap and gap <= place.imag <= size[0] - gap


def _sintel(scene: Path) -> KnownRecording:
    """The clean pass. Only the pairs whose truth is there are scored."""
    if not (paths := sorted(scene.glob("clean/frame_*.png"))):
        raise FileNotFoundError(f"{scene / 'clean'} holds no frames.")
    frames = torch.stack([fr.read_image(path) for path in paths])
    flows = torch.zeros(len(paths) - 1, 2, *frames.shape[2:])
    known = torch.zeros_like(flows[:, :1], dtype=torch.bool)
    for index, path in enumerate(paths[:-1]):
        if (truth := scene / "flow" / f"{path.stem}.flo").exists():
            flows[index], valid = fr.read_flow(truth)
            known[index] = valid & (fr.read_image(scene / "invalid" / path.name) < 0.5)
    return KnownRecording(frames, flows, {"all": known})


def _in_8_bits(frames: Tensor) -> Tensor:
    return (frames.clamp(0, 1) * 255).round().float() / 255


_LAB: dict[str, Callable[[Size, int], Steps]] = {
    "tissue-400": partial(_tissue, photons=400),
    "tissue-20": partial(_tissue, photons=20),
    "particles": _particles,
    "animal": _animal,
}
# A video's light and sensor are steadier than the defaults, which are meant to tell losses apart.
_NATURAL: dict = {"speed": 3.0, "change": 0.1, "light": 0.01, "noise": 0.005}
NAMES = (*_LAB, "natural", *SINTEL)

"""A data set that needs no files: scenes that are rendered from a seed, with their exact flow."""

import cmath
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from flowrecon._core import checks
from flowrecon.datasets._layers import Layer, count_objects, pixel_places, true_motion
from flowrecon.datasets._pair import Pair
from flowrecon.datasets._textures import BLUR, Pictures, load_textures, read_texture
from flowrecon.ops import in_frame

# Each purpose has random numbers of its own, so that an option changes nothing but its subject.
_SHAPES, _SURFACES, _LIGHT, _NOISE = range(4)
# The least and the greatest gain of a layer's channels. There is room above it for more light.
_TINT = 0.6, 0.9


class RenderedScene(NamedTuple):
    """Consecutive frames of a `Rendered` scene, and the truth of each pair.

    Attributes:
        frames: ``(T, C, H, W)`` in float32, in [0, 1].
        flows: ``(T - 1, 2, H, W)`` in pixels, from each frame to the next.
        hidden: Bool ``(T - 1, 1, H, W)``: the pixels that stay in the frame, behind a nearer layer.
        out_of_frame: Likewise, the pixels whose vectors end outside the frame.
    """

    frames: Tensor
    flows: Tensor
    hidden: Tensor
    out_of_frame: Tensor


class Rendered(Dataset[Pair]):
    """Scenes in which layers of real textures move, turn, scale and hide each other.

    Each item is rendered when you ask for it. Its truth is valid everywhere, and its occlusions are
    the pixels that become hidden or leave the frame. More scenes or a greater length only add to a
    data set, and ``textures``, ``light`` and ``noise`` do not change its truth.

    Textures and outlines are blurred as by a lens, so they move by fractions of a pixel. A pixel on
    an outline blends two layers, and has the flow of the one that covers its centre.

    Args:
        scenes: Their number.
        size: The frames' ``(height, width)``.
        length: The frames of each scene. It has one pair less. Objects that leave come back on the
            other side, so it may be of any length.
        speed: The root mean square of the layers' shifts, in pixels a frame. Turning and scaling
            each move a layer's rim by about a fifth of that.
        change: By about this share of a typical one, a layer's velocity changes with each frame.
        objects: How many have their centre in the frame, on average.
        light: The standard deviation of the logarithm of a layer's brightness, which is drawn anew
            for each frame. A soft shadow of the same strength lies over all layers.
        noise: The standard deviation of the sensor's noise.
        textures: Pictures, folders of them, or ``(C, H, W)`` tensors in [0, 1]. They are held in
            memory, and shown at about half their size. If all are grey, so are the frames. By
            default they are eight photographs that come with scikit-image.
        seed: Another seed gives other scenes.

    Example:
        >>> pairs = fr.datasets.Rendered(10, (48, 64), length=3)
        >>> len(pairs), pairs[3].name, pairs[3].clip.shape
        (20, 'scene_0001/frame_0001', torch.Size([3, 2, 48, 64]))
    """

    def __init__(
        self,
        scenes: int = 100,
        size: tuple[int, int] = (192, 256),
        *,
        length: int = 2,
        speed: float = 6.0,
        change: float = 0.2,
        objects: int = 6,
        light: float = 0.05,
        noise: float = 0.01,
        textures: Pictures | None = None,
        seed: int = 0,
    ) -> None:
        self.scenes = checks.check_integer("scenes", scenes, 1, 10**9)
        self.size = checks.check_size("size", size)
        self.length = checks.check_integer("length", length, 2, 10**9)
        self.speed = _up_to("speed", speed, 10**4)
        self.change = _up_to("change", change, 2)
        self.objects = checks.check_integer("objects", objects, 0, 100)
        self.light = _up_to("light", light, 1)
        self.noise = _up_to("noise", noise, 1)
        self.seed = checks.check_integer("seed", seed, 0, 2**32 - 1)
        self._textures = load_textures(textures)
        self._channels = max(map(len, self._textures))

    def __len__(self) -> int:
        return self.scenes * (self.length - 1)

    def __getitem__(self, index: int) -> Pair:
        scene, first = divmod(_place("pair", index, len(self)), self.length - 1)
        frames, flows, hidden, out_of_frame = self._render(scene, range(first, first + 2))
        clip, occlusions = frames.transpose(0, 1).contiguous(), hidden[0] | out_of_frame[0]
        name = f"scene_{scene:04}/frame_{first:04}"
        return Pair(clip, flows[0], torch.ones_like(occlusions), occlusions, name)

    def __repr__(self) -> str:
        return f"Rendered({self.scenes}, {self.size}, length={self.length}, seed={self.seed})"

    def scene(self, index: int) -> RenderedScene:
        """All frames of one scene, with their flows and masks."""
        return self._render(_place("scene", index, self.scenes), range(self.length))

    def _render(self, scene: int, times: range) -> RenderedScene:
        random = self._random(_SHAPES, scene)
        count = 1 + count_objects(self.size, self.objects)
        layers = [Layer(random, self.size, self.speed, self.change, i > 0) for i in range(count)]
        frames = np.stack([self._frame(layers, scene, time) for time in times])
        motion, covered = zip(*(true_motion(layers, time) for time in times[:-1]), strict=True)
        flows = torch.from_numpy(np.stack((np.real(motion), np.imag(motion)), 1)).float()
        inside = in_frame(flows)
        hidden = torch.from_numpy(np.stack(covered)[:, None]) & inside
        return RenderedScene(torch.from_numpy(frames), flows, hidden, ~inside)

    def _frame(self, layers: Sequence[Layer], scene: int, time: int) -> np.ndarray:
        from scipy.special import ndtr

        surfaces = self._random(_SURFACES, scene).uniform(size=(len(layers), 6))
        lights, pixels = self._random(_LIGHT, scene, time), pixel_places(self.size)
        shadow = _shadow(lights, pixels)
        gains = np.exp(self.light * lights.standard_normal(len(layers)))
        frame = np.zeros((self._channels, *self.size), np.float32)
        for layer, (choice, x, y, *shades), gain in zip(layers, surfaces, gains, strict=True):
            pose = layer.step(time)[0]
            if not (box := layer.box(pose)):
                continue
            texture = self._textures[int(choice * len(self._textures))]
            anchor = complex(x * texture.shape[2], y * texture.shape[1])
            colours = read_texture(texture, anchor + (pixels[box] - pose.centre) / pose.factor)
            tint = gain * np.interp(shades[: self._channels], (0, 1), _TINT)
            cover = ndtr(layer.depth(pose, pixels[box]) / BLUR) if layer.is_object else 1
            behind = frame[:, box[0], box[1]]
            behind += np.float32(cover) * (
                tint.astype(np.float32)[:, None, None] * colours - behind
            )
        frame *= np.exp(self.light * shadow)
        if self.noise:
            frame += self.noise * self._random(_NOISE, scene, time).standard_normal(frame.shape)
        return frame.clip(0, 1)

    def _random(self, purpose: int, scene: int, time: int = 0) -> np.random.RandomState:
        """NumPy promises that this older generator gives the same numbers in every release."""
        return np.random.RandomState([self.seed, purpose, scene, time])


def _shadow(random: np.random.RandomState, pixels: np.ndarray) -> np.ndarray:
    """A wave of variance 1 in any direction, which is as long as the frame's diagonal."""
    direction, phase = random.uniform(0, math.tau, 2)
    wave = cmath.rect(math.tau / math.hypot(*pixels.shape), direction)
    return 2**0.5 * np.sin((pixels * wave).real + phase)


def _up_to(name: str, value: float, limit: float) -> float:
    if (value := checks.check_number(name, value, allow_zero=True)) > limit:
        raise ValueError(f"{name} must be at most {limit:,}, but got {value}.")
    return float(value)


def _place(kind: str, index: int, count: int) -> int:
    if not -count <= operator.index(index) < count:
        raise IndexError(f"There is no {kind} {index} among {count}.")
    return operator.index(index) % count

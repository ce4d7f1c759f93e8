"""Draws an animal before a fixed camera, so that its body's path is known."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

HEIGHT, WIDTH, FRAMES = 96, 160, 41


@dataclass
class Arena:
    """An ellipse that runs on a curve, rests, and runs on. Levels may be one for each channel."""

    floor: float | tuple = 0.75
    fur: float | tuple = 0.15
    radius: float = 9  # half of the body's width
    bedding: float = 0.01  # how much the floor's texture varies
    grain: float = 0.03  # and the fur's
    tiles: float = 0
    hood: float | None = None  # the level of its front half
    rest: range = range(16, 24)
    step: float = 3
    tail: bool = False
    reflection: bool = False
    insect: bool = False
    flicker: float = 0
    noise: float = 0.005
    absent: range = range(0)

    def path(self):
        walked = np.cumsum([0] + [self.step * (n not in self.rest) for n in range(FRAMES - 1)])
        return np.stack((35 + 0.9 * walked, 56 + 9 * np.sin(walked / 20)), 1)

    def frames(self):
        """``(T, C, H, W)``."""
        random = np.random.default_rng(0)
        y, x = np.indices((HEIGHT, WIDTH))
        bedding, grain = (ndimage.gaussian_filter(random.normal(size=x.shape), 1.5) for _ in "ab")
        floor = np.reshape(self.floor, (-1, 1, 1)) + self.bedding * bedding / bedding.std()
        floor = floor + self.tiles * ((x // 12 + y // 12) % 2 - 0.5)
        frames = []
        for n, (left, top) in enumerate(self.path()):
            fur = np.reshape(self.fur, (-1, 1, 1))
            if self.hood is not None:
                fur = fur + (self.hood - fur) * np.clip(x - left, 0, 1)
            fur = fur + self.grain * ndimage.shift(grain, (top, left), mode="wrap") / grain.std()
            cover = ellipse(x - left, y - top, self.radius)
            if self.tail:  # which swings also while the body rests
                curve = top + (left - x) * 0.5 * np.sin(n)
                along = (x < left) & (x > left - 4.5 * self.radius)
                cover = np.maximum(cover, along * np.clip(2 - abs(y - curve), 0, 1))
            if self.reflection:  # which is larger and fainter, and moves the other way
                cover = cover + 0.4 * ellipse(x - WIDTH + left, y - 20, 1.2 * self.radius)
            if self.insect:
                cover = np.maximum(cover, ellipse(x - 150 + 3.5 * n, y - 10, 3))
            frame = floor + cover * (n not in self.absent) * (fur - floor)
            light = 1 - self.flicker * random.random()
            frames.append(light * frame + random.normal(0, self.noise, frame.shape))
        return np.stack(frames).astype(np.float32)


def ellipse(x, y, radius):
    """How much of each pixel it covers. It is 1.6 times as long as it is wide."""
    return np.clip(0.5 + radius - np.hypot(x / 1.6, y), 0, 1)

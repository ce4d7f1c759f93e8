"""The picture that an overlay is drawn on. Places are ``(x, y)`` in its pixels."""

import math
from pathlib import Path

import numpy as np
from torch import Tensor

from flowrecon.io.paths import printable
from flowrecon.io.picture import Picture

# Pillow's lines are jagged, so everything is drawn at this many times its size, and then shrunk.
_FINE = 2
# The sizes below hold for a picture whose longer side has this many pixels, and grow with it.
_SIDE = 640
_LINE, _RIM, _HEAD, _TEXT, _MARGIN, _ROW = 1.5, 0.5, 5, 13, 8, 20
_HEAD_ANGLE = 0.45


class Canvas:
    """A black picture of this size, above a strip of two rows for its `legend`."""

    def __init__(self, width: int, height: int) -> None:
        from matplotlib import get_data_path
        from PIL import Image, ImageDraw, ImageFont

        self._width, self._height = width, height
        # A narrow picture has no room for a larger legend.
        self._unit = min(max(width, height) / _SIDE, width / (0.75 * _SIDE))
        strip = 2 * round(self._unit * (_ROW + _MARGIN / 4))
        self._image = Image.new("RGB", (_FINE * width, _FINE * (height + strip)))
        self._draw = ImageDraw.Draw(self._image)
        # Pillow's own font has no Greek or accented letters.
        font = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        self._font = ImageFont.truetype(font, self._fine(_TEXT))

    def paste(self, samples: np.ndarray, corner: np.ndarray, size: np.ndarray) -> None:
        """Show bytes ``(H, W, 1)`` or ``(H, W, 3)`` at this size."""
        from PIL import Image

        left, top, width, height = (round(_FINE * value) for value in (*corner, *size))
        frame = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
        frame = frame.resize((max(width, 1), max(height, 1)), Image.Resampling.BILINEAR)
        self._image.paste(frame, (left, top))

    def line(self, points: np.ndarray, colour: str) -> None:
        """A dark rim makes it show on any ground."""
        flat = (_FINE * points).ravel().tolist()
        self._draw.line(flat, "black", self._fine(_LINE + 2 * _RIM))
        self._draw.line(flat, colour, self._fine(_LINE))

    def arrow(self, start: np.ndarray, vector: np.ndarray, colour: str) -> None:
        """One that is too short to show its direction is left out."""
        if (length := math.hypot(*vector)) < 2 * self._unit:
            return
        tip, head = start + vector, min(_HEAD * self._unit, length / 2)
        angles = (math.atan2(vector[1], vector[0]) + turn for turn in (-_HEAD_ANGLE, _HEAD_ANGLE))
        left, right = (tip - (head * math.cos(a), head * math.sin(a)) for a in angles)
        self.line(np.array([start, tip, left, tip, right]), colour)

    def name(self, corner: np.ndarray, text: str, colour: str) -> None:
        """Write above a corner, as far as the picture has room."""
        right = self._width - self._font.getlength(printable(text)) / _FINE
        row = _ROW * self._unit
        self._text(max(min(corner[0], right), 0), max(corner[1], row) - row / 2, text, colour)

    def legend(
        self, caption: str, key: tuple[float, str], colour: str, bar: tuple[float, str]
    ) -> None:
        """Fill the strip. The key's arrow and the scale bar each have a length and a label."""
        self._draw.rectangle((0, _FINE * self._height, *self._image.size), "black")
        margin, half = _MARGIN * self._unit, _LINE * self._unit
        upper, lower = (self._height + _ROW * self._unit * rows for rows in (0.6, 1.6))
        self.arrow(np.array([margin, upper]), np.array([key[0], 0]), colour)
        self._text(2 * margin + key[0], upper, key[1], colour)
        left, right = self._width - margin - bar[0], self._width - margin
        box = _FINE * left, _FINE * (upper - half), _FINE * right - 1, _FINE * (upper + half)
        self._draw.rectangle(box, "white")
        self._text(left - margin, upper, bar[1], "white", "rm")
        self._text(margin, lower, caption, "silver")

    def tensor(self) -> Tensor:
        return Picture(np.array(self._image.reduce(_FINE))).tensor()

    def _text(self, x: float, y: float, text: str, colour: str, anchor: str = "lm") -> None:
        place, rim = (_FINE * x, _FINE * y), self._fine(2 * _RIM)
        self._draw.text(
            place,
            printable(text),
            colour,
            self._font,
            anchor,
            stroke_width=rim,
            stroke_fill="black",
        )

    def _fine(self, size: float) -> int:
        return max(round(_FINE * self._unit * size), 1)

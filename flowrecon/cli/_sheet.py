"""Draws the demo's picture."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from flowrecon.io.image import to_samples
from flowrecon.io.picture import Picture

_PANEL_WIDTH = 400
_LABEL_HEIGHT = 24
_GAP = 4


def sheet_of(panels: dict[str, Tensor], columns: int) -> Tensor:
    """Lay pictures ``(1, C, H, W)`` of one size out in a grid, each under its label."""
    from PIL import Image, ImageDraw, ImageFont

    height, width = next(iter(panels.values())).shape[2:]
    size = (_PANEL_WIDTH, round(_PANEL_WIDTH * height / width))
    across, down = size[0] + _GAP, size[1] + _LABEL_HEIGHT
    rows = -(-len(panels) // columns)
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (label, panel) in enumerate(panels.items()):
        left, top = index % columns * across + _GAP, index // columns * down
        picture = Image.fromarray(to_samples(label, panel[0].expand(3, -1, -1)))
        sheet.paste(picture.resize(size), (left, top + _LABEL_HEIGHT))
        draw.text((left, top + _GAP), label, "black", font)
    return Picture(np.asarray(sheet)).tensor()


def curve_of(losses: Sequence[float], aspect: float) -> Tensor:
    """A plot as a picture ``(1, 3, H, W)``, whose height is ``aspect`` times its width."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((4, 4 * aspect), dpi=_PANEL_WIDTH / 4, layout="constrained")
    figure.add_subplot(xlabel="Step", ylabel="Loss").plot(losses)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Picture(np.asarray(canvas.buffer_rgba())[..., :3].copy()).tensor()[None]

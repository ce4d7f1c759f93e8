"""``flowrecon fit``."""

from typing import Any

import click
import torch

from flowrecon.cli import _common, _estimating, _torchrun
from flowrecon.motion import Fit
from flowrecon.motion.methods import Fitting


@click.command(cls=_torchrun.Command)
@_estimating.options
@click.option(
    "--smoothness",
    type=_common.POSITIVE,
    default=1.0,
    show_default=True,
    help="A factor on how smooth the flow must be.",
)
@_common.fit_device_option
def fit(
    motion: str | None, fast: bool, smoothness: float, device: torch.device, **options: Any
) -> None:
    """Estimate the flow between two pictures, along a video, or over a data set.

    SOURCE is the first of two pictures, a video, a TIFF stack, a folder, many pictures, or a data
    set's root. The flow from frame 7 to frame 8 is written to 000007.flo. A data set's flows are
    named as its truth is, or as its server wants.

    \b
      flowrecon fit a.png b.png -o flow.flo --color flow.jpg
      flowrecon fit mouse.mp4 -o flows --stop 100 --color flow.mp4
      flowrecon fit mouse.mp4 --table motion.csv --fast
      flowrecon fit Sintel -o flows
    """
    _common.backend_on(device)
    fitting = Fitting(Fit(motion or "auto", fast=fast, smoothness=smoothness, device=device))
    settings = {"command": "fit", "--smoothness": smoothness}
    _estimating.run(fitting, settings, fitting=fitting, **options)

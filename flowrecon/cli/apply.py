"""``flowrecon apply``."""

from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon._driver import Estimator
from flowrecon.cli import _common, _estimating
from flowrecon.training.folder import open_weights
from flowrecon.training.plan import fingerprint


@click.command()
@click.argument("weights", type=_common.PATH)
@_estimating.options
@_common.gpu_option
def apply(weights: Path, device: torch.device, **options: Any) -> None:
    """Estimate flow with a trained network.

    WEIGHTS is a run's folder, a checkpoint or a published RAFT file. The sources, the outputs and
    the other options are those of fit.

    \b
      flowrecon apply run mouse.mp4 -o flows --table motion.csv
      flowrecon apply raft-small.pth a.png b.png -o flow.flo --color flow.jpg
    """
    _common.backend_on(device)
    network = open_weights(weights)
    settings = {"command": "apply", "weights": fingerprint(network)}
    network.float().to(device)

    def estimate(first: Tensor, second: Tensor, *_: object) -> Tensor:
        return fr.models.estimate_flow(network, first, second)

    _estimating.run(Estimator(estimate, settings), [weights], **options)

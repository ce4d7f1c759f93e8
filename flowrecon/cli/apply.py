"""``flowrecon apply``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor

import flowrecon as fr
from flowrecon._driver import Estimator
from flowrecon.cli import _common, _estimating, _memory
from flowrecon.training.folder import open_weights
from flowrecon.training.plan import fingerprint


@click.command()
@click.argument("weights", type=_common.PATH)
@_estimating.options
@click.option(
    "--iterations",
    type=click.IntRange(1),
    help="How often a RAFT updates its flow. The published scores use 32 on Sintel and 24 on "
    "KITTI.  [default: the checkpoint's, or 12]",
)
@click.option(
    "--refine",
    is_flag=True,
    help="Refine each flow as fit_flow does. It is slower, and finds finer detail.",
)
@_common.gpu_option
def apply(
    weights: Path, iterations: int | None, refine: bool, device: torch.device, **options: Any
) -> None:
    """Estimate flow with a trained network.

    WEIGHTS is a run's folder, a checkpoint or a published RAFT file. The sources, the outputs and
    the other options are those of fit.

    \b
      flowrecon apply run mouse.mp4 -o flows --table motion.csv
      flowrecon apply raft-small.pth a.png b.png -o flow.flo --color flow.jpg
    """
    _common.backend_on(device)
    network = open_weights(weights)
    settings: dict[str, Any] = {"command": "apply", "weights": fingerprint(network)}
    defaults = {}
    if isinstance(network, fr.models.RAFT):
        defaults["--iterations"] = network.iterations
        settings["--iterations"] = network.iterations = iterations or network.iterations
    else:
        reason = f"is for RAFT, but {weights} holds a PWC-Net, which does not iterate"
        _common.refuse(reason, iterations=iterations)
    if refine:
        settings["--refine"] = "on"
    network.float().to(device)

    def estimate(first: Tensor, second: Tensor, progress: Callable | None) -> Tensor:
        first, second = first.to(device), second.to(device)
        flow = fr.models.estimate_flow(network, first, second)
        if not refine:
            return flow
        with _memory.advising(click.get_current_context(), "Leave out --refine"):
            return fr.fit_flow(first, second, initial=flow, progress=progress)

    _estimating.run(Estimator(estimate, settings, defaults), [weights], **options)

"""``flowrecon apply``."""

from pathlib import Path
from typing import Any

import click
import torch

from flowrecon.cli import _common, _estimating, _memory
from flowrecon.motion.estimators import Fit, Network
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

    WEIGHTS is a run's folder, a checkpoint, a published RAFT file, or a name: raft-small or raft
    for torchvision's weights, or ptlflow:MODEL:WEIGHTS. Named weights are downloaded once. The
    sources, the outputs and the other options are those of fit.

    \b
      flowrecon apply run mouse.mp4 -o flows --table motion.csv
      flowrecon apply raft-small a.png b.png -o flow.flo --color flow.jpg
    """
    _common.backend_on(device)
    network: Any = open_weights(weights)
    settings: dict[str, Any] = {"command": "apply", "weights": fingerprint(network)}
    implied = {}
    if usual := getattr(network, "iterations", None):
        implied["--iterations"] = usual
        settings["--iterations"] = network.iterations = iterations or usual
    else:
        reason = f"is for RAFT, but the network of {weights} does not iterate"
        _common.refuse(reason, iterations=iterations)
    fit, cure = None, None
    if refine:
        settings["--refine"] = "on"
        fit, cure = Fit(device), "Leave out --refine, or use smaller frames"
    with _memory.advising(click.get_current_context(), cure):
        estimator = Network(network.float().to(device), fit)
        _estimating.run(
            estimator, settings, implied=implied, fit=fit, other_inputs=[weights], **options
        )

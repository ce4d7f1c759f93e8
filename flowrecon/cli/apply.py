"""``flowrecon apply``."""

from pathlib import Path
from typing import Any

import click
import torch

from flowrecon.cli import _common, _estimating, _memory, _networks, _torchrun
from flowrecon.models.checkpoint import is_plain
from flowrecon.motion import Fit
from flowrecon.motion.methods import Fitting, Network
from flowrecon.training.description import describe, short_hash
from flowrecon.training.plan import fingerprint


@click.command(cls=_torchrun.Command)
@click.argument("weights", type=_common.PATH)
@_estimating.options
@_networks.builder_option
@click.option(
    "--iterations",
    type=click.IntRange(1),
    help="How often a network such as RAFT updates its flow. RAFT's published scores use 32 on "
    "Sintel and 24 on KITTI.  [default: the network's own, or 12 for a published RAFT]",
)
@click.option(
    "--refine",
    is_flag=True,
    help="Refine each flow as fit_flow does. It is slower, and finds finer detail.",
)
@_common.gpu_option
def apply(
    weights: Path,
    builder: str | None,
    iterations: int | None,
    refine: bool,
    motion: str | None,
    fast: bool,
    device: torch.device,
    **options: Any,
) -> None:
    """Estimate flow with a trained network.

    WEIGHTS is a run's folder, a checkpoint, a published RAFT file, or a name: raft-small or raft
    for torchvision's weights, or ptlflow:MODEL:WEIGHTS. Named weights are downloaded once. Your
    own network needs --network, or its factory in place of WEIGHTS if that loads them. The
    sources, the outputs and the other options are those of fit.

    \b
      flowrecon apply run mouse.mp4 -o flows --table motion.csv
      flowrecon apply run mouse.mp4 -o flows --network mynet:build
      flowrecon apply raft-small a.png b.png -o flow.flo --color flow.jpg
    """
    if not refine:
        _common.refuse("needs --refine", motion=motion, fast=fast)
    _common.backend_on(device)
    network: Any
    network, builder = _networks.opened(weights, builder)
    settings: dict[str, Any] = {"command": "apply", "weights": fingerprint(network)}
    if not is_plain(network):  # the same weights give other flows in another network
        settings["architecture"] = short_hash(describe(network))
        settings |= {"--network": builder} if builder else {}
    implied = {}
    if (usual := _networks.set_iterations(network, weights, iterations)) is not None:
        implied["--iterations"], settings["--iterations"] = usual, iterations or usual
    fitting, cure = None, None
    if refine:
        settings["--refine"] = "on"
        fitting = Fitting(Fit(motion or "auto", fast=fast, device=device))
        cure = "Leave out --refine, or lower --scale"
    with _memory.advising(click.get_current_context(), cure), _networks.explaining():
        method = Network(network.float().to(device), fitting)
        _estimating.run(
            method, settings, implied=implied, fitting=fitting, other_inputs=[weights], **options
        )

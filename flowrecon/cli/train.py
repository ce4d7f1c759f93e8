"""``flowrecon train``."""

import os
from pathlib import Path
from typing import Any

import click
import torch

from flowrecon.cli import _common, _sources
from flowrecon.io import destinations
from flowrecon.models.registry import NETWORKS
from flowrecon.objective.recipes import RECIPES
from flowrecon.training import devices, run

_COUNT = click.IntRange(1, 10**9)
_SIDE = click.IntRange(16, 4096)
_PRECISIONS = _common.Names(
    ("auto", "float32", "bfloat16", "float16"), fp32="float32", bf16="bfloat16", fp16="float16"
)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        devices.claim_gpu()  # before --device is tried out
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@click.argument("sources", type=_common.PATH, nargs=-1, required=True)
@_common.output_option("The run's folder. Repeat the command to resume it.", required=True)
@click.option("--network", type=_common.Names(NETWORKS), help="[default: pwcnet-small]")
@click.option("--init", type=_common.PATH, help="A file of weights, a run, raft-small or raft.")
@click.option("--recipe", type=_common.Names(RECIPES), metavar="NAME", help="[default: default]")
@click.option("--steps", type=_COUNT, help="[default: the network's]")
@click.option("--seed", type=click.IntRange(0, 2**32), help="[default: 0]")
@click.option("--batch", type=click.IntRange(1, 2**16), help="Pairs a step, over all devices.")
@click.option("--crop", type=(_SIDE, _SIDE), metavar="HEIGHT WIDTH", help="What the network sees.")
@click.option("--rate", type=_common.POSITIVE, help="The peak learning rate.")
@click.option("--anchor", type=_common.POSITIVE, help="How firmly to keep to the flow of --init.")
@click.option("--every", type=_COUNT, help="Steps between validations and checkpoints.")
@click.option(
    "--score",
    "scored",
    type=_common.PATH,
    multiple=True,
    help="A folder with two frames and their true flow, on which to log the error.",
)
@click.option("--precision", type=_PRECISIONS, help="[default: mixed on a GPU]")
@click.option("--workers", type=click.IntRange(0, 64), help="Processes that cut the crops.")
@_sources.options
@_common.gpu_option
def train(
    sources: tuple[Path, ...],
    output: Path,
    init: Path | None,
    scored: tuple[Path, ...],
    every: int | None,
    precision: str | None,
    workers: int | None,
    device: torch.device,
    reading: dict[str, Any],
    **plan: Any,
) -> None:
    """Train a flow network on your own recordings, without labels.

    A source is a video, a TIFF stack, a folder of pictures, a quoted pattern, a data set's root,
    or pictures side by side, such as one pair.

    \b
      flowrecon train mouse.mp4 -o run
      flowrecon train day*.mp4 -o tuned --init raft-small
      torchrun --nproc-per-node 4 -m flowrecon train Sintel -o run --network raft
    """
    destinations.check_apart([output], [*sources, *filter(None, [init])])
    destinations.check_folder(output, "a folder for the run")
    _common.backend_on(device)
    if workers is None:
        spare = (os.cpu_count() or 1) // devices.process_count() - 1
        workers = 0 if device.type == "cpu" else min(max(spare, 0), 4)
    run.train(
        sources,
        output,
        {name: value for name, value in plan.items() if value is not None} | reading,
        init=init,
        scored=scored,
        device=device,
        precision=precision,
        every=every,
        workers=workers,
        say=click.echo,
    )

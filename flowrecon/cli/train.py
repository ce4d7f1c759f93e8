"""``flowrecon train``."""

from pathlib import Path
from typing import Any

import click

import flowrecon as fr
from flowrecon.cli import _common, _networks, _sources
from flowrecon.models.registry import NETWORKS
from flowrecon.training import devices
from flowrecon.training.options import LIMITS, PRECISIONS, RECIPE_NAMES

_WITHIN = {name: click.IntRange(*limits) for name, limits in LIMITS.items()}
_PRECISIONS = _common.Names(PRECISIONS, fp32="float32", bf16="bfloat16", fp16="float16")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        devices.claim_gpu()  # before --device is tried out
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@click.argument("sources", type=_common.PATH, nargs=-1, required=True)
@_common.output_option("The run's folder. Repeat the command to resume it.", required=True)
@click.option(
    "--network",
    type=_networks.Name(),
    metavar="NAME",
    help=f"A new {', '.join(NETWORKS)}, or package.module:factory for a function that returns "
    "your own.  [default: lknet, or pwcnet-small for a published recipe]",
)
@click.option("--init", type=_common.PATH, help="A file of weights, a run, raft-small or raft.")
@click.option(
    "--tune/--no-tune",
    default=None,
    help="Tune the weights, or train them as new ones.  [default: tune them if they follow motion]",
)
@click.option(
    "--recipe",
    type=_common.Names(RECIPE_NAMES),
    metavar="NAME",
    help=f"What to learn from: {', '.join(RECIPE_NAMES)}. The first is the flow of fit_flow, and "
    "the others compare the frames.  [default: fit for lknet and raft-small, and else default]",
)
@click.option("--steps", type=_WITHIN["steps"], help="[default: the network's]")
@click.option(
    "--minutes", type=_common.POSITIVE, help="Fit the run to this time, in place of --steps."
)
@click.option("--seed", type=_WITHIN["seed"], help="[default: 0]")
@click.option("--batch", type=_WITHIN["batch"], help="Pairs a step, over all devices.")
@click.option(
    "--crop", type=_WITHIN["crop"], nargs=2, metavar="HEIGHT WIDTH", help="What the network sees."
)
@click.option("--rate", type=_common.POSITIVE, help="The peak learning rate.")
@click.option("--anchor", type=_common.POSITIVE, help="How firmly a tuned network keeps its flow.")
@click.option("--every", type=_WITHIN["every"], help="Steps between validations and checkpoints.")
@click.option(
    "--score",
    type=_common.PATH,
    multiple=True,
    help="A folder with two frames and their true flow, on which to log the error.",
)
@click.option("--precision", type=_PRECISIONS, help="[default: mixed on a GPU]")
@click.option("--workers", type=_WITHIN["workers"], help="Processes that cut the crops.")
@_sources.options
@_common.gpu_option
def train(
    sources: tuple[Path, ...],
    output: Path,
    network: str | None,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Train a flow network on your own recordings, without labels.

    A source is a video, a TIFF stack, a folder of pictures, a quoted pattern, a data set's root,
    or pictures side by side, such as one pair. The run ends with a verdict on whether it paid.

    \b
      flowrecon train mouse.mp4 -o run
      flowrecon train mouse.mp4 -o quick --minutes 5
      flowrecon train day*.mp4 -o tuned --init raft-small
      flowrecon train mouse.mp4 -o mine --network mynet:build
      torchrun --nproc-per-node 4 -m flowrecon train Sintel -o run --network raft
    """
    _common.backend_on(options["device"])
    with _networks.explaining():
        fr.train(network, sources, output, say=click.echo, **options, **reading)

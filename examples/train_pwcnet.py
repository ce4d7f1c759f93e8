"""Train PWC-Net without labels, and score it on known flow meanwhile. docs/training.md explains."""

import functools
import glob
import math
from pathlib import Path
from typing import Any

import click
import torch
from frame_pairs import built_in_pair
from torch import Tensor

import flowrecon as fr
from flowrecon.io.image import IMAGE_SUFFIXES
from flowrecon.io.paths import frame_paths
from flowrecon.training import devices, progress
from flowrecon.training.crops import FramePair, RandomCrops, evenly, to_bytes
from flowrecon.training.divergence import has_diverged, has_finite_weights
from flowrecon.training.loop import Loop
from flowrecon.training.objective import OnCrops
from flowrecon.training.plan import check_repeats

RATES = {"small": 3e-3, "paper": 1e-4}
COUNT = click.IntRange(min=1)
RATE = click.FloatRange(0, 1, min_open=True)
FOLDER = click.Path(file_okay=False, path_type=Path)


def read_pairs(source: str, limit: int) -> list[FramePair]:
    """At most ``limit`` pairs, spread evenly over a source."""
    matches = [Path(name) for name in glob.glob(source)]  # noqa: PTH207
    pictures = [path for path in matches if path.suffix.lower() in IMAGE_SUFFIXES]
    # Each folder is a scene, unless each holds one frame. A list in the list is one recording.
    apart = len({path.parent for path in pictures}) == len(pictures) > 1
    pairs = fr.datasets.Recordings([[source]] if apart else source)
    indices = range(0, len(pairs), math.ceil(len(pairs) / limit))
    return [to_bytes(*pairs[index].clip.unbind(1)) for index in indices]


def read_scene(folder: Path) -> tuple[Tensor, ...]:
    """Two frames, their true flow (``*.flo``, or KITTI's ``flow*.png``) and where it is known."""
    truths = sorted([*folder.glob("*.flo"), *folder.glob("flow*.png")])
    frames = [path for path in frame_paths(folder) if path not in truths]
    if len(frames) != 2 or len(truths) != 1:
        raise ValueError(
            f"{folder}: a scene needs two frames and one *.flo or flow*.png, but has "
            f"{len(frames)} and {len(truths)}."
        )
    parts = *map(fr.read_image, frames), *fr.read_flow(truths[0])
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"{folder}: the frames and the flow differ in size.")
    return parts


def restore(path: Path, plan: dict[str, Any]) -> tuple[fr.models.PWCNet, dict[str, Any]]:
    """The network and the state of an interrupted run, or a new network and no state."""
    if not path.exists():
        torch.manual_seed(plan["seed"])
        return fr.models.PWCNet(plan["size"], bidirectional=True), {}
    model, state = fr.models.load_checkpoint(path)
    check_repeats(path, state.get("plan", {}), plan, "Choose another --out.")
    return model, state


def objective_of(model: fr.models.PWCNet) -> OnCrops:
    """The default loss alone."""
    step = fr.SelfSupervised(model)
    step.teacher = None
    return OnCrops(step)


def train(
    out: Path,
    scored: tuple[Path, ...],
    every: int,
    device: torch.device,
    data_parallel: bool,
    workers: int,
    **plan: Any,
) -> None:
    """``plan`` holds the options that decide the result. A resumed run must repeat them."""
    model, state = restore(out / "checkpoint.pt", plan)
    scenes = {str(folder): read_scene(folder) for folder in scored}
    sources = [read_pairs(source, plan["pairs"]) for source in plan["sources"]]
    if not sources:
        scenes["built-in"] = built_in_pair()
        sources = [[to_bytes(*built_in_pair()[:2])]]
    crops = RandomCrops(functools.partial(evenly, sources), plan["crop"], plan["seed"])
    options = {"device": device, "autocast": plan["autocast"], "data_parallel": data_parallel}
    loop = Loop(objective_of(model), plan, state, **options)

    out.mkdir(parents=True, exist_ok=True)
    for row in loop.run(crops, every, workers):
        if has_diverged(row) or not has_finite_weights(model):
            raise ValueError(f"Training diverged before step {loop.step}. Lower the --rate.")
        for name, (first, second, truth, valid) in scenes.items():
            flow = fr.models.estimate_flow(model, first, second)
            row[f"epe {name}"] = fr.epe(flow, truth, valid).item()
        # The checkpoint comes last, so that a finished run never lacks its log or picture.
        progress.write_log(out / "log.csv", loop.log)
        shown = sources[0][len(sources[0]) // 2]
        progress.write_picture(out / f"step{loop.step:07}.jpg", model, shown)
        fr.models.save_checkpoint(out / "checkpoint.pt", model, loop.state())
    if devices.rank() == 0:
        click.echo("\n".join(f"{name}: {round(value, 3)}" for name, value in loop.log[-1].items()))


@click.command(context_settings={"show_default": True})
@click.argument("sources", nargs=-1)
@click.option("--out", type=FOLDER, default="runs/pwcnet", help="A run in this folder resumes.")
@click.option("--size", type=click.Choice(list(RATES)), default="small")
@click.option("--steps", type=COUNT, default=5000)
@click.option("--batch", type=COUNT, default=4, help="Pairs a step, over all devices.")
@click.option("--crop", type=(COUNT, COUNT), default=(96, 128), help="Height and width.")
@click.option("--rate", type=RATE, help=f"The peak learning rate: {RATES}.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@click.option("--pairs", type=COUNT, default=100, help="The most to keep in memory per source.")
@click.option("--autocast", type=click.Choice(["bfloat16", "float16"]))
@click.option("--score", "scored", type=FOLDER, multiple=True, help="Two frames and a true flow.")
@click.option("--every", type=COUNT, default=250, help="Steps between logs and checkpoints.")
@click.option("--cpu", is_flag=True, help="Leave the GPUs alone.")
@click.option("--data-parallel", is_flag=True, help="Use all GPUs through nn.DataParallel.")
@click.option("--workers", type=click.IntRange(min=0), default=0, help="Processes that crop.")
def main(cpu: bool, **options: Any) -> None:
    """Train PWC-Net on SOURCES: videos, folders of frames or quoted patterns of pictures.

    Without any, it trains on the built-in pair.
    """
    if options["batch"] < (processes := devices.process_count()):
        raise click.UsageError(f"--batch must be at least the number of processes, {processes}.")
    options["rate"] = options["rate"] or RATES[options["size"]]
    kind = "cuda" if torch.cuda.is_available() and not cpu else "cpu"
    try:
        devices.run_joined(torch.device(kind), lambda device: train(device=device, **options))
    except (ImportError, OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()

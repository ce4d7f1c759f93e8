"""Train PWC-Net on videos or folders of frames, with no labels. docs/training.md explains."""

import os
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import progress
import torch
from frame_pairs import MARGIN, RandomCrops, built_in_pair, read_pairs, to_bytes
from torch import Tensor, nn
from torch import distributed as dist
from tqdm import tqdm

import flowrecon as fr

# torchrun sets these.
RANK = int(os.environ.get("RANK", 0))
PROCESSES = int(os.environ.get("WORLD_SIZE", 1))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", 0))

RATES = {"small": 3e-3, "paper": 1e-4}
COUNT = click.IntRange(min=1)
RATE = click.FloatRange(0, 1, min_open=True)
FOLDER = click.Path(file_okay=False, path_type=Path)


class Objective(nn.Module):
    """The network and its loss in one module, so that each device computes its share of both."""

    def __init__(self, model: fr.models.PWCNet, autocast: str | None) -> None:
        super().__init__()
        self.model = model
        self.criterion = fr.UnsupervisedLoss()
        self.dtype = autocast and getattr(torch, autocast)

    def forward(self, full_clip: Tensor) -> fr.LossReport:
        clip = full_clip[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
        with torch.autocast(clip.device.type, self.dtype) if self.dtype else nullcontext():
            flows, backward_flows = self.model(clip)
        offset = clip.new_full((len(clip), 2), MARGIN)
        return self.criterion(clip, flows, backward_flows, full_clip=full_clip, offset=offset)


def schedule(step: int, steps: int) -> float:
    """The share of the learning rate: a short warm-up, then a fall to zero over the last half."""
    return min((step + 1) / 50, 1, 2 * (steps - step) / steps)


def restore(path: Path, plan: dict[str, Any]) -> tuple[fr.models.PWCNet, dict[str, Any]]:
    """The network and the state of an interrupted run, or a new network and no state."""
    if not path.exists():
        torch.manual_seed(plan["seed"])
        return fr.models.PWCNet(plan["size"], bidirectional=True), {}
    model, state = fr.models.load_checkpoint(path)
    for name, value in plan.items():
        if (stored := state.get("plan", {}).get(name)) != value:
            raise ValueError(f"{path} has {name}={stored}, not {value}. Choose another --out.")
    return model, state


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
    steps, batch, log = plan["steps"], plan["batch"], state.get("log", [])
    start, began = state.get("step", 0), time.monotonic() - (log[-1]["seconds"] if log else 0)

    scenes = {str(folder): progress.read_scene(folder) for folder in scored}
    sources = [read_pairs(source, plan["pairs"]) for source in plan["sources"]]
    if not sources:
        first, second, _, _ = built_in_pair()
        sources = [[(to_bytes(first), to_bytes(second))]]
        scenes["built-in"] = progress.built_in_scene()
    shown = [frame[None] / 255 for frame in sources[0][len(sources[0]) // 2]]
    shares = (range(s * batch + RANK, (s + 1) * batch, PROCESSES) for s in range(start, steps))
    crops = RandomCrops(sources, plan["crop"], plan["seed"])
    loader = torch.utils.data.DataLoader(
        crops, batch_sampler=map(list, shares), num_workers=workers
    )

    objective: nn.Module = Objective(model, plan["autocast"]).to(device)
    if dist.is_initialized():
        objective = nn.parallel.DistributedDataParallel(objective)
    elif data_parallel:
        objective = nn.DataParallel(objective)
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.GradScaler(device.type, enabled=plan["autocast"] == "float16")
    if state:
        optimizer.load_state_dict(state["optimizer"])
        scaler.load_state_dict(state["scaler"])

    out.mkdir(parents=True, exist_ok=True)
    summaries = []
    bar = tqdm(loader, initial=start, total=steps, unit="step", disable=RANK > 0)
    for step, clips in enumerate(bar, start + 1):
        optimizer.param_groups[0]["lr"] = plan["rate"] * schedule(step - 1, steps)
        report = objective(clips.to(device))
        optimizer.zero_grad()
        scaler.scale(report.mean(distributed=True)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        summaries.append(report.summary(distributed=True))
        if step % every and step < steps:
            continue

        row = {name: mean([summary[name] for summary in summaries]) for name in summaries[0]}
        # Flows that leave the frame escape the loss, and nothing brings them back.
        if row["visible"] < 0.05 or not all(w.isfinite().all() for w in model.parameters()):
            raise ValueError(f"Training diverged before step {step}. Start anew at a lower --rate.")
        if RANK == 0:
            row |= {f"epe {name}": progress.score(model, scene) for name, scene in scenes.items()}
            log.append({"step": step, "seconds": time.monotonic() - began, **row})
            bar.set_postfix(loss=row["loss"], visible=row["visible"])
            # The checkpoint comes last, so that a finished run never lacks its log or picture.
            progress.write_log(out / "log.csv", log)
            fr.write_image(out / f"step{step:07}.jpg", progress.picture(model, *shown))
            state = {"plan": plan, "step": step, "log": log}
            state |= {"optimizer": optimizer.state_dict(), "scaler": scaler.state_dict()}
            fr.models.save_checkpoint(out / "checkpoint.pt", model, state)
        summaries.clear()
    if RANK == 0:
        click.echo("\n".join(f"{name}: {round(value, 3)}" for name, value in log[-1].items()))


def mean(scalars: list[Tensor]) -> float:
    return torch.stack(scalars).mean().item()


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
    if options["batch"] < PROCESSES:
        raise click.UsageError(f"--batch must be at least the number of processes, {PROCESSES}.")
    options["rate"] = options["rate"] or RATES[options["size"]]
    gpu = torch.cuda.is_available() and not cpu
    device = torch.device("cuda", LOCAL_RANK) if gpu else torch.device("cpu")
    if gpu:
        torch.cuda.set_device(device)
    if PROCESSES > 1:
        dist.init_process_group("nccl" if gpu else "gloo")
    try:
        train(device=device, **options)
    except (ImportError, OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


if __name__ == "__main__":
    main()

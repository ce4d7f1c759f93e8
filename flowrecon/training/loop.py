"""The steps of a run, which can stop and go on at any row of its log."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch import distributed as dist
from tqdm import tqdm

from flowrecon.ops.unknown import filled, known_pixels
from flowrecon.training import devices
from flowrecon.training.crops import as_floats
from flowrecon.training.loader import Crops, Share, batches
from flowrecon.training.muon import Muon
from flowrecon.training.pace import now, pace_of

Row = dict[str, float]


class Loop:
    """Gradient descent on random crops. A run's batches are the same on any number of devices.

    Args:
        objective: Maps clips, the step, the clips' ``seeds`` and their known pixels to a report.
        plan: Its ``steps``, ``batch``, ``rate``, ``optimizer`` and ``seed`` are read.
        state: What :meth:`state` gave, or nothing for a new run.
        device: This process's.
        autocast: The name of a dtype, or ``None``.
        began: When this program started on the run, which counts if the plan has ``minutes``.
        optimizer: Takes the weights that learn, once they are on the device. It is for one that
            needs more than the plan has.
    """

    def __init__(
        self,
        objective: nn.Module,
        plan: Mapping[str, Any],
        state: Mapping[str, Any],
        *,
        device: torch.device,
        autocast: str | None,
        began: float | None = None,
        optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None = None,
    ) -> None:
        self.plan, self.device = dict(plan), device
        processes = dist.get_world_size() if dist.is_initialized() else 1
        self.share = Share(plan["batch"], devices.rank(), processes)
        self.step: int = state.get("step", 0)
        self.pace = pace_of(plan, state, now() if began is None else began)
        self.log: list[Row] = list(state.get("log", []))
        self.objective, self.dtype = objective.to(device), autocast and getattr(torch, autocast)
        self.weights = [weight for weight in objective.parameters() if weight.requires_grad]
        if dist.is_initialized():
            # A user's network or loss may have parameters that a step does not reach.
            self.objective = nn.parallel.DistributedDataParallel(
                self.objective, find_unused_parameters="architecture" in plan or "loss" in plan
            )
        # Adam must be fused to skip a step that overflowed without waiting for the GPU.
        fused = True if device.type == "cuda" and autocast == "float16" else None
        usual = Muon if plan.get("optimizer") == "muon" else partial(torch.optim.Adam, fused=fused)
        self.optimizer = (optimizer or usual)(self.weights)
        self.scaler = torch.GradScaler(device.type, enabled=autocast == "float16")
        if state:
            groups = [group | {"fused": fused} for group in state["optimizer"]["param_groups"]]
            self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": groups})
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])

    def state(self) -> dict[str, Any]:
        """All that a run needs to go on, besides the network."""
        state = {"plan": self.plan, "step": self.step, "log": self.log, "pace": self.pace.state()}
        return state | {
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def run(self, crops: Crops, workers: int) -> Iterator[Row]:
        """Train to the end, and pause now and then with a new row of the log.

        The row holds the means since the one before. Only the first process yields.
        """
        pace, start = self.pace, self.step
        began = time.monotonic() - (self.log[-1]["seconds"] if self.log else 0)
        summaries = []
        # A cluster's log file keeps every state of the bar.
        pause = 0.1 if sys.stderr.isatty() else 30
        with tqdm(
            batches(crops, self.share, range(start, pace.bound), workers),
            initial=start,
            total=pace.steps,
            unit="step",
            mininterval=pause,
            disable=devices.rank() > 0,
        ) as bar:
            for clips in bar:
                summaries.append(self._descend(*self._on_device(clips)))
                self.step += 1
                is_row = pace.is_row(self.step)
                bar.total = pace.steps
                if not is_row:
                    continue
                row = _mean(summaries)
                summaries.clear()
                if devices.rank() == 0:
                    self.log.append({"step": self.step, "seconds": time.monotonic() - began, **row})
                    bar.set_postfix(loss=row["loss"], visible=row["visible"])
                    with pace.paused():
                        yield self.log[-1]
                if self.step == pace.steps:
                    bar.update(self.step - bar.n)
                    break

    def _on_device(self, clips: Tensor) -> tuple[Tensor, Tensor | None]:
        """The clips as floats with any NaN filled in, and the mask of their known pixels if so."""
        has_gaps = clips.is_floating_point() and bool(clips.isnan().any())
        clips = clips.pin_memory() if self.device.type == "cuda" else clips
        clips = as_floats(clips.to(self.device, non_blocking=True))
        if not has_gaps:
            return clips, None
        known = known_pixels(clips)
        return torch.stack(list(map(filled, clips.unbind(2), known.unbind(2))), 2), known

    def _descend(self, clips: Tensor, known: Tensor | None = None) -> dict[str, Tensor]:
        self.optimizer.param_groups[0]["lr"] = self.plan["rate"] * schedule(
            self.step, self.pace.steps
        )
        seeds = [_seed(self.plan["seed"], item) for item in self.share.items(self.step)]
        self._seed_dropout(seeds[0])
        with torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext():
            report = self.objective(clips, self.pace.place(self.step), torch.tensor(seeds), known)
        self.optimizer.zero_grad()
        self.scaler.scale(report.mean(distributed=True)).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return report.summary(distributed=True)

    def _seed_dropout(self, seed: int) -> None:
        """A network that draws from torch's generators then draws the same in a resumed run."""
        # The clip's augmentation starts a generator from the seed itself.
        torch.default_generator.manual_seed(seed + 1)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed + 1)


def _mean(summaries: list[dict[str, Tensor]]) -> Row:
    return {k: torch.stack([each[k] for each in summaries]).mean().item() for k in summaries[0]}


def schedule(step: int, steps: int) -> float:
    """The share of the learning rate: a short warm-up, then a fall to zero over the last half."""
    return min((step + 1) / 50, 1, 2 * (steps - step) / steps)


def _seed(run: int, item: int) -> int:
    return int(np.random.SeedSequence((run, item), spawn_key=(1,)).generate_state(1)[0])

"""A whole run in its folder: starting it, or resuming it."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import nn

from flowrecon.datasets import Recordings
from flowrecon.models import load_checkpoint
from flowrecon.training import claim, devices, objective
from flowrecon.training.crops import RandomCrops
from flowrecon.training.folder import LAST, START, advice_after_divergence, open_weights
from flowrecon.training.identity import identify, is_same
from flowrecon.training.loop import Loop
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import (
    RunOptions,
    check_repeats,
    fingerprint,
    make_plan,
    new_network,
)
from flowrecon.training.record import Record
from flowrecon.training.sampler import Sampler
from flowrecon.training.state import State, is_a_run, migrated
from flowrecon.training.truth import read_known_pair

# Of this many places for a crop, the one with the most motion is taken.
TRIES = 2
# The options of the plan that are those of `Recordings`.
_READING = "whole", "join", "channel", "plane", "pages", "pairs"


def train(
    sources: Sequence[Path],
    folder: Path,
    given: RunOptions,
    *,
    init: Path | None,
    scored: Sequence[Path],
    device: torch.device,
    precision: str | None,
    every: int | None,
    workers: int,
    say: Callable[[str], object],
) -> None:
    """Train into ``folder``, or go on with the run that is there.

    Args:
        sources: As for `Recordings`.
        folder: It is made if need be.
        given: The options of the plan that the user named. The others are the run's, or defaults.
        init: The weights to start from.
        scored: Folders with a pair and its true flow, on which to log the error.
        device: Under torchrun, its kind alone counts.
        precision: The name of a dtype, or ``"auto"``. By default the run's, or else that.
        every: The steps between validations and checkpoints. By default the run's.
        workers: The processes that cut the crops.
        say: Takes each message for the user.
    """
    with claim.claimed(folder) if devices.is_first() else nullcontext():
        start = open_weights(init, to_train=True).float() if init else None
        given = given | ({} if start is None else {"init": fingerprint(start)})
        network, start, state = _restore(folder, given, start)
        plan = state["plan"] if state else make_plan(given, start, devices.process_count())
        if plan["batch"] < (processes := devices.process_count()):
            raise ValueError(f"The batch, {plan['batch']}, is too small for {processes} processes.")
        pairs = Pairs(Recordings(sources, **{k: plan[k] for k in _READING if k in plan}))
        sampler = Sampler(pairs, plan)
        known = {str(path): read_known_pair(path) for path in scored}
        if not state:
            claim.check_holds_none(folder, [*sources, *pairs.paths(), *filter(None, [init])])
        if devices.is_first():
            stored, plan["frames"] = plan.get("frames"), identify(pairs, plan.get("frames"))
            if stored and not is_same(stored, plan["frames"], pairs):
                raise ValueError(f"{folder} holds a run on other frames. Choose another folder.")
        # A resumed run remembers these two, but may change them, as another GPU may require.
        plan["precision"] = precision = precision or plan.get("precision", "auto")
        plan["every"] = every or plan.get("every", min(max(plan["steps"] // 12, 1), 1000))
        if network is None:
            network = new_network(plan) if start is None else copy.deepcopy(start)

        def work(device: torch.device) -> None:
            auto = devices.best_precision(device) if precision == "auto" else precision
            dtype = None if auto == "float32" else auto
            step = objective.build(network.train(), start, plan)
            loop = Loop(step, plan, state, device=device, autocast=dtype)
            record = Record(folder, network, start, pairs, known, loop, state)
            if first := devices.rank() == 0:
                say(_describe(plan, pairs, loop.step, f"{device} in {dtype or 'float32'}"))
                claim.clear(folder, loop.step)
                if not state:
                    record.begin()
            tries = 1 if plan.get("plain") else TRIES
            crops = RandomCrops(
                sampler, plan["crop"], plan["seed"], tries, start is None, sampler.sample_bytes
            )
            for row in loop.run(crops, plan["every"], workers):
                record.add(row)
            if first:
                say(record.outcome())

        devices.run_joined(device, work)


def _restore(
    folder: Path, given: RunOptions, start: nn.Module | None
) -> tuple[nn.Module | None, nn.Module | None, State]:
    """The network of the run in a folder, the one that it started from, and its state."""
    if not (path := folder / LAST).exists():
        claim.check_unused(folder)
        return None, start, {}
    network, state = load_checkpoint(path)
    if not is_a_run(state):
        raise ValueError(
            f"{path} is not from flowrecon train. To start from its weights, pass it as --init and "
            "choose another folder."
        )
    state = migrated(path, state)
    if not state["step"]:
        return None, start, {}
    check_repeats(path, state["plan"], given, "Choose another folder.")
    # A run that has an earlier step to go back to may try again: a GPU need not repeat itself.
    if state["diverged"] == state["step"]:
        raise ValueError(f"The run in {folder} diverged. {advice_after_divergence(folder)}")
    if start is None and "init" in state["plan"]:
        start = load_checkpoint(folder / START)[0]
    return network, start, state


def _describe(plan: RunOptions, pairs: Pairs, step: int, where: str) -> str:
    steps = plan["steps"]
    count, held = sum(map(len, pairs.sources)), len(pairs.held)
    lines = [f"Training {plan['network']} for {steps} step{'s' * (steps != 1)} on {where}."]
    lines.append(f"It learns from {count} pair{'s' * (count != 1)}")
    lines[-1] += (
        f", and {held} more score it." if held else ". Too few to hold any back, they score it too."
    )
    return " ".join([*lines, f"Resuming at step {step}."] if step else lines)

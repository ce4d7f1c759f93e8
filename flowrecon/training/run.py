"""A whole run in its folder: starting it, or resuming it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from flowrecon._core.modules import is_lazy, keep_random_state
from flowrecon.datasets import Recordings
from flowrecon.io import destinations
from flowrecon.io.paths import StrPath
from flowrecon.models import load_checkpoint
from flowrecon.models.checkpoint import is_plain
from flowrecon.models.registry import NETWORKS
from flowrecon.models.runs.folder import LAST, START, weights_in
from flowrecon.models.runs.state import State
from flowrecon.objective import UnsupervisedLoss
from flowrecon.training import claim, devices, objective, pace, resuming
from flowrecon.training.anchored_muon import AnchoredMuon
from flowrecon.training.crops import TRIES, RandomCrops
from flowrecon.training.description import describe
from flowrecon.training.identity import identify, is_same
from flowrecon.training.labelled_crops import LabelledCrops
from flowrecon.training.loader import Crops
from flowrecon.training.loop import Loop
from flowrecon.training.norms import in_training
from flowrecon.training.options import LIMITS, check_loss, check_options, check_path, check_sources
from flowrecon.training.pairs import Pairs
from flowrecon.training.plan import (
    RunOptions,
    anchors_weights,
    fingerprint,
    learns_from_fits,
    make_plan,
    new_network,
    tunes,
)
from flowrecon.training.probe import check_conventions, follows_motion, try_size
from flowrecon.training.record import Record
from flowrecon.training.sampler import Sampler
from flowrecon.training.start import Start, check_network, copied, open_start
from flowrecon.training.truth import read_known_pair

# The options of the plan that are those of `Recordings`.
_READING = "whole", "join", "channel", "plane", "pages", "pairs"
# The options that a resumed run may change, and ``init``, which it knows by its weights.
_UNPLANNED = "init", "score", "device", "workers", "say", "precision", "every"
# An anchored optimizer measures its layers' inputs on this many of the run's clips.
_MEASURED_CLIPS = 16


def train(
    network: nn.Module | str | None,
    sources: StrPath | Iterable[StrPath | Iterable[StrPath]],
    output: StrPath,
    *,
    loss: UnsupervisedLoss | None = None,
    **options: Any,
) -> nn.Module:
    """Train a flow network on recordings without labels, as ``flowrecon train`` does.

    Weights that already find a known shift are tuned: at a low rate, and held near their start by
    an anchor. Any others are trained as a new network. To resume a run, repeat the call.

    Args:
        network: Any module that keeps the contract, or a model of torchvision or ptlflow. It is
            copied, and stays as it is. Or a name, as for ``--network``: ``"lknet"``,
            ``"pwcnet-small"``, ``"pwcnet"``, ``"raft-small"`` or ``"raft"`` for a new one, or
            ``"module:factory"``. ``None`` takes that of the run or of ``init``, or else a new
            ``"lknet"``, or a new ``"pwcnet-small"`` for a published recipe or a ``loss``.
        sources: One source or a list of them, as for :class:`~flowrecon.datasets.Recordings`.
        output: The run's folder.
        loss: Takes the place of the recipe's loss, or of the refined flows that a tuned network
            learns from. Its own parameters, if it has any, learn in place. Its ``units``, ``mean``,
            ``std`` and ``layout`` are set aside, since the network keeps the contract.
        **options: The command's, without their dashes: ``init``, ``tune``, ``recipe``, ``steps``,
            ``minutes``, ``batch``, ``crop``, ``rate``, ``anchor``, ``seed``, ``every``, ``score``,
            ``device``, ``precision``, ``workers``, ``channel``, ``plane``, ``pages``, ``pairs`` and
            ``join``. ``say`` is a function that takes each message in place of ``print``.
            ``length`` is the number of frames in a clip for ``loss``: by default 2, or 3 if it has
            a ``Minimum``.

    Returns:
        A network that keeps the contract, with the weights of the best validation score. It is in
        float32 and in evaluation mode, on the device of ``network``, or on the CPU for a name.

    Raises:
        ValueError: If the folder holds a run with other frames, options, network, start or loss,
            or if the run diverges.
    """
    devices.claim_gpu()
    check_network(network)
    check_loss(loss, network)
    options, listed = check_options(options), check_sources(sources)
    folder = check_path("output", output)
    inputs = [path for each in listed for path in (each if isinstance(each, list) else [each])]
    inputs += [options["init"]] if "init" in options else []
    destinations.check_apart([folder], inputs)
    destinations.check_folder(folder, "a folder for the run")
    home = devices.device_of(network)
    takes_gpu = home.type == "cpu" and not options.get("device") and torch.cuda.is_available()
    device = options.get("device") or (torch.device("cuda") if takes_gpu else home)
    with ExitStack() as stack:
        keep_random_state(stack, device)
        stack.enter_context(torch.enable_grad())
        if devices.is_first():
            stack.enter_context(claim.claimed(folder))
        run = _Run(network, listed, folder, loss, options)
        if not run.state:
            claim.check_holds_none(folder, [*inputs, *run.pairs.paths()])
        run.check_frames()
        return devices.run_joined(device, run.work).to(home).eval()


class _Run:
    """Reads and checks all that a run needs. Nothing is written before `work`.

    Attributes:
        network: The one that learns.
        start: The one that the run started from, unless that was a new one of flowrecon's.
    """

    def __init__(
        self,
        network: nn.Module | str | None,
        sources: list[Any],
        folder: Path,
        loss: UnsupervisedLoss | None,
        options: dict[str, Any],
    ) -> None:
        self.folder, self.loss, self.options = folder, loss, options
        self.began = pace.now()
        given = {name: value for name, value in options.items() if name not in _UNPLANNED}
        if isinstance(network, str) and network in NETWORKS:
            given["network"] = network
        self.state: State = resuming.stored_state(folder)
        if self.state:
            resuming.check_options(folder, self.state["plan"], given)
            resuming.check_loss(folder, self.state["plan"], loss)
        elif given.setdefault("length", objective.length_for(loss)) > 2 and loss is None:
            raise ValueError("length is for a loss of your own. Pass loss= too, or leave it out.")
        known = self.state.get("plan", given)
        start = open_start(network, options.get("init"), known.get("seed", 0))
        reading = {name: known[name] for name in _READING if name in known}
        self.pairs = Pairs(Recordings(sources, frames=known.get("length", 2), **reading))
        trained = start is not None and follows_motion(start.network, self.pairs.first())
        if start and is_lazy(start.network):  # that test has filled the layers that it reached
            raise ValueError(
                "The network has a lazy layer that evaluation mode does not reach. Run it once on "
                "a clip in training mode before you pass it."
            )
        if self.state:
            self._resume(start, trained, isinstance(network, nn.Module))
        else:
            self._begin(start, trained, given)
        plan = self.plan
        if plan["batch"] < (processes := devices.process_count()):
            raise ValueError(f"The batch, {plan['batch']}, is too small for {processes} processes.")
        # A resumed run remembers these three, but may change them, as another GPU may require.
        plan["factory"] = (start and start.factory) or plan.get("factory")
        plan["precision"] = options.get("precision") or plan.get("precision", "auto")
        plan["every"] = options.get("every", plan.get("every", pace.usual_every(plan)))
        self.known = {str(path): read_known_pair(path) for path in options.get("score", ())}

    def _begin(self, start: Start | None, trained: bool, given: RunOptions) -> None:
        self.start = start.network if start else None
        if start and self.loss is not None and not trained and given.get("tune") is not False:
            check_conventions(start.network, self.loss, self.pairs.first())
        self.plan = make_plan(given, self.start, devices.process_count(), trained, self.loss)
        if "crop" not in given and learns_from_fits(self.plan) and self.plan["network"] in NETWORKS:
            # These take any size, and frames that are enlarged never teach their own scale.
            side = max(*(min(size) for size, _ in self.pairs.formats), LIMITS["crop"][0])
            self.plan["crop"] = tuple(min(each, side) for each in self.plan["crop"])
        if self.start is not None and not is_plain(self.start):
            try_size(self.start, self.pairs.first())
            self.plan["architecture"] = describe(self.start)
        if self.loss is not None:
            self.plan["loss"] = describe(self.loss)
        self.network = new_network(self.plan) if self.start is None else copied(self.start)

    def _resume(self, start: Start | None, trained: bool, is_module: bool) -> None:
        folder, self.plan = self.folder, self.state["plan"]
        if start:
            resuming.check_network(folder, self.plan, start.network)
            # A new network has other random weights each time that a program builds it.
            if trained or "init" in self.options or (is_module and tunes(self.plan)):
                resuming.check_start(folder, self.plan, fingerprint(start.network))
        given = copied(start.network) if start else None
        self.network = resuming.latest_network(folder, self.plan, given)
        self.start = None
        if "init" in self.plan:
            self.start = load_checkpoint(folder / START, start.network if start else None)[0]

    def check_frames(self) -> None:
        if devices.is_first():
            stored = self.plan.get("frames")
            self.plan["frames"] = identify(self.pairs, stored)
            if stored and not is_same(stored, self.plan["frames"], self.pairs):
                raise ValueError(
                    f"{self.folder} holds a run on other frames. Choose another folder."
                )

    def work(self, device: torch.device) -> nn.Module:
        """Take the remaining steps, and give every process the best network."""
        plan, say, is_first = self.plan, self.options.get("say", print), devices.rank() == 0
        precision = plan["precision"]
        precision = devices.best_precision(device) if precision == "auto" else precision
        dtype = None if precision == "float32" else precision
        result = copied(self.network)  # without the hooks and the gradients that training adds
        if self.loss is not None and self.state:
            self.loss.load_state_dict(self.state["loss"])
        network = in_training(self.network, tunes(plan))
        step = objective.build(network, self.start if tunes(plan) else None, plan, self.loss)
        crops = _crops(self.pairs, plan)
        optimizer = partial(self._anchored, device) if anchors_weights(plan) else None
        loop = Loop(
            step,
            plan,
            self.state,
            device=device,
            autocast=dtype,
            began=self.began,
            optimizer=optimizer,
        )
        record = Record(
            self.folder, network, self.start, self.loss, self.pairs, self.known, loop, self.state
        )
        if is_first:
            say(_describe(plan, self.pairs, loop.step, f"{device} in {dtype or 'float32'}"))
            claim.clear(self.folder, loop.step)
            if not self.state:
                record.begin()
        for row in loop.run(crops, self.options.get("workers", _workers(device))):
            record.add(row)
        if is_first:
            say(record.outcome())
            load_checkpoint(weights_in(self.folder) or self.folder / LAST, result)
        return devices.with_weights_of_the_first(result)

    def _anchored(self, device: torch.device, weights: list[nn.Parameter]) -> AnchoredMuon:
        assert self.start is not None
        # These crops are not the loop's, or each of its workers would inherit the pairs they read.
        crops = _crops(self.pairs, self.plan)
        clips = (crops[item][:, :2] for item in range(_MEASURED_CLIPS))
        start = copied(self.start).to(device)
        return AnchoredMuon(weights, self.network, start, clips, self.plan["anchor"])


def _crops(pairs: Pairs, plan: RunOptions) -> Crops:
    sampler = Sampler(pairs, plan | {"steps": pace.fewest_steps(plan)})
    crop, seed, tries = plan["crop"], plan["seed"], 1 if plan.get("plain") else TRIES
    if learns_from_fits(plan):
        # Anchored weights have little freedom, which the recording's own look and motion need.
        return LabelledCrops(sampler, crop, seed, not anchors_weights(plan))
    return RandomCrops(sampler, crop, seed, tries, not tunes(plan), sampler.pixel_bytes)


def _workers(device: torch.device) -> int:
    spare = (os.cpu_count() or 1) // devices.process_count() - 1
    return 0 if device.type == "cpu" else min(max(spare, 0), 4)


def _describe(plan: RunOptions, pairs: Pairs, step: int, where: str) -> str:
    verb = "Tuning" if tunes(plan) else "Training"
    count, held = sum(map(len, pairs.sources)), len(pairs.held)
    lines = [f"{verb} {plan['network']} for {pace.length_of(plan)} on {where}."]
    if "init" in plan and not (tunes(plan) or plan["trained"]):
        lines.append("Its weights do not yet find a known shift, so it starts as a new network.")
    lines.append(f"It learns from {count} pair{'s' * (count != 1)}")
    lines[-1] += (
        f", and {held} more score it." if held else ". Too few to hold any back, they score it too."
    )
    return " ".join([*lines, f"Resuming at step {step}."] if step else lines)

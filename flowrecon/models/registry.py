"""flowrecon's own networks. A row here is all that ``train``, ``apply`` and checkpoints need."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from flowrecon.models.lknet import LKNet
from flowrecon.models.pwcnet import PWCNet
from flowrecon.models.raft import RAFT

# The recipe that learns from the flows of `fit_flow`. All others compare the frames.
FIT = "fit"


class Defaults(NamedTuple):
    """The options of a training run that suit a network."""

    steps: int
    batch: int
    crop: tuple[int, int]
    rate: float
    recipe: str = "default"
    optimizer: str = "adam"


# These are for every network that has none of its own.
FROM_SCRATCH = Defaults(50_000, 4, (256, 320), 1e-4)
FROM_WEIGHTS = Defaults(800, 1, (192, 256), 5e-5)


class Entry(NamedTuple):
    """A network's class and arguments, and its defaults from scratch and from trained weights.

    ``on_frames`` replaces those two for a user who asks for a loss that compares the frames.
    """

    kind: type[nn.Module]
    arguments: Mapping[str, Any]
    from_scratch: Defaults = FROM_SCRATCH
    from_weights: Defaults = FROM_WEIGHTS
    on_frames: tuple[Defaults, Defaults] | None = None


NETWORKS = {
    "lknet": Entry(
        LKNet,
        {},
        Defaults(1500, 2, (128, 128), 0.03, FIT, "muon"),
        Defaults(500, 2, (128, 128), 0.01, FIT, "muon"),
    ),
    "pwcnet-small": Entry(
        PWCNet,
        {"size": "small"},
        Defaults(4800, 4, (96, 128), 3e-3),
        Defaults(1000, 4, (96, 128), 1e-3),
    ),
    "pwcnet": Entry(PWCNet, {"size": "paper"}),
    "raft-small": Entry(
        RAFT,
        {"size": "small"},
        Defaults(3000, 2, (96, 128), 0.015, FIT, "muon"),
        Defaults(1600, 1, (128, 128), 2e-4, FIT, "anchored-muon"),
        (Defaults(20_000, 4, (192, 256), 2e-4), Defaults(800, 1, (192, 256), 2e-4)),
    ),
    "raft": Entry(RAFT, {"size": "large"}, Defaults(50_000, 4, (256, 320), 2e-4)),
}


def classes() -> dict[str, type[nn.Module]]:
    """Each class by its name."""
    return {entry.kind.__name__: entry.kind for entry in NETWORKS.values()}


def class_of(model: object) -> type[nn.Module] | None:
    """The nearest class of the registry that ``model`` is an instance of."""
    return next((kind for kind in type(model).__mro__ if kind in classes().values()), None)


def name_of(network: nn.Module) -> str:
    """The name of the row whose class and arguments a network has, or else that of its class."""
    for name, (kind, arguments, *_) in NETWORKS.items():
        if type(network) is kind and all(getattr(network, k) == v for k, v in arguments.items()):
            return name
    # An adapter's class says nothing about the network in it.
    module, name = type(network).__module__, type(network).__name__
    if module == "flowrecon.models.adapter":
        return name_of(network.get_submodule("network"))
    # ptlflow has classes named raft and pwcnet, which must not get the defaults of ours.
    return f"{module.partition('.')[0]}.{name}" if name in NETWORKS else name


def defaults_of(name: str, trained: bool, recipe: str = FIT) -> Defaults:
    if (entry := NETWORKS.get(name)) is None:
        return FROM_WEIGHTS if trained else FROM_SCRATCH
    if entry.on_frames and recipe != FIT:
        return entry.on_frames[trained]
    return entry.from_weights if trained else entry.from_scratch

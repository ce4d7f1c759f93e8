"""Opens the run in a folder, and refuses to go on with anything but what it began with."""

from pathlib import Path
from typing import Any

from torch import nn

from flowrecon.models.checkpoint import is_plain, load_checkpoint, read_extra
from flowrecon.models.runs.folder import LAST, advice_after_divergence
from flowrecon.models.runs.state import State, is_a_run, migrated
from flowrecon.training import claim
from flowrecon.training.description import describe, difference
from flowrecon.training.plan import RunOptions, tunes

_ADVICE = "Choose another folder."


def stored_state(folder: Path) -> State:
    """The state of the run in a folder. It is empty if there is none that has saved a step."""
    if not (path := folder / LAST).exists():
        claim.check_unused(folder)
        return {}
    if not is_a_run(state := read_extra(path)):
        raise ValueError(
            f"{path} is not from flowrecon train. To start from its weights, pass it as --init and "
            "choose another folder."
        )
    state = migrated(path, state)
    # A run that has an earlier step to go back to may try again: a GPU need not repeat itself.
    if state["step"] and state["diverged"] == state["step"]:
        raise ValueError(f"The run in {folder} diverged. {advice_after_divergence(folder)}")
    return state if state["step"] else {}


def latest_network(folder: Path, plan: RunOptions, network: nn.Module | None = None) -> nn.Module:
    """The network of the last step. A checkpoint does not say which parameters were frozen."""
    network = load_checkpoint(folder / LAST, network)[0]
    for name in plan.get("frozen", ()):
        network.get_parameter(name).requires_grad_(False)
    return network


def check_options(folder: Path, plan: RunOptions, given: RunOptions) -> None:
    stored = {"length": 2} | plan | {"tune": tunes(plan)}
    if "minutes" in plan:  # its steps only measure out the schedule
        del stored["steps"]
    for name, value in given.items():
        if stored.get(name) != value:
            raise ValueError(
                f"{folder / LAST} has {name}={stored.get(name)}, not {value}. {_ADVICE}"
            )


def check_network(folder: Path, plan: RunOptions, network: nn.Module) -> None:
    stored = plan.get("architecture") or describe(latest_network(folder, plan))
    cause = difference(stored, describe(network))
    if not cause and is_plain(network) == ("architecture" in plan):
        cause = "one of the two has changed layers or hooks"
    if cause:
        raise ValueError(f"{folder} holds a run of another network: {cause}. {_ADVICE}")


def check_start(folder: Path, plan: RunOptions, fingerprint: str) -> None:
    if plan.get("init") != fingerprint:
        raise ValueError(
            f"The run in {folder} started from other weights: it has init={plan.get('init')}, not "
            f"{fingerprint}. Give the weights that it started from, or choose another folder."
        )


def check_loss(folder: Path, plan: RunOptions, loss: Any) -> None:
    if loss is None and "loss" in plan:
        raise ValueError(
            f"The run in {folder} has a loss of your own. Pass it to flowrecon.train again."
        )
    if loss is not None:
        stored = plan.get("loss")
        if cause := difference(stored, describe(loss)) if stored else "it has none of your own":
            raise ValueError(f"{folder} holds a run with another loss: {cause}. {_ADVICE}")

"""The contract of a flow network: how it is called, and how its result is read.

A network takes a clip ``(N, C, T, H, W)`` in [0, 1], and returns a flow, a list of flows, a forward
and a backward list, or a `Prediction`. docs/networks.md lists its optional attributes.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

from flowrecon._core import clips
from flowrecon._core.modules import evaluating, unwrapped

_FORMS = "a flow, a list of flows, a forward and a backward list, or a Prediction"


class Prediction(NamedTuple):
    """A network's result, in a form that leaves no doubt about what each part is.

    Example:
        >>> forward, backward = torch.zeros(2, 1, 2, 6, 8)
        >>> fr.models.Prediction([forward], [backward]).extras is None
        True
    """

    flows: Sequence[Tensor] | Tensor
    """The flow from each frame to the next, or a list of its levels or iterations."""
    backward_flows: Sequence[Tensor] | Tensor | None = None
    """Likewise from each frame to the one before."""
    extras: Mapping[str, Any] | None = None
    """Other maps by name, such as an uncertainty."""


def predict(
    network: nn.Module,
    clip: Tensor,
    *,
    backward: bool = False,
    last_only: bool = False,
    layout: str | None = None,
    stacked: bool = False,
) -> Prediction:
    """Run a network on ``(N, C, T, H, W)``, and give lists of flows ``(N*(T-1), 2, h, w)``.

    Args:
        network: Any that keeps the contract.
        clip: In the dtype that the network takes.
        backward: Give the backward flows too. A network that has none runs on the reversed clip.
        last_only: Let the network leave out all iterations but its last.
        layout: The order in which the network takes a clip, unless it states its own.
        stacked: Hand it the clip as ``(N, T*C, H, W)``.
    """
    layout = _declared(unwrapped(network), "clip_layout") or layout
    given = clip.transpose(1, 2).flatten(1, 2) if stacked else clips.channels_first(clip, layout)
    with _switched(network, bidirectional=backward, last_only=last_only):
        output = _call(network, given)
    name = "the network's flows" + ("" if network.training else " in evaluation mode")
    flows, backward_flows, extras = read(name, output, clip, layout)
    if backward and backward_flows is None:
        reverse = predict(network, clip.flip(2), layout=layout, stacked=stacked).flows
        pairs = len(clip), clip.shape[2] - 1
        backward_flows = [flow.unflatten(0, pairs).flip(1).flatten(0, 1) for flow in reverse]
    return Prediction(flows, backward_flows if backward else None, extras)


def infer(network: nn.Module, clip: Tensor) -> Tensor:
    """The best forward flow, in evaluation mode and with the least work that the network allows."""
    if _declared(network, "switches"):
        # A shallow copy shares the layers and hooks, but no other thread sees its switches.
        network = copy.copy(network)
    with evaluating(network):
        return best(predict(network, clip, last_only=True).flows)


def read(name: str, output: Any, clip: Tensor, layout: str | None = None) -> Prediction:
    """Any form of a network's result for ``clip``, as lists of flows ``(N*(T-1), 2, h, w)``."""

    def rows(flows: Any) -> list[Tensor]:
        flows = [flows] if isinstance(flows, Tensor) else flows
        clips.check_pyramid(name, flows)
        flows = clips.flows_channels_first(name, flows, layout)
        return [clips.flatten_flow(f"{name}[{i}]", flow, clip) for i, flow in enumerate(flows)]

    flows, backward_flows, extras = _as_prediction(name, output)
    return Prediction(rows(flows), None if backward_flows is None else rows(backward_flows), extras)


def best(flows: Sequence[Tensor] | Tensor) -> Tensor:
    """The largest flow, and the last among equals."""
    return flows if isinstance(flows, Tensor) else flows[best_first(flows)[0]]


def best_first(flows: Sequence[Tensor]) -> list[int]:
    """The flows' indices, from the best down. torch.compile cannot sort by symbolic sizes."""
    areas = [flow.shape[-2] * flow.shape[-1] for flow in flows]
    order: list[int] = []
    for index, area in enumerate(areas):
        place = 0
        while place < len(order) and areas[order[place]] > area:
            place += 1
        order.insert(place, index)
    return order


def channels_of(network: nn.Module) -> int | None:
    """The channels of a frame, if the network states them."""
    channels = getattr(network, "channels", None)
    return channels if isinstance(channels, int) else None


def _as_prediction(name: str, output: Any) -> Prediction:
    if isinstance(output, Prediction):
        return output
    if isinstance(output, Tensor):
        return Prediction(output)
    if isinstance(output, nn.ParameterList):
        return Prediction(list(output))
    if not isinstance(output, Sequence):
        raise TypeError(
            f"{name} must be {_FORMS}, but got {type(output).__name__}. Wrap the network in a "
            "module that returns only its flows."
        )
    if len(output) != 2 or all(isinstance(part, Tensor) for part in output):
        clips.check_one_direction(name, output, "return ([forward], [backward])")
        return Prediction(output)
    forward, backward = output
    if isinstance(forward, Tensor) or isinstance(backward, (Tensor, Mapping)):
        raise TypeError(
            f"{name} must be {_FORMS}, but got a {type(forward).__name__} and a "
            f"{type(backward).__name__}. For both directions, return two lists. If one of the two "
            "is no flow, but a confidence for example, leave it out."
        )
    return Prediction(forward, backward)


def _call(network: nn.Module, clip: Tensor) -> Any:
    try:
        return network(clip)
    except TypeError as error:
        if _takes_one_argument(network):
            raise
        raise TypeError(
            f"The network must take one clip, but {type(network).__name__} needs more arguments. "
            "Wrap it in a module whose forward(clip) calls network(*clip.unbind(2))."
        ) from error


def _takes_one_argument(network: nn.Module) -> bool:
    try:
        inspect.signature(network.forward).bind(None)
    except TypeError:
        return False
    except ValueError:  # it has no signature to read
        pass
    return True


def _declared(network: nn.Module, name: str) -> Any:
    """A class attribute that describes ``forward``. A subclass with its own does not inherit it."""
    for kind in type(network).__mro__:
        if name in kind.__dict__:
            return getattr(kind, name)
        if "forward" in kind.__dict__:
            break
    return None


@contextmanager
def _switched(network: nn.Module, **wanted: bool) -> Iterator[None]:
    """For one call, set those of these attributes that the network names as its ``switches``."""
    offered = _declared(network, "switches") or ()
    before = {name: getattr(network, name) for name in wanted if name in offered}
    try:
        for name in before:
            setattr(network, name, wanted[name])
        yield
    finally:
        for name, value in before.items():
            setattr(network, name, value)

"""One pass of a network: how it gets its frames, and how its result is read."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

from flowrecon._core import clips
from flowrecon._core.wrappers import unwrapped

_FORMS = "a flow, a list of flows, or a forward and a backward list"


class Flows(NamedTuple):
    """What a pass gave, each flow as ``(N*(T-1), 2, h, w)``."""

    forward: list[Tensor]
    backward: list[Tensor] | None


def run(network: nn.Module, frames: Tensor, like: Tensor, layout: str | None, both: bool) -> Flows:
    """The flows of ``(N, C, T, H, W)``. The network gets it in the form and dtype of ``like``."""
    layout = None if _has_our_forward(network) else layout
    stacked = like.dim() == 4
    given = (
        frames.transpose(1, 2).flatten(1, 2) if stacked else clips.channels_first(frames, layout)
    )
    with _directions(network, both):
        output = _call(network, given.to(like.dtype))
    name = "the network's flows" + ("" if network.training else " in evaluation mode")
    flows = _read(name, output, frames, layout)
    if not both or flows.backward is not None:
        return flows if both else Flows(flows.forward, None)
    reverse = run(network, frames.flip(2), like, layout, False).forward
    pairs = len(frames), frames.shape[2] - 1
    return Flows(flows.forward, [f.unflatten(0, pairs).flip(1).flatten(0, 1) for f in reverse])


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


def _read(name: str, output: Any, frames: Tensor, layout: str | None) -> Flows:
    def rows(flows: Sequence[Tensor]) -> list[Tensor]:
        clips.check_pyramid(name, flows)
        flows = clips.flows_channels_first(name, flows, layout)
        return [clips.flatten_flow(f"{name}[{i}]", flow, frames) for i, flow in enumerate(flows)]

    if isinstance(output, Tensor):
        return Flows(rows([output]), None)
    if isinstance(output, nn.ParameterList):
        return Flows(rows(list(output)), None)
    if not isinstance(output, Sequence):
        raise TypeError(
            f"{name} must be {_FORMS}, but got {type(output).__name__}. Wrap the network in a "
            "module that returns only its flows."
        )
    if len(output) != 2 or all(isinstance(part, Tensor) for part in output):
        clips.check_one_direction(name, output, "return ([forward], [backward])")
        return Flows(rows(output), None)
    forward, backward = output
    if isinstance(forward, Tensor) or isinstance(backward, (Tensor, Mapping)):
        raise TypeError(
            f"{name} must be {_FORMS}, but got a {type(forward).__name__} and a "
            f"{type(backward).__name__}. For both directions, return two lists. If one of the two "
            "is no flow, but a confidence for example, leave it out."
        )
    return Flows(rows(forward), None if backward is None else rows(backward))


def _has_our_forward(network: nn.Module) -> bool:
    """The networks of ``models`` always take their channels first, wrapped or subclassed too."""
    return type(unwrapped(network)).forward.__module__.startswith("flowrecon.models.")


def _is_ours(network: nn.Module) -> bool:
    return type(network).__module__.startswith("flowrecon.models.")


@contextmanager
def _directions(network: Any, both: bool) -> Iterator[None]:
    """The networks of ``models`` give either both directions or one, from the same weights."""
    if not _is_ours(network):
        yield
        return
    before, network.bidirectional = network.bidirectional, both
    try:
        yield
    finally:
        network.bidirectional = before

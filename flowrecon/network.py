"""The contract of a flow network: how it is called, and how its result is read.

A network takes a clip ``(N, C, T, H, W)`` in [0, 1], and returns a flow, a list of flows, a forward
and a backward list, or a `Prediction`. docs/networks.md lists its optional attributes.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flowrecon._core import checks, clips
from flowrecon._core.foreign import describe, origin_of
from flowrecon._core.maps import read_maps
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
        backward: Give the backward flows too, if the network has them.
        last_only: Let the network leave out all iterations but its last.
        layout: The order in which the network takes a clip, unless it states its own.
        stacked: Hand it the clip as ``(N, T*C, H, W)``.
    """
    layout = _layout_of(network, layout)
    given = clip.transpose(1, 2).flatten(1, 2) if stacked else clips.channels_first(clip, layout)
    with _switched(network, bidirectional=backward, last_only=last_only):
        output = _call(network, given)
    flows, backward_flows, extras = read_result(network, output, clip, layout)
    return Prediction(flows, backward_flows if backward else None, extras)


def predict_with_maps(
    network: nn.Module, clip: Tensor, *, backward: bool, backward_maps: bool, **form: Any
) -> Prediction:
    """As `predict`, but the extras must be maps, and come as rows too.

    A network without backward flows runs on the reversed clip, which gives its backward maps too.
    With ``backward_maps``, so does one that gives its backward flows, but only the forward maps.
    """

    def run(clip: Tensor, backward: bool) -> Any:
        flows, backward_flows, extras = predict(network, clip, backward=backward, **form)
        layout = _layout_of(network, form.get("layout"))
        return flows, backward_flows, read_maps(extras, clip, len(flows), layout)

    flows, backward_flows, maps = run(clip, backward)
    lacking = [name for name, sides in maps.items() if len(sides) == 1]
    if backward and (backward_flows is None or (backward_maps and lacking)):
        reverse_flows, _, reverse_maps = run(clip.flip(2), False)
        if backward_flows is None:
            backward_flows = _unreversed(reverse_flows, clip)
        for name in lacking:
            maps[name].append(_unreversed(reverse_maps[name][0], clip))
    return Prediction(flows, backward_flows, maps)


def _layout_of(network: nn.Module, layout: str | None) -> str | None:
    return _declared(unwrapped(network), "clip_layout") or layout


def _unreversed(levels: Any, clip: Tensor) -> list[Tensor]:
    """Rows that the reversed clip gave, in the order of the clip's own pairs."""
    pairs = len(clip), clip.shape[2] - 1
    return [rows.unflatten(0, pairs).flip(1).flatten(0, 1) for rows in levels]


def infer(network: nn.Module, clip: Tensor) -> Tensor:
    """The best forward flow, in evaluation mode and with the least work that the network allows."""
    if _declared(network, "switches"):
        # A shallow copy shares the layers and hooks, but no other thread sees its switches.
        network = copy.copy(network)
    with evaluating(network):
        return best(predict(network, clip, last_only=True).flows)


def read_result(
    network: nn.Module, output: Any, clip: Tensor, layout: str | None = None, adapted: bool = False
) -> Prediction:
    """As `read`, but an error also shows the result, and the option of ``adapt`` that mends it."""
    name = "the network's flows" + ("" if network.training else " in evaluation mode")
    try:
        return read(name, output, clip, layout)
    except (TypeError, ValueError) as error:
        shown = f"{type(unwrapped(network)).__name__} returned {describe(output)}"
        raise type(error)(f"{error} {shown}. {_cure(output, clip, adapted)}") from None


def read(name: str, output: Any, clip: Tensor, layout: str | None = None) -> Prediction:
    """Any form of a network's result for ``clip``, as lists of flows ``(N*(T-1), 2, h, w)``."""

    def rows(flows: Any) -> Any:  # torch 2.6 cannot compile a nested list[Tensor]
        flows = [flows] if isinstance(flows, Tensor) else flows
        clips.check_pyramid(name, flows)
        return clips.flow_rows(name, flows, clip, layout)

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


def expect_rgb(network: nn.Module) -> None:
    """A run shows RGB to a network that states no channels, so later frames must be RGB too."""
    if not hasattr(network, "channels"):
        vars(network)["channels"] = 3


def _as_prediction(name: str, output: Any) -> Prediction:
    if isinstance(output, Prediction):
        return output
    if isinstance(output, Tensor):
        return Prediction(output)
    if isinstance(output, nn.ParameterList):
        return Prediction(list(output))
    checks.check_kind(name, output, Sequence, _FORMS)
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
    if origin := origin_of(unwrapped(network)):
        raise TypeError(
            f"The network must take one clip, but {origin}'s {type(unwrapped(network)).__name__} "
            "is called in another way. Pass flowrecon.models.adapt(network), with no options."
        )
    try:
        return network(clip)
    except Exception as error:
        if isinstance(error, TypeError) and not _takes(network, 1):
            raise TypeError(
                f"The network must take one clip, but {type(unwrapped(network)).__name__} needs "
                "more arguments. If it takes two frames, pass flowrecon.models.adapt(network), "
                "with scale=(black, white) unless it takes them in [0, 1]. For any other call, add "
                "inputs=function, which gets (network, first, second)."
            ) from error
        explain_failure(error, network, clip)
        raise


def explain_failure(
    error: Exception, network: nn.Module, frames: Tensor, inputs: object = None
) -> None:
    """Add to a network's own error a note on the options of ``adapt`` that may mend it.

    ``inputs`` is that option of the adapter which made the call, if one did.
    """
    if isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "allocate memory" in str(error):
        return
    kind, cures = type(unwrapped(network)), []
    if kind.__module__.startswith("flowrecon."):
        return
    start = "" if inputs else 'inputs="clip", '
    if isinstance(inputs, str) and not origin_of(unwrapped(network)):
        if not _takes(network, 2 if inputs == "pair" else 1):
            cures.append(
                'Its arguments do not fit: choose inputs="pair", "stacked", "clip" or a function '
                "(network, first, second)."
            )
    elif inputs is None and frames.dim() == 5:
        cures.append('If it takes (N, 2*C, H, W), pass adapt(network, inputs="stacked").')
    if inputs is None and frames.dim() == 5 and channels_of(network) not in (1, 3):
        cures.append("If it takes only grey or only RGB, set its attribute channels to 1 or 3.")
    if frames.shape[-2] % 64 or frames.shape[-1] % 64:
        cures.append(
            "If its frames' sides must divide by some number, such as 8 or 64, pass "
            f"adapt(network, {start}multiple=64) with that number."
        )
    if cures:
        error.add_note(
            f"{kind.__name__} raised this on frames of shape {tuple(frames.shape)}. "
            f"flowrecon.models.adapt may mend it. {' '.join(cures)}"
        )


def _cure(output: Any, clip: Tensor, adapted: bool) -> str:
    """The call of ``adapt`` that would bring this result to the contract."""
    flows = [output] if isinstance(output, Tensor) else output
    option = "flows=function"
    if _are_flows(output) and not isinstance(output, tuple):
        if any(a.shape[-2] > clip.shape[-2] or a.shape[-1] > clip.shape[-1] for a in flows):
            option = "multiple=n"
    elif isinstance(output, (Mapping, list, tuple)):
        entries = output.items() if isinstance(output, Mapping) else enumerate(output)
        keys = [key for key, part in entries if _are_flows(part)]
        option = " or ".join(f"flows={key!r}" for key in keys[:3]) or option
    meaning = {
        "flows=function": "The function gets the result, and returns its flows.",
        "multiple=n": "n is the number to whose multiple the network pads its frames.",
    }
    start = "" if adapted else 'inputs="clip" and '
    return f"Call flowrecon.models.adapt with {start}{option}. {meaning.get(option, '')}".strip()


def _are_flows(value: Any) -> bool:
    """Whether this has the shape of a pair's flow, or is a list of such."""
    if isinstance(value, (list, tuple)):
        return bool(value) and all(isinstance(part, Tensor) and _are_flows(part) for part in value)
    return isinstance(value, Tensor) and value.dim() in (4, 5) and value.shape[1] == 2


def _takes(network: nn.Module, count: int) -> bool:
    """Whether ``forward`` can be called with so many arguments."""
    try:
        inspect.signature(unwrapped(network).forward).bind(*[None] * count)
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

"""Brings a network that is called in another way to the contract."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core import checks, clips
from flowrecon._core.foreign import describe, origin_of
from flowrecon._core.grey import grey
from flowrecon._core.modules import detached_results, unwrapped
from flowrecon._core.precision import widen
from flowrecon.models import _ptlflow, registry
from flowrecon.network import Prediction, best_first, channels_of, explain_failure, read_result
from flowrecon.ops.pyramid import check_units, resize, resize_flow, to_pixels

Inputs = str | Callable[[nn.Module, Tensor, Tensor], Any]
Picker = str | int | Callable[[Any], Any] | None
_Size = tuple[int, int]


def adapt(
    network: nn.Module,
    *,
    inputs: Inputs = "pair",
    scale: tuple[float, float] = (0, 1),
    multiple: int = 1,
    flows: Picker = None,
    units: str | float = "level",
) -> nn.Module:
    """Wrap a flow network in a module that takes any clip in [0, 1], and returns flows in pixels.

    torchvision's and ptlflow's models need no options. For them, each option that you leave at its
    default takes the value that the model needs. torchvision's RAFT is not recognised if it is
    scripted or has a ``forward`` of its own: give it ``scale=(-1, 1), multiple=8``.

    The adapter repeats grey frames to RGB, unless the network's ``channels`` or its convolutions
    show that it takes grey. Set the adapter's ``channels`` to overrule that. It starts in the
    network's mode, and freezes no batch norm. Its ``iterations`` are torchvision's
    ``num_flow_updates``, or ptlflow's ``iters``. DDP needs ``find_unused_parameters=True`` if the
    network has weights that its flows do not use.

    Args:
        network: It estimates the flow between two frames. It is shared, and not copied.
        inputs: How it is called. ``"pair"`` is ``network(first, second)``. ``"stacked"`` passes
            ``(N, 2*C, H, W)``, and ``"clip"`` passes ``(N, C, 2, H, W)``. Or a function
            ``(network, first, second)`` that calls it, and returns its result.
        scale: The values of black and of white that it expects.
        multiple: The frames are padded with their edge to a multiple of this, half on each side.
            The flows are cropped back. The best then has the frames' size, and coarser levels and
            extras are resampled to cover exactly the frames.
        flows: Picks the flows from its result: a key, an index, or a function of the result.
        units: What its flows are measured in on the padded frames; see
            :func:`~flowrecon.to_pixels`. The adapter returns pixels, so leave the loss's alone.

    Returns:
        A module whose ``network`` is the given one, and whose state dict has that network's own
        keys. It returns a list of flows ``(N, 2*(T-1), h, w)``, or two lists or a
        :class:`Prediction` if the network does. Without options, a network of flowrecon's or one
        that is already adapted comes back as it is.

    Example:
        >>> convolution = torch.nn.Conv2d(6, 2, 8, stride=8)
        >>> network = fr.models.adapt(convolution, inputs="stacked", scale=(-1, 1), multiple=8)
        >>> network(torch.rand(4, 1, 3, 30, 50))[0].shape
        torch.Size([4, 4, 30, 50])
        >>> list(network.state_dict())
        ['weight', 'bias']
    """
    checks.check_kind("network", network, nn.Module, "an nn.Module")
    if not callable(inputs) and inputs not in ("pair", "stacked", "clip"):
        raise ValueError(
            'inputs must be "pair", "stacked", "clip" or a function (network, first, second), '
            f"but got {inputs!r}."
        )
    if not (flows is None or callable(flows) or isinstance(flows, (str, int))):
        raise TypeError(f"flows must be a key, an index or a function, but got {flows!r}.")
    multiple = checks.check_integer("multiple", multiple, 1)
    options = inputs, _check_scale(scale), multiple, flows, check_units(units)
    inner = unwrapped(network)
    is_ours = isinstance(inner, Adapted) or registry.class_of(inner) is not None
    if is_ours and options == ("pair", (0, 1), 1, None, "level"):
        return network
    kinds = {"torchvision": AdaptedTorchvision, "ptlflow": AdaptedPtlflow, None: Adapted}
    return kinds[origin_of(inner)](network, *options)


class Adapted(nn.Module):
    """What `adapt` returns. It runs the network on all pairs of a clip as one batch."""

    clip_layout = "NCTHW"

    def __init__(
        self,
        network: nn.Module,
        inputs: Inputs,
        scale: tuple[float, float],
        multiple: int,
        flows: Picker,
        units: str | float,
    ) -> None:
        super().__init__()
        self.network, self.training = network, network.training
        self.inputs, self.scale, self.multiple = inputs, scale, multiple
        self.flows, self.units = flows, units
        self.channels = _channels_of(unwrapped(network))
        self.least_side = 1
        self.register_load_state_dict_pre_hook(_prefix_keys)

    def forward(self, clip: Tensor) -> Any:
        frames = self._frames(clip)
        batch, count, _, height, width = frames.shape
        top, bottom = clips.margins(height, self.multiple, self.least_side)
        left, right = clips.margins(width, self.multiple, self.least_side)
        images = frames.flatten(0, 1)
        if top + bottom + left + right:
            images = functional.pad(images, (left, right, top, bottom), "replicate")
        if self.scale != (0, 1):
            images = images * (self.scale[1] - self.scale[0]) + self.scale[0]
        images = images.unflatten(0, (batch, count))
        # Each is a copy, since a network may change its input in place, or call `view` on it.
        first, second = (
            part.clone(memory_format=torch.contiguous_format).flatten(0, 1)
            for part in (images[:, :-1], images[:, 1:])
        )
        forward, backward, extras = self._predict(first, second)
        window = _Window((first.shape[2], first.shape[3]), (height, width), top, left)
        lists = [
            [
                flow.unflatten(0, (batch, count - 1)).flatten(1, 2)
                for flow in window.flows(side, self.units)
            ]
            for side in (forward, backward)
            if side is not None
        ]
        if extras is not None:
            return Prediction(lists[0], lists[1] if lists[1:] else None, window.maps(extras))
        return lists[0] if backward is None else tuple(lists)

    def _frames(self, clip: Tensor) -> Tensor:
        """The clip as ``(N, T, C, H, W)``, with the channels that the network takes."""
        checks.check_floating("clip", clip)
        if clip.dim() == 5 and {clip.shape[1], self.channels} == {1, 3}:
            clip = grey(clip).expand(-1, self.channels, -1, -1, -1)
        return clips.as_frames("clip", clip, self.channels).transpose(1, 2)

    def _predict(self, first: Tensor, second: Tensor) -> Prediction:
        try:
            if isinstance(self.inputs, str):
                result = self._call(first, second)
            else:
                result = self.inputs(self.network, first, second)
        except Exception as error:
            explain_failure(error, self.network, first, self.inputs)
            raise
        pairs = first[:, :, None].expand(-1, -1, 2, -1, -1)
        return read_result(self.network, self._pick(result), pairs, adapted=True)

    def _call(self, first: Tensor, second: Tensor) -> Any:
        if self.inputs == "pair":
            return self.network(first, second)
        if self.inputs == "stacked":
            return self.network(torch.cat((first, second), 1))
        return self.network(torch.stack((first, second), 2))

    def _pick(self, result: Any) -> Any:
        if self.flows is None or callable(self.flows):
            return result if self.flows is None else self.flows(result)
        try:
            if isinstance(result, Tensor):
                raise TypeError("An index would pick a sample of the batch.")
            if isinstance(self.flows, str) and not isinstance(result, Mapping):
                return getattr(result, self.flows)
            return result[self.flows]
        except (LookupError, AttributeError, TypeError) as error:
            raise ValueError(
                f"flows is {self.flows!r}, but the network's result has no such entry. In "
                f"{'training' if self.training else 'evaluation'} mode it returned "
                f"{describe(result)}."
            ) from error

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The network's own state dict, which its own project can load."""
        return self.network.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.network.load_state_dict(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update(detached_results(self))
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def extra_repr(self) -> str:
        names = "inputs", "scale", "multiple", "flows", "units", "channels"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class AdaptedTorchvision(Adapted):
    """torchvision's RAFT, whose ``num_flow_updates`` is the attribute ``iterations``."""

    def __init__(self, network: nn.Module, *options: Any) -> None:
        super().__init__(network, *options)
        self.scale = (-1, 1) if self.scale == (0, 1) else self.scale
        self.multiple = math.lcm(self.multiple, 8)
        # It refuses frames on which the coarsest level of the costs would have only one pixel.
        self.least_side = 8 * 2 ** getattr(unwrapped(network).corr_block, "num_levels", 4)
        self.iterations = 12

    def _call(self, first: Tensor, second: Tensor) -> Any:
        return self.network(first, second, checks.check_integer("iterations", self.iterations, 1))

    def _predict(self, first: Tensor, second: Tensor) -> Prediction:
        block = unwrapped(self.network).corr_block
        try:
            return super()._predict(first, second)
        finally:
            # It keeps its last cost volume, which would fill a pickle and stop `deepcopy`.
            if isinstance(getattr(block, "corr_pyramid", None), list):
                block.corr_pyramid = [torch.tensor(0)]


class AdaptedPtlflow(Adapted):
    """A model of ptlflow, which scales and pads its frames itself."""

    def __init__(self, network: nn.Module, *options: Any) -> None:
        super().__init__(network, *options)
        self.channels = 3
        self.least_side = _ptlflow.least_side(unwrapped(network))
        _ptlflow.stop_tiling(unwrapped(network))

    @property
    def iterations(self) -> int | None:
        """The model's ``iters``, if it has that number."""
        iterations = getattr(unwrapped(self.network), "iters", None)
        return iterations if isinstance(iterations, int) else None

    @iterations.setter
    def iterations(self, count: int) -> None:
        if self.iterations is None:
            raise AttributeError(f"{type(self.network).__name__} has no number of iterations.")
        unwrapped(self.network).iters = checks.check_integer("iterations", count, 1)

    def _predict(self, first: Tensor, second: Tensor) -> Prediction:
        _ptlflow.clear_caches(self.network)
        try:
            return super()._predict(first, second)
        finally:
            _ptlflow.clear_caches(self.network)

    def _call(self, first: Tensor, second: Tensor) -> Any:
        return self.network(_ptlflow.inputs(first, second, self.network.training))

    def _pick(self, result: Any) -> Any:
        if self.flows is None and isinstance(result, Mapping):
            return _ptlflow.flows(unwrapped(self.network), result)
        return super()._pick(result)


class _Window:
    """The place of the frames within the padded frames, to which it crops the network's results."""

    def __init__(self, padded: _Size, size: _Size, top: int, left: int) -> None:
        self.padded, self.size = padded, size
        self.box = ..., slice(top, top + size[0]), slice(left, left + size[1])

    def flows(self, flows: Any, units: str | float) -> list[Tensor]:
        """Each flow in its own pixels, covering exactly the frames.

        The padding is no whole number of a coarse level's pixels. So a level is cropped at full
        size, and only those that are coarser than the best are shrunk again.
        """
        flows = [to_pixels(widen(flow), self.padded, units) for flow in flows]
        if self.padded == self.size:
            return flows
        top = best_first(flows)[0]
        cropped = []
        for flow in flows:
            size = self.size if flow.shape == flows[top].shape else self._size_of(flow)
            cropped.append(resize_flow(resize_flow(flow, self.padded)[self.box], size))
        # On frames of a pixel or two, a coarse level would tie with the best, and win.
        return cropped if best_first(cropped)[0] == top else [*cropped, cropped[top]]

    def maps(self, value: Any) -> Any:
        """The same for the maps among a network's extras, whose values are not rescaled."""
        if isinstance(value, Mapping):
            return {name: self.maps(part) for name, part in value.items()}
        if isinstance(value, (list, tuple)):  # a tuple stands for the two directions
            return (tuple if isinstance(value, tuple) else list)(map(self.maps, value))
        if not isinstance(value, Tensor) or value.dim() < 4 or self.padded == self.size:
            return value
        planes = resize(resize(value.flatten(1, -3), self.padded)[self.box], self._size_of(value))
        return planes.unflatten(1, value.shape[1:-2])

    def _size_of(self, level: Tensor) -> _Size:
        sides = zip(level.shape[-2:], self.size, self.padded, strict=True)
        height, width = ((side * own + padded - 1) // padded for side, own, padded in sides)
        return height, width


def _check_scale(scale: Sequence[float]) -> tuple[float, float]:
    try:
        black, white = map(float, () if isinstance(scale, str) else scale)
    except (TypeError, ValueError):
        black = white = math.nan
    if not 0 < abs(white - black) < math.inf:
        raise ValueError(
            "scale must be the values of black and of white, such as (-1, 1) or (0, 255), but got "
            f"{scale!r}."
        )
    return black, white


def _channels_of(network: nn.Module) -> int:
    """1 if the network says so or its convolutions show it, and otherwise 3.

    Other values of a network's ``channels`` are not taken, since they often count its features.
    """
    if (stated := channels_of(network)) in (1, 3):
        return stated
    kinds = nn.Conv2d, nn.Conv3d
    taken = [layer.in_channels for layer in network.modules() if isinstance(layer, kinds)]
    return 1 if taken and taken[0] in (1, 2) and not {3, 6} & set(taken) else 3


def _prefix_keys(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A module that holds an adapter loads each of its parts by the path of attributes to it."""
    own = {key: state.pop(key) for key in list(state) if key.startswith(prefix)}
    state.update({f"{prefix}network.{key.removeprefix(prefix)}": own[key] for key in own})

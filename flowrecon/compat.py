"""Other projects' layers on our kernels, under their own names and arguments.

Moving over from FlowNet2, PWC-Net, pytorch-pwc, softmax-splatting, RAFT or SEA-RAFT is one changed
import.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.options import OptionsModule
from flowrecon._core.precision import widen, working_dtype
from flowrecon._kernels.correlation import check_volume
from flowrecon._kernels.gaps import surely_within
from flowrecon.ops import CorrelationPyramid, Resample2d, correlation, splat
from flowrecon.ops.splatting import SOFTMAX_REACH, values_and_weight

__all__ = [
    "AlternateCorrBlock",
    "ChannelNorm",
    "CorrBlock",
    "Correlation",
    "CorrelationFunction",
    "FunctionCorrelation",
    "FunctionSoftsplat",
    "ModuleCorrelation",
    "ModuleSoftsplat",
    "Resample2d",
    "softsplat",
]

# Each of Correlation's options, and its least value.
_LEAST = {"pad_size": 0, "kernel_size": 1, "max_displacement": 0, "stride1": 1, "stride2": 1}

_SPLAT_MODES = ("sum", "avg", "linear", "soft")
_OLDER_SPLAT_MODES = dict(
    zip(("summation", "average", "linear", "softmax"), _SPLAT_MODES, strict=True)
)
_DENOMINATORS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "addeps": lambda mass, eps: mass + eps,
    "zeroeps": lambda mass, eps: mass.masked_fill(mass == 0, 1),
    "clipeps": lambda mass, eps: mass.clamp(min=eps),
}
_EPS = 1e-7


def _correlation_options(*values: int) -> list[int]:
    pairs = zip(_LEAST.items(), values, strict=True)
    return [checks.check_integer(name, value, least) for (name, least), value in pairs]


class CorrelationFunction:
    """:class:`Correlation` as FlowNet2's autograd function, with that one's defaults."""

    @staticmethod
    def apply(
        input1: Tensor,
        input2: Tensor,
        pad_size: int = 3,
        kernel_size: int = 3,
        max_displacement: int = 20,
        stride1: int = 1,
        stride2: int = 2,
        corr_multiply: int = 1,
    ) -> Tensor:
        """The cost volume of ``input1`` and ``input2``."""
        pad, kernel, reach, stride, step = _correlation_options(
            pad_size, kernel_size, max_displacement, stride1, stride2
        )
        checks.check_pair(input1, input2, ("input1", "input2"))
        margin, window, radius = pad - reach, (kernel - 1) // 2 * 2 + 1, reach // step
        if (margin, kernel, stride) == (0, 1, 1):
            return correlation(input1, input2, radius=radius, dilation=step)

        batch, _, height, width = input1.shape
        if height + 2 * margin < window or width + 2 * margin < window:
            raise ValueError(
                f"Inputs of {height}x{width} leave no result with pad_size={pad}, "
                f"kernel_size={kernel} and max_displacement={reach}."
            )
        added = 2 * margin * (height + width + 2 * margin) if margin > 0 else 0
        check_volume(0, batch * (2 * radius + 1) ** 2 * added)
        volume = correlation(widen(input1), widen(input2), radius=radius, dilation=step)
        volume = functional.pad(volume, (margin,) * 4).contiguous()  # MPS mispools other layouts
        # An even kernel has the taps of the odd one below it, but divides by its own area.
        volume = functional.avg_pool2d(volume, window, stride) * (window / kernel) ** 2
        return volume.to(torch.promote_types(input1.dtype, input2.dtype))


class Correlation(OptionsModule):
    """The cost volume of FlowNet2, NVlabs' PWC-Net and ARFlow.

    Args:
        pad_size: The zeros around both inputs.
        kernel_size: The side of the window whose products are averaged, with the channels. It
            must be given: the original divides by zero at its default.
        max_displacement: How far the search reaches, in pixels.
        stride1: The distance between windows.
        stride2: The distance between displacements.
        corr_multiply: Has no effect, as in the original.

    Example:
        >>> layer = fr.compat.Correlation(20, 1, 20, 1, 2)  # FlowNetC's
        >>> layer(torch.rand(1, 8, 6, 10), torch.rand(1, 8, 6, 10)).shape
        torch.Size([1, 441, 6, 10])
    """

    def __init__(
        self,
        pad_size: int = 0,
        kernel_size: int = 0,
        max_displacement: int = 0,
        stride1: int = 1,
        stride2: int = 2,
        corr_multiply: int = 1,
    ) -> None:
        super().__init__()
        self.pad_size, self.kernel_size, self.max_displacement, self.stride1, self.stride2 = (
            _correlation_options(pad_size, kernel_size, max_displacement, stride1, stride2)
        )
        self.corr_multiply = checks.plain(corr_multiply)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """``(N, displacements, H', W')`` from two ``(N, C, H, W)``, with y as the slow index."""
        return CorrelationFunction.apply(input1, input2, *[getattr(self, name) for name in _LEAST])


class ChannelNorm(nn.Module):
    """FlowNet2's length of each pixel's vector of channels, with a gradient of 0 where it is 0.

    Args:
        norm_deg: Has no effect, as in the original.

    Example:
        >>> fr.compat.ChannelNorm()(torch.tensor([3.0, 4.0]).view(1, 2, 1, 1))
        tensor([[[[5.]]]])
    """

    def __init__(self, norm_deg: int = 2) -> None:
        super().__init__()
        self.norm_deg = checks.plain(norm_deg)

    def forward(self, input1: Tensor) -> Tensor:
        """``(N, 1, H, W)`` from ``(N, C, H, W)``."""
        checks.check_image("input1", input1)
        square = widen(input1).square().sum(1, keepdim=True)
        zero = square == 0
        return square.masked_fill(zero, 1).sqrt().masked_fill(zero, 0).to(input1.dtype)


def _one_of(**spellings: Tensor | None) -> Tensor:
    given = [tensor for tensor in spellings.values() if tensor is not None]
    if len(given) != 1:
        raise TypeError(f"Give exactly one of {', '.join(spellings)}, but got {len(given)}.")
    return given[0]


def FunctionCorrelation(
    tenOne: Tensor | None = None,
    tenTwo: Tensor | None = None,
    *,
    tenFirst: Tensor | None = None,
    tenSecond: Tensor | None = None,
    tensorFirst: Tensor | None = None,
    tensorSecond: Tensor | None = None,
) -> Tensor:
    """pytorch-pwc's cost volume, :func:`flowrecon.correlation` with its 81 displacements.

    The other four keywords are what older copies call the same two ``(N, C, H, W)`` inputs.

    Example:
        >>> a, b = torch.rand(2, 1, 8, 6, 10)
        >>> fr.compat.FunctionCorrelation(tenOne=a, tenTwo=b).shape
        torch.Size([1, 81, 6, 10])
    """
    first = _one_of(tenOne=tenOne, tenFirst=tenFirst, tensorFirst=tensorFirst)
    second = _one_of(tenTwo=tenTwo, tenSecond=tenSecond, tensorSecond=tensorSecond)
    checks.check_pair(first, second, ("tenOne", "tenTwo"))
    return correlation(first, second, radius=4)


class ModuleCorrelation(nn.Module):
    """:func:`FunctionCorrelation` as a module."""

    def forward(self, *inputs: Tensor, **named: Tensor) -> Tensor:
        return FunctionCorrelation(*inputs, **named)


def softsplat(tenIn: Tensor, tenFlow: Tensor, tenMetric: Tensor | None, strMode: str) -> Tensor:
    """softmax-splatting's forward warp, with its own treatment of faint and empty pixels.

    Args:
        tenIn: ``(N, C, H, W)``.
        tenFlow: ``(N, 2, H, W)`` in pixels.
        tenMetric: ``(N, 1, H, W)`` for ``"linear"`` and ``"soft"``, and otherwise ``None``. Its
            exponential never overflows. Values more than 1000 below their sample's largest (100 on
            Apple's GPUs) may count as equal.
        strMode: ``"sum"``; or the average that is plain (``"avg"``), weighted by the metric
            (``"linear"``) or by its exponential (``"soft"``). A suffix guards the division:
            ``"-addeps"``, the default, adds 1e-7; ``"-clipeps"`` divides by 1e-7 at least; and
            ``"-zeroeps"`` by 1 in place of 0. Any other leaves it unguarded.

    Example:
        >>> image, flow = torch.tensor([[[[2.0, 4.0, 8.0]]]]), torch.zeros(1, 2, 1, 3)
        >>> flow[0, 0, 0, 0] = 1
        >>> fr.compat.softsplat(tenIn=image, tenFlow=flow, tenMetric=None, strMode="avg")
        tensor([[[[0.0000, 3.0000, 8.0000]]]])
    """
    mode, *suffixes = strMode.split("-") if isinstance(strMode, str) else [strMode]
    checks.check_choice("strMode", mode, _SPLAT_MODES)
    if (tenMetric is None) != (mode in ("sum", "avg")):
        raise ValueError(
            f"strMode={strMode!r} {'needs a' if tenMetric is None else 'takes no'} tenMetric."
        )
    checks.check_image("tenIn", tenIn)
    checks.check_flow("tenFlow", tenFlow)
    checks.check_same_frame("tenFlow", tenFlow, "tenIn", tenIn)
    if mode == "sum":
        return splat(tenIn, tenFlow)

    values, weight = values_and_weight(tenIn, tenMetric, ("tenIn", "tenMetric"))
    weight, eps = _exponential(weight) if mode == "soft" else (weight, _EPS)
    values = values if mode == "avg" else values * weight
    total, mass = splat(torch.cat((values, weight), 1), tenFlow).split((values.shape[1], 1), 1)
    guard = _DENOMINATORS.get(suffixes[0] if suffixes else "addeps")
    return (total / (guard(mass, eps) if guard else mass)).to(tenIn.dtype)


def _exponential(metric: Tensor) -> tuple[Tensor, Tensor | float]:
    """``exp(metric)`` and `_EPS`, both divided by a factor that keeps them finite."""
    reach = SOFTMAX_REACH[metric.dtype]
    if not metric.numel() or surely_within(metric, -reach, reach):
        return metric.exp(), _EPS
    # One factor serves a whole sample, so in float32 it would wipe out the fainter pixels.
    metric = metric if metric.is_mps else metric.double()
    reach = SOFTMAX_REACH[metric.dtype]
    shift = (metric.detach().nan_to_num().amax((2, 3), keepdim=True) - reach).clamp(min=0)
    # A metric of -inf hides its pixel. The guard stays far below the faintest of the others.
    weight = (metric - shift).clamp(min=-reach).exp().masked_fill(metric == -torch.inf, 0)
    return weight, _EPS * (-shift.clamp(max=reach)).exp()


def FunctionSoftsplat(
    tenInput: Tensor, tenFlow: Tensor, tenMetric: Tensor | None, strType: str
) -> Tensor:
    """:func:`softsplat` as it was called until January 2022, with the guard of ``"-zeroeps"``.

    ``strType`` is ``"summation"``, ``"average"``, ``"linear"`` or ``"softmax"``. The first two
    ignore ``tenMetric``.
    """
    checks.check_choice("strType", strType, tuple(_OLDER_SPLAT_MODES))
    mode = _OLDER_SPLAT_MODES[strType]
    weighted = mode in ("linear", "soft")
    if weighted and tenMetric is None:
        raise ValueError(f"strType={strType!r} needs a tenMetric.")
    return softsplat(tenInput, tenFlow, tenMetric if weighted else None, f"{mode}-zeroeps")


class ModuleSoftsplat(OptionsModule):
    """:func:`FunctionSoftsplat` with a fixed ``strType``."""

    def __init__(self, strType: str) -> None:
        super().__init__()
        checks.check_choice("strType", strType, tuple(_OLDER_SPLAT_MODES))
        self.strType = strType

    def forward(self, tenInput: Tensor, tenFlow: Tensor, tenMetric: Tensor | None) -> Tensor:
        return FunctionSoftsplat(tenInput, tenFlow, tenMetric, self.strType)


def _origins(like: Tensor, dtype: torch.dtype) -> Tensor:
    """Each pixel's own position, as ``(2, h, w)`` with x first.

    TorchScript compiles this, so it cannot call the kernels' `pixel_origins`, which reads a global.
    """
    y = torch.arange(like.shape[2], dtype=dtype, device=like.device)
    x = torch.arange(like.shape[3], dtype=dtype, device=like.device)
    return torch.stack(torch.broadcast_tensors(x, y[:, None]))


class _Features:
    """What a :class:`CorrBlock` keeps of one pair of frames."""

    def __init__(self, fmap1: Tensor, fmap2: Tensor, levels: int, radius: int) -> None:
        checks.check_pair(fmap1, fmap2, ("fmap1", "fmap2"))
        self.maps, self.levels, self.radius = (fmap1, fmap2), levels, radius
        self.dtype = working_dtype(fmap1, fmap2)
        self.origins = _origins(fmap1, self.dtype)
        self.pyramid = self._pyramid(radius)

    def look_up(self, coords: Tensor, dilation: Tensor | None) -> Tensor:
        checks.check_flow("coords", coords)
        checks.check_same_frame("coords", coords, "the features", self.maps[0])
        flow = coords - self.origins
        if dilation is None:
            return self.pyramid(flow)
        checks.check_image("dilation", dilation, 1)
        checks.check_same_frame("dilation", dilation, "coords", coords)
        learnt = dilation.requires_grad and torch.is_grad_enabled()
        if not learnt and (dilation == 1).all():
            return self.pyramid(flow)
        return self._dilated(flow, dilation)

    def _dilated(self, flow: Tensor, dilation: Tensor) -> Tensor:
        """The kernels search in steps of one pixel, so each place takes a lookup of its own."""
        point, steps = self._pyramid(0), range(-self.radius, self.radius + 1)
        shifts = flow.new_tensor([(dx, dy) for dx in steps for dy in steps])[..., None, None]
        costs = [
            point(flow + 2**level * shift * dilation)[:, level].clone()
            for level in range(self.levels)
            for shift in shifts
        ]
        return torch.stack(costs, 1)

    def _pyramid(self, radius: int) -> CorrelationPyramid:
        a, b = (fmap.to(self.dtype) for fmap in self.maps)
        return CorrelationPyramid(a, b, levels=self.levels, radius=radius)


class CorrBlock(nn.Module):
    """RAFT's lookup at absolute coordinates, on :class:`flowrecon.CorrelationPyramid`.

    The code of RAFT and of SEA-RAFT gives the features to the constructor and calls the object.
    torchvision's leaves them out, and calls :meth:`build_pyramid` and :meth:`index_pyramid`. Those
    two also work under ``torch.jit.script``. SEA-RAFT halves its features by bilinear
    interpolation, which gives the same levels as RAFT's pooling.

    Args:
        fmap1: ``(N, C, h, w)``.
        fmap2: The same shape.
        num_levels: The number of scales. SEA-RAFT passes its ``args`` in this place.
        radius: How many of a level's pixels the search reaches in each direction.
        args: SEA-RAFT's options, whose ``corr_levels`` and ``corr_radius`` replace those two.

    Example:
        >>> fmap1, fmap2 = torch.rand(2, 1, 8, 16, 20)
        >>> fr.compat.CorrBlock(fmap1, fmap2, radius=3)(torch.rand(1, 2, 16, 20)).shape
        torch.Size([1, 196, 16, 20])
    """

    def __init__(
        self,
        fmap1: Tensor | None = None,
        fmap2: Tensor | None = None,
        num_levels: Any = 4,
        radius: int = 4,
        *,
        args: Any = None,
    ) -> None:
        super().__init__()
        if args is not None or hasattr(num_levels, "corr_levels"):
            options = num_levels if args is None else args
            num_levels, radius = options.corr_levels, options.corr_radius
        self.num_levels = checks.check_integer("num_levels", num_levels, 1)
        self.radius = checks.check_integer("radius", radius, 0)
        self.out_channels = self.num_levels * (2 * self.radius + 1) ** 2
        self._built: _Features | None = None
        if fmap1 is not None or fmap2 is not None:
            self.build_pyramid(fmap1, fmap2)  # type: ignore[arg-type]

    def build_pyramid(self, fmap1: Tensor, fmap2: Tensor) -> None:
        """Take the features of a pair of frames, in place of any before."""
        if torch.jit.is_scripting():
            self._table = torch.ops.flowrecon._feature_table(fmap1, fmap2, self.num_levels)
        else:
            self._built = _Features(fmap1, fmap2, self.num_levels, self.radius)

    def index_pyramid(self, centroids_coords: Tensor) -> Tensor:
        """The same as calling the object."""
        if torch.jit.is_scripting():
            return self.forward(centroids_coords)
        else:
            return self(centroids_coords)

    def forward(self, coords: Tensor, dilation: Tensor | None = None) -> Tensor:
        """``(N, out_channels, h, w)``, in float32 at least.

        Args:
            coords: ``(N, 2, h, w)``: each pixel's own position plus its flow, x first.
            dilation: ``(N, 1, h, w)``: the step between the places that each pixel searches, in
                a level's pixels. SEA-RAFT passes ones. Other steps take far longer.
        """
        if torch.jit.is_scripting():
            if dilation is not None:
                raise ValueError("A scripted CorrBlock takes no dilation.")
            flow = coords - _origins(coords, self._table.dtype)
            return torch.ops.flowrecon._lookup(
                flow.to(self._table.dtype), self._table, self.num_levels, self.radius
            )
        else:
            if self._built is None:
                raise RuntimeError(
                    "CorrBlock has no features. Pass them, or call build_pyramid first."
                )
            return self._built.look_up(coords, dilation)

    def __prepare_scriptable__(self) -> Self:
        # TorchScript cannot hold a pyramid, so a scripted block keeps the table of its features.
        self._table = torch.empty(0)
        return self

    def __getstate__(self) -> dict[str, object]:
        # A network keeps its block after a step, and the features' graph cannot be copied.
        return {**super().__getstate__(), "_built": None}

    def extra_repr(self) -> str:
        return f"num_levels={self.num_levels}, radius={self.radius}"


class AlternateCorrBlock(CorrBlock):
    """:class:`CorrBlock`, which stores no volume either. Here ``coords`` gets its gradient too."""

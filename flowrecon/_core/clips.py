"""The layouts of clips and flow pyramids, and their conversion to batches of frame pairs."""

from collections.abc import Sequence

from torch import SymInt, Tensor, nn

from flowrecon._core import checks

# The orders of a 5-D clip's dimensions. None means NCTHW, which the first call then verifies.
LAYOUTS = (None, "NCTHW", "NTCHW")

_USE_5D = "Under nn.DataParallel, pass flows as (N, 2, T-1, h, w)."
_FROM_MEAN = " The channels are those of mean and std. For grey frames give them one value."


def _layout_hint(clip: Tensor, channels: int | None = None) -> str:
    """What to do if the clip looks like one of the other usual layouts."""
    usual = (channels,) if channels else (1, 3)
    if clip.dim() == 5 and clip.shape[2] in usual and clip.shape[1] > 1:
        return " If the clip is (N, T, C, H, W), pass clip.transpose(1, 2)."
    if clip.dim() == 5 and clip.shape[4] in usual and clip.shape[1] > 1:
        return " If the clip is (N, T, H, W, C), pass clip.permute(0, 4, 1, 2, 3)."
    return ""


def channels_first(clip: Tensor, layout: str | None) -> Tensor:
    """A 5-D clip of this layout as ``(N, C, T, H, W)``, or the other way round."""
    swaps = layout == "NTCHW" and isinstance(clip, Tensor) and clip.dim() == 5
    return clip.transpose(1, 2) if swaps else clip


def check_one_direction(name: str, flows: Sequence[Tensor], for_both: str) -> None:
    """Refuse what may be a network's ``(forward, backward)``. ``for_both`` says how to pass it."""
    if not isinstance(flows, (list, tuple)) or len(flows) != 2:
        return
    are_tensors = all(isinstance(flow, Tensor) for flow in flows)
    if isinstance(flows, tuple) and are_tensors and flows[0].shape == flows[1].shape:
        raise ValueError(
            f"{name} is a tuple of two tensors of one shape. They could be the forward and the "
            f"backward flow, or two iterations. For both directions, {for_both}. For iterations, "
            "use a list. If the second is no flow, but a confidence for example, leave it out."
        )
    if all(isinstance(side, (list, tuple)) for side in flows):
        raise TypeError(
            f"{name} must be one list of flows, but holds two. For both directions, {for_both}."
        )


def check_pyramid(name: str, flows: Sequence[Tensor]) -> None:
    kinds = list, tuple, nn.ParameterList, Sequence
    checks.check_kind(name, flows, kinds, "a list or tuple of flows", " Pass one level as [flow].")
    if not flows:
        raise ValueError(f"{name} must hold at least one flow, but is empty.")
    for level, flow in enumerate(flows):
        checks.check_floating(f"{name}[{level}]", flow)
        if flow.dim() not in (4, 5) or 0 in flow.shape[-2:]:
            raise ValueError(
                f"{name}[{level}] must be (N, 2, T-1, h, w), (N, 2*(T-1), h, w) or "
                f"(N*(T-1), 2, h, w) with h and w above 0, but got {tuple(flow.shape)}."
            )


def as_frames(
    name: str, clip: Tensor, channels: int | None, flow: Tensor | None = None, advice: str = ""
) -> Tensor:
    """View a clip as ``(N, C, T, H, W)``. ``advice`` goes into the error if that fails.

    A stacked clip does not say where its frames end. ``channels`` does, if it is known; or
    else the number of pairs in ``flow``, for grey or colour frames.
    """
    checks.check_floating(name, clip)
    shape = clip.shape
    if clip.dim() == 5 and 0 not in shape[1:]:
        if (channels is None or channels == shape[1]) and shape[2] > 1:
            return clip
    elif clip.dim() == 4 and 0 not in shape[1:]:
        size = channels or (flow is not None and _stacked_channels(name, clip, flow))
        if size and shape[1] % size == 0 and shape[1] > size:
            return clip.unflatten(1, (shape[1] // size, size)).transpose(1, 2)
    wanted = channels or "C"
    raise ValueError(
        f"{name} must be (N, {wanted}, T, H, W) or (N, T*{wanted}, H, W) with at least 2 frames "
        f"that are not empty, but got {tuple(shape)}.{advice}{_layout_hint(clip, channels)}"
    )


def read_frames(
    name: str, clip: Tensor, flow: Tensor, mean: Tensor | None, std: Tensor | None, clamp: bool
) -> Tensor:
    """The clip as ``(N, C, T, H, W)``, with its normalisation undone."""
    channels = len(mean) if mean is not None and len(mean) > 1 else None
    frames = as_frames(name, clip, channels, flow, _FROM_MEAN if channels else "")
    if mean is not None and std is not None:
        checks.check_same_device(name, clip, "the module", mean)
        frames = (frames * std.view(-1, 1, 1, 1)).add_(mean.view(-1, 1, 1, 1)).to(clip.dtype)
    return frames.clamp(0, 1) if clamp else frames


def _stacked_channels(name: str, clip: Tensor, flow: Tensor) -> int:
    batch, stacked = clip.shape[:2]
    if flow.dim() == 5:
        pairs = flow.shape[2]
    elif flow.shape[0] == batch or batch == 0:
        pairs = flow.shape[1] // 2
    else:
        pairs = flow.shape[0] // batch
    for channels in (3, 1):
        if stacked == channels * (pairs + 1):
            return channels
    raise ValueError(
        f"{name} of shape {tuple(clip.shape)} is not a stack of grey or colour frames for flows of "
        f"shape {tuple(flow.shape)}. Pass other channel counts as (N, C, T, H, W). {_USE_5D}"
    )


def flow_rows(
    name: str, flows: Sequence[Tensor], frames: Tensor, layout: str | None
) -> list[Tensor]:
    """Flows of any layout as ``(N*(T-1), 2, h, w)``. A 5-D one comes in the layout of its clip."""
    found = []
    for level, flow in enumerate(flows):
        if layout == "NTCHW" and flow.dim() == 5 and flow.shape[2] != 2:
            raise ValueError(
                f'{name}[{level}] must be (N, T-1, 2, h, w) under layout="NTCHW", or have four '
                f"dimensions, but has shape {tuple(flow.shape)}."
            )
        found.append(_as_rows(f"{name}[{level}]", channels_first(flow, layout), frames))
        (h, w), (height, width) = flow.shape[-2:], frames.shape[3:]
        # Comparing symbolic sizes would narrow the shapes that an exported program accepts.
        if not isinstance(h + w + height + width, SymInt) and (h > height or w > width):
            _refuse_larger(f"{name}[{level}]", (h, w), (height, width))
    return found


def _refuse_larger(name: str, size: tuple[int, int], frame_size: tuple[int, int]) -> None:
    # PWC-Net stretches frames to a multiple of 64, or of 16. On frames with a side below 16, its
    # levels are thus larger than the frames, and still cover exactly those.
    for multiple, strides in ((64, (4, 8, 16, 32)), (16, (4, 8))):
        height, width = (-(-side // multiple) * multiple for side in frame_size)
        if any(size == (height // stride, width // stride) for stride in strides):
            return
    raise ValueError(
        f"{name} is {size[0]}x{size[1]}, which is larger than the frames, {frame_size[0]}x"
        f"{frame_size[1]}. If the network pads its input, crop that padding from the flow. If it "
        "stretches its input, apply resize_flow. If height and width are swapped, swap them back."
    )


def _as_rows(name: str, flow: Tensor, frames: Tensor) -> Tensor:
    checks.check_same_device(name, flow, "clip", frames)
    batch, pairs = frames.shape[0], frames.shape[2] - 1
    leading = tuple(flow.shape[:-2])
    if leading == (batch * pairs, 2):
        return flow
    if leading == (batch, 2, pairs):
        return _rows(flow)
    if leading == (batch, 2 * pairs):
        return flow.reshape(batch * pairs, 2, *flow.shape[2:])
    clips = f"{batch} clips of {pairs + 1} frames need"
    # The flows would fit if the clip's second dimension were its frames.
    swapped = frames.shape[1] - 1
    fits = leading in ((batch * swapped, 2), (batch, 2, swapped), (batch, 2 * swapped))
    if fits and swapped:
        hint = _layout_hint(frames) or _layout_hint(frames, frames.shape[2])
        other = f" {_USE_5D}" if leading[1:] == (2,) else ""
        raise ValueError(
            f"{name} has {swapped} flows a clip, but the clip's shape, {tuple(frames.shape)}, "
            f"means {pairs + 1} frames of {frames.shape[1]} channels.{hint}{other}"
        )
    if leading[1:] == (2,):
        raise ValueError(f"{name} has {leading[0]} rows, but {clips} {batch * pairs}. {_USE_5D}")
    raise ValueError(
        f"{name} has shape {tuple(flow.shape)}, but {clips} ({batch}, 2, {pairs}, h, w), "
        f"({batch}, {2 * pairs}, h, w) or ({batch * pairs}, 2, h, w). Leave out what is no flow, "
        "such as a confidence."
    )


def margins(side: int, multiple: int, least: int) -> tuple[int, int]:
    """The padding before and after a side, split as RAFT's and ptlflow's scripts split it."""
    extra = multiple * max((side + multiple - 1) // multiple, -(-least // multiple)) - side
    return extra // 2, extra - extra // 2


def split_pairs(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Frames t and t+1 of ``(N, C, T, H, W)``, each as ``(N*(T-1), C, H, W)``."""
    if frames.shape[2] == 2:
        return frames.select(2, 0), frames.select(2, 1)
    return _rows(frames[:, :, :-1]), _rows(frames[:, :, 1:])


def _rows(sequence: Tensor) -> Tensor:
    return sequence.transpose(1, 2).flatten(0, 1)

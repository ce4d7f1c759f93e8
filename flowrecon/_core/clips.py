"""The layouts of clips and flow pyramids, and the way from each to rows of frame pairs."""

from collections.abc import Sequence

from torch import Tensor, nn

from flowrecon._core import checks

_USE_5D = "Under nn.DataParallel, pass flows as (N, 2, T-1, h, w)."


def layout_hint(clip: Tensor, channels: int | None = None) -> str:
    """What to do if the clip looks like one of the other usual layouts."""
    usual = (channels,) if channels else (1, 3)
    if clip.dim() == 5 and clip.shape[2] in usual and clip.shape[1] > 1:
        return " If the clip is (N, T, C, H, W), pass clip.transpose(1, 2)."
    if clip.dim() == 5 and clip.shape[4] in usual and clip.shape[1] > 1:
        return " If the clip is (N, T, H, W, C), pass clip.permute(0, 4, 1, 2, 3)."
    return ""


def check_pyramid(name: str, flows: Sequence[Tensor]) -> None:
    if not isinstance(flows, (list, tuple, nn.ParameterList, Sequence)):
        raise TypeError(
            f"{name} must be a list or tuple of flows, but got {type(flows).__name__}. "
            "Pass one level as [flow]."
        )
    if not flows:
        raise ValueError(f"{name} must hold at least one flow, but is empty.")
    for level, flow in enumerate(flows):
        checks.check_floating(f"{name}[{level}]", flow)
        if flow.dim() not in (4, 5) or 0 in flow.shape[-2:]:
            raise ValueError(
                f"{name}[{level}] must be (N, 2, T-1, h, w), (N, 2*(T-1), h, w) or "
                f"(N*(T-1), 2, h, w) with h and w above 0, but got {tuple(flow.shape)}."
            )


def as_frames(name: str, clip: Tensor, flow: Tensor, channels: int | None) -> Tensor:
    """View a clip as ``(N, C, T, H, W)``.

    A stacked clip does not say where its frames end. ``channels`` does, if it is known; or
    else the number of pairs in ``flow``, for grey or colour frames.
    """
    checks.check_floating(name, clip)
    if clip.dim() not in (4, 5) or 0 in clip.shape[1:]:
        raise ValueError(
            f"{name} must be (N, C, T, H, W) or (N, T*C, H, W) with frames that are not empty, "
            f"but got {tuple(clip.shape)}."
        )
    if clip.dim() == 4:
        size = channels or _stacked_channels(name, clip, flow)
        if clip.shape[1] % size == 0 and clip.shape[1] > size:
            return clip.unflatten(1, (clip.shape[1] // size, size)).transpose(1, 2)
    elif (channels is None or channels == clip.shape[1]) and clip.shape[2] > 1:
        return clip
    grey = " as mean and std have. For grey frames give them one value." if channels else "."
    raise ValueError(
        f"{name} has shape {tuple(clip.shape)}, but as (N, C, T, H, W) or (N, T*C, H, W) it must "
        f"hold at least 2 frames{f' of {channels} channels,' if channels else ''}{grey}"
        f"{layout_hint(clip, channels)}"
    )


def read_frames(
    name: str, clip: Tensor, flow: Tensor, mean: Tensor | None, std: Tensor | None, clamp: bool
) -> Tensor:
    """The clip as ``(N, C, T, H, W)``, with its normalisation undone."""
    frames = as_frames(name, clip, flow, len(mean) if mean is not None and len(mean) > 1 else None)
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


def flatten_flow(name: str, flow: Tensor, frames: Tensor) -> Tensor:
    """A flow in any of the three layouts as ``(N*(T-1), 2, h, w)``."""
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
        hint = layout_hint(frames) or layout_hint(frames, frames.shape[2])
        other = f" {_USE_5D}" if leading[1:] == (2,) else ""
        raise ValueError(
            f"{name} has {swapped} flows a clip, but the clip's shape, {tuple(frames.shape)}, "
            f"means {pairs + 1} frames of {frames.shape[1]} channels.{hint}{other}"
        )
    if leading[1:] == (2,):
        raise ValueError(f"{name} has {leading[0]} rows, but {clips} {batch * pairs}. {_USE_5D}")
    raise ValueError(
        f"{name} has shape {tuple(flow.shape)}, but {clips} ({batch}, 2, {pairs}, h, w), "
        f"({batch}, {2 * pairs}, h, w) or ({batch * pairs}, 2, h, w)."
    )


def split_pairs(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Frames t and t+1 of ``(N, C, T, H, W)``, each as ``(N*(T-1), C, H, W)``."""
    if frames.shape[2] == 2:
        return frames.select(2, 0), frames.select(2, 1)
    return _rows(frames[:, :, :-1]), _rows(frames[:, :, 1:])


def _rows(sequence: Tensor) -> Tensor:
    return sequence.transpose(1, 2).flatten(0, 1)

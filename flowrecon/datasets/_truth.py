"""Reads the masks that come with a true flow."""

from collections.abc import Collection
from pathlib import Path

from torch import Tensor
from torch.nn import functional

from flowrecon._core.checks import check_same_size
from flowrecon.datasets._tree import Entry
from flowrecon.io import read_flow, read_image


def is_double(tensor: Tensor, frame: Tensor) -> bool:
    """Spring's truth has four vectors for each pixel, and they are in the frame's pixels."""
    return tensor.shape[-2:] == (2 * frame.shape[-2], 2 * frame.shape[-1])


def read_masks(entry: Entry, valid: Tensor, kinds: Collection[str] = ()) -> dict[str, Tensor]:
    """Those of a pair's masks that are there, bool and of the size of ``valid``."""
    masks = {}
    for kind, template in entry.track.masks.items():
        path, name = entry.path(template), "occlusions" if kind == "matched" else kind
        if (not kinds or name in kinds) and path.exists():
            mask = read_flow(path)[1] if kind == "matched" else _read_mask(entry, path, valid)
            check_same_size(path, mask, "its flow", valid)
            masks[name] = valid & ~mask if kind == "matched" else mask
    return masks


def _read_mask(entry: Entry, path: Path, like: Tensor) -> Tensor:
    # Spring marks what is hidden in red and what leaves the frame in green.
    channels = 2 if entry.track.dataset == "Spring" else None
    mask = (read_image(path)[:channels] > 0).any(0, keepdim=True)
    if entry.track.dataset == "Spring" and is_double(mask, like):
        return functional.avg_pool2d(mask.float(), 2) >= 0.5
    return mask

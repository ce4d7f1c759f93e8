"""What every data set yields, and how a `DataLoader` stacks it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from flowrecon._core.checks import check_same_size
from flowrecon._native.torch_state import collate_with


class Pair(NamedTuple):
    """Two frames, or a longer clip, and what is known of their flow.

    A `DataLoader` stacks pairs of one size. In its batch, a pair without a truth is nowhere valid,
    there are occlusions only if every pair has them, and grey beside colour gets three channels.

    Attributes:
        clip: ``(C, T, H, W)`` in float32, with all the bits of the files. T is 2, unless
            `Recordings` was given ``frames``. C is 3 in a standard data set.
        truth: The flow from the first frame to the second, ``(2, H, W)`` in pixels, or None.
        valid: Where the truth is known, bool ``(1, H, W)``, or None.
        occlusions: Which pixels the second frame does not show, bool ``(1, H, W)``, or None.
        name: Such as ``"clean/alley_1/frame_0001"``.
    """

    clip: Tensor
    truth: Tensor | None = None
    valid: Tensor | None = None
    occlusions: Tensor | None = None
    name: str = ""


def _collate(pairs: Sequence[Pair], **_: Any) -> Pair:
    """Stack pairs. Torch's own function would fail on a field that is None."""
    for pair in pairs:
        try:
            check_same_size(pair.name, pair.clip, pairs[0].name, pairs[0].clip)
        except ValueError as error:
            raise ValueError(f"{error} Crop the pairs to one size, or use batch_size=1.") from None
    clips, truths, valids, occlusions, names = zip(*pairs, strict=True)
    return Pair(
        default_collate(list(torch.broadcast_tensors(*clips))),  # grey beside colour
        _stack(truths),
        _stack(valids),
        None if any(mask is None for mask in occlusions) else _stack(occlusions),
        default_collate(list(names)),
    )


def _stack(tensors: Sequence[Tensor | None]) -> Tensor | None:
    like = next((tensor for tensor in tensors if tensor is not None), None)
    if like is None:
        return None
    return default_collate([torch.zeros_like(like) if t is None else t for t in tensors])


collate_with(Pair, _collate)

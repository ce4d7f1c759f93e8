"""Makes the student's frames, which are harder than the teacher's."""

import torch
from torch import Tensor

from flowrecon._core import clips
from flowrecon.objective import methods
from flowrecon.objective.augment import occluders
from flowrecon.objective.augment.appearance import add_noise
from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.transform import PairTransform


def make_harder(
    method: methods.Method, frames: Tensor, motion: Tensor, draws: Draws
) -> tuple[Tensor, PairTransform | occluders.Covered]:
    """The student's frames, and the transform of each of their pairs."""
    if not len(frames):  # its report still needs the columns of the other shards'
        return frames, PairTransform(*torch.empty(2, 0, 2, 3, device="cpu"))
    if not method.own_pass:
        frames = method.appearance(frames, draws)
    batch, _, length = frames.shape[:3]
    drawn = [method.transform(frames[:1, :, 0], generator=g) for g in draws.generators]
    # The frames of a longer clip take the two maps in turn.
    maps = torch.cat([torch.stack([each[t % 2] for t in range(length)], 1) for each in drawn])
    transform = type(drawn[0])(maps[:, :-1].flatten(0, 1), maps[:, 1:].flatten(0, 1))
    first, second = (
        moved.unflatten(0, (batch, length - 1))
        for moved in transform.frames(*clips.split_pairs(frames))
    )
    frames = torch.cat((first, second[:, -1:]), 1).transpose(1, 2)
    result: PairTransform | occluders.Covered = transform
    if method.shapes:
        drift = transform.flow(motion).unflatten(0, (batch, length - 1)).mean((1, 3, 4))
        frames, shapes = occluders.paint(frames, drift.to(frames.dtype), method.shapes, draws)
        result = occluders.Covered(transform, *clips.split_pairs(shapes))
    return (add_noise(frames, method.noise, draws) if method.noise else frames), result

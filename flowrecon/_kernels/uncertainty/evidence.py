"""Where the frames speak for a flow against the background's motion, and how the rest drifts."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._kernels.uncertainty.residuals import (
    CELL,
    CELL_SQUARE,
    FLOW,
    ROUNDING,
    WHITE,
    Window,
    affine_motion,
    check_sums,
    coordinates,
    definite,
    pooled,
    ramp,
    window,
)
from flowrecon._native import Call, Kernels, Op

# How many cells away the outline of a plain thing may lie.
_REACH = 40
# No outline is looked for around a vector whose squared length is less.
_SLOWEST = 0.02
_TINY = 1e-24
_SCRATCH = 31


class Evidence(Call):
    """Gives four channels for each cell.

    The first says from 0 to 1 how far it keeps its flow, and the second how far it counts at all.
    The other two are the drift, which adds to the background's motion.
    """

    moved: Tensor  # the sums of `Residuals` for the flow
    still: Tensor  # and those for the background's motion
    affine: Tensor
    noise: Tensor
    size: Sequence[int]  # of the frames

    learnable = 0

    def check(self) -> None:
        check_sums("moved", self.moved, self.size)
        check_planes("still", self.still, self.moved.shape, self.moved)
        check_planes("affine", self.affine, (len(self.moved), 6, 1, 1), self.moved)
        check_planes("noise", self.noise, (len(self.moved), 1, 1, 1), self.moved)

    def twin(self) -> Tensor:
        moved, still = window(self.moved), window(self.still)
        before, after = (w.square / (w.share + 1e-6) for w in (still, moved))
        # The clash has more independent samples than the residual, so it steadies the noise.
        noise = (moved.square + 0.3 * moved.clash) / (moved.share + 1e-6) + ROUNDING
        gain = torch.minimum(moved.share, still.share) * (before - after) / noise
        x, y = (CELL * at + 1.5 for at in coordinates(self.moved, self.moved.shape))
        relative = self.moved[:, FLOW] - affine_motion(self.affine, x, y, self.size)
        # A long vector was picked from more places, so chance gives it more.
        gain = gain / (1 + ramp(relative.square().sum(1, keepdim=True), 4, 36))
        typical = self.noise + ROUNDING
        # A window has changed if its residual is a picture and no noise, and far from typical.
        changed = ramp(still.square / (still.clash + ROUNDING), 0.5, 0.8)
        changed = changed * ramp(before / typical, 8, 16)
        nearby = WHITE * pooled(still.clash, 1)
        # On noise alone, a fit gains up to 0.8 in a window, and 0.22 over nine windows.
        explained = changed * ramp(gain, 0.1, 0.3)
        near = torch.maximum(ramp(gain, 0.8, 1.3), explained)
        sure = torch.maximum(ramp(gain, 1.6, 2.6), explained)
        wide = ramp(pooled(gain.clamp(-0.5, 0.5), 3), 0.22, 0.32)
        # A strong edge lights all nine windows that hold it, but only its own cells have moved.
        own = self.still[:, CELL_SQUARE, None] + 3 * noise
        own = ramp(own / (torch.maximum(before, nearby) + ROUNDING), 0.15, 0.3)
        # A thing that leaves the frame cannot be followed, but its place has changed.
        leaves = changed * (1 - ramp(moved.share, 0.2, 0.4))
        evident = torch.maximum(torch.maximum(near, wide), leaves) * own
        kept = torch.maximum(evident, _enclosed(relative, sure * own, changed * own))
        # Each window that has not moved counts by the inverse of its noise.
        excess = nearby / typical
        weight = (1 - near) * (1 - changed) * (1 - ramp(excess, 20, 40)) / (1 + excess)
        drift = pooled(_drift(still, weight), 1, "replicate")
        return torch.cat((kept, torch.maximum(kept, ramp(still.share, 0.1, 0.3)), drift), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.moved.new_empty((len(self.moved), 4, *self.moved.shape[2:]))
        inputs = self.moved, self.still, self.affine, self.noise
        launch_stages(kernels, "evidence", inputs, (out,), self.size, scratch=_SCRATCH)
        return out


def _enclosed(flow: Tensor, evident: Tensor, changed: Tensor) -> Tensor:
    """The inside of a plain thing, whose outline lies on both sides along a row or a column.

    One side must be seen to move as the cell does. The other may also be the background that the
    thing covers.
    """
    planes, inside = torch.cat((flow, evident, changed), 1), torch.zeros_like(evident)
    speed = flow.square().sum(1, keepdim=True)[..., None] + 1e-6
    for dim, padding in ((2, (0, 0, _REACH, _REACH)), (3, (_REACH, _REACH, 0, 0))):
        line = functional.pad(planes, padding, "replicate").unfold(dim, 2 * _REACH + 1, 1)
        sides = []
        for side in (line[..., :_REACH], line[..., _REACH + 1 :]):
            miss = (side[:, :2] - flow[..., None]).square().sum(1, keepdim=True)
            moves = (side[:, 2:3] * (1 - ramp(miss / speed, 0.3, 0.6))).amax(4)
            rests = 1 - ramp(side[:, :2].square().sum(1, keepdim=True) / speed, 0.1, 0.2)
            covered = (side[:, 3:] * rests).amax(4)
            sides.append((moves, torch.maximum(moves, covered)))
        for (moves, _), (_, ends) in (sides, sides[::-1]):
            inside = torch.maximum(inside, torch.minimum(moves, ends))
    return inside * ramp(flow.square().sum(1, keepdim=True), _SLOWEST, 2 * _SLOWEST)


def _drift(still: Window, weight: Tensor) -> Tensor:
    """The motion that windows show together, if it is sure, within 324, 108 and then 36 pixels."""
    terms = weight * torch.cat((still.xx, still.xy, still.yy, still.pull_x, still.pull_y), 1)
    scatter, texture = terms[:, 3:].square().sum(1, keepdim=True), terms[:, :1] + terms[:, 2:3]
    near = pooled(torch.cat((terms, scatter, texture**2), 1), 3)
    far = pooled(near, 9)
    u = v = torch.zeros_like(weight)
    for sums, count, least in ((pooled(far, 27), 729, 10), (far, 81, 10), (near, 9, 4)):
        xx, xy, yy, pull_x, pull_y, scatter, squared_texture = sums.split(1, 1)
        pull_x, pull_y = pull_x + xx * u + xy * v, pull_y + xy * u + yy * v
        score = count * (pull_x**2 + pull_y**2) / (scatter + _TINY)  # 1 on average, in noise
        # The texture must fill many windows, or a slow animal would drag the floor along.
        windows = count * (xx + yy).clamp_min(0) ** 2 / (squared_texture + _TINY)
        xx, xy, yy = definite(xx, xy, yy)
        damping = 0.02 * (xx + yy) + 1e-12
        xx, yy = xx + damping, yy + damping
        sure = ramp(score, 3.5, 6.5) * ramp(windows, least, 1.7 * least) / (xx * yy - xy * xy)
        u = u - (sure * (yy * pull_x - xy * pull_y)).clamp(-1, 1)
        v = v - (sure * (xx * pull_y - xy * pull_x)).clamp(-1, 1)
    return torch.cat((u, v), 1)


EVIDENCE = Op("_evidence", Evidence)

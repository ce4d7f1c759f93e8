"""The two paths of UnsupervisedLoss, and random calls to compare them on."""

import contextlib
import random
from unittest import mock

import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon import objective
from flowrecon._native.library import Library
from flowrecon.objective import _fused
from flowrecon.objective.recipes import RECIPES
from tests.helpers import smooth_at


class Brightness(objective.Term):
    """A user's term, which reads most of its view."""

    def forward(self, view):
        total, weight = fr.photometric_loss(
            view.grey_warped, view.grey_target, view.mask, penalty=torch.square, reduction="batch"
        )
        return fr.WeightedSum(total + view.visible * view.source.mean((1, 2, 3)), weight)


def composed():
    return mock.patch.object(_fused, "evaluate", lambda *args: None)


@contextlib.contextmanager
def launches():
    """The names of the kernels that run."""
    names, launch = [], Library.launch

    def note(library, name, *args):
        names.append(name)
        return launch(library, name, *args)

    with mock.patch.object(Library, "launch", note):
        yield names


def outcome(criterion, clip, flows, backward=None, step=None, create_graph=False, **keywords):
    """The report, and the flows' gradients under another factor for each of its totals."""
    report = criterion(clip, flows, backward, step, **keywords)
    totals = torch.cat([term.total for term in report.terms.values()], 1)
    factors = 2 + torch.arange(totals.numel(), device=totals.device).view_as(totals).sin()
    leaves = [flow for flow in (*flows, *(backward or ())) if flow.requires_grad]
    return report, torch.autograd.grad((totals * factors).sum(), leaves, create_graph=create_graph)


def assert_paths_agree(criterion, *args, tolerance=1e-9, **keywords):
    """Errors are relative to a tensor's largest entry. NaN must stand in the same places."""
    with launches() as names:
        found = outcome(criterion, *args, **keywords)
    assert "columns" in names, "the fused path did not run"
    with composed():
        expected = outcome(criterion, *args, **keywords)
    assert list(found[0].terms) == list(expected[0].terms)
    leaves = (torch.utils._pytree.tree_leaves(tree) for tree in (found, expected))
    for ours, theirs in zip(*leaves, strict=True):
        largest = float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
        limit = max(tolerance, torch.finfo(theirs.dtype).eps) * max(largest, 1e-3)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, equal_nan=True)


def _term(draw, gentle, both_ways):
    pick, flip = draw.choice, lambda: draw.random() < 0.35
    options = {
        "weight": pick([1.0, 0.3]),
        "levels": pick([(1.0,), (0.5, 2.0), (1.0, 0.0, 0.7)]),
        "decay": pick([0.0, 0.8]),
        "full_size": flip(),
        "ramp": pick([None, None, (2, 9)]),
    }
    penalties = [fr.Charbonnier(0.1), fr.Charbonnier(0.2, 0.4), fr.Charbonnier(0.1, 1.0)]
    penalty = pick(penalties if gentle else [*penalties, fr.L1(), fr.Robust()])
    kinds = ["census", "census", "photometric", "ssim", "smoothness", "diagonals", "occluded"]
    kind = pick(kinds + ["consistency"] * 2 * both_ways)
    if kind == "occluded":
        return objective.Occluded(penalty=penalty, **options)
    if kind in ("smoothness", "diagonals"):
        flags = {name: flip() for name in ("gaussian", "last_edge", "relative")}
        options |= {"order": pick([1, 2]), "edge": pick([None, 3.0]), **flags}
        options |= {"boundary": pick(["skip", "count", "flat"])}
        if kind == "diagonals":
            options |= {"order": 2, "edge": None, "boundary": "count", "diagonals": True}
        options["raw"] = flip() and not options["full_size"]
        # An enlarged flow has second differences of 0, where the slope of |z| is all rounding.
        penalty = penalties[0] if options["full_size"] else penalty
        return objective.Smoothness(penalty=penalty, **options)
    options["divisor"] = pick(["mask", "mask", "pixels", "sample", "sample-if-uncropped"])
    options["mask_eps"] = pick([0.0, 0.01])
    if kind == "consistency":
        return objective.Consistency(penalty=penalty, **options)
    options["mask_images"] = flip()
    if kind == "census":
        return objective.Census(window=pick([3, 5, 7, (7, 3)]), penalty=penalty, **options)
    if kind == "photometric":
        return objective.Photometric(penalty=penalty, **options)
    padding = pick(["reflect", "zeros", "valid"])
    return objective.SSIM(window=pick([3, 5, 11]), padding=padding, **options)


def _criterion(draw, both_ways, gentle):
    pick, flip = draw.choice, lambda: draw.random() < 0.35
    if both_ways and not gentle and draw.random() < 0.25:
        names = [name for name in RECIPES if name not in ("smurf-kitti", "deepethogram")]
        return fr.UnsupervisedLoss.from_recipe(pick(names))
    terms = {
        name: [_term(draw, gentle, both_ways) for _ in range(pick([1, 1, 2]))] for name in "ab"
    }
    if flip():
        kind = Brightness if len(terms["a"]) == 1 else objective.Magnitude
        terms["composed"] = kind(decay=pick([0.0, 1.0]), full_size=flip())
    masking = objective.Masking(
        occlusion=pick(["range", "consistency", None]),
        start=pick([0, 0, 6]),
        in_frame=not flip(),
        threshold=pick([None, None, 0.6]),
        padding=pick(["zeros", "border"]),
        margin=pick([0.0, 0.0, 0.1]),
        shared=flip(),
    )
    return fr.UnsupervisedLoss(
        terms,
        masking=masking,
        directions=pick([None, (1.0, 0.0), (0.0, 1.0), (0.3, 2.0)]) if both_ways else None,
        units=pick(["level", "level", "image", "deepethogram"]),
        padding=pick(["border", "zeros"]),
        shrink=pick(["area", "bilinear", "antialias"]),
        enlarge=pick(["once", "doubling"]),
    )


def _laid_out(draw, flow):
    """``(N, 2, T-1, h, w)`` in any of its layouts, and with any strides."""
    rows = flow.transpose(1, 2)
    flow = draw.choice([flow, rows.flatten(1, 2), rows.flatten(0, 1)])
    wide = functional.pad(flow, (0, 3))[..., : flow.shape[-1]]
    turned = flow.movedim(1, -1).contiguous().movedim(-1, 1)
    return draw.choice([flow, flow, wide, turned])


def random_call(seed, device, dtype=torch.float64):
    """A criterion, its arguments and its keywords. In float64 there may be wild values."""
    draw = random.Random(seed)
    pick, flip = draw.choice, lambda: draw.random() < 0.3
    torch.manual_seed(seed)
    exact, both_ways = dtype == torch.float64, not flip()
    criterion = _criterion(draw, both_ways, gentle=not exact)
    batch, channels, length = pick([1, 2]), pick([1, 2, 3, 3]), pick([2, 2, 3])
    height, width = pick([(16, 16), (9, 35), (18, 13), (8, 32), (3, 2)])
    sizes = [(height, width), (height // 2 + 1, width // 2), (height // 3, width // 4 + 1), (1, 1)]
    sizes += [(max(height >> k, 1), max(width >> k, 1)) for k in (1, 2, 3)]
    sizes = [pick(sizes) for _ in range(pick([1, 2, 3]))]
    # Steps of a few grey levels, to which the census is sensitive.
    whole = 0.4 + 0.03 * torch.rand(
        batch, channels, length, height + 3, width + 5, dtype=torch.float64
    )
    sides = []
    for _ in range(1 + both_ways):
        reach = pick([0.3, 0.3, 2.0])
        sides.append(
            [reach * torch.randn(batch, 2, length - 1, *s, dtype=whole.dtype) for s in sizes]
        )
    if exact and flip():
        wild = pick([torch.nan, torch.nan, 1e30, -3e9, torch.inf])
        spoilt = pick([*sides[0], *sides[-1], *[whole] * (wild != wild)])
        spoilt.view(-1)[draw.randrange(spoilt.numel())] = wild
    whole = whole.to(device, dtype)
    sides = [
        [_laid_out(draw, f.to(device, dtype)).requires_grad_() for f in side] for side in sides
    ]
    if len(sizes) > 1 and flip():
        sides[0][0].requires_grad_(False)
    clip, keywords = whole[..., 1 : 1 + height, 2 : 2 + width], {}
    clip = pick([clip, clip.contiguous(), clip.contiguous(memory_format=torch.channels_last_3d)])
    if flip():
        offset = torch.tensor([[2, 1], [-1, 3]], dtype=pick([torch.int64, torch.int32]))
        keywords = {"full_clip": whole, "offset": offset[:batch].to(device)}
    if flip():
        mask = torch.rand(batch, 1, *pick([(), (length,)]), height, width, device=device)
        keywords["mask"] = pick([mask, mask > 0.2])
    step = pick([None, 4, 20, torch.tensor(4), torch.tensor(7)])
    return criterion, (clip, sides[0], sides[1] if both_ways else None, step), keywords


def smooth_call(size, strides, device="cpu", dtype=torch.float64, batch=2, channels=3):
    """A clip and its flows both ways, which end near no whole pixel."""
    clip = 0.4 + 0.03 * torch.rand(batch, channels, 2, *size, dtype=dtype, device=device)
    sides = [
        [
            smooth_at(batch, 2, size[0] // s, size[1] // s, reach=1).to(device, dtype)
            for s in strides
        ]
        for _ in range(2)
    ]
    return clip, *([flow.requires_grad_() for flow in side] for side in sides)

from unittest import mock

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon._kernels.resize import RESIZE
from tests import oracles
from tests.helpers import assert_near, gradcheck, rand, smooth_at

SIZES = [(3, 7), (10, 14), (1, 1)]
MEAN, STD = (0.5, 0.25, 0.125), (0.25, 0.5, 2.0)

# From (N, C, T, H, W), and from (N, 2, T-1, h, w).
CLIP_LAYOUTS = {
    "5-D": lambda clip: clip,
    "5-D, frame by frame": lambda clip: torch.stack(clip.unbind(2), 1).transpose(1, 2),
    "stacked": lambda clip: torch.cat(clip.unbind(2), 1),
    "stacked, channels last": lambda clip: torch.cat(clip.unbind(2), 1).contiguous(
        memory_format=torch.channels_last
    ),
}
FLOW_LAYOUTS = {
    "5-D": lambda flow: flow,
    "stacked": lambda flow: torch.cat(flow.unbind(2), 1),
    "flattened": lambda flow: torch.stack([pair for clip in flow for pair in clip.unbind(1)]),
}


def pair_by_pair(frames, flow, padding="border", antialias=False):
    rows = []
    for n in range(len(frames)):
        for t in range(frames.shape[2] - 1):
            pair = frames[n, :, t : t + 2].transpose(0, 1).cpu()
            pair = functional.interpolate(
                pair, flow.shape[3:], mode="bilinear", antialias=antialias
            )
            vectors = flow[None, n, :, t].cpu()
            rows.append((pair[:1], oracles.resample(pair[1:], vectors, padding=padding), vectors))
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def assert_reconstructs(result, frames, flows, **options):
    assert [len(field) for field in result] == [len(flows)] * 3
    for level, flow in enumerate(flows):
        for field, expected in zip(result, pair_by_pair(frames, flow, **options), strict=True):
            assert_near(field[level], expected, 1e-12)


@pytest.mark.parametrize("flow_layout", FLOW_LAYOUTS)
@pytest.mark.parametrize("clip_layout", CLIP_LAYOUTS)
def test_every_layout_gives_each_pair_its_own_flow(backend_device, clip_layout, flow_layout):
    # 3 grey frames stack to 3 channels, and 6 grey frames to as many as 2 in colour.
    for batch, channels, count in [(2, 3, 3), (2, 1, 3), (1, 1, 6), (3, 3, 2)]:
        frames = rand(batch, channels, count, 10, 14, device=backend_device)
        flows = [
            smooth_at(batch, 2, count - 1, *size, device=backend_device) for size in SIZES[::2]
        ]
        mean, std = MEAN[:channels], STD[:channels]
        shift, scale = (frames.new_tensor(values).view(-1, 1, 1, 1) for values in (mean, std))
        given = [FLOW_LAYOUTS[flow_layout](flow) for flow in flows]
        for module, clip in [
            (fr.Reconstructor(mean, std), (frames - shift) / scale),
            (fr.Reconstructor(None, None), frames),
        ]:
            result = module.to(backend_device)(CLIP_LAYOUTS[clip_layout](clip), given)
            assert_reconstructs(result, frames, flows)


def test_reflection_padding(backend_device):
    frames, flow = rand(1, 3, 3, 10, 14), smooth_at(1, 2, 2, 5, 7)
    module = fr.Reconstructor(None, None, padding="reflection")
    result = module(frames.to(backend_device), [flow.to(backend_device)])
    assert_reconstructs(result, frames, [flow], padding="reflection")


@pytest.mark.parametrize("layout", FLOW_LAYOUTS)
def test_raw_flows_come_back_as_given_and_the_warp_keeps_its_gain(layout):
    frames, flow = rand(2, 3, 3, 10, 16), smooth_at(2, 2, 2, 5, 8).requires_grad_()
    module = fr.Reconstructor(None, None, units="deepethogram", raw_flows=True)
    result = module(frames, [FLOW_LAYOUTS[layout](flow)])
    gain = flow.new_tensor([8 / 7, 5 / 4]).view(2, 1, 1, 1)
    assert_near(result.reconstructions[0], pair_by_pair(frames, flow * gain)[1], 1e-12)
    assert torch.equal(result.flows[0], FLOW_LAYOUTS["flattened"](flow))
    assert torch.autograd.grad(result.flows[0].sum(), flow)[0].eq(1).all()
    del module.raw_flows  # as in an old pickle
    assert_near(module(frames, [flow]).flows[0], FLOW_LAYOUTS["flattened"](flow * gain), 1e-12)


def test_options(backend_device):
    clip = 4 * rand(1, 4, 3, 10, 14, device=backend_device) - 2
    flows = [smooth_at(1, 2, 2, *size, device=backend_device) for size in SIZES]
    raw = [flow * flow.new_tensor([14, 10]).view(2, 1, 1, 1) / 20 for flow in flows]
    raw = [flow / flow.new_tensor(flow.shape[:2:-1]).view(2, 1, 1, 1) for flow in raw]
    module = fr.Reconstructor(0.5, 0.5, units="pwcnet", padding="zeros", clamp=True, antialias=True)
    result = module.to(backend_device).reconstruct_images(clip, raw)
    frames = (clip / 2 + 0.5).clamp(0, 1)
    assert_reconstructs(result, frames, flows, padding="zeros", antialias=True)


def test_frames_and_flows_get_their_gradients(backend_device):
    module = fr.Reconstructor(MEAN, STD).to(backend_device)
    flows = [smooth_at(2, 4, *size, device=backend_device) for size in SIZES]
    gradcheck(
        lambda clip, *flows: torch.cat([t.flatten() for f in module(clip, flows) for t in f]),
        rand(2, 9, 10, 14, device=backend_device),
        *flows,
    )


def test_each_frame_is_resized_once_for_each_level():
    with mock.patch.object(RESIZE, "call", wraps=RESIZE.call) as resize:
        fr.Reconstructor()(torch.rand(2, 3, 5, 10, 14), [torch.zeros(2, 8, *s) for s in SIZES])
    planes = [call.args[0].shape[:2].numel() for call in resize.call_args_list]
    assert planes == [2 * 3 * 5] * 2


def test_statistics_are_buffers():
    module = fr.Reconstructor()
    module.load_state_dict(fr.Reconstructor(MEAN, STD).state_dict())
    assert module.std.tolist() == list(STD)
    assert module.to("meta").mean.is_meta
    assert not list(module.parameters())


def test_inputs_are_left_as_they_were(backend_device):
    clip, flow = (torch.randn(2, c, 10, 14, device=backend_device) for c in (6, 2))
    before = clip.clone(), flow.clone()
    for statistics in [(MEAN, STD), (None, None)]:
        fr.Reconstructor(*statistics, units="pwcnet", clamp=True).to(backend_device)(clip, [flow])
    torch.testing.assert_close((clip, flow), before, rtol=0, atol=0)


@pytest.mark.parametrize("statistics", [(MEAN, STD), (None, None)])
@pytest.mark.parametrize("shape", [(0, 3, 3, 10, 14), (0, 9, 10, 14)])
def test_empty_batch(backend_device, shape, statistics):
    module = fr.Reconstructor(*statistics).to(backend_device)
    clip, flow = (torch.zeros(s, device=backend_device) for s in (shape, (0, 4, 5, 7)))
    assert module(clip, [flow]).reconstructions[0].shape == (0, 3, 5, 7)


CLIP, FLOW = torch.zeros(2, 3, 3, 8, 12), torch.zeros(4, 2, 4, 6)


@pytest.mark.parametrize(
    ("clip", "flows", "error", "message"),
    [
        (CLIP, FLOW, TypeError, r"Pass one level as \[flow\]"),
        (CLIP, [], ValueError, "at least one flow"),
        (CLIP, [FLOW, FLOW[:3]], ValueError, r"flows\[1\] has 3 rows, but 2 clips of 3 frames"),
        (CLIP, [FLOW.permute(0, 2, 3, 1)], ValueError, r"need \(2, 2, 2, h, w\)"),
        (CLIP, [FLOW.to("meta")], ValueError, "on the device of clip"),
        (CLIP.byte(), [FLOW], TypeError, r"clip.float\(\) / 255"),
        (CLIP[:, :, :1], [FLOW], ValueError, "at least 2 frames"),
        (CLIP[:, :1], [FLOW], ValueError, "For grey frames give them one value"),
        (CLIP[0, 0], [FLOW], ValueError, r"clip must be \(N, 3, T, H, W\)"),
        (CLIP.to("meta"), [FLOW.to("meta")], ValueError, "on the device of the module"),
    ],
)
def test_bad_call_is_named(clip, flows, error, message):
    with pytest.raises(error, match=message):
        fr.Reconstructor()(clip, flows)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mean": None}, ValueError, "both mean and std or neither"),
        ({"mean": (0.5, 0.5)}, ValueError, "mean has 2 values, but std has 3"),
        ({"std": "imagenet"}, TypeError, "std must be one number a channel"),
        ({"mean": torch.ones(3, requires_grad=True)}, ValueError, "is a constant"),
        ({"units": "pixels"}, ValueError, "units must be one of"),
        ({"padding": "reflect"}, ValueError, "padding must be one of"),
    ],
)
def test_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        fr.Reconstructor(**options)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((4, 2, 3, 16, 20), r"clip\.transpose\(1, 2\)"),
        ((4, 5, 3, 16, 20), r"clip\.transpose\(1, 2\)"),
        ((4, 2, 16, 20, 3), r"clip\.permute\(0, 4, 1, 2, 3\)"),
    ],
)
def test_a_clip_in_another_layout_is_told_how_to_turn(shape, advice):
    clip, flows = torch.rand(shape), [torch.zeros(4, 2 * (shape[1] - 1), 8, 10)]
    network = fr.models.PWCNet("small")
    for call in (fr.Reconstructor(), fr.UnsupervisedLoss(), lambda clip, _: network(clip)):
        with pytest.raises(ValueError, match=advice):
            call(clip, flows)


@pytest.mark.parametrize("channels", [1, 4])
def test_other_frames_before_their_channels_are_told_how_to_turn(channels):
    with pytest.raises(ValueError, match=r"clip\.transpose\(1, 2\)"):
        fr.UnsupervisedLoss()(torch.rand(4, 2, channels, 16, 20), [torch.zeros(4, 2, 8, 10)])

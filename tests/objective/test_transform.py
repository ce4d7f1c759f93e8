"""Transforms carry frames, flow and mask together."""

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon import io
from flowrecon.objective import PairTransform, crop_and_zoom, random_affine, random_crop_and_zoom
from tests.data import real_file

STILL = {
    "zoom": (1, 1),
    "squeeze": (1, 1),
    "rotation": (0, 0),
    "shift": (0, 0),
    "flip": (0, 0),
    "relative_zoom": (1, 1),
    "relative_rotation": (0, 0),
    "relative_shift": (0, 0),
}
PAIRS = [
    ("middlebury/RubberWhale/", "frame10.png", "frame11.png", "flow10.flo"),
    ("sintel/alley_1/", "clean/frame_0002.png", "clean/frame_0003.png", "flow/frame_0002.flo"),
    ("kitti/2012_000045/", "frame10.png", "frame11.png", "flow10.png"),
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def error(first, second, flow, mask):
    mask = mask & fr.in_frame(flow)
    assert mask.sum() > 500
    return fr.photometric_loss(fr.resample2d(second, flow), first, mask, penalty=fr.L1())


@pytest.mark.parametrize("draw", [random_affine, random_crop_and_zoom])
@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair[0])
def test_transformed_true_flow_reconstructs_the_transformed_real_frames(pair, draw):
    paths = [real_file(pair[0] + name) for name in pair[1:]]
    tensors = (*map(io.read_image, paths[:2]), *io.read_flow(paths[2]))
    first, second, flow, valid = (tensor[None] for tensor in tensors)
    for seed in range(2):
        transform = draw(first, generator=seeded(seed), zoom=(1.2, 1.5))
        moved = transform(first, second, flow, valid.bool())
        # A zoom shows another part of the scene, so the yardstick is the old residual, moved alike.
        residual = transform.frames(*[fr.resample2d(second, flow) - first] * 2)[0]
        shown = moved[3] & fr.in_frame(moved[2])
        yardstick = fr.photometric_loss(residual, 0 * residual, shown, penalty=fr.L1())
        assert error(*moved) < 1.1 * yardstick
        assert error(*moved) < 0.7 * error(moved[0], moved[1], 0 * moved[2], moved[3])


def test_flow_is_exact_where_interpolation_is(backend_device):
    # Frames that hold their own coordinates, and an affine flow.
    y, x = torch.meshgrid(torch.arange(30.0), torch.arange(50.0), indexing="ij")
    second = torch.stack((x, y)).double().expand(8, 2, 30, 50).to(backend_device)
    flow = 0.05 * second.flip(1) - 0.02 * second + 0.7
    transform = random_affine(second, generator=seeded(), relative_rotation=(0.02, 0.05))
    first, second, moved, mask = transform(second + flow, second, flow)
    inner = functional.pad(mask[..., 1:-1, 1:-1], (1, 1, 1, 1)) & fr.in_frame(moved, size=(29, 49))
    inner &= (moved + torch.stack((x, y)).to(backend_device) >= 1).all(1, keepdim=True)
    assert error(first, second, moved, inner) < 1e-12
    # A pair at rest: the backward flow of its transform undoes the forward one.
    forward, backward = transform.flow(0 * flow), transform.swapped().flow(0 * flow)
    assert forward.abs().max() > 0.5
    assert fr.consistency_loss(forward, backward, fr.in_frame(forward), penalty=fr.L1()) < 1e-12


def test_frames_match_affine_grid():
    frames = torch.rand(2, 3, 3, 11, 19, dtype=torch.float64)
    transform = PairTransform(*torch.randn(2, 3, 2, 3, dtype=torch.float64))
    for actual, frame, maps in zip(transform.frames(*frames), frames, transform, strict=True):
        grid = functional.affine_grid(maps, frame.shape, align_corners=False)
        expected = functional.grid_sample(frame, grid, "bilinear", "border", align_corners=False)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("scale", [1, 4])
def test_crop_and_zoom_is_a_crop_and_a_resize_at_any_level(scale):
    transform = crop_and_zoom(torch.empty(2, 3, 48, 80), margin=8)
    flow, rim = torch.randn(2, 2, 48 // scale, 80 // scale, dtype=torch.float64), 8 // scale
    expected = fr.resize_flow(flow[..., rim:-rim, rim:-rim], flow.shape[2:])
    torch.testing.assert_close(transform.flow(flow)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])


def test_flip_mirrors_the_frames_and_turns_the_vectors():
    first, second, flow = torch.rand(3, 2, 2, 6, 10)
    mask = torch.rand(2, 1, 6, 10) > 0.5
    moved = random_affine(first, **{**STILL, "flip": (1, 0)})(first, second, flow, mask)
    turned = flow * torch.tensor([-1, 1]).view(2, 1, 1)
    torch.testing.assert_close(moved, tuple(t.flip(3) for t in (first, second, turned, mask)))


def test_rotation_keeps_lengths_unless_asked_to_shear():
    flow = torch.ones(1, 2, 20, 60, dtype=torch.float64)
    settings = {**STILL, "zoom": (2, 2), "rotation": (0.2, 0.2)}
    lengths = random_affine(flow, **settings).flow(flow).norm(dim=1)
    torch.testing.assert_close(lengths, 2 * flow.norm(dim=1))
    assert random_affine(flow, **settings, shear=True).flow(flow).norm(dim=1).min() > 3.2


def test_mask_is_zero_outside_the_frame_and_around_a_hole():
    maps = torch.tensor([[[1.0, 0, 0.375], [0, 1, 0]]])  # 1.5 of 8 pixels
    transform = PairTransform(maps, maps)
    mask = torch.tensor([1, 1, 1, 0, 1, 1, 1, 1]).view(1, 1, 1, 8)
    assert transform.mask(mask.float()).flatten().tolist() == [1, 0.5, 0.5, 1, 1, 1, 1, 0]
    assert transform.mask(mask.bool()).flatten().tolist() == [1, 0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("draw", [random_affine, random_crop_and_zoom])
def test_draws_follow_the_generator_alone_and_stay_inside(draw):
    frame, state = torch.empty(64, 3, 22, 51), torch.get_rng_state()
    transform, again, other = (draw(frame, generator=seeded(seed)) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(transform.second, again.second)
    assert not torch.equal(transform.second, other.second)
    assert len(transform.first.unique(dim=0)) == 64
    for side in (transform, transform.swapped()):
        assert side.mask(torch.ones(64, 1, 22, 51, dtype=torch.bool)).all()


def test_bad_settings_are_named():
    frame = torch.empty(1, 3, 8, 8)
    calls = {
        "Zoom in further": lambda: random_affine(frame, zoom=(0.5, 0.6)),
        "rotation must be two": lambda: random_affine(frame, rotation=0.2),
        "flip must be two": lambda: random_affine(frame, flip=(2, 0)),
        "zoom must start at 1": lambda: random_crop_and_zoom(frame, zoom=(0.5, 2)),
        "leaves nothing": lambda: crop_and_zoom(frame, margin=4),
        "flow has 2 samples": lambda: random_affine(frame).flow(torch.empty(2, 2, 8, 8)),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from flowrecon.fit.frames import Frames
from flowrecon.fit.objects import fit_objects
from tests.data import real_file


def texture(height, width, channels=3):
    """Detail at several scales, as in a photograph."""
    layers = [torch.rand(1, channels, height // n + 2, width // n + 2) for n in (2, 5, 12)]
    return sum(functional.interpolate(x, (height, width), mode="bicubic") for x in layers)[0] / 3


def shifted(u, v, height=37, width=50, channels=3):
    scene = texture(height + 20, width + 20, channels)
    return (
        scene[:, 10 : 10 + height, 10 : 10 + width],
        scene[:, 10 - v : 10 - v + height, 10 - u : 10 - u + width],
    )


def error(flow, u, v):
    return torch.hypot(flow[0] - u, flow[1] - v)


def test_a_shift_is_found_on_every_backend_even_where_it_leaves_the_frame(backend_device):
    first, second = (image.to(backend_device) for image in shifted(5, -3))
    assert error(fr.fit_flow(first, second), 5, -3).mean() < 0.1


@pytest.mark.parametrize("channels", [1, 4])
def test_any_number_of_channels_works(channels):
    assert error(fr.fit_flow(*shifted(-2, 4, channels=channels)), -2, 4).mean() < 0.1


def test_a_rotation_and_zoom_is_found_to_a_fraction_of_a_pixel():
    y, x = torch.meshgrid(torch.arange(70.0) - 35, torch.arange(90.0) - 45, indexing="ij")

    def waves(x, y):
        seeded = torch.Generator().manual_seed(1)
        kx, ky, phase = torch.randn(3, 40, 1, 1, generator=seeded)
        return (0.4 * (kx * x + ky * y) + 9 * phase).sin().sum(0, keepdim=True)

    u, v = 0.04 * x - 0.07 * y, 0.07 * x + 0.04 * y
    assert error(fr.fit_flow(waves(x + u, y + v), waves(x, y)), u, v).mean() < 0.2


def test_an_object_that_moves_further_than_its_size_is_followed():
    first, thing = texture(150, 220), texture(40, 40)
    second = first.clone()
    first[:, 30:70, 20:60] = second[:, 75:115, 141:181] = thing
    flow = fr.fit_flow(first, second)
    assert error(flow, 121, 45)[36:64, 26:54].median() < 0.1
    assert error(flow, 0, 0).median() < 0.1


def test_a_change_of_brightness_is_not_taken_for_motion():
    first, second = shifted(3, 2)
    assert error(fr.fit_flow(first, 0.8 * second + 0.2), 3, 2).mean() < 0.2


def test_the_range_and_dtype_of_the_values_do_not_matter():
    first, second = ((image * 200).round() for image in shifted(3, 2))
    flow = fr.fit_flow(first, second)
    assert torch.equal(flow, fr.fit_flow(first.half() / 256 - 1, second.half() / 256 - 1))
    assert fr.fit_flow(first.double(), second.double(), steps=1).dtype == torch.float32


@pytest.mark.parametrize("refines", [False, True])
def test_torchs_default_dtype_does_not_matter(refines):
    first, second = shifted(3, 2)
    options = {"steps": 2, "initial": first[:2] if refines else None}
    expected = fr.fit_flow(first, second, **options)
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(fr.fit_flow(first, second, **options), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_frames_may_span_all_of_float32():
    first, second = ((image.clamp(0, 1) - 0.5) * 2 * 3e38 for image in shifted(3, 2))
    assert error(fr.fit_flow(first, second), 3, 2).mean() < 0.1


def test_a_batch_is_its_pairs_fitted_alone_and_reports_its_progress():
    pairs = [shifted(2, 0), [image / 9 for image in shifted(0, -3)]]
    shares = []
    flows = fr.fit_flow(*map(torch.stack, zip(*pairs, strict=True)), progress=shares.append)
    assert torch.equal(flows, torch.stack([fr.fit_flow(*pair) for pair in pairs]))
    assert shares == sorted(set(shares)) and 0.5 in shares and shares[-1] == 1


def test_a_rough_flow_is_refined_and_left_as_it_was(backend_device):
    pairs = [shifted(5, -3), shifted(-2, 1)]
    first, second = (torch.stack(side).to(backend_device) for side in zip(*pairs, strict=True))
    truth = torch.tensor([[5.0, -3], [-2, 1]]).view(2, 2, 1, 1).to(backend_device)
    initial = (truth + 0.7).repeat(1, 1, 37, 50).requires_grad_()
    flow = fr.fit_flow(first, second, initial=initial)
    assert (flow - truth)[..., 8:-8, 8:-8].norm(dim=1).mean() < 0.1
    assert (initial == truth + 0.7).all() and not flow.requires_grad


def test_refining_keeps_the_flow_of_what_is_hidden():
    """A thing slides behind a wall, where no match can be found and no neighbour moves like it."""
    first, thing = texture(90, 150), texture(40, 30)
    second = first.clone()
    first[:, 25:65, 20:50] = thing
    initial = torch.zeros(2, 90, 150)
    initial[0, 25:65, 20:50] = 60
    flow = fr.fit_flow(first, second, initial=initial)
    assert error(flow, 60, 0)[31:59, 26:44].mean() < 1


def test_more_smoothness_gives_a_smoother_flow():
    first, second = (image + 0.05 * torch.randn_like(image) for image in shifted(1, 1))
    start = torch.ones_like(first[:2])  # or both would fall back on the background's motion
    flows = (
        fr.fit_flow(first, second, motion="objects", initial=start, smoothness=s) for s in (0.1, 4)
    )
    rough, smooth = (flow.diff().abs() for flow in flows)
    assert smooth.mean() < rough.mean() / 2


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3), (5, 300), (0, 4)])
@pytest.mark.parametrize("guess", [None, 1.0, 1e30])
def test_any_size_gives_a_finite_flow(size, guess):
    initial = guess and guess * torch.randn(2, *size)
    flow = fr.fit_flow(*torch.rand(2, 3, *size), initial=initial, steps=2)
    assert flow.shape == (2, *size) and flow.isfinite().all()


def test_an_empty_batch_gives_no_flows():
    assert fr.fit_flow(*torch.rand(2, 0, 3, 5, 7)).shape == (0, 2, 5, 7)


@pytest.mark.parametrize("blank", [False, True])
def test_equal_frames_do_not_move(blank):
    image = torch.full((3, 30, 41), 0.5) if blank else texture(30, 41)
    assert fr.fit_flow(image, image).abs().max() < 0.01


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(mode):
    first, second = shifted(2, 1)
    with mode():
        flow = fr.fit_flow(first.clone(), second.clone(), steps=3)
    assert torch.equal(flow, fr.fit_flow(first, second, steps=3)) and not flow.requires_grad


IMAGE = torch.zeros(3, 4, 5)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"first": IMAGE.byte()}, TypeError, r"first.float\(\) / 255"),
        ({"second": IMAGE.numpy()}, TypeError, "second must be a torch.Tensor"),
        ({"first": IMAGE[0]}, ValueError, r"first must have shape \(C, H, W\)"),
        ({"first": IMAGE[:0]}, ValueError, "C at least 1"),
        ({"second": IMAGE[None]}, ValueError, "second must have the shape of first"),
        ({"second": IMAGE + torch.inf}, ValueError, "second must be finite"),
        ({"first": IMAGE.clone().requires_grad_()}, ValueError, "first.detach"),
        ({"initial": IMAGE}, ValueError, r"initial must have shape \(2, 4, 5\)"),
        ({"initial": IMAGE[:2].long()}, TypeError, "initial"),
        ({"initial": IMAGE[:2] / 0}, ValueError, "initial must be finite"),
        ({"initial": IMAGE[:2].to("meta")}, ValueError, "initial must be on"),
        ({"steps": 0}, ValueError, "steps"),
        ({"smoothness": -1.0}, ValueError, "smoothness"),
        ({"progress": True}, TypeError, "progress"),
    ],
)
def test_a_wrong_call_names_its_argument(change, kind, message):
    with pytest.raises(kind, match=message):
        fr.fit_flow(**{"first": IMAGE, "second": IMAGE, **change})


def test_the_mean_error_on_middlebury_meets_its_target():
    errors = []
    for name in ("Dimetrodon", "Grove3", "RubberWhale", "Urban3", "Venus"):
        folder = real_file(f"middlebury/{name}")
        flow = fr.fit_flow(*(fr.read_image(folder / f"frame{n}.png") for n in (10, 11)))
        truth, valid = fr.read_flow(folder / "flow10.flo")
        errors.append(fr.epe(flow[None], truth[None], valid[None]))
    assert torch.cat(errors).mean() <= 0.26


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("refines", [False, True])
def test_only_the_checks_wait_for_the_gpu(refines):
    pair = torch.stack(shifted(2, 1)).cuda()
    initial = torch.zeros_like(pair[:1, :2]) if refines else None
    torch.cuda.set_sync_debug_mode("error")
    try:
        flow = fit_objects(Frames(pair), initial=initial)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert error(flow[0], 2, 1).median() < 0.1

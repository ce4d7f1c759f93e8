"""A setting far past any use gets a cheap right answer, or a quick refusal."""

import math

import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.helpers import assert_near, gradcheck, rand, run_python


@pytest.mark.parametrize(("radius", "dilation"), [(70, 1), (9, 8), (2, 10_000), (40, 2)])
def test_a_search_past_the_frame_finds_zeros(exact_device, radius, dilation):
    a, b = rand(2, 2, 2, 3, 10, device=exact_device)
    expected = torch.zeros(2, 2 * radius + 1, 2 * radius + 1, 3, 10, dtype=torch.float64)
    for y, x, v, u in torch.cartesian_prod(*map(torch.arange, (3, 10, 3, 10))).tolist():
        (dy, off_y), (dx, off_x) = divmod(v - y, dilation), divmod(u - x, dilation)
        if off_y == off_x == 0:
            expected[:, radius + dy, radius + dx, y, x] = (
                (a[..., y, x] * b[..., v, u]).mean(1).cpu()
            )
    assert_near(
        fr.correlation(a, b, radius=radius, dilation=dilation), expected.flatten(1, 2), 1e-14
    )
    gradcheck(lambda a, b: fr.correlation(a, b, radius=radius, dilation=dilation), a, b)


def test_an_even_patch_past_the_frame_keeps_its_centre(exact_device):
    a, b = rand(2, 1, 2, 3, 4, device=exact_device)
    far = fr.spatial_correlation_sample(a, b, patch_size=(140, 6))
    near = fr.spatial_correlation_sample(a, b, patch_size=(6, 6))
    assert torch.equal(far[:, 67:73], near)
    assert far.count_nonzero() == near.count_nonzero()


def test_extreme_settings_take_little_memory():
    script = """
import resource, torch, flowrecon as fr
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
x = torch.rand(1, 3, 9, 12, requires_grad=True)
fr.ssim_loss(x, x, window=17).backward()
before = peak()
fr.correlation(x, x, radius=1000).sum().backward()
with fr.use_backend("reference"):
    fr.correlation(x, x, dilation=10_000).sum().backward()
fr.ssim_loss(x, x.flip(3), window=10_001, sigma=None).backward()
print(peak() - before)
"""
    assert int(run_python("-c", script)) < 200  # MB; the volume alone has 1.7 GB


@pytest.mark.parametrize("padding", ["reflect", "zeros"])
@pytest.mark.parametrize(("window", "sigma"), [(17, None), (41, 9.0), (129, 1.5)])
@pytest.mark.parametrize("size", [(5, 9), (1, 2)])
def test_a_window_wider_than_the_image(size, window, sigma, padding):
    x, y = rand(2, 1, 1, *size)
    options = {"window": window, "sigma": sigma, "padding": padding}
    assert_near(fr.ssim(x, y, **options), oracles.ssim(x, y, **options), 1e-12)


def test_a_vanishing_sigma_is_a_window_of_one_pixel():
    x, y = rand(2, 1, 1, 5, 9)
    assert_near(fr.ssim(x, y, sigma=1e-200), fr.ssim(x, y, window=1), 1e-12)


@pytest.mark.parametrize("smoothness", [1e20, 1e300])
def test_fit_flow_stays_finite_under_any_smoothness(smoothness):
    scene = torch.rand(3, 40, 63)
    assert fr.fit_flow(scene[..., 3:], scene[..., :-3], smoothness=smoothness).isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fr.correlation(x, x, radius=1000), "lie outside the frame, but the limits"),
        (lambda x: fr.spatial_correlation_sample(x, x, padding=10**5), "but the limits"),
        (lambda x: fr.ssim(x, x, window=10**9 + 1), "window must be at most 65,535"),
        (lambda x: fr.ssim(x, x, data_range=1e30), r"data_range must be at most 1.8e\+19"),
        (lambda x: fr.photometric_loss(x, x, penalty=fr.Charbonnier(1e30)), "eps must be at most"),
        (lambda x: fr.smoothness_loss(x, x, edge=1e300), "edge must be at most"),
        (lambda x: fr.Reconstructor(std=(0.5, 0, 0.5)), "std must be finite and not 0"),
        (lambda x: fr.UnsupervisedLoss(mean=0.5, std=math.inf), "std must be finite"),
        (lambda x: fr.Reconstructor(mean=math.nan, std=1), "mean must be finite"),
    ],
)
def test_refusals(backend_device, call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros(1, 2, 48, 64, device=backend_device))


def test_the_ends_of_the_objectives_ranges():
    frame, flow = rand(1, 3, 8, 30), rand(1, 2, 8, 30)
    with pytest.raises(ValueError, match="leaves nothing"):
        fr.objective.crop_and_zoom(frame, margin=4)
    with pytest.raises(ValueError, match="two finite numbers"):
        fr.objective.random_affine(frame, shift=(0, math.inf))
    flat = fr.UnsupervisedLoss({"smooth": fr.objective.Smoothness(edge=0)})
    assert_near(
        flat(torch.stack((frame, frame), 2), [flow]).mean(), fr.smoothness_loss(flow), 1e-14
    )


def test_a_vanishing_sigma_trusts_only_an_exact_round_trip():
    flow = torch.zeros(1, 2, 1, 2)
    back = flow + torch.tensor([0, 0.01])
    assert fr.objective.confidence(flow, back, sigma=1e-60).flatten().tolist() == [1, 0]


SIZE_DEPENDENT = {
    "wide window": lambda x, y: fr.ssim(x, y, window=41, sigma=9.0),
    "far search": lambda x, y: fr.correlation(x, y, radius=2, dilation=40),
    "antialias": lambda x, y: fr.Reconstructor(antialias=True)(
        torch.stack((x, y), 2), [x[:, :2, ::3, ::3]]
    ).targets[0],
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
@pytest.mark.parametrize("name", SIZE_DEPENDENT)
def test_no_shortcut_ties_a_graph_to_its_size(name):
    function, small, large = SIZE_DEPENDENT[name], rand(2, 2, 3, 16, 20), rand(2, 2, 3, 50, 90)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="eager")
    compiled(*small.clone().unbind())
    graphs = [compiled]
    if hasattr(torch.jit, "trace"):  # gone in torch 2.16
        graphs.append(torch.jit.trace(function, tuple(small), check_trace=False))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for graph in graphs:
            assert_near(graph(*large.clone().unbind()), function(*large), 1e-12)

"""Convex upsampling, beside a loop and RAFT's own numbers."""

import math

import numpy as np
import pytest
import torch

import flowrecon as fr
from tests import oracles
from tests.data import ROOT
from tests.helpers import assert_near, gradcheck, gradients, rand

LAYOUTS = {"rows": torch.contiguous_format, "channels last": torch.channels_last}


@pytest.fixture(params=LAYOUTS)
def lay(request):
    """The kernels have a path for each layout of the logits."""
    return lambda logits: logits.contiguous(memory_format=LAYOUTS[request.param])


def inputs(factor, size, device, dtype=torch.float64, batch=2):
    flow, logits = (rand(batch, c, *size, device=device, dtype=dtype) for c in (2, 9 * factor**2))
    return 10 * flow - 5, 6 * logits - 3


def test_values_and_gradients_are_those_of_rafts_authors(exact_device, lay):
    with np.load(ROOT / "tests/golden/raft_ops.npz") as file:
        keys = "flow", "mask", "grad_output", "output", "grad_flow", "grad_mask"
        golden = {key: torch.from_numpy(file[f"up_{key}"]).double() for key in keys}
    flow, logits, grad = (golden[key].to(exact_device) for key in ("flow", "mask", "grad_output"))
    found = gradients(lambda *args: grad * fr.upsample_flow(*args), flow, lay(logits))
    found = fr.upsample_flow(flow, lay(logits)), *found
    for ours, key in zip(found, ("output", "grad_flow", "grad_mask"), strict=True):
        assert_near(ours, golden[key], 1e-6 * golden[key].abs().max().item())


@pytest.mark.parametrize(
    ("factor", "size"), [(1, (3, 19)), (2, (1, 1)), (3, (3, 5)), (8, (2, 1)), (11, (1, 2))]
)
def test_any_factor_and_size_match_a_loop(device, lay, factor, size):
    flow, logits = inputs(factor, size, device)
    assert_near(fr.upsample_flow(flow, lay(logits)), oracles.upsample_flow(flow, logits), 1e-12)


def test_gradients_match_finite_differences(exact_device, lay):
    flow, logits = inputs(3, (2, 3), exact_device)
    gradcheck(fr.upsample_flow, flow, lay(logits))


@pytest.mark.parametrize("channels", [0, 1, 2, 4, 5])
@pytest.mark.parametrize("rescale", [True, False])
def test_any_number_of_channels_matches_a_loop(device, channels, rescale):
    maps, logits = rand(2, channels, 2, 3, device=device), inputs(3, (2, 3), device)[1]
    weights = rand(2, channels, 6, 9)

    def ours(*args):
        return weights * fr.upsample_flow(*args, rescale=rescale).cpu()

    def loop(*args):
        return weights * oracles.upsample_flow(*args) / (1 if rescale else 3)

    found = [(f(maps, logits), *gradients(f, maps, logits)) for f in (ours, loop)]
    torch.testing.assert_close(*found, rtol=0, atol=1e-12)


def test_a_map_in_half_precision_keeps_its_small_values(device):
    maps = (1e-4 * (1 + torch.rand(1, 4, 2, 3, device=device))).half()
    logits = torch.zeros(1, 9, 64, 2, 3, device=device, dtype=torch.float16)
    logits[:, 4] = 100
    out = fr.upsample_flow(maps, logits.flatten(1, 2), rescale=False)
    assert torch.equal(out, maps.repeat_interleave(8, 2).repeat_interleave(8, 3))


def test_even_weights_pull_the_rim_towards_zero(device):
    flow = torch.ones(1, 2, 3, 3, device=device)
    out = fr.upsample_flow(flow, torch.zeros(1, 36, 3, 3, device=device))
    inside = torch.tensor([2.0, 2, 3, 3, 2, 2])
    assert_near(out, (2 * inside.outer(inside) / 9).expand(1, 2, 6, 6), 1e-6)


@pytest.mark.parametrize("others", [-math.inf, -3e38, 9000.0])
def test_huge_and_masked_logits_choose_one_neighbour(device, lay, others):
    flow = torch.randn(1, 2, 3, 18, device=device)
    logits = torch.full((1, 9, 16, 3, 18), others, device=device)
    logits[:, 5] = 10_000  # the right-hand one
    logits = lay(logits.flatten(1, 2))
    expected = torch.nn.functional.pad(4 * flow[..., 1:], (0, 1))
    expected = expected.repeat_interleave(4, 2).repeat_interleave(4, 3)
    assert_near(fr.upsample_flow(flow, logits), expected.cpu(), 2e-6)
    assert all(grad.isfinite().all() for grad in gradients(fr.upsample_flow, flow, logits))


@pytest.mark.parametrize("wild", [math.nan, math.inf])
def test_what_is_not_finite_spoils_only_the_pixels_that_read_it(device, lay, wild):
    flow, logits = inputs(3, (4, 17), device, torch.float32, batch=1)
    flow[0, 1, 0, 16], logits[0, 2 * 9 + 5, 3, 0] = wild, wild
    spoilt = torch.zeros(1, 2, 12, 51, dtype=torch.bool)
    spoilt[0, 1, :6, 45:], spoilt[0, :, 10, 2] = True, True
    assert torch.equal(~fr.upsample_flow(flow, lay(logits)).isfinite().cpu(), spoilt)
    grad_flow, grad_logits = gradients(fr.upsample_flow, flow, lay(logits))
    assert grad_flow[..., 2:].isfinite().all() and grad_logits[..., 1:15].isfinite().all()


def test_a_large_shared_motion_costs_the_logits_gradient_no_precision(kernel_device, lay):
    flow, logits = inputs(4, (3, 5), kernel_device, torch.float32)
    flow, logits = flow + 4000, lay(logits)
    found = gradients(fr.upsample_flow, flow, logits)[1]
    exact = gradients(oracles.upsample_flow, flow.double(), logits.double())[1]
    assert_near(found[:, :, 1, 1:4], exact[:, :, 1, 1:4].cpu(), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_logits_under_autocast_leave_the_flow_its_precision(device, lay, dtype):
    flow, logits = inputs(4, (2, 3), device, torch.float32)
    flow, logits = flow + 100, lay(logits.to(dtype))
    with torch.autocast(device.type, dtype):
        out = fr.upsample_flow(flow, logits)
    assert out.dtype == torch.float32
    assert_near(out, oracles.upsample_flow(flow, logits), 2e-4)


def test_what_lies_between_the_rows_of_a_view_has_no_effect(kernel_device, lay):
    flow, logits = inputs(3, (2, 5), kernel_device, torch.float32)
    host = lay(torch.full((2, 90, 3, 40), math.nan, device=kernel_device))
    view = host[:, 4:85, 1:, 35:].copy_(logits)
    assert_near(fr.upsample_flow(flow, view), oracles.upsample_flow(flow, logits), 1e-5)
    found, expected = (gradients(fr.upsample_flow, flow, given) for given in (view, logits))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_gradients_repeat_on_any_number_of_threads(kernel_device, lay):
    flow, logits = inputs(4, (20, 21), kernel_device, torch.float32, batch=1)
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(gradients(fr.upsample_flow, flow, lay(logits)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_backward_keeps_nothing_but_the_inputs(kernel_device):
    flow, logits = (t.requires_grad_() for t in inputs(8, (2, 3), kernel_device))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        fr.upsample_flow(flow, logits)
    assert [tensor.data_ptr() for tensor in kept] == [flow.data_ptr(), logits.data_ptr()]


@pytest.mark.parametrize("channels", [0, 8, 64, 18, 577, 9 * 65**2])
def test_channels_that_fit_no_factor_are_refused(channels):
    with pytest.raises(ValueError, match=rf"9 \* factor\*\*2 channels .* but has {channels}\."):
        fr.upsample_flow(torch.zeros(1, 2, 1, 1), torch.zeros(1, channels, 1, 1))


def test_a_result_past_the_size_limit_is_refused_before_it_is_allocated():
    flow, logits = (torch.zeros(()).expand(1, c, 8192, 8192) for c in (2, 576))
    with pytest.raises(ValueError, match="The upsampled flow is 65536x65536, but the limit"):
        fr.upsample_flow(flow, logits)

"""Sizes and lengths that take too long for every run. Select them with ``pytest -m huge``.

The largest needs 8 GB of memory. A batch of 65,536 takes minutes on the emulated CUDA.
"""

import json
import resource
import sys
import time
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from tests.helpers import assert_near, gradients, run_python
from tests.ops.calls import OF_ONE_IMAGE, arguments, first
from tests.ops.cases import CASES
from tests.tools.everything import Everything, inputs, outcome

pytestmark = pytest.mark.huge

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self")


def call(name, x, y):
    """The op's map, for two tensors of two channels."""
    options = {**arguments(name), "offset": None, "mask": None, "reduce": False, "rim": 0}
    options["patch"] = [1, 2]
    options["size"] = [(side + 1) // 2 for side in x.shape[2:]]
    op = CASES[name][0]
    if name == "upsample_flow":
        y = y[:, :1].expand(-1, 9, -1, -1)
    if name == "_lookup":
        return fr.CorrelationPyramid(x, y, levels=2, radius=1)(x)
    pair = (x, y)[: 1 if name in OF_ONE_IMAGE else 2]
    rest = [options[key] for key in list(arguments(name))[len(pair) :]]
    return first(fr.backend.run(op, *pair, *rest))


def value_and_gradient(name, x, y):
    return call(name, x, y), *gradients(lambda x: call(name, x, y), x)


@pytest.mark.parametrize("name", CASES)
def test_batch_of_65536_and_more(device, name):
    x, y = torch.rand(2, 65_539, 2, 1, 3, dtype=torch.float64, device=device)
    found = value_and_gradient(name, x, y)
    with fr.use_backend("reference"):
        for ours, exact in zip(found, value_and_gradient(name, x, y), strict=True):
            assert_near(ours, exact.cpu(), 1e-9)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dim", range(4))
def test_view_that_reaches_past_2_to_the_31(kernel_device, name, dim):
    # Memory that is never touched costs nothing on a CPU, so this is quick on every library.
    shape, strides = (2, 2, 2, 2), [8, 4, 2, 1]
    strides[dim] = 2**31 + 16
    memory = torch.empty(2**31 + 64, dtype=torch.float16, device=kernel_device)
    x, y = (memory.as_strided(shape, strides, start).copy_(torch.rand(shape)) for start in (0, 16))
    expected = value_and_gradient(name, x.contiguous(), y.contiguous())
    torch.testing.assert_close(value_and_gradient(name, x, y), expected)


def many_samples(channels, dtype=torch.float16):
    """More than 2^31 elements in 2 channels. The samples overlap, so they take little memory."""
    count, size = 4100, (500, 524)
    strides = (1, size[0] * size[1], size[1], 1)
    memory = torch.rand(count + channels * strides[1]).to(dtype)
    return memory.as_strided((count, channels, *size), strides)


@pytest.mark.parametrize("name", ["resample2d", "correlation"])
def test_result_of_more_than_2_to_the_31_elements(name):
    function = {
        "resample2d": fr.resample2d,
        "correlation": lambda a, b: fr.correlation(a, b, radius=1),
    }[name]
    x, y = many_samples(2), many_samples(2)
    if name == "correlation":
        x, y = x[:912], y[:912]
    with fr.use_backend("native"):
        out = function(x, y)
        assert out.numel() > 2**31
        assert torch.equal(out[-2:], function(x[-2:], y[-2:]))


@pytest.mark.parametrize("loss", [fr.photometric_loss, fr.ssim_loss, fr.smoothness_loss])
def test_gradient_of_more_than_2_to_the_31_elements(loss):
    x, y = many_samples(2), many_samples(2)
    assert x.numel() > 2**31

    def sums_and_gradient(x, y):
        x = x.detach().requires_grad_()
        total = loss(x, y, reduction="batch").total
        return total[-2:], torch.autograd.grad(total.sum(), x)[0][-2:]

    with fr.use_backend("native"):
        expected = sums_and_gradient(x[-2:], y[-2:])
        torch.testing.assert_close(sums_and_gradient(x, y), expected, rtol=0, atol=0)


@pytest.mark.parametrize("size", [(2**24, 1), (1, 2**24)])
def test_longest_side_is_resized_as_torch_resizes_it(size):
    # Both round each position to float32, so a crop of the tail would be read elsewhere.
    x = torch.rand(1, 2, *size)
    with fr.use_backend("native"):
        found = value_and_gradient("resize", x, None)
    with fr.use_backend("reference"):
        torch.testing.assert_close(found, value_and_gradient("resize", x, None))


@pytest.mark.parametrize("size", [(2**24, 1), (1, 2**24)])
@pytest.mark.parametrize("name", [name for name in CASES if name != "resize"])
def test_longest_side(name, size):
    x, y = torch.rand(2, 1, 2, *size)
    tail = (..., slice(-40, None), slice(-40, None))
    with fr.use_backend("native"):
        found = value_and_gradient(name, x, y)
        expected = value_and_gradient(name, x[tail], y[tail])
    # Per stencil, the smoothness of 40 pixels weighs 40 / 38 of that of a long row.
    scale = 40 / 38 if name == "smoothness" else 1
    for ours, exact in zip(found, expected, strict=True):
        torch.testing.assert_close(scale * ours[..., -10:, -10:], exact[..., -10:, -10:])


def test_frame_of_nearly_2_to_the_31_pixels():
    side = 46_340
    image = torch.empty(1, 1, side, side, dtype=torch.float16)
    corner = image[..., -9:, -9:].copy_(torch.rand(9, 9))
    flow, offset = torch.rand(1, 2, 9, 9), torch.full((1, 2), side - 9)
    with fr.use_backend("native"):
        assert torch.equal(fr.resample2d(image, flow, offset=offset), fr.resample2d(corner, flow))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@needs_proc
def test_memory_is_flat_over_10000_steps():
    names = ["Reconstructor", "splat", "correlation", "ssim", "UnsupervisedLoss"]
    module, args = Everything(names), inputs(dtype=torch.float32)
    with fr.use_backend("native"):
        for step in range(10_500):
            if step == 500:
                before = resident_bytes()
            outcome(module, args)
    # Less than 100 bytes a step, which no tensor fits in.
    assert resident_bytes() - before < 1_000_000


def cost_of_a_step(height, width):
    """CPU seconds and peak bytes of the default objective, beyond its inputs."""
    torch.set_num_threads(1)
    criterion = fr.UnsupervisedLoss()

    def prepare(height, width):
        flows = [torch.randn(4, 2, height // s, width // s, requires_grad=True) for s in (4, 8) * 2]
        clip = torch.rand(4, 3, 2, height, width)
        return lambda: criterion(clip, flows[:2], flows[2:]).mean().backward()

    prepare(32, 48)()
    step, seconds, before = prepare(height, width), [], resident_bytes()
    for _ in range(3):
        start = time.process_time()
        step()
        seconds.append(time.process_time() - start)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return min(seconds), 1024 * int(peak) - before


@needs_proc
def test_ten_times_the_pixels_cost_at_most_ten_times_the_memory():
    # Every large tensor is mapped afresh, so that the allocator treats both sizes alike.
    (usual_time, usual_peak), (time_taken, peak) = (
        json.loads(run_python("-m", "tests.test_huge", *size, MALLOC_MMAP_THRESHOLD_="65536"))
        for size in (("384", "512"), ("1280", "1536"))
    )
    print(f"time x{time_taken / usual_time:.1f}, memory x{peak / usual_peak:.1f}")
    assert peak <= 10.5 * usual_peak


if __name__ == "__main__":
    print(json.dumps(cost_of_a_step(*map(int, sys.argv[1:]))))

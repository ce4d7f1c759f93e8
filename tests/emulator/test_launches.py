"""The host side of the CUDA library, against the pretend driver of runtime.cpp."""

import ctypes
from unittest import mock

import pytest
import torch

import flowrecon as fr
from flowrecon._native import torch_state
from flowrecon._native.library import Library
from tests import backends
from tests.emulator.torch_ops import TorchOps, as_on_a_gpu
from tests.helpers import gradients


class Machine(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("driver", "capability", "current", "launched_on", "launched_in", "processors"),
            *("launches", "idle"),
        )
    )


@pytest.fixture
def library():
    return backends.library("emulated")


@pytest.fixture
def machine(library):
    state = Machine.in_dll(ctypes.CDLL(str(library.path)), "emulator_machine")
    before = state.driver, state.capability, state.processors, state.idle
    yield state
    state.driver, state.capability, state.processors, state.idle = before


def gather_on(library, device, stream):
    class OnGpu(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return device

    image, out = torch.rand(1, 1, 3, 5), torch.zeros(1, 1, 3, 5)
    inputs = (image.as_subclass(OnGpu), torch.zeros(1, 2, 3, 5), None, None)
    with mock.patch.object(torch_state, "current_stream", {device: stream}.get):
        library.launch("gather", inputs, (out,), (False, False, False))
    assert torch.equal(out, image)


def test_launch_uses_the_tensors_device_and_stream_and_restores_the_device(library, machine):
    gather_on(library, device=1, stream=0xBEEF)
    assert (machine.launched_on, machine.launched_in, machine.current) == (1, 0xBEEF, 0)


def test_a_failed_launch_raises(library):
    with pytest.raises(RuntimeError, match="gather kernel failed: invalid device"):
        gather_on(library, device=7, stream=0)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("driver", 0, "no NVIDIA driver"),
        ("driver", 12080, "driver is older.*update the driver"),
        ("capability", 70, "older than Turing.*CUDA 12"),
        ("capability", 52, "older than Pascal"),
    ],
)
def test_a_machine_that_cannot_run_the_kernels_is_told_why(library, machine, field, value, reason):
    setattr(machine, field, value)
    with pytest.raises(OSError, match=reason):
        Library(library.path, "cuda")


def test_more_rows_of_tiles_than_a_grid_has(machine):
    machine.processors = 1000  # so that a tile is 8 rows high
    image = torch.rand(1, 1, 8 * 65535 + 11, 1)
    flow = torch.zeros(1, 2, *image.shape[2:])
    flow[:, 1] = -1
    with backends.running_on("emulated"):
        assert torch.equal(fr.resample2d(image, flow)[:, :, 1:], image[:, :, :-1])


def test_a_block_sums_many_tiles_of_a_wide_image():
    x = torch.rand(2, 1, 9, 700, dtype=torch.float64)
    with backends.running_on("emulated"):
        found = fr.photometric_loss(x, torch.zeros_like(x), penalty=fr.L1(), reduction="batch")
    torch.testing.assert_close(found.total, x.sum((1, 2, 3)))


@pytest.mark.parametrize("name", ["resample2d", "ssim", "census_distance"])
def test_the_size_of_the_device_changes_no_bit(machine, name):
    x, y = torch.rand(2, 2, 2, 150, 131)

    def results(processors):
        machine.processors = processors
        with backends.running_on("emulated"):
            function = getattr(fr, name)
            return function(x, y), *gradients(lambda y: function(x, y), y)

    torch.testing.assert_close(results(1), results(1000), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 3, 1024, 1024), (2, 3, 800, 1280)])
def test_the_fast_fit_of_megapixel_pairs_takes_under_150_launches(machine, shape):
    frames = torch.zeros(shape)
    machine.idle, before = True, machine.launches
    with backends.running_on("emulated"), as_on_a_gpu(), TorchOps() as ops:
        fr.fit_flow(frames, frames, motion="objects", fast=True)
    ours = machine.launches - before
    assert ours > 50 and ops.names and ours + ops.names.total() < 150, (ours, ops.names)

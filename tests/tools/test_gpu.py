"""What only a GPU can show. The last test is as much of it as a CPU can."""

import os

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import flowrecon as fr
from tests.test_sharding import Network, batch
from tests.test_sharding import outcome as network_outcome
from tests.tools.everything import Everything, assert_same, inputs, outcome


@pytest.fixture(params=["native", "kornia", "reference"])
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with fr.use_backend(request.param):
        yield torch.device("cuda", 0)


def prepared(device, **options):
    return Everything().to(device).double(), inputs(device, **options)


def test_side_stream(gpu):
    module, args = prepared(gpu)
    expected = outcome(module, args)
    late, stream = [torch.zeros_like(arg) for arg in args], torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A kernel on any other stream would start during this pause, and read the zeros.
        torch.cuda._sleep(10**9)
        for tensor, arg in zip(late, args, strict=True):
            tensor.copy_(arg)
        found = outcome(module, late)
    stream.synchronize()
    assert_same(found, expected)


def test_cuda_graph_replays_on_new_inputs(gpu):
    module, static = prepared(gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        outcome(module, static)
    with torch.cuda.graph(graph, stream=stream):
        found = outcome(module, static)
    for tensor, new in zip(static, inputs(gpu), strict=True):
        tensor.copy_(new)
    graph.replay()
    assert_same(found, outcome(Everything().to(gpu).double(), static))


def test_step_never_waits_for_the_gpu(gpu):
    module, args = prepared(gpu)
    expected = outcome(module, args)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = outcome(module, args)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(found, expected)


def test_deterministic_algorithms_on_a_gpu(gpu):
    # A real card needs many blocks to show a race. The emulator changes their warps' order.
    size = (24, 40) if "PRETEND_CUDA_DEVICE" in os.environ else (90, 140)
    module, args = Everything().to(gpu), inputs(gpu, torch.float32, size=size)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(outcome(module, args), outcome(module, args), 0)
    finally:
        torch.use_deterministic_algorithms(False)


def test_second_gpu_while_the_first_is_current(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    module, args = prepared("cpu")
    expected = outcome(module, args)
    found = outcome(module.to("cuda:1"), [arg.to("cuda:1") for arg in args])
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9, check_device=False)


def test_tensors_on_the_cpu_and_on_a_gpu_do_not_mix(gpu):
    x, _, flow, _ = inputs()
    for pair in ((x.to(gpu), flow), (x, flow.to(gpu))):
        with pytest.raises(ValueError, match="must be on the device"):
            fr.resample2d(*pair)


def test_data_parallel_with_two_replicas_on_one_gpu(gpu):
    network, clips = Network().to(gpu), [tensor.to(gpu) for tensor in batch(7)]
    found = network_outcome(nn.DataParallel(network, device_ids=[0, 0]), *clips)
    assert_same(found, network_outcome(network, *clips))


def test_step_reads_no_value_and_builds_no_tensor_from_a_list(module, args):
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            # A Python number becomes a tensor without dimensions, which stays on the host.
            if func is not torch.ops.aten.lift_fresh.default or args[0].dim():
                seen.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    with Watch():
        outcome(module, args)
    assert ("resample_backward" in seen) == (fr.active_backend(args[0].device) == "native")
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}

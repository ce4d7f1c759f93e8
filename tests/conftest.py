import os
import signal

import pytest
import torch

from tests import backends
from tests.helpers import seed_torch

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _seed():
    seed_torch(0)


def _device_fixture(names):
    @pytest.fixture(params=names)
    def fixture(request):
        with backends.running_on(request.param) as device:
            yield device

    return fixture


# Every library, the twin and the kornia fallback.
device = _device_fixture(backends.ALL)
# The same without kornia: for what it cannot promise, and for ops in which it is the twin.
exact_device = _device_fixture([*backends.KERNELS, "reference"])
# Every library of kernels.
kernel_device = _device_fixture(backends.KERNELS)
# Each public backend once, for code above the ops.
backend_device = _device_fixture(
    ["native", "kornia", "reference", *(["cuda"] if torch.cuda.is_available() else [])]
)

BEYOND_THE_PRETEND_DEVICE = {
    "test_many_threads_share_one_module[cuda]": "only one thread may use it",
    "test_side_stream": "it has no streams",
    "test_cuda_graph_replays_on_new_inputs": "it has no graphs",
    "test_data_parallel_with_two_replicas_on_one_gpu": "only one thread may use it",
    "test_samples_run[several-gpus.md]": "nn.DataParallel needs a card's properties",
    "test_jit_trace_records_the_computation[cuda]": "it has no depthwise convolution to trace",
    "test_deterministic_algorithms_on_a_gpu[kornia": "torch's own ops always repeat there",
    "test_deterministic_algorithms_on_a_gpu[reference": "torch's own ops always repeat there",
    "--device cuda:99": "it takes any index",
}


def pytest_collection_modifyitems(items):
    for item in items if "PRETEND_CUDA_DEVICE" in os.environ else []:
        for part, reason in BEYOND_THE_PRETEND_DEVICE.items():
            if part in item.name:
                item.add_marker(pytest.mark.skip(reason=f"not on the pretend device: {reason}"))
